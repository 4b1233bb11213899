/* The loops for x86-64 with AVX2 and FMA. Makefile.inc gives the compiler its flags. */
#define LEVEL VECTOR_AVX2
#define LEVEL_NAME avx2
#define VECTOR_BYTES 32
#include "codelets/cpu/loops/level.h"
