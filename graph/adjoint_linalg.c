/* In the comments, a prime is a transpose and gX is the cotangent of X. */
#include "graph/adjoint_linalg.h"

#include "graph/formula.h"
#include "graph/tiles.h"

node *adjoint_band(node *y, node *cotangent, int index)
{
    (void)index;
    return emit_band(cotangent, y->parameters->start[0], y->parameters->start[1]);
}

node *adjoint_diagonal(node *y, node *cotangent, int index)
{
    const node *x = y->inputs[index];
    node *line = rows_of(x) <= columns_of(x) ? cotangent : emit_flip(cotangent);
    return emit_band(emit_broadcast(line, &x->shape), 0, 0);
}

/* gA = L^-T symmetric(L' gL) L^-1 / 2, of which one triangle is computed. */
static node *adjoint_cholesky_tile(node *y, node *cotangent)
{
    node *upper = emit_flip(y);
    node *middle = emit_symmetric(emit_matmul(upper, emit_triangle(cotangent, false, true)));
    node *right = emit_flip(emit_substitute(upper, middle, SOLVE_UPPER));
    return emit_symmetric(FORMULA("a / 2", emit_substitute(upper, right, SOLVE_UPPER)));
}

/* The tile algorithm in reverse, from its last column to its first. That takes twice the forward
 * work, where the formula for one tile would take five times. */
node *adjoint_cholesky(node *y, node *cotangent, int index)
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
        *grid_at(of_a, j, j) = adjoint_cholesky_tile(
            corner, tile_minus(tile_of(cotangent, columns, columns),
                               from_below ? FORMULA("2 * a", from_below) : NULL));
    }
    return grid_join(of_a, y);
}

static node *minus_outer(node *left, node *right)
{
    return emit_matmul(emit_unary(SCALAR_NEG, left), emit_flip(right));
}

/* gB = A^-T gX, and gA = -gB X' */
node *adjoint_substitute(node *y, node *cotangent, int index)
{
    int64_t flags = y->parameters->flag;
    node *of_b = emit_substitute(emit_flip(y->inputs[0]), cotangent, flags ^ SOLVE_UPPER);
    return index ? of_b
                 : emit_triangle(minus_outer(of_b, y), flags & SOLVE_UPPER, !(flags & SOLVE_UNIT));
}

/* Whatever uses the factors takes the matrix too, and gives its gradient to that. */
node *adjoint_lu(node *y, node *cotangent, int index)
{
    (void)y, (void)cotangent, (void)index;
    return NULL;
}

node *adjoint_solve(node *y, node *cotangent, int index)
{
    if (index == 1)
        return NULL;
    bool transposed = y->parameters->flag;
    node *of_b = emit_solve(y->inputs[0], y->inputs[1], cotangent, !transposed);
    return index ? of_b : transposed ? minus_outer(y, of_b) : minus_outer(of_b, y);
}

node *adjoint_determinant(node *y, node *cotangent, int index)
{
    if (index == 1)
        return NULL;
    node *a = y->inputs[0];
    node *inverse = emit_solve(a, y->inputs[1], emit_identity_like(a), true);
    return FORMULA(y->parameters->flag ? "a * b" : "a * c * b", cotangent, inverse, y);
}

/* gA = (gQ + Q symmetric(R gR' - gQ' Q)) R^-T */
node *adjoint_qr(node *y, node *cotangent, int index)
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

/* x / gap, and 0 where the gap is 0: there the vectors are not unique, and no gradient exists. */
static node *over_gap(node *x, node *gap)
{
    return FORMULA("where(equal(b, 0), 0, a / where(equal(b, 0), 1, b))", x, gap);
}

/* V' gV - gV' V */
static node *skew_part(node *vectors, node *cotangent)
{
    node *product = emit_matmul(emit_flip(vectors), cotangent);
    return FORMULA("a - b", product, emit_flip(product));
}

static node *plus_diagonal(node *square, node *row)
{
    return FORMULA("a + b", square, emit_band(emit_broadcast(row, &square->shape), 0, 0));
}

node *adjoint_svd(node *y, node *cotangent, int index)
{
    int64_t m = rows_of(y->inputs[index]);
    int64_t n = columns_of(y);
    node *u = emit_rows(y, 0, m);
    node *values = emit_rows(y, m, 1);
    node *vt = emit_rows(y, m + 1, n);
    node *of_u = emit_rows(cotangent, 0, m);
    node *turns = FORMULA("a * c + d * b", skew_part(u, of_u),
                          skew_part(emit_flip(vt), emit_flip(emit_rows(cotangent, m + 1, n))),
                          values, emit_flip(values));
    node *gaps = FORMULA("(a - b) * (a + b)", values, emit_flip(values));
    node *left = emit_matmul(u, plus_diagonal(over_gap(turns, gaps), emit_rows(cotangent, m, 1)));
    if (m > n) {
        node *outside = FORMULA("a - b", of_u, emit_matmul(u, emit_matmul(emit_flip(u), of_u)));
        left = FORMULA("a + b", left, over_gap(outside, values));
    }
    return emit_matmul(left, vt);
}

node *adjoint_eigh(node *y, node *cotangent, int index)
{
    (void)index;
    int64_t n = columns_of(y);
    node *values = emit_rows(y, 0, 1);
    node *vectors = emit_rows(y, 1, n);
    node *turns = over_gap(skew_part(vectors, emit_rows(cotangent, 1, n)),
                           FORMULA("2 * (a - b)", values, emit_flip(values)));
    node *left = emit_matmul(vectors, plus_diagonal(turns, emit_rows(cotangent, 0, 1)));
    return emit_symmetric(emit_matmul(left, emit_flip(vectors)));
}
