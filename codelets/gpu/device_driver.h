/* What OpenCL and CUDA each supply. All else about a device is written once, over this table. */
#pragma once

#include "codelets/gpu/device.h"

/* A full work-group has this many items, along one axis. */
enum { DEVICE_GROUP_SIZE = 256, DEVICE_MAX_ARGUMENTS = 2 * (MAX_INPUTS + 1) + 4 };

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

/* As the epilogue of base/step.h. What is absent has a NULL buffer. */
typedef struct device_epilogue {
    device_pointer bias, residual;
    bool relu;
} device_epilogue;

static inline bool device_epilogue_is_empty(device_epilogue epilogue)
{
    return !epilogue.bias.buffer && !epilogue.residual.buffer && !epilogue.relu;
}

/* c[h, m, n] = a[h, m, k] b[h, k, n], in a real type or a half, and then the epilogue. c is never
 * transposed, and what it held is ignored. Every size and leading dimension fits an int. */
typedef struct device_product {
    weft_dtype dtype;
    int64_t batch, m, n, k;
    device_matrix a, b, c;
    bool allow_tf32;
    library_workspace workspace;
    bool is_widened;          /* the factors are halves, and c is float32 */
    device_epilogue epilogue; /* the residual is laid out as c is */
} device_product;

/* A conv step in a real type or a half, or one of its adjoints. y, x and w are all dense. */
typedef enum convolution_part { CONVOLUTION_Y, CONVOLUTION_X, CONVOLUTION_W } convolution_part;

typedef struct device_convolution {
    const step *step; /* for the types, the shapes, the window and the groups alone */
    device_pointer y, x, w;
    bool allow_tf32;
    library_workspace workspace;
    convolution_part result;  /* the one that is computed from the other two */
    device_epilogue epilogue; /* only for y */
} device_convolution;

/* An operand of attention, whose axes are batch, head, row and column. */
typedef struct device_heads {
    device_pointer data;
    weft_dtype dtype;
    int64_t dims[4], strides[4];
} device_heads;

/* softmax(scale q k' + mask) v. A library may round the weights to v's type, and may give anything
 * for a query that sees no key. Any other result that is finite must be right. */
typedef struct device_attention {
    device_heads result, q, k, v, mask; /* an absent mask has a NULL buffer */
    double scale;
    library_workspace workspace;
} device_attention;

/* LAPACK's potrf of the lower triangle, getrf or geqrf, in place, on a dense matrix that is stored
 * by columns. */
typedef struct device_factorization {
    primitive primitive; /* cholesky, lu or reflect */
    weft_dtype dtype;
    int64_t rows, columns;
    device_pointer a;
    device_pointer pivots; /* for each column: getrf's int32 swap, or geqrf's tau */
    device_pointer info;   /* an int32 */
    library_workspace workspace;
} device_factorization;

/* As the primitive substitute, in place, on dense matrices that are stored by rows. */
typedef struct device_substitution {
    weft_dtype dtype;
    int64_t rows, columns; /* of x */
    bool upper, unit, from_right;
    device_pointer a, x;
    library_workspace workspace;
} device_substitution;

/* Fourier transforms, unscaled and in place, of dense lines of complex numbers. */
typedef struct device_transform {
    weft_dtype dtype; /* of each part */
    int64_t lines, length;
    bool inverse;
    device_pointer data;
    library_workspace workspace;
} device_transform;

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

    /* A vendor's libraries; all are optional. One that leaves `*done` false, as it finds it, passes
     * the work on, and has changed nothing but the result and the workspace. */
    weft_error *(*multiply)(void *context, const device_product *product, bool *done);
    weft_error *(*convolve)(void *context, const device_convolution *convolution, bool *done);
    weft_error *(*attend)(void *context, const device_attention *attention, bool *done);
    weft_error *(*factor)(void *context, const device_factorization *factorization, bool *done);
    weft_error *(*substitute)(void *context, const device_substitution *substitution, bool *done);
    weft_error *(*transform)(void *context, const device_transform *transform, bool *done);
} device_driver;

extern const device_driver opencl_driver; /* with HAVE_OPENCL */
extern const device_driver cuda_driver;   /* with HAVE_CUDA */
