/* codelets/ has the kernels: the code that computes one step (base/step.h) on one device.
 *
 * A kernel is an entry, the struct `kernel` below, in a list. codelets/cpu/lists.h names the CPU's
 * lists and says how to add to them, and codelets/gpu/kernels.c has the devices'.
 *
 * To find a step's kernel, codelets/registry/registry.h ranks the entries of its primitive by
 * backend and then by vector level. It takes the first that is within the session's limits, has
 * the step's types and `applies`. The planner calls its `prepare` once for each shape of step, and
 * goes on to the next entry if it declines. Every primitive has a reference kernel at the bottom,
 * and tests/kernels/test_cross.c checks every other entry against that, without being told of it.
 *
 * A kernel runs on one thread, keeps no state between calls beyond what `prepare` made, and may be
 * running on several workers at once with that same state. */
#pragma once

#include "base/error.h"
#include "base/step.h"
#include "base/table.h"

typedef enum device_kind { DEVICE_CPU, DEVICE_OPENCL, DEVICE_CUDA, DEVICE_KIND_COUNT } device_kind;

/* A family of kernels. Its value is its priority: the highest one that takes a step runs it. */
typedef enum backend {
    BACKEND_REFERENCE = 0,
    BACKEND_SIMD = 10,
    BACKEND_BLAS = 20,
    BACKEND_ONEDNN = 25,
    BACKEND_OPENCL = 30,
    BACKEND_CUDA = 40
} backend;

typedef enum vector_level { VECTOR_BASELINE, VECTOR_AVX2, VECTOR_AVX512 } vector_level;

/* When the CPU's maps are compiled: once that has become worth its time, always, or never. */
typedef enum compile_mode { COMPILE_AUTO, COMPILE_ON, COMPILE_OFF } compile_mode;

/* The kind of device to select for. On the CPU, the highest family and level that are allowed. */
typedef struct kernel_limits {
    backend backend;
    vector_level level;
    device_kind device;
    compile_mode compile;
} kernel_limits;

/* The size to aim at for one part of a packed copy. */
enum { PACKED_PART_BYTES = 128 << 10 };

/* How to make a packed copy. Several threads may fill its parts at once, in any order. */
typedef struct packer {
    /* Fills one part of `packed` from `plain`, which points at the operand's first element. */
    weft_error *(*fill)(const void *plain, void *packed, const void *context, int64_t part);
    const void *context;
    int64_t part_count; /* the parts lie in the copy roughly in order */
} packer;

/* What `prepare` may ask of the planner, and what it answers. */
typedef struct kernel_setup kernel_setup;
struct kernel_setup {
    kernel_limits limits;
    /* Gives a packed copy, aligned and of `bytes` bytes, of a constant operand whose `follows` is
     * 0. All the plans of a session share it by `layout`, and `packer` is used only if it is new.
     * It outlives the kernel's state. After this call the operand's `data` may be NULL when the
     * kernel runs. `prepare` must not read the copy, since a dry plan makes none. */
    weft_error *(*pack)(kernel_setup *setup, int operand, digest layout, size_t bytes,
                        packer packer, const void **packed);
    /* Where a matmul's weights are some columns of a constant matrix: that matrix, and the first of
     * them; or else NULL. A kernel that can use a part of the whole's copy sets `packs_whole`
     * before it calls `pack`. Products of few rows and of many then share one copy. */
    const operand *whole_weights;
    int64_t first_column;
    bool packs_whole;
    /* The most scratch that a device's kernel may ask for on behalf of a vendor's library. */
    size_t most_workspace;

    void *state;          /* passed to `run`, and at the end to `release` */
    size_t scratch_bytes; /* what `run` needs */
    double saving;        /* the share of the textbook method's time that this kernel saves */
    bool declined;        /* leaves the step to the next kernel; `release` is not called */
};

typedef struct kernel_call {
    const step *step;
    void *const *data; /* each operand's first element, aligned for its type alone */
    const void *state;
    void *scratch; /* aligned to MEMORY_ALIGNMENT, and this call's alone */
} kernel_call;

typedef struct device_call device_call; /* see codelets/gpu/device.h */

typedef struct kernel {
    primitive primitive;
    dtype_set types; /* of step_dtype, and of any storage type that the step holds */
    device_kind device;
    backend backend;
    vector_level level;
    /* The result may be the very memory of a dense operand with its shape and element size.
     * For a matmul or a convolution that can only be the residual, and for a scatter the base. */
    bool in_place;
    bool (*applies)(const step *step);                             /* optional */
    weft_error *(*prepare)(const step *step, kernel_setup *setup); /* optional */
    void (*release)(void *state);                                  /* optional */
    weft_error *(*run)(const kernel_call *call);                   /* on the CPU */
    weft_error *(*launch)(const device_call *call);                /* on any other device */
} kernel;

/* Whether a kernel that works in place may be given this operand's memory for its result. */
static inline bool step_may_overwrite(const step *step, int index)
{
    const operand *operand = &step->operands[index], *result = &step->operands[0];
    bool is_product = step->primitive == PRIMITIVE_MATMUL || step->primitive == PRIMITIVE_CONV;
    bool is_scatter = step->primitive == PRIMITIVE_SCATTER;
    return (is_product ? index == step->epilogue.residual : !is_scatter || index == 1) &&
           operand_is_dense(operand) && shape_equal(&operand->shape, &result->shape) &&
           weft_dtype_size(operand->dtype) == weft_dtype_size(result->dtype);
}

/* The entries of one source file or family, ended by one of all zeros. */
typedef const kernel kernel_list[];

/* Sets `setup->state` to a copy of `state`, for a kernel whose `release` is memory_free. */
weft_error *kernel_keep_state(kernel_setup *setup, const void *state, size_t bytes);

/* Calls a CPU kernel's `run`. */
weft_error *kernel_run(const kernel *kernel, const kernel_call *call);

/* Sets how many threads LAPACK may use, in the whole process. That must be 1 while tasks run.
 * codelets/cpu/vendor/openblas.c defines it. */
void kernel_lend_cores(int count);

/* The highest level that both this processor and this build have. */
vector_level vector_level_detect(void);
const char *vector_level_name(vector_level level);
/* The level that has this name, or -1. */
int vector_level_named(const char *name);
const char *backend_name(backend backend);
const char *device_kind_name(device_kind kind);
