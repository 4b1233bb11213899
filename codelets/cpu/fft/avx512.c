/* The transform's loops for AVX-512. Makefile.inc gives the compiler its flags. */
#include <immintrin.h>

#define LOOPS avx512_fft
#define FLOAT_LANES 16
#define DOUBLE_LANES 8
#define MULTIPLY_ADD _Generic((T)0, float : _mm512_fmadd_ps, double : _mm512_fmadd_pd)
#include "codelets/cpu/fft/level.h"
