/* The CUDA runtime's failures, as weft's errors. */
#pragma once

#include <cuda_runtime_api.h>

#include "base/error.h"

static inline weft_error *cuda_error(cudaError_t status, const char *action)
{
    if (status == cudaSuccess)
        return NULL;
    /* The runtime keeps the failure, and the next library to ask would take it for its own. */
    cudaGetLastError();
    return error_new(status == cudaErrorMemoryAllocation ? WEFT_MEMORY : WEFT_SYSTEM,
                     "CUDA cannot %s: %s", action, cudaGetErrorString(status));
}
