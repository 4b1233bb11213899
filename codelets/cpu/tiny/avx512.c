/* The routines on tiny matrices for x86-64 with AVX-512. */
#define LEVEL_NAME avx512
#define VECTOR_BYTES 64
#include "codelets/cpu/tiny/level.h"
