/* Cases for linear algebra. Each makes its own matrix, with a diagonal that keeps it well
 * conditioned and its eigenvalues apart, and takes only the type from x. */
#include <string.h>

#include "tests/property/cases.h"

enum { SIDE = 7 };

typedef struct small_matrix {
    int64_t rows, columns;
    number at[SIDE][SIDE];
} small_matrix;

static small_matrix matrix_in(const array *x, int64_t batch)
{
    small_matrix a = {x->shape.dims[1], x->shape.dims[2]};
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t j = 0; j < a.columns; j++)
            a.at[i][j] = x->at[(batch * a.rows + i) * a.columns + j];
    return a;
}

static void put(array *y, int64_t batch, small_matrix a)
{
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t j = 0; j < a.columns; j++)
            y->at[(batch * a.rows + i) * a.columns + j] = a.at[i][j];
}

static small_matrix identity(int64_t n)
{
    small_matrix a = {n, n};
    for (int64_t i = 0; i < n; i++)
        a.at[i][i] = 1;
    return a;
}

static small_matrix flipped(small_matrix a)
{
    small_matrix b = {a.columns, a.rows};
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t j = 0; j < a.columns; j++)
            b.at[j][i] = a.at[i][j];
    return b;
}

static small_matrix product(small_matrix a, small_matrix b)
{
    small_matrix c = {a.rows, b.columns};
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t j = 0; j < b.columns; j++)
            for (int64_t k = 0; k < a.columns; k++)
                c.at[i][j] += a.at[i][k] * b.at[k][j];
    return c;
}

/* Gauss-Jordan elimination, which a large diagonal lets go without pivoting. */
static small_matrix solved(small_matrix a, small_matrix b, number *determinant)
{
    for (int64_t k = 0; k < a.rows; k++) {
        number pivot = a.at[k][k];
        if (determinant)
            *determinant *= pivot;
        for (int64_t j = 0; j < SIDE; j++)
            a.at[k][j] /= pivot, b.at[k][j] /= pivot;
        for (int64_t i = 0; i < a.rows; i++) {
            number factor = i == k ? 0 : a.at[i][k];
            for (int64_t j = 0; j < SIDE; j++)
                a.at[i][j] -= factor * a.at[k][j], b.at[i][j] -= factor * b.at[k][j];
        }
    }
    return b;
}

static small_matrix root_of(small_matrix a)
{
    small_matrix lower = {a.rows, a.rows};
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t j = 0; j <= i; j++) {
            number rest = a.at[i][j];
            for (int64_t k = 0; k < j; k++)
                rest -= lower.at[i][k] * lower.at[j][k];
            lower.at[i][j] = i == j ? sqrtl(rest) : rest / lower.at[j][j];
        }
    return lower;
}

/* Jacobi's rotations. The values keep the diagonal's order, and each vector stays near its axis. */
static small_matrix eigenvectors(small_matrix a, small_matrix *values)
{
    small_matrix vectors = identity(a.rows);
    for (int sweep = 0; sweep < 6; sweep++)
        for (int64_t q = 0; q < a.rows; q++)
            for (int64_t p = 0; p < q; p++) {
                number angle = atanl(2 * a.at[p][q] / (a.at[q][q] - a.at[p][p])) / 2;
                small_matrix turn = identity(a.rows);
                turn.at[p][p] = turn.at[q][q] = cosl(angle);
                turn.at[p][q] = sinl(angle);
                turn.at[q][p] = -sinl(angle);
                a = product(flipped(turn), product(a, turn));
                vectors = product(vectors, turn);
            }
    *values = (small_matrix){1, a.rows};
    for (int64_t i = 0; i < a.rows; i++)
        values->at[0][i] = a.at[i][i];
    return vectors;
}

typedef enum form { SQUARE, SYMMETRIC, TALL } form;

