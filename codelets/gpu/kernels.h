/* The registry's rows for the shared kernels. */
#pragma once

#include "codelets/kernel.h"

extern kernel_list opencl_kernels, cuda_kernels;
