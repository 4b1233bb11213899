/* In the comments, a prime is a transpose and gX is the cotangent of X. */
#include "graph/autodiff/vjp.h"
#include "graph/ir/formula.h"

node *vjp_band(node *y, node *cotangent, int index)
{
    (void)index;
    return emit_band(cotangent, y->parameters->start[0], y->parameters->start[1]);
}

node *vjp_diagonal(node *y, node *cotangent, int index)
{
    const node *x = y->inputs[index];
    node *line = rows_of(x) <= columns_of(x) ? cotangent : emit_flip(cotangent);
    return emit_band(emit_broadcast(line, &x->shape), 0, 0);
}

/* A graph that is not cut for workers is exported, and so gets the adjoint as its formula. */
node *vjp_cholesky(node *y, node *cotangent, int index)
{
    (void)index;
    if (y->graph->settings.workers)
        return emit_cholesky_adjoint(y, cotangent, node_on_failure(y));
    node *upper = emit_flip(y);
    node *middle = emit_symmetric(emit_matmul(upper, emit_triangle(cotangent, false, true)));
    node *right = emit_flip(emit_substitute(upper, middle, SOLVE_UPPER, node_on_failure(y)));
    return emit_symmetric(
        FORMULA("a / 2", emit_substitute(upper, right, SOLVE_UPPER, node_on_failure(y))));
}

/* For Y = adjoint(L, B), let H = L^-1 (gY + gY'), and let X be the lower triangle of L^-1 H' / 2
 * with its diagonal halved. Then gB and gL are the lower triangles of L X and of B X' - Y H'. */
node *vjp_cholesky_adjoint(node *y, node *cotangent, int index)
{
    node *l = y->inputs[0];
    node *h = emit_flip(emit_substitute(l, FORMULA("a + b", cotangent, emit_flip(cotangent)), 0,
                                        node_on_failure(y)));
    node *both = emit_substitute(l, h, 0, node_on_failure(y));
    node *x = emit_triangle(FORMULA("a / 2 - b / 4", both, emit_band(both, 0, 0)), false, true);
    if (index)
        return emit_triangle(emit_matmul(l, x), false, true);
    node *through_b = emit_matmul(emit_triangle(y->inputs[1], false, true), emit_flip(x));
    return emit_triangle(FORMULA("a - b", through_b, emit_matmul(y, h)), false, true);
}

static node *minus_outer(node *left, node *right)
{
    return emit_matmul(emit_unary(SCALAR_NEG, left), emit_flip(right));
}

/* gB = A^-T gX, and gA = -gB X' */
node *vjp_substitute(node *y, node *cotangent, int index)
{
    int64_t flags = y->parameters->triangle;
    node *of_b = emit_substitute(emit_flip(y->inputs[0]), cotangent, flags ^ SOLVE_UPPER,
                                 node_on_failure(y));
    return index ? of_b
                 : emit_triangle(minus_outer(of_b, y), flags & SOLVE_UPPER, !(flags & SOLVE_UNIT));
}

/* Every node that reads the LU factors also has the matrix as an input, and passes its gradient
 * straight to the matrix. */
node *vjp_lu(node *y, node *cotangent, int index)
{
    (void)y, (void)cotangent, (void)index;
    return NULL;
}

node *vjp_solve(node *y, node *cotangent, int index)
{
    if (index == 1)
        return NULL;
    bool transposed = y->parameters->is_transposed;
    node *of_b = emit_solve(y->inputs[0], y->inputs[1], cotangent, !transposed, node_on_failure(y));
    return index ? of_b : transposed ? minus_outer(y, of_b) : minus_outer(of_b, y);
}

static node *transposed_inverse(node *a, node *lu, on_failure failure)
{
    return emit_solve(a, lu, emit_identity_like(a), true, failure);
}

/* The factors with 1 in place of each pivot that is 0, so that a solve does not fail. */
static node *with_nonzero_pivots(node *lu)
{
    return FORMULA("where(and(equal(a, 0), equal(b, 1)), 1, a)", lu, emit_identity_like(lu));
}

/* A column that is true at the first or the last pivot of 0, if there is one. */
static node *zero_pivot(node *lu, bool last)
{
    node *zeros = FORMULA("1 * equal(a, 0)", emit_diagonal(lu));
    int rows = lu->shape.rank - 2;
    return FORMULA("and(equal(a, 1), equal(b, c))", zeros, places_along(zeros, rows),
                   emit_argreduce(SCALAR_MAX, zeros, rows, last));
}

/* The cofactors of A, singular or not. For any B = A + w v' and X = B^-T they are
 * det(A) X + det(B) X v w' X, and w is 0 for a regular A. Otherwise w v' is one element: in the
 * column of the first zero pivot and the row of the last. That makes B regular if A lacks one rank.
 * If A lacks more, both determinants are 0, and so are the cofactors. */
static node *cofactors(node *y)
{
    node *a = y->inputs[0], *lu = y->inputs[1];
    int rows = a->shape.rank - 2;
    node *v = emit_cast(zero_pivot(lu, false), a->dtype);
    node *order = emit_cast(emit_columns(lu, rows_of(a), 1), WEFT_INT64);
    node *row = emit_scatter(SCALAR_CAST, emit_zeros_like(v), order,
                             emit_cast(zero_pivot(lu, true), a->dtype), rows);
    node *size = emit_reduce(SCALAR_MAX, FORMULA("where(equal(b, 1), abs(a), 0)", a, emit_flip(v)),
                             3U << rows);
    node *w = emit_flip(FORMULA("a * where(equal(b, 0), 1, b)", row, size));
    node *b = FORMULA("a + b * c", a, emit_flip(w), emit_flip(v));
    node *factors = emit_lu(b, node_on_failure(y));
    node *x = transposed_inverse(b, with_nonzero_pivots(factors), node_on_failure(y));
    return FORMULA("a * b + chain(d, c) * e", y, x,
                   emit_determinant(b, factors, DETERMINANT_REGULAR, node_on_failure(y)),
                   emit_matmul(x, v), emit_matmul(w, x));
}

node *vjp_determinant(node *y, node *cotangent, int index)
{
    if (index == 1)
        return NULL;
    if (y->parameters->determinant == DETERMINANT_PLAIN)
        return FORMULA("a * b", cotangent, cofactors(y));
    return FORMULA(y->parameters->determinant == DETERMINANT_LOG ? "a * b" : "a * c * b", cotangent,
                   transposed_inverse(y->inputs[0], y->inputs[1], node_on_failure(y)), y);
}

/* gA = (gQ + Q symmetric(R gR' - gQ' Q)) R^-T */
node *vjp_qr(node *y, node *cotangent, int index)
{
    int64_t m = rows_of(y->inputs[index]);
    int64_t n = columns_of(y);
    node *q = emit_rows(y, 0, m);
    node *r = emit_rows(y, m, n);
    node *of_q = emit_rows(cotangent, 0, m);
    node *of_r = emit_triangle(emit_rows(cotangent, m, n), true, true);
    node *middle =
        FORMULA("a - b", emit_matmul(r, emit_flip(of_r)), emit_matmul(emit_flip(of_q), q));
    node *sum = FORMULA("a + b", of_q, emit_matmul(q, emit_symmetric(middle)));
    return emit_flip(emit_substitute(r, emit_flip(sum), SOLVE_UPPER, node_on_failure(y)));
}
