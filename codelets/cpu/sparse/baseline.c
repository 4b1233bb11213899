/* The kernels of sparse matrices for any processor. */
#define KERNELS baseline_sparse_kernels
#define LEVEL VECTOR_BASELINE
#define VECTOR_BYTES 16
#include "codelets/cpu/sparse/level.h"
