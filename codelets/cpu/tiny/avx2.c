/* The routines on tiny matrices for x86-64 with AVX2 and FMA. */
#define LEVEL_NAME avx2
#define VECTOR_BYTES 32
#include "codelets/cpu/tiny/level.h"
