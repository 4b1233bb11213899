/* Linear algebra, as numpy.linalg has it. */
#include "graph/ir/emit_linalg.h"

#include <float.h>
#include <math.h>

#include "graph/ops/support.h"

static node *square_input(lowering *op)
{
    node *a = op->inputs[0];
    if (rows_of(a) != columns_of(a))
        LOWER_FAIL(op, "expected square matrices [.., n, n], got %s", shape_text(&a->shape).text);
    return a;
}

static on_failure failure_of(lowering *op)
{
    static const char *const choices[] = {
        [FAILURE_IS_ERROR] = "error", [FAILURE_GIVES_NAN] = "nan", NULL};
    return (on_failure)op_choice(op, "on_failure", choices);
}

/* Returns x, in which a matrix is all NaN if its `witness` is not finite. A tile algorithm has
 * finished some blocks by the time that it fails, and how many depends on the tiles. */
static node *nan_where_failed(lowering *op, node *x, node *witness)
{
    if (failure_of(op) == FAILURE_IS_ERROR)
        return x;
    node *zero = emit_reduce(SCALAR_ADD, FORMULA("a * 0", witness), 3U << (x->shape.rank - 2));
    return FORMULA("a * where(equal(b, 0), 1, c)", x, zero, scalar_like(x, NAN));
}

static node *whole_or_nan(lowering *op, node *x)
{
    return nan_where_failed(op, x, x);
}

static node *without_last(node *x, int count)
{
    return emit_remove_axes(x, axes_from(x->shape.rank - count, x->shape.rank));
}

static node *with_batch(node *x, const weft_shape *batch)
{
    weft_shape shape = *batch;
    shape.dims[shape.rank - 2] = rows_of(x);
    shape.dims[shape.rank - 1] = columns_of(x);
    return emit_broadcast(x, &shape);
}

/* The second input as matrices, with the batch axes of both. A vector is one column. */
static node *right_hand_side(lowering *op)
{
    const node *a = op->inputs[0];
    node *b = op->inputs[1];
    emit_check_same_type(a, b);
    b = b->shape.rank == 1 ? emit_insert_axis(b, 1) : b;
    weft_shape batch = matrix_shape(a, rows_of(a), 1);
    if (b->shape.rank < 2 || rows_of(b) != rows_of(a) ||
        !shape_broadcast(&batch, &b->shape, &batch))
        LOWER_FAIL(op, "expected [.., m, n] and [.., m, k] or [m], got %s and %s",
                   shape_text(&a->shape).text, shape_text(&op->inputs[1]->shape).text);
    return with_batch(b, &batch);
}

static void give_solution(lowering *op, node *x)
{
    op->outputs[0] = without_last(whole_or_nan(op, x), op->inputs[1]->shape.rank == 1);
}

static node *solve(lowering *op, node *a, node *b)
{
    return emit_solve(with_batch(a, &b->shape), with_batch(emit_lu(a, failure_of(op)), &b->shape),
                      b, false, failure_of(op));
}

static void lower_cholesky(lowering *op)
{
    node *l = emit_cholesky(square_input(op), failure_of(op));
    op->outputs[0] = failure_of(op) == FAILURE_IS_ERROR
                         ? l
                         : emit_triangle(nan_where_failed(op, l, emit_diagonal(l)), false, true);
}

static void lower_triangular_solve(lowering *op)
{
    node *b = right_hand_side(op);
    node *a = with_batch(square_input(op), &b->shape);
    bool transpose = op_flag(op, "transpose", false);
    int64_t flags = (op_flag(op, "lower", true) == transpose ? SOLVE_UPPER : 0) |
                    (op_flag(op, "unit", false) ? SOLVE_UNIT : 0);
    give_solution(op, emit_substitute(transpose ? emit_flip(a) : a, b, flags, failure_of(op)));
}

static void lower_solve(lowering *op)
{
    give_solution(op, solve(op, square_input(op), right_hand_side(op)));
}

static void lower_inverse(lowering *op)
{
    node *a = square_input(op);
    op->outputs[0] = whole_or_nan(op, solve(op, a, emit_identity_like(a)));
}

