/* The convolution routines for AVX-512. Makefile.inc gives the compiler its flags. */
#include "codelets/cpu/conv/routines.h"
#include "codelets/cpu/gemm/partial.h"

#define ROUTINES conv_routines_avx512
#define INTRINSIC(name) _mm512_##name##_ps
#define load_part load_words_avx512
#define store_part store_words_avx512

typedef __m512 vector;
enum { LANES = 16 };

static inline vector larger_or_nan(vector a, vector b)
{
    return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
}

static inline bool all_at_most_zero(vector x)
{
    return !_mm512_cmp_ps_mask(x, _mm512_setzero_ps(), _CMP_NLE_UQ);
}

static inline vector where_at_most_zero(vector x, vector then, vector otherwise)
{
    return _mm512_mask_mov_ps(then, _mm512_cmp_ps_mask(x, _mm512_setzero_ps(), _CMP_NLE_UQ),
                              otherwise);
}

#include "codelets/cpu/conv/level.h"
