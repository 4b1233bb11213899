/* Products, convolutions and attention in the terms of cuBLAS and cuDNN. Nothing here needs CUDA.
 */
#pragma once

#include "codelets/gpu/device_driver.h"

static inline void *cuda_address(device_pointer pointer)
{
    return pointer.buffer ? (char *)pointer.buffer + pointer.offset : NULL;
}

enum { CUDA_ALIGNMENT = 256 };

/* The part of a workspace that is aligned as cuBLAS, cuDNN and cuSOLVER ask. Its size does not
 * depend on where it lies, so that the same step always gets the same method. */
typedef struct cuda_workspace {
    void *data;
    size_t bytes;
} cuda_workspace;

cuda_workspace cuda_workspace_of(library_workspace workspace);

/* The greatest power of two, up to the most that any library's method asks for, that divides the
 * address; 0 for no buffer. */
int64_t cuda_alignment(device_pointer pointer);

typedef struct column_matrix {
    void *data;
    int leading;
    long long batch_stride;
    bool transposed;
} column_matrix;

/* The arguments of a column-major GEMM, by their names in BLAS. */
typedef struct column_product {
    int batch, m, n, k;
    column_matrix a, b, c;
} column_product;

column_product column_product_of(const device_product *product);

/* In cuDNN's order of axes, which puts the channels second wherever they lie in memory. */
typedef struct tensor_layout {
    int64_t dims[MAX_SPATIAL + 2];
    int64_t strides[MAX_SPATIAL + 2];
    int64_t alignment; /* of the first element, in bytes; 0 for a tensor that is absent */
    int64_t dtype;
} tensor_layout;

/* All that a cuDNN plan depends on. It has no padding bytes, so its digest can name the plan. The
 * number of groups is that of x's channels over w's. */
typedef struct convolution_layout {
    int64_t result; /* a convolution_part */
    int64_t allow_tf32, relu;
    int64_t workspace_bytes;
    int64_t rank; /* of the window: 2 or 3 */
    tensor_layout x, w, y, bias, residual;
    int64_t strides[MAX_SPATIAL], dilations[MAX_SPATIAL];
    int64_t pads_before[MAX_SPATIAL], pads_after[MAX_SPATIAL]; /* never negative */
} convolution_layout;

/* False if the convolution is beyond what cuDNN can describe. */
bool convolution_layout_of(const device_convolution *convolution, convolution_layout *layout);

/* The same for attention. The axes are batch, head, row and column, and the keys are transposed. */
typedef struct attention_layout {
    int64_t workspace_bytes;
    tensor_layout q, k, v, mask, result;
} attention_layout;

/* False if the attention is beyond what cuDNN's fused kernels take. */
bool attention_layout_of(const device_attention *attention, attention_layout *layout);
