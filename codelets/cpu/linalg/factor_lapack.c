/* The routines of factor.h from OpenBLAS's LAPACK. Each trailing argument of 1 is the length of a
 * one-letter string, which Fortran passes apart from the string. */
#include "codelets/cpu/linalg/factor.h"
#include "codelets/cpu/vendor/openblas.h"

/* Calls the routine for the type of the sheet `a`. */
#define TYPED(name, ...)                                                                           \
    (openblas_enter(),                                                                             \
     a.dtype == WEFT_FLOAT32 ? openblas.s##name(__VA_ARGS__) : openblas.d##name(__VA_ARGS__),      \
     openblas_leave())

static int potrf(sheet a)
{
    int info = 0;
    TYPED(potrf, "L", &a.rows, a.data, &a.rows, &info, 1);
    return info;
}

static void trsm(sheet a, sheet b, bool upper, bool unit)
{
    TYPED(trsm, CblasColMajor, CblasRight, upper ? CblasUpper : CblasLower, CblasNoTrans,
          unit ? CblasUnit : CblasNonUnit, b.rows, b.columns, 1, a.data, a.rows, b.data, b.rows);
}

/* A zero pivot is no failure here: a determinant may be zero. */
static void getrf(sheet a, int *swaps)
{
    int info = 0;
    TYPED(getrf, &a.rows, &a.columns, a.data, &a.rows, swaps, &info);
}

static void geqrt(sheet a, sheet t, workroom room)
{
    int info = 0;
    TYPED(geqrt, &a.rows, &a.columns, &a.columns, a.data, &a.rows, t.data, &t.rows, room.reals.data,
          &info);
}

static int gesdd(sheet a, sheet u, sheet values, sheet vt, workroom room)
{
    int info = 0;
    TYPED(gesdd, "A", &a.rows, &a.rows, a.data, &a.rows, values.data, u.data, &a.rows, vt.data,
          &a.rows, room.reals.data, &room.reals.rows, room.integers, &info, 1);
    return info;
}

static int syevd(sheet a, sheet values, workroom room)
{
    int info = 0;
    int integer_count = 8 * (a.rows + 1);
    TYPED(syevd, "V", "L", &a.rows, a.data, &a.rows, values.data, room.reals.data, &room.reals.rows,
          room.integers, &integer_count, &info, 1, 1);
    return info;
}

const factor_routines lapack_routines = {potrf, trsm, getrf, geqrt, gesdd, syevd};
