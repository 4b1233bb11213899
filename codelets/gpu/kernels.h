/* The registry's rows for the shared kernels. */
#ifndef WEFT_CODELETS_SHARED_KERNELS_H
#define WEFT_CODELETS_SHARED_KERNELS_H

#include "codelets/kernel.h"

extern kernel_list opencl_kernels, cuda_kernels;

#endif
