/* The convolution routines for AVX2. Makefile.inc gives the compiler its flags. */
#include <immintrin.h>

#include "codelets/cpu/conv/routines.h"

#define ROUTINES conv_routines_avx2
#define INTRINSIC(name) _mm256_##name##_ps
#define PANEL_VECTORS 2

typedef __m256 vector;
typedef int part;
enum { LANES = 8 };

static inline part first_lanes(int64_t count)
{
    return (part)min_int(count, LANES);
}

static inline __m256i mask_of(part lanes)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

static inline vector load_part(const float *from, part lanes)
{
    return _mm256_maskload_ps(from, mask_of(lanes));
}

/* A masked store is very slow on some processors. */
static inline void store_part(float *to, part lanes, vector x)
{
    if (lanes == LANES)
        _mm256_storeu_ps(to, x);
    else
        _mm256_maskstore_ps(to, mask_of(lanes), x);
}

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
