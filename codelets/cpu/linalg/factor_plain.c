/* The routines of factor.h as the textbook has them: the reference for LAPACK's. */
#include <float.h>
#include <math.h>

#include "codelets/cpu/linalg/factor.h"

enum { MOST_SWEEPS = 100 };

/* The dot product of columns p and q, from row `first` down. */
static double dot(sheet a, int first, int p, int q)
{
    double sum = 0;
    for (int i = first; i < a.rows; i++)
        sum += sheet_get(a, i, p) * sheet_get(a, i, q);
    return sum;
}

/* From row `first` down, sets column `to` to `own` times itself plus `other` times `from`. */
static void mix(sheet a, int first, int to, double own, int from, double other)
{
    for (int i = first; i < a.rows; i++)
        sheet_set(a, i, to, own * sheet_get(a, i, to) + other * sheet_get(a, i, from));
}

/* From row `first` down, divides a column. A tiny divisor has no reciprocal to multiply by. */
static void divide(sheet a, int first, int column, double divisor)
{
    for (int i = first; i < a.rows; i++)
        sheet_set(a, i, column, sheet_get(a, i, column) / divisor);
}

/* The length of a column from row `first` down, with no square that could overflow or vanish. */
static double length_of(sheet a, int first, int column)
{
    double largest = 0, squares = 0;
    for (int i = first; i < a.rows; i++)
        largest = fabs(sheet_get(a, i, column)) > largest ? fabs(sheet_get(a, i, column)) : largest;
    for (int i = first; i < a.rows && largest > 0; i++) {
        double share = sheet_get(a, i, column) / largest;
        squares += share * share;
    }
    return largest * sqrt(squares);
}

static void swap(sheet a, int row, int column, int other_row, int other_column)
{
    double held = sheet_get(a, row, column);
    sheet_set(a, row, column, sheet_get(a, other_row, other_column));
    sheet_set(a, other_row, other_column, held);
}

static int potrf(sheet a)
{
    for (int j = 0; j < a.columns; j++) {
        for (int k = 0; k < j; k++)
            mix(a, j, j, 1, k, -sheet_get(a, j, k));
        if (!(sheet_get(a, j, j) > 0))
            return j + 1;
        mix(a, j, j, 1 / sqrt(sheet_get(a, j, j)), j, 0);
    }
    return 0;
}

static void trsm(sheet a, sheet b, bool upper, bool unit)
{
    for (int turn = 0; turn < a.rows; turn++) {
        int j = upper ? turn : a.rows - 1 - turn;
        for (int k = upper ? 0 : j + 1; k < (upper ? j : a.rows); k++)
            mix(b, 0, j, 1, k, -sheet_get(a, k, j));
        if (!unit)
            divide(b, 0, j, sheet_get(a, j, j));
    }
}

static void getrf(sheet a, int *swaps)
{
    for (int j = 0; j < a.columns; j++) {
        int pivot = j;
        for (int i = j; i < a.rows; i++)
            pivot = fabs(sheet_get(a, i, j)) > fabs(sheet_get(a, pivot, j)) ? i : pivot;
        swaps[j] = pivot + 1;
        for (int k = 0; k < a.columns; k++)
            swap(a, j, k, pivot, k);
        if (sheet_get(a, j, j) != 0)
            divide(a, j + 1, j, sheet_get(a, j, j));
        for (int k = j + 1; k < a.columns; k++)
            mix(a, j + 1, k, 1, j, -sheet_get(a, j, k));
    }
}

/* Each reflection is I - tau v v', where v is 1 on the diagonal and is stored below it. */
static void geqrt(sheet a, sheet t, workroom room)
{
    for (int j = 0; j < a.columns; j++) {
        double head = sheet_get(a, j, j);
        double tau = 0;
        double below = length_of(a, j + 1, j);
        if (below > 0) {
            double image = -copysign(hypot(head, below), head);
            tau = (image - head) / image;
            divide(a, j + 1, j, head - image);
            head = image;
        }
        sheet_set(a, j, j, 1);
        for (int k = j + 1; k < a.columns; k++)
            mix(a, j, k, 1, j, -tau * dot(a, j, j, k));
        for (int k = 0; k < j; k++)
            sheet_set(room.reals, k, 0, dot(a, j, j, k));
        for (int i = 0; i < j; i++) {
            double sum = 0;
            for (int k = i; k < j; k++)
                sum += sheet_get(t, i, k) * sheet_get(room.reals, k, 0);
            sheet_set(t, i, j, -tau * sum);
        }
        sheet_set(t, j, j, tau);
        sheet_set(a, j, j, head);
    }
}

static void make_identity(sheet a)
{
    for (int j = 0; j < a.columns; j++)
        for (int i = 0; i < a.rows; i++)
            sheet_set(a, i, j, i == j);
}