/* A batch of matrices. The diagonal falls for a tall one, and otherwise rises. */
static array *draw_matrices(trial *t, const array *x, form form)
{
    int64_t n = draw(t, 1, 4), m = n + (form == TALL ? draw(t, 1, SIDE - n) : 0);
    array *a = operand(t, x->dtype, *SHAPE(draw(t, 1, 3), m, n), UNIT);
    if (form == SYMMETRIC) {
        apply(t, "Transpose", a);
        set_ints(t, "perm", (list){3, {0, 2, 1}});
        array *mirror = result(t, a->dtype, a->shape);
        for (int64_t b = 0; b < a->shape.dims[0]; b++)
            put(mirror, b, flipped(matrix_in(a, b)));
        a = combine(t, "Add", plus, a, mirror);
    }
    array *diagonal = literal(t, a->dtype, *SHAPE(m, n));
    for (int64_t i = 0; i < n; i++)
        diagonal->at[i * n + i] = 12 * (form == TALL ? n - i : i + 1);
    return combine(t, "Add", plus, a, diagonal);
}

#define FOR_MATRICES(b, a) for (int64_t b = 0; (b) < (a)->shape.dims[0]; (b)++)

static bool is(const op_case *test, const char *name)
{
    return !strcmp(test->op + strlen("ai.weft."), name);
}

static array *square_function(trial *t, const op_case *test, array *x)
{
    array *a = draw_matrices(t, x, is(test, "Cholesky") ? SYMMETRIC : SQUARE);
    apply(t, test->op, a);
    array *y = result(t, a->dtype, a->shape);
    FOR_MATRICES (b, a) {
        small_matrix m = matrix_in(a, b);
        put(y, b, is(test, "Cholesky") ? root_of(m) : solved(m, identity(m.rows), NULL));
    }
    return y;
}

static array *expm(trial *t, const op_case *test, array *x)
{
    int64_t n = draw(t, 1, 4);
    array *a = operand(t, x->dtype, *SHAPE(draw(t, 1, 3), n, n), UNIT);
    apply(t, test->op, a);
    array *y = result(t, a->dtype, a->shape);
    FOR_MATRICES (b, a) {
        small_matrix sum = identity(n);
        for (int term = 40; term > 0; term--) {
            sum = product(matrix_in(a, b), sum);
            for (int64_t i = 0; i < n * n; i++)
                sum.at[i / n][i % n] = sum.at[i / n][i % n] / term + (i / n == i % n);
        }
        put(y, b, sum);
    }
    return y;
}

static array *solver(trial *t, const op_case *test, array *x)
{
    array *a = draw_matrices(t, x, is(test, "Lstsq") ? TALL : SQUARE);
    array *right = operand(t, x->dtype, with_dim(a->shape, 2, draw(t, 1, 3)), UNIT);
    apply(t, test->op, a);
    pass(t, right);
    bool triangular = is(test, "TriangularSolve");
    bool lower = triangular && choose_flag(t, "lower", true);
    bool transpose = triangular && choose_flag(t, "transpose", false);
    bool unit = triangular && choose_flag(t, "unit", false);
    array *y = result(t, a->dtype, with_dim(right->shape, 1, a->shape.dims[2]));
    FOR_MATRICES (b, a) {
        small_matrix m = matrix_in(a, b);
        for (int64_t i = 0; i < m.rows && triangular; i++)
            for (int64_t j = 0; j < m.rows; j++)
                if (i == j ? unit : lower == (j > i))
                    m.at[i][j] = i == j;
        small_matrix adjoint = transpose ? m : flipped(m);
        put(y, b,
            solved(product(adjoint, flipped(adjoint)), product(adjoint, matrix_in(right, b)),
                   NULL));
    }
    return y;
}

static array *determinant(trial *t, const op_case *test, array *x)
{
    bool logarithm = strcmp(test->op, "Det") != 0;
    array *a = draw_matrices(t, x, SQUARE);
    a = combine(t, "Mul", times, a, literal_scalar(t, a->dtype, one_in(t, 2) ? 0.0625 : -0.0625));
    apply(t, test->op, a);
    array *sign = logarithm ? expose(t, result(t, a->dtype, *SHAPE(a->shape.dims[0]))) : NULL;
    array *y = result(t, a->dtype, *SHAPE(a->shape.dims[0]));
    FOR_MATRICES (b, a) {
        number value = 1;
        solved(matrix_in(a, b), identity(0), &value);
        y->at[b] = sign ? logl(fabsl(value)) : value;
        if (sign)
            sign->at[b] = copysignl(1, value);
    }
    return y;
}

