/* The library of the GPU's driver, for what CUDA's runtime cannot do: to load compiled code before
 * CUDA 12.8, to restore a thread's context, and to look up an address without opening a context.
 * It is opened at run time, or weft would not start on a machine without a GPU. */
#pragma once

#include <cuda.h>

#include "base/error.h"

#define LIBCUDA_FUNCTIONS(X)                                                                       \
    X(cuGetErrorString)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxSetCurrent)                                                                             \
    X(cuPointerGetAttributes)                                                                      \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleUnload)                                                                              \
    X(cuLaunchKernel)

/* Filled once libcuda_load has succeeded. */
extern struct libcuda {
#define LIBCUDA_POINTER(name) __typeof__ (&(name))(name);
    LIBCUDA_FUNCTIONS(LIBCUDA_POINTER)
} libcuda;

weft_error *libcuda_load(void);
weft_error *libcuda_error(CUresult status, const char *action);
/* Finds the device whose own or managed memory holds an address, or -1 if it is the host's. */
weft_error *libcuda_find_device(const void *address, int *ordinal);
