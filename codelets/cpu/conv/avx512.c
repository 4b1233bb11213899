/* The convolution routines for AVX-512. Makefile.inc gives the compiler its flags. */
#include <immintrin.h>

#include "codelets/cpu/conv/routines.h"

#define ROUTINES conv_routines_avx512
#define INTRINSIC(name) _mm512_##name##_ps
#define PANEL_VECTORS 4

typedef __m512 vector;
typedef __mmask16 part;
enum { LANES = 16 };

static inline part first_lanes(int64_t count)
{
    return (part)((1U << min_int(count, LANES)) - 1);
}

static inline vector load_part(const float *from, part lanes)
{
    return _mm512_maskz_loadu_ps(lanes, from);
}

static inline void store_part(float *to, part lanes, vector x)
{
    _mm512_mask_storeu_ps(to, lanes, x);
}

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