static array *diagonal(trial *t, const op_case *test, array *x)
{
    int rank = x->shape.rank;
    int64_t rows = x->shape.dims[rank - 2], columns = x->shape.dims[rank - 1];
    int64_t length = min_int(rows, columns);
    apply(t, test->op, x);
    array *y = result(t, x->dtype, with_dim(without_axis(x->shape, rank - 1), rank - 2, length));
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = x->at[i / length * rows * columns + i % length * (columns + 1)];
    return y;
}

/* Householder's reflections turn a positive diagonal into a negative one. */
static array *qr(trial *t, const op_case *test, array *x)
{
    array *a = draw_matrices(t, x, TALL);
    apply(t, test->op, a);
    array *q = result(t, a->dtype, a->shape);
    array *r = expose(t, result(t, a->dtype, with_dim(a->shape, 1, a->shape.dims[2])));
    FOR_MATRICES (b, a) {
        small_matrix m = matrix_in(a, b), lower = root_of(product(flipped(m), m));
        for (int64_t i = 0; i < lower.rows * lower.rows; i++)
            lower.at[i / lower.rows][i % lower.rows] *= -1;
        put(r, b, flipped(lower));
        put(q, b, flipped(solved(lower, flipped(m), NULL)));
    }
    return q;
}

static array *svd(trial *t, const op_case *test, array *x)
{
    array *a = draw_matrices(t, x, TALL);
    apply(t, test->op, a);
    array *u = result(t, a->dtype, a->shape);
    array *s = expose(t, result(t, a->dtype, without_axis(a->shape, 1)));
    array *vt = expose(t, result(t, a->dtype, with_dim(a->shape, 1, a->shape.dims[2])));
    FOR_MATRICES (b, a) {
        small_matrix m = matrix_in(a, b), values, inverse = identity(m.columns);
        small_matrix v = eigenvectors(product(flipped(m), m), &values);
        for (int64_t i = 0; i < m.columns; i++)
            inverse.at[i][i] /= values.at[0][i] = sqrtl(values.at[0][i]);
        put(u, b, product(m, product(v, inverse)));
        put(s, b, values);
        put(vt, b, flipped(v));
    }
    return u;
}

static array *eigh(trial *t, const op_case *test, array *x)
{
    array *a = draw_matrices(t, x, SYMMETRIC);
    apply(t, test->op, a);
    array *w = expose(t, result(t, a->dtype, without_axis(a->shape, 1)));
    array *v = result(t, a->dtype, a->shape);
    FOR_MATRICES (b, a) {
        small_matrix values;
        put(v, b, eigenvectors(matrix_in(a, b), &values));
        put(w, b, values);
    }
    return v;
}

static const op_case cases[] = {
    {"Det", determinant, 11, DTYPES_REAL},
    {"ai.weft.Cholesky", square_function, 7, DTYPES_REAL},
    {"ai.weft.Diagonal", diagonal, 7, DTYPES_REAL, ORDINARY, 0, 2},
    {"ai.weft.Eigh", eigh, 7, DTYPES_REAL},
    {"ai.weft.Expm", expm, 7, DTYPES_REAL},
    {"ai.weft.Inverse", square_function, 7, DTYPES_REAL},
    {"ai.weft.Lstsq", solver, 7, DTYPES_REAL},
    {"ai.weft.QR", qr, 7, DTYPES_REAL},
    {"ai.weft.SVD", svd, 7, DTYPES_REAL},
    {"ai.weft.SlogDet", determinant, 7, DTYPES_REAL},
    {"ai.weft.Solve", solver, 7, DTYPES_REAL},
    {"ai.weft.TriangularSolve", solver, 7, DTYPES_REAL},
};

REGISTER_CASES(cases)
