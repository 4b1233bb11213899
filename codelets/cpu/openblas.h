/* OpenBLAS, loaded when a kernel first wants it, and held to one thread.
 *
 * Were it linked in, every process would start with a spinning thread on each core, since OpenBLAS
 * makes its pool as it is loaded and only the environment can stop it. */
#ifndef WEFT_CODELETS_CPU_OPENBLAS_H
#define WEFT_CODELETS_CPU_OPENBLAS_H

#include <cblas.h>

#include "base/error.h"

/* X(prefix, name) */
#define OPENBLAS_FUNCTIONS(X)                                                                      \
    X(cblas, sgemm)                                                                                \
    X(cblas, dgemm)                                                                                \
    X(cblas, sgemv)                                                                                \
    X(cblas, dgemv)                                                                                \
    X(openblas, get_corename)                                                                      \
    X(openblas, get_num_threads)                                                                   \
    X(openblas, set_num_threads)

/* Filled in by the first openblas_load that succeeds. */
extern struct openblas {
#define OPENBLAS_POINTER(prefix, name) __typeof__(prefix##_##name) *name;
    OPENBLAS_FUNCTIONS(OPENBLAS_POINTER)
} openblas;

/* Any thread may call this, and it is quick after the first time. */
weft_error *openblas_load(void);

#endif
