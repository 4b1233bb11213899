/* Linear algebra in standard ONNX ops, which have none of it but Det. Each factorisation or solve
 * is the textbook's loop over columns, as a Loop that carries the whole matrix and masks the part
 * that is done. That is correct in any runtime, and fast in none. */
#include "graph/export/forms.h"
#include "graph/ir/emit_linalg.h"

static int row_axis(const node *x)
{
    return x->shape.rank - 2;
}

static int column_axis(const node *x)
{
    return x->shape.rank - 1;
}

static node *row_numbers(const node *x)
{
    return places_along(x, row_axis(x));
}

static node *column_numbers(const node *x)
{
    return places_along(x, column_axis(x));
}

static node *row_at(node *x, node *k)
{
    return emit_take(x, emit_reshape(k, SHAPE(1)), row_axis(x));
}

static node *column_at(node *x, node *k)
{
    return emit_take(x, emit_reshape(k, SHAPE(1)), column_axis(x));
}

static node *side_by_side(node *left, node *right)
{
    return emit_concat((node *[]){left, right}, 2, column_axis(left));
}

static node *columns_of_ones(const node *x, int64_t count)
{
    weft_shape shape = matrix_shape(x, rows_of(x), count);
    return emit_fill(x->graph, x->dtype, &shape, 1);
}

/* Step k of a loop: the next state. `fixed` is the same in every step. */
typedef node *column_step(node *state, node *k, node *fixed);

static node *repeat(exporter *exporter, column_step *step, node *start, node *fixed, int64_t count,
                    bool backward)
{
    graph *graph = exporter->graph;
    region *loop = graph_alloc(graph, 1, sizeof *loop);
    *loop = (region){.origin = graph->origin,
                     .index = opaque_input(exporter, WEFT_INT64, SCALAR_SHAPE),
                     .trips = emit_integer(graph, WEFT_INT64, count),
                     .length = count,
                     .is_reversed = backward};
    passages_add(graph, &loop->captured, (passage){fixed, fixed});
    node *state = opaque_input(exporter, start->dtype, &start->shape);
    passages_add(graph, &loop->carried, (passage){start, state, step(state, loop->index, fixed)});
    region_close(exporter, loop);
    return loop->carried.items[0].result;
}

const char *write_band(exporter *exporter, node *x)
{
    node *offsets = FORMULA("a - b", column_numbers(x), row_numbers(x));
    node *inside = FORMULA("and(less_equal(b, a), less_equal(a, c))", offsets,
                           emit_integer(x->graph, WEFT_INT64, x->parameters->start[0]),
                           emit_integer(x->graph, WEFT_INT64, x->parameters->start[1]));
    return write_value(exporter, FORMULA("where(b, a, 0)", x->inputs[0], inside));
}

const char *write_diagonal(exporter *exporter, node *x)
{
    node *matrix = x->inputs[0];
    weft_shape column = matrix_shape(matrix, rows_of(matrix) * columns_of(matrix), 1);
    return write_value(exporter, emit_slice_axis(emit_reshape(matrix, &column), row_axis(x), 0,
                                                 columns_of(matrix) + 1, rows_of(x)));
}

static node *cholesky_step(node *a, node *k, node *unused)
{
    (void)unused;
    node *column = column_at(a, k);
    column =
        FORMULA("where(less(c, d), 0, a / sqrt(b))", column, row_at(column, k), row_numbers(a), k);
    return FORMULA("where(less(d, e), a, where(equal(d, e), b, a - b * c))", a, column,
                   emit_flip(column), column_numbers(a), k);
}

const char *write_cholesky(exporter *exporter, node *x)
{
    return write_value(
        exporter, repeat(exporter, cholesky_step, x->inputs[0], x->inputs[0], rows_of(x), false));
}

/* `triangle` is zero on its other side, so the rows that are solved stay as they are. */
static node *substitution_step(node *b, node *k, node *triangle)
{
    node *column = column_at(triangle, k);
    node *row = FORMULA("a / b", row_at(b, k), row_at(column, k));
    return FORMULA("where(equal(d, e), b, a - c * b)", b, row, column, row_numbers(b), k);
}

static node *substituted(exporter *exporter, node *a, node *b, int64_t flags)
{
    node *triangle = emit_triangle(a, flags & SOLVE_UPPER, !(flags & SOLVE_UNIT));
    if (flags & SOLVE_UNIT)
        triangle = FORMULA("a + b", triangle, emit_identity_like(a));
    return repeat(exporter, substitution_step, b, triangle, rows_of(b), flags & SOLVE_UPPER);
}

const char *write_substitute(exporter *exporter, node *x)
{
    return write_value(exporter,
                       substituted(exporter, x->inputs[0], x->inputs[1], x->parameters->triangle));
}