static void lower_lstsq(lowering *op)
{
    node *b = right_hand_side(op);
    node *a = op->inputs[0];
    bool is_wide = rows_of(a) < columns_of(a);
    a = is_wide ? emit_flip(a) : a;
    node *both = emit_qr(a, failure_of(op));
    node *q = emit_rows(both, 0, rows_of(a));
    node *r = emit_rows(both, rows_of(a), columns_of(a));
    /* A pivot that is all rounding error becomes zero, so that a lack of rank is reported. */
    node *pivots = FORMULA("abs(a)", emit_diagonal(r));
    double noise = (double)rows_of(a) * (a->dtype == WEFT_FLOAT32 ? FLT_EPSILON : DBL_EPSILON);
    r = FORMULA("where(less_equal(b, c * d), 0, a)", r, pivots, scalar_like(r, noise),
                emit_reduce(SCALAR_MAX, pivots, 1U << (r->shape.rank - 2)));
    r = with_batch(r, &b->shape);
    give_solution(op, is_wide ? emit_matmul(q, emit_substitute(emit_flip(r), b, 0, failure_of(op)))
                              : emit_substitute(r, emit_matmul(emit_flip(q), b), SOLVE_UPPER,
                                                failure_of(op)));
}

static void lower_det(lowering *op)
{
    node *a = square_input(op);
    op->outputs[0] = without_last(
        emit_determinant(a, emit_lu(a, failure_of(op)), DETERMINANT_PLAIN, failure_of(op)), 2);
}

static void lower_slogdet(lowering *op)
{
    node *a = square_input(op);
    node *lu = emit_lu(a, failure_of(op));
    node *signs[] = {FORMULA("sign(a)", emit_diagonal(lu)),
                     emit_columns(emit_rows(lu, 0, rows_of(a) > 0), rows_of(a) + 1, 1)};
    int rows = a->shape.rank - 2;
    node *results[] = {emit_reduce(SCALAR_MUL, emit_concat(signs, 2, rows), 1U << rows),
                       emit_determinant(a, lu, DETERMINANT_LOG, failure_of(op))};
    for (size_t i = 0; i < COUNT_OF(results); i++)
        op->outputs[i] = without_last(nan_where_failed(op, results[i], a), 2);
}

static void lower_qr(lowering *op)
{
    node *a = op->inputs[0];
    int64_t m = rows_of(a);
    int64_t k = min_int(m, columns_of(a));
    node *both = nan_where_failed(op, emit_qr(emit_columns(a, 0, k), failure_of(op)), a);
    node *q = op->outputs[0] = emit_rows(both, 0, m);
    node *r[] = {emit_rows(both, m, k),
                 emit_matmul(emit_flip(q), emit_columns(a, k, columns_of(a) - k))};
    op->outputs[1] = emit_concat(r, 2, a->shape.rank - 1);
}

static void lower_svd(lowering *op)
{
    bool is_wide = rows_of(op->inputs[0]) < columns_of(op->inputs[0]);
    node *a = is_wide ? emit_flip(op->inputs[0]) : op->inputs[0];
    node *all = whole_or_nan(op, emit_svd(a, failure_of(op)));
    node *u = emit_rows(all, 0, rows_of(a));
    node *vt = emit_rows(all, rows_of(a) + 1, columns_of(a));
    op->outputs[0] = is_wide ? emit_flip(vt) : u;
    op->outputs[1] = without_last(emit_flip(emit_rows(all, rows_of(a), 1)), 1);
    op->outputs[2] = is_wide ? emit_flip(u) : vt;
}

static void lower_eigh(lowering *op)
{
    node *all = emit_eigh(square_input(op), failure_of(op));
    op->outputs[0] = without_last(emit_flip(emit_rows(all, 0, 1)), 1);
    op->outputs[1] = emit_rows(all, 1, columns_of(all));
}

static void lower_diagonal(lowering *op)
{
    op->outputs[0] = without_last(emit_diagonal(op->inputs[0]), 1);
}

