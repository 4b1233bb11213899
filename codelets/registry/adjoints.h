/* The kernels of a convolution's adjoints. On CUDA they ask cuDNN first. Otherwise they take a few
 * images at a time through a matrix of patches in scratch memory, by the kernels of unfold, matmul
 * and fold. */
#pragma once

#include "codelets/kernel.h"

extern kernel_list adjoint_kernels, cuda_adjoint_kernels;
