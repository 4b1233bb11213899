/* Cholesky, triangular solves, and LU with partial pivoting, with what follows from its factors.
 * A node's `axis` is the number of its first pivot in the whole matrix, for messages. */
#include "graph/formula.h"
#include "graph/tile_algorithms.h"

static node *substitute_tile(node *a, node *b, int64_t flags, int64_t first_pivot)
{
    return emit_matrix_node(NODE_SUBSTITUTE, (node *[]){a, b}, 2, rows_of(b), columns_of(b),
                            (node_parameters){.axis = first_pivot, .flag = flags});
}

/* What the columns before it take from a diagonal tile. A large one is summed in bands of rows,
 * each of which ends at the diagonal. */
static node *diagonal_update(grid l, int64_t j)
{
    enum { BANDS = 3, BAND_MULTIPLE = 96 };
    int64_t size = span_at(l.rows, j).count, count = 0;
    int64_t height = divide_up(size, (int64_t)BANDS * BAND_MULTIPLE) * BAND_MULTIPLE;
    node *bands[BANDS];
    for (int64_t first = 0; first < size; first += height) {
        int64_t end = min_int(first + height, size);
        node *sum = NULL;
        for (int64_t k = 0; k < j; k++)
            sum = tile_add_product(sum, emit_rows(*grid_at(l, j, k), first, end - first),
                                   emit_flip(emit_rows(*grid_at(l, j, k), 0, end)), true);
        if (!sum)
            return NULL;
        bands[count++] =
            tiles_join((node *[]){sum, tile_zeros(sum, end - first, size - end)}, 2, false);
    }
    return tiles_join(bands, (size_t)count, true);
}

/* Left-looking: a column of tiles first sums its updates, and is then factored. */
node *expand_cholesky(node *whole)
{
    node *a = whole->inputs[0];
    grid l = grid_create(a->graph, rows_of(a), rows_of(a));
    int64_t count = l.rows.count;
    for (int64_t j = 0; j < count; j++) {
        span columns = span_at(l.columns, j);
        node *rest = tile_minus(tile_of(a, columns, columns), diagonal_update(l, j));
        *grid_at(l, j, j) = emit_matrix_node(NODE_CHOLESKY, &rest, 1, columns.count, columns.count,
                                             (node_parameters){.axis = columns.first});
        for (int64_t k = 0; k < j; k++)
            for (int64_t i = j + 1; i < count; i++)
                *grid_at(l, i, j) = tile_add_product(*grid_at(l, i, j), *grid_at(l, i, k),
                                                     emit_flip(*grid_at(l, j, k)), true);
        for (int64_t i = j + 1; i < count; i++) {
            rest = tile_minus(tile_of(a, span_at(l.rows, i), columns), *grid_at(l, i, j));
            *grid_at(l, i, j) =
                emit_flip(substitute_tile(*grid_at(l, j, j), emit_flip(rest), 0, columns.first));
        }
    }
    return grid_join(l, a);
}

/* Row of tiles by row of tiles. `a` may have more columns than rows. */
static node *substitute(node *a, node *b, int64_t flags)
{
    grid x = grid_create(a->graph, rows_of(b), columns_of(b));
    int64_t first = flags & SOLVE_UPPER ? x.rows.count - 1 : 0;
    int64_t step = flags & SOLVE_UPPER ? -1 : 1;
    for (int64_t i = first; i >= 0 && i < x.rows.count; i += step) {
        span rows = span_at(x.rows, i);
        for (int64_t k = first; k != i; k += step)
            for (int64_t j = 0; j < x.columns.count; j++)
                *grid_at(x, i, j) =
                    tile_add_product(*grid_at(x, i, j), tile_of(a, rows, span_at(x.rows, k)),
                                     *grid_at(x, k, j), x.columns.count > 1);
        for (int64_t j = 0; j < x.columns.count; j++) {
            node *rest = tile_minus(tile_of(b, rows, span_at(x.columns, j)), *grid_at(x, i, j));
            /* The first column always meets every pivot, so a singular matrix is always found. */
            if (!j || !tile_is_zero(rest))
                *grid_at(x, i, j) =
                    substitute_tile(tile_of(a, rows, rows), rest, flags, rows.first);
        }
    }
    return grid_join(x, b);
}

node *expand_substitute(node *whole)
{
    return substitute(whole->inputs[0], whole->inputs[1], whole->parameters->flag);
}

/* `order` is a column of row numbers. */
static node *take_rows(node *x, node *order)
{
    weft_shape shape = matrix_shape(x, rows_of(order), columns_of(x));
    return emit_gather(x, emit_broadcast(order, &shape), x->shape.rank - 2);
}

static node *order_of(node *lu)
{
    return emit_cast(tile_of(lu, (span){0, rows_of(lu)}, (span){columns_of(lu) - 2, 1}),
                     WEFT_INT64);
}

