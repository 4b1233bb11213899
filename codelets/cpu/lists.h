/* The lists of CPU kernels, which codelets/registry/registry.c joins.
 *
 * To add a kernel, write its functions and put an entry (see codelets/kernel.h) in a list;
 * codelets/cpu/simd/sort.c is a short example. A new list is declared here and named in `lists` in
 * registry.c, and a new file goes in codelets/Makefile.inc. The lists of the vector loops are made
 * in codelets/cpu/loops/level.h.
 *
 * To take over from an existing kernel, yours needs a higher backend, or else a higher vector
 * level, or else an earlier place in `lists`. Most primitives have an entry at every level. */
#pragma once

#include "codelets/kernel.h"
#include "config.h"

extern kernel_list reference_kernels;         /* reference/reference.c */
extern kernel_list attention_kernels;         /* reference/reference_attention.c */
extern kernel_list reference_adjoint_kernels; /* reference/reference_adjoints.c */
extern kernel_list reference_fft_kernels;     /* reference/reference_fft.c */
extern kernel_list factor_kernels; /* linalg/factor.c, in the reference and BLAS families */
extern kernel_list tiny_kernels;   /* tiny/tiny.c */
extern kernel_list gemm_kernels;   /* gemm/gemm.c */
extern kernel_list conv_kernels;   /* conv/conv.c */
extern kernel_list fft_kernels;    /* fft/fft.c */
extern kernel_list sort_kernels;   /* simd/sort.c */
extern kernel_list blas_kernels;   /* vendor/blas.c */
extern kernel_list onednn_kernels; /* vendor/onednn.c */
/* reference/reference_sparse.c, and sparse/level.h by vector level */
extern kernel_list reference_sparse_kernels, baseline_sparse_kernels, avx2_sparse_kernels;
/* loops/level.h: the other kernels of simd/, by vector level. The last two are x86-64's alone. */
extern kernel_list baseline_kernels, avx2_kernels, avx512_kernels;

/* X(level, ...) for each vector level of this build, and for those above the baseline. */
#define EACH_LEVEL(X, ...) X(VECTOR_BASELINE, __VA_ARGS__) EACH_WIDE_LEVEL(X, __VA_ARGS__)
#ifdef HAVE_X86_64
#define EACH_WIDE_LEVEL(X, ...) X(VECTOR_AVX2, __VA_ARGS__) X(VECTOR_AVX512, __VA_ARGS__)
#else
#define EACH_WIDE_LEVEL(X, ...)
#endif

/* From a function(step, setup, level), defines function_VECTOR_AVX2 and so on: the `prepare` of its
 * entry at that level. */
#define PREPARE_AT_LEVEL(level, function)                                                          \
    static weft_error *function##_##level(const step *step, kernel_setup *setup)                   \
    {                                                                                              \
        return function(step, setup, level);                                                       \
    }