/* The state has the form of the result, whose last two columns are swapped with their rows. */
static node *elimination_step(node *a, node *k, node *unused)
{
    (void)unused;
    node *i = row_numbers(a), *j = column_numbers(a);
    node *n = emit_integer(a->graph, WEFT_INT64, columns_of(a) - 2);
    node *sizes = FORMULA("where(less(b, c), -1, abs(a))", column_at(a, k), i, k);
    node *best = emit_argreduce(SCALAR_MAX, sizes, row_axis(a), false);
    a = emit_take_rows(a, FORMULA("where(equal(a, b), c, where(equal(a, c), b, a))", i, k, best));
    a = FORMULA("where(and(less(b, c), not_equal(d, e)), -a, a)", a, n, j, best, k);

    node *column = column_at(a, k);
    node *factors = FORMULA("where(equal(b, 0), 0, a / b)", column, row_at(column, k));
    node *below = FORMULA("where(equal(d, e), b, a - b * c)", a, factors, row_at(a, k), j, k);
    return FORMULA("where(and(less(c, d), and(less_equal(c, e), less(e, f))), b, a)", a, below, k,
                   i, j, n);
}

const char *write_lu(exporter *exporter, node *x)
{
    node *a = x->inputs[0], *signs = columns_of_ones(a, 1);
    node *order = emit_broadcast(emit_cast(row_numbers(a), a->dtype), &signs->shape);
    return write_value(exporter, repeat(exporter, elimination_step,
                                        side_by_side(a, side_by_side(order, signs)), a,
                                        columns_of(a), false));
}

const char *write_solve(exporter *exporter, node *x)
{
    node *lu = x->inputs[1], *b = x->inputs[2], *factors = emit_columns(lu, 0, rows_of(lu));
    node *order = emit_cast(emit_columns(lu, rows_of(lu), 1), WEFT_INT64);
    if (!x->parameters->is_transposed) {
        b = substituted(exporter, factors, emit_take_rows(b, order), SOLVE_UNIT);
        return write_value(exporter, substituted(exporter, factors, b, SOLVE_UPPER));
    }
    b = substituted(exporter, emit_flip(factors), b, 0);
    b = substituted(exporter, emit_flip(factors), b, SOLVE_UPPER | SOLVE_UNIT);
    return write_value(exporter, emit_take_rows(b, emit_sort(order, row_axis(b), false)));
}

const char *write_determinant(exporter *exporter, node *x)
{
    node *lu = x->inputs[1], *pivots = emit_diagonal(lu);
    axis_set rows = 1U << row_axis(lu);
    if (x->parameters->determinant == DETERMINANT_LOG)
        return write_value(exporter, emit_reduce(SCALAR_ADD, FORMULA("log(abs(a))", pivots), rows));
    node *sign = emit_columns(emit_rows(lu, 0, 1), rows_of(lu) + 1, 1);
    return write_value(exporter, FORMULA("a * b", emit_reduce(SCALAR_MUL, pivots, rows), sign));
}

/* (I - v v') x */
static node *reflected(node *x, node *v)
{
    return FORMULA("a - b * c", x, v, emit_matmul(emit_flip(v), x));
}

/* The state is the matrix beside its reflections' vectors. As in LAPACK, a column that is already
 * zero below the diagonal is not reflected, and any other gets the sign opposite to its first. */
static node *reflection_step(node *both, node *k, node *unused)
{
    (void)unused;
    int64_t n = columns_of(both) / 2;
    axis_set rows = 1U << row_axis(both);
    node *a = emit_columns(both, 0, n), *i = row_numbers(a), *column = column_at(a, k);
    node *tail = FORMULA("where(less(b, c), a, 0)", column, k, i), *first = row_at(column, k);
    node *rest = emit_reduce(SCALAR_ADD, FORMULA("a * a", tail), rows);
    node *head = FORMULA("a + where(less(a, 0), -1, 1) * sqrt(a * a + b)", first, rest);
    node *v = FORMULA("where(equal(c, 0), 0, where(equal(d, e), b, a) * sqrt(2 / (b * b + c)))",
                      tail, head, rest, i, k);
    return side_by_side(
        reflected(a, v),
        FORMULA("where(equal(c, d), b, a)", emit_columns(both, n, n), v, column_numbers(a), k));
}

static node *basis_step(node *q, node *k, node *vectors)
{
    return reflected(q, column_at(vectors, k));
}

const char *write_qr(exporter *exporter, node *x)
{
    node *a = x->inputs[0];
    int64_t n = columns_of(a);
    node *both =
        repeat(exporter, reflection_step, side_by_side(a, columns_of_ones(a, n)), a, n, false);
    node *q =
        repeat(exporter, basis_step, emit_identity_like(a), emit_columns(both, n, n), n, true);
    node *r = emit_triangle(emit_rows(emit_columns(both, 0, n), 0, n), true, true);
    return write_value(exporter, emit_concat((node *[]){q, r}, 2, row_axis(x)));
}
