/* Products with an epilogue, through cuBLASLt, which is opened when the first one is met. */
#pragma once

#include "codelets/cuda/blas.h"

/* Owns a cuBLASLt handle, and an algorithm for each shape that it has met. */
typedef struct fused_cache fused_cache;

/* A NULL cache is made at first use. */
weft_error *fused_multiply(fused_cache **cache, cudaStream_t stream, const device_product *product,
                           bool *done);
/* The stream is idle. NULL is allowed. */
void fused_cache_free(fused_cache *cache);
