/* The kernels that OpenCL and CUDA share, and the devices that they run on. To read on:
 *
 *   device.h         this file: what the scheduler and the tests call
 *   kernels.c        the registry's entries, whose functions kernels.h declares
 *   kernels/         the device code, in what the two languages have in common
 *   parameters.h     what the host passes to that code, which geometry.h fills in
 *   launch.h         launching a program, which source.h assembles and cache.h keeps on disk
 *   device_driver.h  what codelets/opencl/ and codelets/cuda/ each supply
 *
 * A device wraps one in-order queue, and all that is asked of it happens in the order of asking.
 * One thread uses it at a time. Calls return before their work is done, unless they say that they
 * wait. Programs are compiled at first use. */
#pragma once

#include "codelets/kernel.h"

typedef struct device device;

/* A place in a device's memory. The buffer is a cl_mem, or a CUDA device pointer. */
typedef struct device_pointer {
    void *buffer;
    int64_t offset; /* in bytes */
} device_pointer;

static inline device_pointer device_advance(device_pointer pointer, int64_t bytes)
{
    return (device_pointer){pointer.buffer, pointer.offset + bytes};
}

/* The handles of a worker that already has a queue. The worker owns them, and they must outlive
 * the device. */
typedef struct device_handles {
    void *context; /* cl_context; unused by CUDA, which takes the calling thread's */
    void *id;      /* cl_device_id; unused by CUDA */
    void *queue;   /* cl_command_queue or cudaStream_t */
} device_handles;

typedef struct device_traits {
    char name[128];
    char version[256]; /* all else that compiled code depends on: driver, compiler, architecture */
    dtype_set types;   /* those that its kernels take */
    int group_limit;   /* the most items in a work-group; a program may allow fewer */
    bool has_wide_atomics; /* of 64 bits */
    bool is_cpu;
    dtype_set library_types; /* those that the driver's `multiply` is for on this device */
} device_traits;

/* What a device kernel's `launch` gets. Its `prepare` ran with no device at hand and never calls
 * `pack`, so one state serves every device of the kind. */
struct device_call {
    const step *step;
    const device_pointer *data; /* each operand's first element, aligned for its type alone */
    const void *state;
    device_pointer scratch; /* aligned to MEMORY_ALIGNMENT; the next call may have the same */
    device *device;
    int tag;         /* the caller's name for this call, which device_check gives back */
    bool allow_tf32; /* float32 products may round their factors to 10 bits */
};

/* Whether this build has the kind's driver. */
bool device_kind_is_built(device_kind kind);
/* The traits of the device with this cl_device_id or CUDA ordinal. It opens no context there. */
weft_error *device_describe(device_kind kind, void *id, int ordinal, device_traits *traits);
/* With NULL handles it takes the first device of the kind, and makes its own queue; if there is
 * none, the error is WEFT_UNSUPPORTED. */
weft_error *device_open(device_kind kind, const device_handles *handles, device **result);
/* Waits for the queue. NULL is allowed. */
void device_close(device *device);
const device_traits *device_traits_of(const device *device);

weft_error *device_allocate(device *device, size_t bytes, device_pointer *result);
/* Work that is already queued may still use the buffer. A NULL buffer is allowed. */
void device_free(device *device, device_pointer pointer);
/* An upload waits until the host's memory has been read, and a download until it is filled. */
weft_error *device_upload(device *device, device_pointer to, const void *from, size_t bytes);
weft_error *device_download(device *device, void *to, device_pointer from, size_t bytes);
/* The two ranges must not overlap. */
weft_error *device_copy(device *device, device_pointer to, device_pointer from, size_t bytes);
weft_error *device_clear(device *device, device_pointer to, size_t bytes);
/* Copies a box of elements. Both sides have any strides, which count elements. move.c has it. */
weft_error *device_copy_box(device *device, weft_dtype dtype, const weft_shape *shape,
                            device_pointer to, const int64_t *to_strides, device_pointer from,
                            const int64_t *from_strides);
/* Waits for all that is queued. */
weft_error *device_finish(device *device);

/* What a kernel has met, such as an index out of range, or a matrix that a panel cannot take. */
typedef struct device_fault {
    bool is_found;
    int tag; /* of the kernel's call */
    bool is_of_index;
    int64_t index, length;
    uint32_t trouble; /* as codelets/gpu/parameters.h has it */
} device_fault;

/* Finds the first fault since the last check. A kernel that fails stays within its buffers, so
 * those queued behind it are harmless. This waits only if a kernel that can fail has been launched
 * since the last check. */
weft_error *device_check(device *device, device_fault *first);
/* Words a fault that was found. `step` is that of the call which has its tag. */
weft_error *device_fault_error(const device_fault *found, const step *step);
