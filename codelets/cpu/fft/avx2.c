/* The transform's loops for AVX2 and FMA. Makefile.inc gives the compiler its flags. */
#include <immintrin.h>

#define LOOPS avx2_fft
#define FLOAT_LANES 8
#define DOUBLE_LANES 4
#define MULTIPLY_ADD _Generic((T)0, float : _mm256_fmadd_ps, double : _mm256_fmadd_pd)
#include "codelets/cpu/fft/level.h"
