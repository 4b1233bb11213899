/* Products and triangular solves through cuBLAS, on one stream of the calling thread's device. */
#pragma once

#include <cublas_v2.h>

#include "codelets/cuda/layout.h"
#include "codelets/cuda/runtime.h"

/* A NULL handle is made at first use. The caller destroys it. */
weft_error *blas_multiply(cublasHandle_t *handle, cudaStream_t stream,
                          const device_product *product, bool *done);
weft_error *blas_substitute(cublasHandle_t *handle, cudaStream_t stream,
                            const device_substitution *substitution, bool *done);

/* For cuBLASLt too. */

/* A product's types, and its alpha and beta in the type of its sums. */
typedef struct blas_types {
    cudaDataType factors, result, scalars;
    cublasComputeType_t arithmetic;
    const void *one, *zero, *nan;
} blas_types;

blas_types blas_types_of(const device_product *product);
/* Sets `*done` unless the status says that the library has no method for the work. */
weft_error *blas_outcome(cublasStatus_t status, bool *done);

static inline cublasOperation_t blas_form_of(column_matrix matrix)
{
    return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}
