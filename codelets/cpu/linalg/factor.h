/* The kernels of linear algebra, each on one tile. factor.c moves matrices in and out, checks them
 * and words the errors. The arithmetic is one of two tables of routines: factor_plain.c's, which
 * is the reference, or factor_lapack.c's. trsm.h solves for many right-hand sides at once. */
#pragma once

#include "codelets/kernel.h"

/* A dense matrix in someone else's memory, column by column. */
typedef struct sheet {
    weft_dtype dtype;
    int rows, columns;
    void *data;
} sheet;

static inline double sheet_get(sheet a, int64_t row, int64_t column)
{
    int64_t place = column * a.rows + row;
    return a.dtype == WEFT_FLOAT32 ? ((float *)a.data)[place] : ((double *)a.data)[place];
}

static inline void sheet_set(sheet a, int64_t row, int64_t column, double value)
{
    int64_t place = column * a.rows + row;
    if (a.dtype == WEFT_FLOAT32)
        ((float *)a.data)[place] = (float)value;
    else
        ((double *)a.data)[place] = value;
}

/* Room for a routine's own use. */
typedef struct workroom {
    sheet reals;
    int *integers;
} workroom;

/* Each works in place, as its LAPACK namesake does. The ones that return a number return 0, or
 * 1 + the pivot at which they failed. */
typedef struct factor_routines {
    int (*potrf)(sheet a);                                 /* the lower triangle */
    void (*trsm)(sheet a, sheet b, bool upper, bool unit); /* b becomes the x of x a = b */
    void (*getrf)(sheet a, int *swaps);                    /* the swaps count rows from 1 */
    void (*geqrt)(sheet a, sheet t, workroom room);
    int (*gesdd)(sheet a, sheet u, sheet values, sheet vt, workroom room);
    int (*syevd)(sheet a, sheet values, workroom room); /* the lower triangle */
} factor_routines;

extern const factor_routines plain_routines, lapack_routines;

/* Why a panel fails. The devices' kernels word their errors here too. */
typedef enum panel_trouble {
    TROUBLE_NOT_FINITE,
    TROUBLE_INDEFINITE,
    TROUBLE_SINGULAR,
    TROUBLE_INFINITE_PIVOT,
    TROUBLE_UNCONVERGED
} panel_trouble;

/* `matrix` and `pivot` count from the step's first. */
weft_error *panel_error(const step *step, panel_trouble trouble, int64_t matrix, int64_t pivot);

/* The first element of a vector that has this share of the largest decides its sign. */
#define LARGE_SHARE 0.6

enum { TINY_SIDE = 16 };

/* Whether a panel or a product is on matrices that codelets/cpu/tiny/ can take. */
bool step_has_tiny_matrices(const step *step);
/* Runs the plain routines on one matrix of a call's batch, in so much scratch memory. */
weft_error *factor_one_matrix(const kernel_call *call, int64_t index);
size_t factor_scratch_bytes(const step *step);
