/* The kernels of sparse matrices for x86-64 with AVX2. Makefile.inc gives the compiler its flags.
 */
#define KERNELS avx2_sparse_kernels
#define LEVEL VECTOR_AVX2
#define VECTOR_BYTES 32
#include "codelets/cpu/sparse/level.h"
