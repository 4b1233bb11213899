/* The CUDA runtime's failures, as weft's errors, and what the libraries' files ask of the runtime.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <math.h>

#include "base/dtype.h"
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

/* Waits for the stream, and looks at one element in the device's memory. */
static inline weft_error *cuda_element_is_nan(const void *address, weft_dtype dtype,
                                              cudaStream_t stream, bool *is_nan)
{
    double room = 0;
    TRY(cuda_error(
        cudaMemcpyAsync(&room, address, weft_dtype_size(dtype), cudaMemcpyDeviceToHost, stream),
        "copy memory"));
    TRY(cuda_error(cudaStreamSynchronize(stream), "finish its work"));
    *is_nan = isnan(element_real(dtype, &room, 0));
    return NULL;
}
