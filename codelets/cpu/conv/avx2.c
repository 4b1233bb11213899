/* The convolution routines for AVX2. Makefile.inc gives the compiler its flags. */
#include "codelets/cpu/conv/routines.h"
#include "codelets/cpu/gemm/partial.h"

#define ROUTINES conv_routines_avx2
#define INTRINSIC(name) _mm256_##name##_ps
#define load_part load_words_avx2
#define store_part store_words_avx2

typedef __m256 vector;
enum { LANES = 8 };

static inline vector larger_or_nan(vector a, vector b)
{
    return _mm256_or_ps(_mm256_max_ps(a, b), _mm256_cmp_ps(a, a, _CMP_UNORD_Q));
}

static inline bool all_at_most_zero(vector x)
{
    return !_mm256_movemask_ps(_mm256_cmp_ps(x, _mm256_setzero_ps(), _CMP_NLE_UQ));
}

static inline vector where_at_most_zero(vector x, vector then, vector otherwise)
{
    return _mm256_blendv_ps(then, otherwise, _mm256_cmp_ps(x, _mm256_setzero_ps(), _CMP_NLE_UQ));
}

#include "codelets/cpu/conv/level.h"
