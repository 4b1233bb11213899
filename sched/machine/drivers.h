/* Which kinds of accelerator this build can use: each needs weft's kernels and StarPU's workers. */
#pragma once

#include "config.h"

#if defined(HAVE_OPENCL) && !defined(CL_TARGET_OPENCL_VERSION)
#define CL_TARGET_OPENCL_VERSION 120
#endif

#include <starpu.h>

#if defined(HAVE_OPENCL) && defined(STARPU_USE_OPENCL)
#define WITH_OPENCL 1
#else
#define WITH_OPENCL 0
#endif

#if defined(HAVE_CUDA) && defined(STARPU_USE_CUDA)
#define WITH_CUDA 1
#else
#define WITH_CUDA 0
#endif