static node *sign_of(node *lu)
{
    return tile_of(lu, (span){0, 1}, (span){columns_of(lu) - 1, 1});
}

static node *factor_panel(node *panel, int64_t first_pivot)
{
    return emit_matrix_node(NODE_LU, &panel, 1, rows_of(panel), columns_of(panel) + 2,
                            (node_parameters){.axis = first_pivot});
}

/* Applies a factored panel to a column of tiles to its right. Gives that column's tile of U, and
 * returns what is left below. */
static node *eliminate(node *panel, node *column, int64_t first_pivot, node **upper)
{
    int64_t width = columns_of(panel) - 2;
    int64_t below = rows_of(panel) - width;
    node *lower = emit_columns(panel, 0, width);
    node *order = order_of(panel);
    *upper =
        substitute_tile(emit_rows(lower, 0, width), take_rows(column, emit_rows(order, 0, width)),
                        SOLVE_UNIT, first_pivot);
    node *negated = emit_unary(SCALAR_NEG, *upper);
    return tile_add_product(take_rows(column, emit_rows(order, width, below)),
                            emit_rows(lower, width, below), negated, false);
}

/* Each panel's rows are still to be moved by the pivots of the later ones. */
static node *join_factors(grid factors, node *const *panels)
{
    graph *graph = panels[0]->graph;
    int64_t count = factors.columns.count;
    node *order = NULL; /* of the rows below the current panel's diagonal tile */
    node *sign = emit_real(graph, panels[0]->dtype, 1);
    for (int64_t k = count; k-- > 0;) {
        int64_t width = span_at(factors.columns, k).count;
        node *lower = emit_columns(panels[k], 0, width);
        node *own = order_of(panels[k]);
        *grid_at(factors, k, k) = emit_rows(lower, 0, width);
        if (order) {
            order = FORMULA("a + b", order, emit_integer(graph, WEFT_INT64, width));
            for (int64_t i = k + 1; i < count; i++) {
                span rows = span_at(factors.rows, i);
                rows.first -= span_at(factors.rows, k + 1).first;
                *grid_at(factors, i, k) =
                    take_rows(lower, emit_rows(order, rows.first, rows.count));
            }
            own = emit_concat((node *[]){emit_rows(own, 0, width), take_rows(own, order)}, 2,
                              own->shape.rank - 2);
        }
        order = own;
        sign = FORMULA("a * b", sign, sign_of(panels[k]));
    }
    node *numbers = emit_cast(order, panels[0]->dtype);
    node *parts[] = {grid_join(factors, panels[0]), numbers, emit_broadcast(sign, &numbers->shape)};
    return tiles_join(parts, COUNT_OF(parts), false);
}

/* Right-looking, by columns of tiles: a pivot is chosen in the whole of its column. */
node *expand_lu(node *whole)
{
    node *a = whole->inputs[0];
    grid factors = grid_create(a->graph, rows_of(a), rows_of(a));
    int64_t count = factors.columns.count;
    if (count == 1)
        return whole;
    node **columns = graph_alloc(a->graph, (size_t)count, sizeof(node *));
    for (int64_t j = 0; j < count; j++)
        columns[j] = tile_of(a, span_from(factors.rows, 0), span_at(factors.columns, j));
    columns[0] = factor_panel(columns[0], 0);
    for (int64_t k = 0; k < count; k++)
        for (int64_t j = k + 1; j < count; j++) {
            columns[j] = eliminate(columns[k], columns[j], span_at(factors.rows, k).first,
                                   grid_at(factors, k, j));
            /* The next panel is on the critical path, so it comes before the other updates. */
            if (j == k + 1)
                columns[j] = factor_panel(columns[j], span_at(factors.rows, j).first);
        }
    return join_factors(factors, columns);
}

node *expand_solve(node *whole)
{
    node *lu = whole->inputs[1];
    node *b = whole->inputs[2];
    if (!whole->parameters->flag)
        return substitute(lu, substitute(lu, take_rows(b, order_of(lu)), SOLVE_UNIT), SOLVE_UPPER);
    node *flipped = emit_flip(lu);
    node *x = substitute(flipped, substitute(flipped, b, 0), SOLVE_UPPER | SOLVE_UNIT);
    /* Row i of that belongs in row order[i]. */
    node *order = order_of(lu);
    node *places =
        emit_broadcast(emit_insert_axis(emit_iota(b->graph, rows_of(b)), 1), &order->shape);
    return take_rows(x, emit_scatter(SCALAR_CAST, places, order, places, b->shape.rank - 2));
}

node *expand_determinant(node *whole)
{
    node *lu = whole->inputs[1];
    node *pivots = tiled_diagonal(lu);
    axis_set rows = 1U << (lu->shape.rank - 2);
    if (whole->parameters->flag)
        return emit_reduce(SCALAR_ADD, FORMULA("log(abs(a))", pivots), rows);
    return FORMULA("a * b", emit_reduce(SCALAR_MUL, pivots, rows), sign_of(lu));
}
