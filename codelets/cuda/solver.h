/* The panels of Cholesky, LU and QR through cuSOLVER, which is opened when the first one is met. */
#pragma once

#include "codelets/cuda/layout.h"
#include "codelets/cuda/runtime.h"

typedef struct cusolverDnContext solver;

/* A NULL solver is made at first use. Leaves `*done` false without cuSOLVER, or if it wants a
 * larger workspace. */
weft_error *solver_factor(solver **handle, cudaStream_t stream,
                          const device_factorization *factorization, bool *done);
/* The stream is idle. NULL is allowed. */
void solver_free(solver *handle);
