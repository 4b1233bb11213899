/* The lists of CPU kernels that the registry joins. */
#pragma once

#include "codelets/kernel.h"

extern kernel_list reference_kernels, attention_kernels;
extern kernel_list factor_kernels; /* linear algebra, in the reference and BLAS families */
extern kernel_list gemm_kernels;
extern kernel_list conv_kernels; /* on x86-64 alone */
extern kernel_list sort_kernels;
extern kernel_list blas_kernels;
extern kernel_list onednn_kernels;
/* The SIMD family, by vector level. The last two exist on x86-64 alone. */
extern kernel_list baseline_kernels, avx2_kernels, avx512_kernels;
