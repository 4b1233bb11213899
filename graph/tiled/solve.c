/* Cholesky, triangular solves, and LU with partial pivoting, with what follows from its factors. A
 * panel's `first_pivot` says where it lies in the whole matrix, for messages. */
#include "graph/ir/formula.h"
#include "graph/tiled/algorithms.h"

static node *substitute_tile(node *a, node *b, int64_t flags, int64_t first_pivot)
{
    return emit_matrix_node(NODE_SUBSTITUTE, (node *[]){a, b}, 2, rows_of(b), columns_of(b),
                            (node_parameters){.first_pivot = first_pivot, .triangle = flags});
}

enum { DIAGONAL_BANDS = 3, BAND_MULTIPLE = 96, FEW_WORKERS = 8 };

/* Until a tile is factored, the grid holds the sum of its updates. A diagonal one is summed in
 * bands of rows, each of which ends at the diagonal. */
typedef struct cholesky {
    node *a;
    grid l;
    node *(*bands)[DIAGONAL_BANDS];
} cholesky;

static cutting bands_of(const cholesky *state, int64_t j)
{
    int64_t size = span_at(state->l.rows, j).count;
    int64_t height = divide_up(size, (int64_t)DIAGONAL_BANDS * BAND_MULTIPLE) * BAND_MULTIPLE;
    return (cutting){size, height, divide_up(size, height)};
}

/* Adds the update from the finished column k to the sums of column j. */
static void update_column(const cholesky *state, int64_t j, int64_t k)
{
    grid l = state->l;
    node *factor = *grid_at(l, j, k);
    cutting bands = bands_of(state, j);
    for (int64_t i = 0; i < bands.count; i++) {
        span rows = span_at(bands, i);
        state->bands[j][i] =
            tile_add_product(state->bands[j][i], emit_rows(factor, rows.first, rows.count),
                             emit_flip(emit_rows(factor, 0, rows.first + rows.count)), true);
    }
    for (int64_t i = j + 1; i < l.rows.count; i++)
        *grid_at(l, i, j) =
            tile_add_product(*grid_at(l, i, j), *grid_at(l, i, k), emit_flip(factor), true);
}

static node *diagonal_update(const cholesky *state, int64_t j)
{
    cutting bands = bands_of(state, j);
    node **sums = state->bands[j];
    for (int64_t i = 0; i < bands.count; i++) {
        if (!sums[i])
            return NULL;
        node *zeros = tile_zeros(sums[i], rows_of(sums[i]), bands.length - columns_of(sums[i]));
        sums[i] = tiles_join((node *[]){sums[i], zeros}, 2, false);
    }
    return tiles_join(sums, (size_t)bands.count, true);
}

static void factor_column(const cholesky *state, int64_t j)
{
    grid l = state->l;
    span columns = span_at(l.columns, j);
    node *rest = tile_minus(tile_of(state->a, columns, columns), diagonal_update(state, j));
    *grid_at(l, j, j) = emit_matrix_node(NODE_CHOLESKY, &rest, 1, columns.count, columns.count,
                                         (node_parameters){.first_pivot = columns.first});
    for (int64_t i = j + 1; i < l.rows.count; i++) {
        rest = tile_minus(tile_of(state->a, span_at(l.rows, i), columns), *grid_at(l, i, j));
        *grid_at(l, i, j) =
            emit_flip(substitute_tile(*grid_at(l, j, j), emit_flip(rest), 0, columns.first));
    }
}

/* The left-looking and the right-looking order make the same sums. Looking left finishes one column
 * at a time, and so keeps few sums in memory and in the cache. Looking right has a task ready for
 * every tile at once. */
node *expand_cholesky(node *whole)
{
    node *a = whole->inputs[0];
    cholesky state = {a, grid_create(a->graph, rows_of(a), rows_of(a))};
    int64_t count = state.l.rows.count;
    state.bands = graph_alloc(a->graph, (size_t)count, sizeof *state.bands);
    bool looks_left = a->graph->settings.workers <= FEW_WORKERS;
    for (int64_t j = 0; j < count; j++) {
        for (int64_t k = looks_left ? 0 : max_int(j - 1, 0); k < j; k++)
            update_column(&state, j, k);
        factor_column(&state, j);
        /* The later columns' updates come after column j, which is on the critical path. */
        for (int64_t later = j + 1; later < count && j && !looks_left; later++)
            update_column(&state, later, j - 1);
    }
    return grid_join(state.l, a);
}

