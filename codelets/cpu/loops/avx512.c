/* The loops for x86-64 with AVX-512 F, DQ, BW and VL. Makefile.inc gives the compiler its flags. */
#define LEVEL VECTOR_AVX512
#define LEVEL_NAME avx512
#define VECTOR_BYTES 64
#include "codelets/cpu/loops/level.h"
