/* The loops for any processor: SSE2 on x86-64, Advanced SIMD on AArch64. */
#define LEVEL VECTOR_BASELINE
#define LEVEL_NAME baseline
#define VECTOR_BYTES 16
#define LEVEL_HAS_ALL_TYPES
#include "codelets/cpu/loops/level.h"
