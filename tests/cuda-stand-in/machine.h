/* tests/cuda-stand-in/ is a stand-in for NVIDIA's libraries, on which weft's CUDA code, StarPU's
 * CUDA driver and the kernels' source run with no GPU. docs/cuda-stand-in.md says how to use it.
 *
 * cudart.c, libcuda.c, nvrtc.c, cublas.c, cublaslt.c, cudnn.c, cufft.c and cusolver.c each
 * implement one library's header, over the devices (here), their memory (memory.h), their streams
 * (streams.h), the threads of a kernel (grid.h) and the counts (counts.h). All are linked into one
 * file, which has each library's name.
 *
 * A failure that a correct program can meet, such as a full device, is returned as CUDA returns it.
 * A misuse ends the process with a message, even where a GPU might let it pass. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MAX_DEVICES = 8 };

/* Devices have the numbers that the process sees, after CUDA_VISIBLE_DEVICES. */
typedef struct machine {
    int device_count;
    int physical[MAX_DEVICES]; /* each device's number in the whole machine */
    size_t memory;             /* of each device */
    bool are_instances;        /* the devices are MIG instances of one GPU, with one PCI address */
    bool only_counts;          /* no kernel runs, and only small copies are made */
} machine;

const machine *the_machine(void);
bool is_device(int device);

/* Holds the stand-in's one lock until the function returns. Each entry point that touches any state
 * starts with it, and queued work runs under it. */
#define LOCKED __attribute__((cleanup(machine_unlock), unused)) int locked = machine_lock()
int machine_lock(void);
void machine_unlock(const int *locked);

/* The calling thread's device. Asking opens no context. */
int device_current(void);
/* Makes a device the calling thread's, and opens its context if the process has none there. */
void device_select(int device);
/* Returns the calling thread's device, with its context open, as most runtime calls leave it. */
int device_enter(void);
/* Whether the runtime has given the calling thread a context, which libcuda's calls need. */
bool thread_has_context(void);
void context_open(int device);
bool context_is_open(int device);
void context_close(int device);
/* It is a misuse to use a device's stream, module or handle while another device is current. */
void expect_current(int device, const char *subject);

__attribute__((format(printf, 1, 2))) _Noreturn void misuse(const char *format, ...);
/* Zeroed host memory for the stand-in's own records. It ends the process if there is none. */
void *allocate(size_t count, size_t size);
void *duplicate(const void *bytes, size_t size);