/* Solves a x = b, one row of tiles at a time. `a` may have more columns than rows. */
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
    return substitute(whole->inputs[0], whole->inputs[1], whole->parameters->triangle);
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

static node *factor_panel(node *column, cutting cutting, int64_t index)
{
    node *panel = emit_matrix_node(NODE_LU, &column, 1, rows_of(column), columns_of(column) + 2,
                                   (node_parameters){.first_pivot = span_at(cutting, index).first});
    tile_in_column(order_of(panel), index);
    return tile_in_column(panel, index);
}

/* Applies a factored panel to a column of tiles to its right. Gives that column's tile of U, and
 * returns what is left below. */
static node *eliminate(node *panel, node *column, int64_t first_pivot, node **upper)
{
    int64_t width = columns_of(panel) - 2;
    int64_t below = rows_of(panel) - width;
    node *lower = emit_columns(panel, 0, width);
    node *order = order_of(panel);
    /* Negating first leaves nothing between the solve and the rows that the product updates, so
     * those are gathered in the product's own tasks. */
    node *top = emit_unary(SCALAR_NEG, emit_take_rows(column, emit_rows(order, 0, width)));
    node *negated = substitute_tile(emit_rows(lower, 0, width), top, SOLVE_UNIT, first_pivot);
    *upper = emit_unary(SCALAR_NEG, negated);
    return tile_add_product(emit_take_rows(column, emit_rows(order, width, below)),
                            emit_rows(lower, width, below), negated, false);
}

/* Joins the panels into the result of emit_lu. On the way, each panel's rows are permuted by the
 * pivots of the later panels. */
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
                *grid_at(factors, i, k) = tile_in_column(
                    emit_take_rows(lower, emit_rows(order, rows.first, rows.count)), k);
            }
            own = emit_concat((node *[]){emit_rows(own, 0, width), emit_take_rows(own, order)}, 2,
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
    columns[0] = factor_panel(columns[0], factors.rows, 0);
    for (int64_t k = 0; k < count; k++)
        for (int64_t j = k + 1; j < count; j++) {
            columns[j] = eliminate(columns[k], columns[j], span_at(factors.rows, k).first,
                                   grid_at(factors, k, j));
            tile_in_column(columns[j], j);
            tile_in_column(*grid_at(factors, k, j), j);
            /* The next panel is on the critical path, so it comes before the other updates. */
            if (j == k + 1)
                columns[j] = factor_panel(columns[j], factors.rows, j);
        }
    return join_factors(factors, columns);
}

node *expand_solve(node *whole)
{
    node *lu = whole->inputs[1];
    node *b = whole->inputs[2];
    if (!whole->parameters->is_transposed)
        return substitute(lu, substitute(lu, emit_take_rows(b, order_of(lu)), SOLVE_UNIT),
                          SOLVE_UPPER);
    node *flipped = emit_flip(lu);
    node *x = substitute(flipped, substitute(flipped, b, 0), SOLVE_UPPER | SOLVE_UNIT);
    /* Row i of x belongs in row order[i] of the solution. */
    node *order = order_of(lu);
    node *places =
        emit_broadcast(emit_insert_axis(emit_iota(b->graph, rows_of(b)), 1), &order->shape);
    return emit_take_rows(x, emit_scatter(SCALAR_CAST, places, order, places, b->shape.rank - 2));
}

node *expand_determinant(node *whole)
{
    node *lu = whole->inputs[1];
    node *pivots = tiled_diagonal(lu);
    axis_set rows = 1U << (lu->shape.rank - 2);
    if (whole->parameters->determinant == DETERMINANT_LOG)
        return emit_reduce(SCALAR_ADD, FORMULA("log(abs(a))", pivots), rows);
    return FORMULA("a * b", emit_reduce(SCALAR_MUL, pivots, rows), sign_of(lu));
}
