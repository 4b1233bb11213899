/* In the comments, a prime is a transpose and gX is the cotangent of X. */
#include "graph/autodiff/vjp.h"
#include "graph/ir/formula.h"
#include "graph/tiled/grid.h"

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

/* gA = L^-T symmetric(L' gL) L^-1 / 2, of which one triangle is computed. */
static node *vjp_cholesky_tile(node *y, node *cotangent)
{
    node *upper = emit_flip(y);
    node *middle = emit_symmetric(emit_matmul(upper, emit_triangle(cotangent, false, true)));
    node *right = emit_flip(emit_substitute(upper, middle, SOLVE_UPPER));
    return emit_symmetric(FORMULA("a / 2", emit_substitute(upper, right, SOLVE_UPPER)));
}

/* Runs the tile algorithm in reverse, from its last column to its first. That takes twice the
 * forward work, where the formula for one tile would take five times. */
node *vjp_cholesky(node *y, node *cotangent, int index)
{
    (void)index;
    grid of_a = grid_create(y->graph, rows_of(y), rows_of(y));
    int64_t count = of_a.rows.count;
    for (int64_t j = count; j-- > 0;) {
        span columns = span_at(of_a.columns, j);
        node *corner = tile_of(y, columns, columns), *from_below = NULL;
        for (int64_t i = j + 1; i < count; i++) {
            span rows = span_at(of_a.rows, i);
            node *sum = NULL;
            for (int64_t k = j + 1; k < count; k++)
                sum = tile_add_product(sum, *grid_at(of_a, i, k),
                                       tile_of(y, span_at(of_a.rows, k), columns), true);
            node *rest = tile_minus(FORMULA("a / 2", tile_of(cotangent, rows, columns)), sum);
            node *flipped = emit_substitute(emit_flip(corner), emit_flip(rest), SOLVE_UPPER);
            *grid_at(of_a, j, i) = flipped;
            *grid_at(of_a, i, j) = emit_flip(flipped);
            from_below = tile_add_product(from_below, flipped, tile_of(y, rows, columns), true);
        }
        *grid_at(of_a, j, j) =
            vjp_cholesky_tile(corner, tile_minus(tile_of(cotangent, columns, columns),
                                                 from_below ? FORMULA("2 * a", from_below) : NULL));
    }
    return grid_join(of_a, y);
}

static node *minus_outer(node *left, node *right)
{
    return emit_matmul(emit_unary(SCALAR_NEG, left), emit_flip(right));
}

/* gB = A^-T gX, and gA = -gB X' */
node *vjp_substitute(node *y, node *cotangent, int index)
{
    int64_t flags = y->parameters->triangle;
    node *of_b = emit_substitute(emit_flip(y->inputs[0]), cotangent, flags ^ SOLVE_UPPER);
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
    node *of_b = emit_solve(y->inputs[0], y->inputs[1], cotangent, !transposed);
    return index ? of_b : transposed ? minus_outer(y, of_b) : minus_outer(of_b, y);
}

static node *transposed_inverse(node *a, node *lu)
{
    return emit_solve(a, lu, emit_identity_like(a), true);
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
static node *cofactors(node *determinant)
{
    node *a = determinant->inputs[0], *lu = determinant->inputs[1];
    int rows = a->shape.rank - 2;
    node *v = emit_cast(zero_pivot(lu, false), a->dtype);
    node *order = emit_cast(emit_columns(lu, rows_of(a), 1), WEFT_INT64);
    node *row = emit_scatter(SCALAR_CAST, emit_zeros_like(v), order,
                             emit_cast(zero_pivot(lu, true), a->dtype), rows);
    node *size = emit_reduce(SCALAR_MAX, FORMULA("where(equal(b, 1), abs(a), 0)", a, emit_flip(v)),
                             3U << rows);
    node *w = emit_flip(FORMULA("a * where(equal(b, 0), 1, b)", row, size));
    node *b = FORMULA("a + b * c", a, emit_flip(w), emit_flip(v));
    node *factors = emit_lu(b);
    node *x = transposed_inverse(b, with_nonzero_pivots(factors));
    return FORMULA("a * b + chain(d, c) * e", determinant, x,
                   emit_determinant(b, factors, DETERMINANT_REGULAR), emit_matmul(x, v),
                   emit_matmul(w, x));
}

node *vjp_determinant(node *y, node *cotangent, int index)
{
    if (index == 1)
        return NULL;
    if (y->parameters->determinant == DETERMINANT_PLAIN)
        return FORMULA("a * b", cotangent, cofactors(y));
    return FORMULA(y->parameters->determinant == DETERMINANT_LOG ? "a * b" : "a * c * b", cotangent,
                   transposed_inverse(y->inputs[0], y->inputs[1]), y);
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
    return emit_flip(emit_substitute(r, emit_flip(sum), SOLVE_UPPER));
}
