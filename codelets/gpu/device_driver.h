/* What OpenCL and CUDA each supply. All else about a device is written once, over this table. */
#pragma once

#include "codelets/gpu/device.h"

/* A full work-group has this many items, along one axis. */
enum { DEVICE_GROUP_SIZE = 256, DEVICE_MAX_ARGUMENTS = 2 * MAX_OPERANDS + 4 };

/* A program has one kernel, of this name. */
#define DEVICE_ENTRY "entry"

/* A kernel's arguments, all by value. A buffer is the `void *` of a device_pointer. */
typedef struct device_arguments {
    int count;
    size_t sizes[DEVICE_MAX_ARGUMENTS];
    void *values[DEVICE_MAX_ARGUMENTS];
} device_arguments;

/* Scratch memory for a vendor's library, which must allocate none for its work. */
typedef struct library_workspace {
    device_pointer data;
    int64_t bytes;
} library_workspace;

/* Element (i, j) of matrix h is at h * batch_stride + i * leading + j, or, if it is transposed,
 * at h * batch_stride + j * leading + i. `leading` is at least the length of a stored row. */
typedef struct device_matrix {
    device_pointer data;
    int64_t leading;
    int64_t batch_stride; /* 0 or more */
    bool transposed;
} device_matrix;

/* c[h, m, n] = a[h, m, k] b[h, k, n], in float32 or float64. c is never transposed, and what it
 * held is ignored. Every size and leading dimension fits an int. */
typedef struct device_product {
    weft_dtype dtype;
    int64_t batch, m, n, k;
    device_matrix a, b, c;
    bool allow_tf32;
    library_workspace workspace;
} device_product;

/* A conv step in float32 or float64, without its epilogue. x, w and the result are all dense. */
typedef struct device_convolution {
    const step *step; /* for the shapes, the window and the groups; not for w's strides */
    device_pointer result, x, w;
    bool allow_tf32;
    library_workspace workspace;
} device_convolution;

/* `context` is what `open` made. Each function is as its namesake in codelets/gpu/device.h. */
typedef struct device_driver {
    weft_error *(*describe)(void *id, int ordinal, device_traits *traits);
    weft_error *(*open)(const device_handles *handles, device_traits *traits, void **context);
    void (*close)(void *context);

    weft_error *(*allocate)(void *context, size_t bytes, void **buffer);
    void (*free)(void *context, void *buffer);
    weft_error *(*upload)(void *context, device_pointer to, const void *from, size_t bytes);
    weft_error *(*download)(void *context, void *to, device_pointer from, size_t bytes);
    weft_error *(*copy)(void *context, device_pointer to, device_pointer from, size_t bytes);
    weft_error *(*clear)(void *context, device_pointer to, size_t bytes);
    weft_error *(*finish)(void *context);

    /* Makes the binary that goes in the disk cache; the caller frees it with memory_free. The
     * source has its prelude. Division and roots are to be exact, and a * b + c never fused. */
    weft_error *(*compile)(void *context, const char *source, void **binary, size_t *size);
    /* The binary is not needed afterwards. If this fails on a cached one, it is compiled anew. */
    weft_error *(*load)(void *context, const void *binary, size_t size, void **program);
    void (*unload)(void *context, void *program);
    /* The most items that a work-group of the program may have; 0 if it cannot run at all. */
    weft_error *(*group_limit)(void *context, void *program, int *limit);
    /* There are from 1 to INT32_MAX full groups. Local memory is all static. */
    weft_error *(*launch)(void *context, void *program, int64_t group_count, int group_size,
                          device_arguments *arguments);

    /* A vendor's library; both are optional. One that leaves `*done` false, as it finds it, passes
     * the work on: a convolution to unfold and `multiply`, and a product to the shared kernel. */
    weft_error *(*multiply)(void *context, const device_product *product, bool *done);
    weft_error *(*convolve)(void *context, const device_convolution *convolution, bool *done);
} device_driver;

extern const device_driver opencl_driver; /* with HAVE_OPENCL */
extern const device_driver cuda_driver;   /* with HAVE_CUDA */
