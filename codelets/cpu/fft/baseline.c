/* The transform's loops for any processor: SSE2 on x86-64, Advanced SIMD on AArch64. */
#define LOOPS baseline_fft
#define FLOAT_LANES 4
#define DOUBLE_LANES 2
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#include "codelets/cpu/fft/level.h"
