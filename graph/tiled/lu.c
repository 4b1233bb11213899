/* LU with row pivoting. A panel that is one tile has partial pivoting. The pivots of a taller one
 * are chosen by a tournament (Grigori, Demmel and Xiang, 2011): each leaf of a tree picks its own
 * pivot rows, and only those go up to the next level. */
#include <float.h>

#include "graph/ir/formula.h"
#include "graph/tiled/algorithms.h"
#include "graph/tiled/bands.h"
#include "graph/tiled/blocks.h"
#include "graph/tiled/sweep.h"
#include "graph/tiled/tree.h"

/* A factored panel. Its rows count from its diagonal block. */
typedef struct lu_panel {
    node *corner;      /* the diagonal blocks of L and U, packed together */
    node *below;       /* the rest of L; NULL after a tournament, which gives it negated */
    node *minus_below; /* with which an update is a sum, that a product makes as it stores */
    node *order;       /* for each row of the factors, the row that it came from */
    node *sign;
    /* Pivot rows trade places with rows of the diagonal block. Row `sources[i]` goes to the row
     * `holes[i]` of those below the block. */
    node *holes, *sources;
} lu_panel;

typedef struct lu {
    blocking cuts;
    node *numbers; /* the column 0, 1, ... for each matrix */
    lu_panel *panels;
    lu_panel shared[2]; /* the last two, for the updates */
    block_matrix factors;
} lu;

static node *factor_block(node *x, site at)
{
    return in_one_tile(emit_matrix_node(NODE_LU, &x, 1, rows_of(x), columns_of(x) + 2,
                                        panel_parameters_at(x, at.column, at)),
                       at);
}

/* Where the first rows of a factored block came from. */
static node *order_of(node *block, int64_t count, site at)
{
    node *order = slice_of_matrix(block, (area){{0, count}, {columns_of(block) - 2, 1}});
    return in_one_tile(emit_cast(order, WEFT_INT64), at);
}

/* Returns the rows of x that are left below the diagonal block, after the panel's swaps. In a
 * matrix of several bands, only the swapped rows move. */
static node *rows_left(const lu_panel *panel, node *x, site at)
{
    int64_t width = rows_of(panel->corner), count = rows_of(x) - width;
    site under = site_moved(at, width, 0);
    if (!panel->holes)
        return in_tiles(emit_take_rows(x, emit_rows(panel->order, width, count)), under);
    node *moved = in_bands(emit_take_rows(emit_rows(x, 0, width + 1), panel->sources), at);
    return in_tiles(emit_scatter(SCALAR_CAST, emit_rows(x, width, count),
                                 emit_broadcast(panel->holes, &moved->shape), moved,
                                 x->shape.rank - 2),
                    under);
}

/* A pivot that was in the diagonal block leaves no hole. Its entry gives the first row below the
 * block the value that it has anyway, so a source may be that row too. */
static void find_swaps(lu_panel *panel, site at)
{
    int64_t width = rows_of(panel->corner);
    node *first = emit_integer(panel->order->graph, WEFT_INT64, width);
    node *places = in_one_tile(FORMULA("max(a, b)", emit_rows(panel->order, 0, width), first), at);
    panel->holes = in_one_tile(FORMULA("a - b", places, first), at);
    panel->sources = in_one_tile(emit_take_rows(panel->order, places), at);
}

/* Some rows of a panel, and the number of each. */
typedef struct candidates {
    node *rows, *numbers;
} candidates;

static node *winners_of(node *x, node *order, tree_level level, site at)
{
    return tree_stacked(in_one_tile(emit_take_rows(tree_leaves(x, level), order), at));
}

static candidates play_round(candidates field, tree_level level, site at)
{
    node *leaves = factor_block(tree_leaves(field.rows, level), at);
    node *order = order_of(leaves, columns_of(field.rows), at);
    node *rows = winners_of(field.rows, order, level, at);
    return (candidates){rows, winners_of(field.numbers, order, level, at)};
}

/* Returns L below the diagonal block, negated.
 * Below a pivot of 0 there is only rounding error, which the largest divisor turns into zeros. */
static node *minus_lower_factor(const lu_panel *panel, node *x, site at)
{
    node *corner = panel->corner;
    node *largest = emit_real(x->graph, x->dtype, x->dtype == WEFT_FLOAT32 ? FLT_MAX : DBL_MAX);
    node *upper = FORMULA("-where(and(equal(a, 0), equal(b, c)), d, a)", corner,
                          emit_iota(x->graph, rows_of(corner)),
                          places_along(corner, corner->shape.rank - 2), largest);
    upper = in_tiles(upper, at);
    return solve_with_block(upper, rows_left(panel, x, at), SOLVE_UPPER | SOLVE_RIGHT, at.column,
                            site_moved(at, rows_of(corner), 0));
}

/* The diagonal block's rows go straight to the root. So the root's swaps are the panel's, and ties
 * go to the diagonal as they do in partial pivoting. */