/* c[0] + c[2] A^2 + ... + c[12] A^12, from the powers 0, 2, 4 and 6 with one more product. */
static node *even_polynomial(node *const *powers, const double *c)
{
    node *halves[2];
    for (int half = 0; half < 2; half++, c += 6)
        halves[half] =
            FORMULA("a * b + c * d + e * f", powers[1], scalar_like(powers[0], c[2]), powers[2],
                    scalar_like(powers[0], c[4]), powers[3], scalar_like(powers[0], c[6]));
    return FORMULA("a + b + c * d", emit_matmul(powers[3], halves[1]), halves[0], powers[0],
                   scalar_like(powers[0], c[-12]));
}

/* Scaling and squaring, with the Pade approximant of degree 13 (Higham, 2005). */
static void lower_expm(lowering *op)
{
    enum { DEGREE = 13 };
    node *a = square_input(op);
    int rank = a->shape.rank;
    node *norm =
        emit_reduce(SCALAR_MAX, emit_reduce(SCALAR_ADD, FORMULA("abs(a)", a), 1U << (rank - 2)),
                    1U << (rank - 1));
    /* The approximant is exact to float64's precision up to a norm of 5.37. */
    node *squarings =
        FORMULA("where(less(a, inf), clip(ceil(log(a / 5.37) / log(2)), 0, 1030), 0)", norm);
    node *most = emit_cast(emit_reduce(SCALAR_MAX, squarings, axes_from(0, rank)), WEFT_INT64);
    int64_t rounds = *(const int64_t *)lower_value(op, most);

    a = FORMULA("a * pow(2, -b)", a, squarings);
    node *powers[4] = {emit_identity_like(a), emit_matmul(a, a)};
    powers[2] = emit_matmul(powers[1], powers[1]);
    powers[3] = emit_matmul(powers[2], powers[1]);
    double c[DEGREE + 1] = {1};
    for (int k = 0; k < DEGREE; k++)
        c[k + 1] = c[k] * (DEGREE - k) / ((2 * DEGREE - k) * (k + 1));
    node *even = even_polynomial(powers, c);
    node *odd = emit_matmul(a, even_polynomial(powers, c + 1));
    node *result = solve(op, FORMULA("a - b", even, odd), FORMULA("a + b", even, odd));
    for (int64_t round = 0; round < rounds; round++)
        result = FORMULA("where(less(c, d), b, a)", result, emit_matmul(result, result),
                         scalar_like(a, (double)round), squarings);
    op->outputs[0] = whole_or_nan(op, result);
}

#define WEFT_OP(name, inputs, outputs, lower, ...)                                                 \
    {                                                                                              \
        name, DOMAIN_WEFT, 1, 0, inputs, inputs, outputs, DTYPES_REAL, 2, 0, lower, __VA_ARGS__    \
    }

#define MAY_FAIL .attributes = "string on_failure"

const op_entry linalg_ops[] = {
    {"Det", NULL, 11, 0, 1, 1, 1, DTYPES_REAL, 2, 0, lower_det, "Determinant"},
    WEFT_OP("Cholesky", 1, 1, lower_cholesky, "The lower L of A = L L', from A's lower triangle",
            MAY_FAIL),
    WEFT_OP("Diagonal", 1, 1, lower_diagonal, "The main diagonal"),
    WEFT_OP("Eigh", 1, 2, lower_eigh, "Rising eigenvalues, and vectors, from the lower triangle",
            MAY_FAIL),
    WEFT_OP("Expm", 1, 1, lower_expm, "Matrix exponential", MAY_FAIL),
    WEFT_OP("Inverse", 1, 1, lower_inverse, "Matrix inverse", MAY_FAIL),
    WEFT_OP("Lstsq", 2, 1, lower_lstsq, "Least squares or least norm, for a matrix of full rank",
            MAY_FAIL),
    WEFT_OP("QR", 1, 2, lower_qr, "Reduced QR factorisation", MAY_FAIL),
    WEFT_OP("SVD", 1, 3, lower_svd, "Reduced singular value decomposition", MAY_FAIL),
    WEFT_OP("SlogDet", 1, 2, lower_slogdet, "The determinant's sign, and the log of its magnitude",
            MAY_FAIL),
    WEFT_OP("Solve", 2, 1, lower_solve, "The X of A X = B", MAY_FAIL),
    WEFT_OP("TriangularSolve", 2, 1, lower_triangular_solve, "The X of A X = B, from one triangle",
            .attributes = "int lower transpose unit; string on_failure"),
    {0},
};
