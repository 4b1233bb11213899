/* Loads and stores of the first part of a vector, for each vector level. They touch no memory
 * beyond that part. `words` counts its 32-bit words: at least one, and at most a whole vector. */
#pragma once

#include <stdint.h>

#include "config.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(index, count)                                                                     \
    _Pragma("GCC unroll 32") for (int index = 0; index < (count); index++)

typedef int32_t word __attribute__((may_alias));
typedef int32_t four_words __attribute__((vector_size(16), aligned(4), may_alias));

INLINE four_words load_words_baseline(const void *from, int words)
{
    const word *at = from;
    if (words == 4)
        return *(const four_words *)from;
    return (four_words){at[0], words > 1 ? at[1] : 0, words > 2 ? at[2] : 0};
}

INLINE void store_words_baseline(void *to, int words, four_words x)
{
    if (words == 4)
        *(four_words *)to = x;
    else
        UNROLLED (i, 3)
            if (i < words)
                ((word *)to)[i] = x[i];
}

#ifdef HAVE_X86_64
#include <immintrin.h>

#define TARGET_AVX2 __attribute__((target("avx2,fma")))
#define TARGET_AVX512 __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma")))

TARGET_AVX2 INLINE __m256i word_mask_avx2(int words)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

TARGET_AVX2 INLINE __m256 load_words_avx2(const void *from, int words)
{
    return _mm256_maskload_ps(from, word_mask_avx2(words));
}

/* A masked store is very slow on some processors, so a whole vector does without one. */
TARGET_AVX2 INLINE void store_words_avx2(void *to, int words, __m256 x)
{
    if (words == 8)
        _mm256_storeu_ps(to, x);
    else
        _mm256_maskstore_ps(to, word_mask_avx2(words), x);
}

TARGET_AVX512 INLINE __m512 load_words_avx512(const void *from, int words)
{
    return _mm512_maskz_loadu_ps((__mmask16)((1U << words) - 1), from);
}

TARGET_AVX512 INLINE void store_words_avx512(void *to, int words, __m512 x)
{
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << words) - 1), x);
}
#endif