static void factor_panel(void *context, int64_t k, node *x, site at)
{
    lu *state = context;
    int64_t width = columns_of(x), count = rows_of(x) - width;
    candidates field = {emit_rows(x, width, count), emit_rows(state->numbers, width, count)};
    tree_level first = tree_level_of(field.rows, at);
    for (tree_level level = first; level.leaves; level = tree_level_of(field.rows, at))
        field = play_round(field, level, at);
    node *root = factor_block(first.leaves ? tree_root(x, width, field.rows, first, at) : x, at);
    lu_panel panel = {slice_of_matrix(root, (area){{0, width}, {0, width}}),
                      .order = order_of(root, rows_of(root), at),
                      .sign = slice_of_matrix(root, (area){{0, 1}, {width + 1, 1}})};
    if (first.leaves) {
        node *numbers = emit_rows(state->numbers, 0, rows_of(x));
        node *places = tree_root(numbers, width, field.numbers, first, at);
        node *origins = in_one_tile(emit_take_rows(places, panel.order), at);
        panel.order =
            in_one_tile(emit_scatter(SCALAR_CAST, numbers, places, origins, x->shape.rank - 2), at);
    }
    if (state->cuts.tile_rows && count)
        find_swaps(&panel, at);
    if (first.leaves) {
        panel.minus_below = minus_lower_factor(&panel, x, at);
    } else {
        panel.below = slice_of_matrix(root, (area){{width, count}, {0, width}});
        panel.minus_below = in_tiles(emit_unary(SCALAR_NEG, panel.below), site_moved(at, width, 0));
    }
    state->panels[k] = panel;
    panel.corner = shared_panel(panel.corner, at);
    panel.minus_below = shared_panel(panel.minus_below, at);
    panel.order = shared_panel(panel.order, at);
    state->shared[k % 2] = panel;
}

static node *eliminate(void *context, int64_t k, node *x, site at)
{
    lu *state = context;
    const lu_panel *panel = &state->shared[k % 2];
    int64_t width = rows_of(panel->corner);
    node *pivots = bands_take_rows(x, emit_rows(panel->order, 0, width), at);
    node *upper = solve_with_block(panel->corner, pivots, SOLVE_UNIT, at.row, site_spread(at));
    blocks_add(&state->factors, at.row, at.column, upper);
    return add_product(rows_left(panel, x, at), panel->minus_below, upper, in_tiles,
                       site_moved(at, width, 0));
}

static node *reordered_below(const lu_panel *panel, node *order, site at)
{
    node *rows =
        in_one_tile(emit_take_rows(panel->below ? panel->below : panel->minus_below, order), at);
    return panel->below ? rows : in_one_tile(emit_unary(SCALAR_NEG, rows), at);
}

/* Makes the result of emit_lu. On the way, each panel's L is permuted by the later panels' swaps.
 */
static node *join_factors(lu *state, int64_t count)
{
    const lu_panel *panels = state->panels;
    graph *graph = state->numbers->graph;
    int64_t n = state->factors.rows;
    node *order = NULL; /* of the rows below the current panel's diagonal block */
    node **signs = graph_alloc(graph, (size_t)count, sizeof(node *));
    for (int64_t k = count; k-- > 0;) {
        int64_t width = rows_of(panels[k].corner);
        site at = {&state->cuts, k * state->cuts.panel, k * state->cuts.panel};
        node *own = panels[k].order;
        blocks_add(&state->factors, at.row, at.column, panels[k].corner);
        if (order) {
            blocks_add(&state->factors, at.row + width, at.column,
                       reordered_below(&panels[k], order, at));
            node *rest = emit_take_rows(emit_rows(own, width, rows_of(order)), order);
            node *parts[] = {emit_rows(own, 0, width), in_one_tile(rest, at)};
            own = in_one_tile(emit_concat(parts, COUNT_OF(parts), own->shape.rank - 2), at);
        }
        order = own;
        signs[k] = panels[k].sign;
    }
    int rows = order->shape.rank - 2;
    node *sign = emit_reduce(SCALAR_MUL, emit_concat(signs, (size_t)count, rows), 1U << rows);
    blocks_add(&state->factors, 0, n, emit_cast(order, sign->dtype));
    blocks_add(&state->factors, 0, n + 1, emit_broadcast(sign, &order->shape));
    return blocks_join(&state->factors);
}

static node *factor(node *whole)
{
    node *a = whole->inputs[0];
    int64_t n = rows_of(a);
    weft_shape column = matrix_shape(a, n, 1);
    lu state = {blocking_of(a, n, n, PANEL_PIVOTED),
                emit_broadcast(emit_insert_axis(emit_iota(a->graph, n), 1), &column),
                .factors = {a, n, n + 2}};
    state.cuts.whole = whole;
    int64_t count = divide_up(n, state.cuts.panel);
    if (count < 2)
        return whole;
    state.panels = graph_alloc(a->graph, (size_t)count, sizeof(lu_panel));
    sweep_panels(a, &state.cuts, (panel_method){factor_panel, eliminate}, &state);
    blocks_merge_upper(&state.factors, &state.cuts);
    return join_factors(&state, count);
}

node *expand_lu(node *whole)
{
    return expand_matrices(whole, factor);
}