static void rotate(sheet a, int p, int q, double tangent)
{
    double cosine = 1 / hypot(1, tangent);
    for (int i = 0; i < a.rows; i++) {
        double x = sheet_get(a, i, p);
        double y = sheet_get(a, i, q);
        sheet_set(a, i, p, cosine * (x - tangent * y));
        sheet_set(a, i, q, cosine * (y + tangent * x));
    }
}

static double epsilon_of(sheet a)
{
    return a.dtype == WEFT_FLOAT32 ? FLT_EPSILON : DBL_EPSILON;
}

static double norm_of(sheet a)
{
    double squares = 0;
    for (int j = 0; j < a.columns; j++)
        squares += dot(a, 0, j, j);
    return sqrt(squares);
}

/* Jacobi's method: turns pairs of a's columns, and v's alike, until all of a's are orthogonal. */
static bool orthogonalise(sheet a, sheet v)
{
    double negligible = pow(epsilon_of(a) * norm_of(a), 2);
    make_identity(v);
    bool turned = true;
    for (int sweep = 0; sweep < MOST_SWEEPS && turned; sweep++) {
        turned = false;
        for (int q = 1; q < a.columns; q++)
            for (int p = 0; p < q; p++) {
                double first = dot(a, 0, p, p);
                double second = dot(a, 0, q, q);
                double shared = dot(a, 0, p, q);
                if (fmin(first, second) <= negligible ||
                    fabs(shared) <= 2 * sqrt(a.rows * first) * sqrt(second) * epsilon_of(a))
                    continue;
                double ratio = (second - first) / (2 * shared);
                double tangent = copysign(1, ratio) / (fabs(ratio) + hypot(1, ratio));
                rotate(a, p, q, tangent);
                rotate(v, p, q, tangent);
                turned = true;
            }
    }
    return !turned;
}

/* Gives the lengths of a's columns, and sorts the columns of both by them. */
static void sort_columns(sheet a, sheet v, sheet lengths, double direction)
{
    for (int j = 0; j < a.columns; j++)
        sheet_set(lengths, 0, j, sqrt(dot(a, 0, j, j)));
    for (int p = 0; p < a.columns; p++) {
        int best = p;
        for (int q = p; q < a.columns; q++)
            best =
                direction * (sheet_get(lengths, 0, q) - sheet_get(lengths, 0, best)) < 0 ? q : best;
        swap(lengths, 0, p, 0, best);
        for (int i = 0; i < a.rows; i++) {
            swap(a, i, p, i, best);
            swap(v, i, p, i, best);
        }
    }
}

/* Makes column j a unit vector at right angles to those before it, if enough of it is left. */
static bool straighten(sheet u, int j, double least)
{
    for (int pass = 0; pass < 2; pass++)
        for (int k = 0; k < j; k++)
            mix(u, 0, j, 1, k, -dot(u, 0, j, k));
    double length = sqrt(dot(u, 0, j, j));
    if (length > least)
        mix(u, 0, j, 1 / length, j, 0);
    return length > least;
}

static int gesdd(sheet a, sheet u, sheet values, sheet vt, workroom room)
{
    (void)room;
    if (!orthogonalise(a, vt))
        return 1;
    sort_columns(a, vt, values, -1);
    double negligible = epsilon_of(a) * norm_of(a);
    for (int j = 0; j < a.columns; j++) {
        for (int i = 0; i < a.rows; i++)
            sheet_set(u, i, j, sheet_get(a, i, j));
        /* For a singular value of zero any orthogonal direction will do, so axes are tried. */
        for (int axis = 0; !straighten(u, j, axis ? 0.5 / a.rows : negligible); axis++) {
            if (axis == a.rows)
                return 1;
            for (int i = 0; i < a.rows; i++)
                sheet_set(u, i, j, i == axis);
        }
        for (int i = 0; i < j; i++)
            swap(vt, i, j, j, i);
    }
    return 0;
}

/* Shifted until it is positive definite, the matrix has its eigenvectors as singular vectors. */
static int syevd(sheet a, sheet values, workroom room)
{
    sheet shifted = {a.dtype, a.rows, a.columns, room.reals.data};
    double shift = 2 * norm_of(a);
    for (int j = 0; j < a.columns; j++)
        for (int i = 0; i < a.rows; i++)
            sheet_set(shifted, i, j, sheet_get(a, i > j ? i : j, i > j ? j : i) + (i == j) * shift);
    if (!orthogonalise(shifted, a))
        return 1;
    sort_columns(shifted, a, values, 1);
    for (int j = 0; j < a.columns; j++)
        sheet_set(values, 0, j, sheet_get(values, 0, j) - shift);
    return 0;
}

const factor_routines plain_routines = {potrf, trsm, getrf, geqrt, gesdd, syevd};
