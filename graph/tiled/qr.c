/* Householder QR, and the SVD of a tall matrix. In the comments, a prime is a transpose. */
#include "graph/tiled/algorithms.h"
#include "graph/tiled/bands.h"
#include "graph/tiled/blocks.h"
#include "graph/tiled/sweep.h"
#include "graph/tiled/tree.h"

/* The reflections of one panel, which together are I - v t v'. */
typedef struct reflector {
    node *v, *t;
    node *r; /* what they make of the panel */
} reflector;

/* The same, as I + v minus_t v'. An update is then a sum, which a product makes as it stores. */
typedef struct update {
    node *v, *minus_t;
} update;

typedef struct qr {
    blocking cuts;
    update *updates; /* for each panel */
    int64_t r_row;   /* where R begins in the result */
    block_matrix result;
} qr;

static reflector reflect_block(node *x, site at)
{
    int64_t m = rows_of(x);
    int64_t n = columns_of(x);
    node *packed = in_one_tile(
        emit_matrix_node(NODE_REFLECT, &x, 1, m + 2 * n, n, panel_parameters_at(x, at.column, at)),
        at);
    return (reflector){emit_rows(packed, 0, m), emit_rows(packed, m, n),
                       emit_rows(packed, m + n, n)};
}

/* x within a matrix of zeros, with its first element at this row and column. */
static node *padded(node *x, int64_t rows, int64_t columns, int64_t row, int64_t column)
{
    int64_t start[MAX_RANK] = {0};
    start[x->shape.rank - 2] = row;
    start[x->shape.rank - 1] = column;
    weft_shape shape = matrix_shape(x, rows, columns);
    return emit_embed(x, start, NULL, &shape);
}

static node *identity_like(const node *x)
{
    weft_shape shape = matrix_shape(x, columns_of(x), columns_of(x));
    return masked_band(emit_fill(x->graph, x->dtype, &shape, 1), 0, 0);
}

/* Returns Q y, where Q is the first columns of a block's reflections. */
static node *times_q(reflector block, node *y, site at)
{
    int64_t m = rows_of(block.v), n = rows_of(y);
    node *weights =
        add_product(NULL, block.t, emit_flip(emit_rows(block.v, 0, n)), in_one_tile, at);
    weights = in_one_tile(emit_unary(SCALAR_NEG, weights), at);
    weights = add_product(NULL, weights, y, in_one_tile, at);
    return add_product(in_one_tile(padded(y, m, n, 0, 0), at), block.v, weights, in_one_tile, at);
}

/* Factors the panel x by a tree (TSQR) that starts with the level `first`. With `wants_q`, the
 * result has the first columns of Q in place of v.
 *
 * The leaves' Q factors keep lengths and leave the top rows alone, so they commute with Householder
 * QR. Hence the root's T and R are the whole panel's, with LAPACK's signs, and its v needs only to
 * be multiplied by those factors. */
static reflector reflect_tree(node *x, tree_level first, bool wants_q, site at)
{
    int64_t n = columns_of(x);
    reflector levels[MOST_TREE_LEVELS];
    int count = 0;
    node *rows = emit_rows(x, n, rows_of(x) - n);
    for (tree_level level = first; level.leaves; level = tree_level_of(rows, at)) {
        levels[count] = reflect_block(tree_leaves(rows, level), at);
        rows = tree_stacked(in_one_tile(emit_copy(levels[count++].r), at));
    }
    reflector whole = reflect_block(tree_root(x, n, rows, first, at), at);
    node *v = wants_q ? times_q(whole, identity_like(x), at) : whole.v;
    int64_t end = n + rows_of(rows);
    node *parts[] = {emit_rows(v, 0, n), emit_rows(v, n, end - n),
                     emit_rows(v, end, rows_of(v) - end)};
    while (count--) {
        node *y = tree_leaves(parts[1], (tree_level){rows_of(parts[1]) / n, n});
        parts[1] = tree_stacked(times_q(levels[count], y, at));
    }
    whole.v = join_parts(parts, COUNT_OF(parts), true, at);
    return whole;
}

static reflector reflect_panel(node *x, bool wants_q, site at)
{
    int64_t n = columns_of(x);
    tree_level first = tree_level_of(emit_rows(x, n, rows_of(x) - n), at);
    if (first.leaves)
        return reflect_tree(x, first, wants_q, at);
    reflector whole = reflect_block(x, at);
    whole.v = wants_q ? times_q(whole, identity_like(x), at) : whole.v;
    return whole;
}

static void factor_panel(void *context, int64_t k, node *x, site at)
{
    qr *state = context;
    reflector panel = reflect_panel(x, false, at);
    node *minus_t = in_one_tile(emit_unary(SCALAR_NEG, panel.t), at);
    state->updates[k] = (update){shared_panel(panel.v, at), shared_panel(minus_t, at)};
    blocks_add(&state->result, state->r_row + at.row, at.column, panel.r);
}

static node *apply_panel(void *context, int64_t k, node *x, site at)
{
    qr *state = context;
    update panel = state->updates[k];
    node *v = panel.v;
    int64_t width = columns_of(v), count = rows_of(v) - width;
    node *weights = add_product(NULL, emit_flip(panel.minus_t), bands_project(v, x, at), in_tiles,
                                site_spread(at));
    blocks_add(&state->result, state->r_row + at.row, at.column,
               add_product(emit_rows(x, 0, width), emit_rows(v, 0, width), weights, in_tiles, at));
    return add_product(emit_rows(x, width, count), emit_rows(v, width, count), weights, in_tiles,
                       site_moved(at, width, 0));
}

/* Takes some columns of Q - I as the later reflectors make it, and returns them as they are with
 * this one too. `later` lacks the rows and columns in which it is zero, and is NULL if it has none.
 * Leaving I out saves adding it to each new diagonal block, which would take a pass over them. */
static node *accumulate(update panel, node *later, span columns, site at)
{
    int64_t width = columns_of(panel.v), m = rows_of(panel.v);
    node *projection = emit_flip(emit_rows(panel.v, columns.first - at.row, columns.count));
    if (later) {
        int64_t added = columns.count - columns_of(later);
        node *rest = bands_project(emit_rows(panel.v, width, m - width), later,
                                   site_moved(at, width, added));
        rest = in_tiles(padded(rest, width, columns.count, 0, added), site_spread(at));
        projection = in_tiles(emit_binary(SCALAR_ADD, rest, projection), site_spread(at));
    }
    node *weights = add_product(NULL, panel.minus_t, projection, in_tiles, site_spread(at));
    node *sum =
        later ? in_tiles(padded(later, m, columns.count, width, columns.count - columns_of(later)),
                         at)
              : NULL;
    return add_product(sum, panel.v, weights, in_tiles, at);
}

static void form_q(qr *state, const node *a)
{
    const blocking *cuts = &state->cuts;
    int64_t m = rows_of(a), n = columns_of(a), count = divide_up(n, cuts->strip);
    node **strips = graph_alloc(a->graph, (size_t)count, sizeof(node *));
    for (int64_t k = divide_up(n, cuts->panel); k-- > 0;) {
        int64_t first = k * cuts->panel;

        for (int64_t i = count; i-- > first / cuts->strip;) {
            span columns = span_meet(span_at(n, cuts->strip, i), span_between(first, n));
            strips[i] = accumulate(state->updates[k], strips[i], columns,
                                   (site){cuts, first, columns.first});
        }
    }
    for (int64_t first = 0; first < n; first += cuts->panel) {
        int64_t width = min_int(cuts->panel, n - first), end = first + width;
        node *column = emit_columns(strips[first / cuts->strip], first % cuts->strip, width);
        node *corner =
            emit_binary(SCALAR_ADD, emit_rows(column, first, width), identity_like(column));
        blocks_add(&state->result, 0, first, emit_rows(column, 0, first));
        blocks_add(&state->result, first, first, in_tiles(corner, (site){cuts, first, first}));
        blocks_add(&state->result, end, first, emit_rows(column, end, m - end));
    }
}

static node *factor(node *whole)
{
    node *a = whole->inputs[0];
    int64_t m = rows_of(a), n = columns_of(a);
    qr state = {blocking_of(a, m, n, PANEL_REFLECTED), .r_row = m, .result = {a, m + n, n}};
    state.cuts.whole = whole;
    int64_t count = divide_up(n, state.cuts.panel);
    if (count == 1) {
        reflector only = reflect_panel(a, true, (site){&state.cuts});
        blocks_add(&state.result, 0, 0, only.v);
        blocks_add(&state.result, m, 0, only.r);
    } else {
        state.updates = graph_alloc(a->graph, (size_t)count, sizeof(update));
        sweep_panels(a, &state.cuts, (panel_method){factor_panel, apply_panel}, &state);
        form_q(&state, a);
    }
    return blocks_join(&state.result);
}

node *expand_qr(node *whole)
{
    return expand_matrices(whole, factor);
}

node *expand_svd(node *whole)
{
    node *a = whole->inputs[0];
    int64_t m = rows_of(a), n = columns_of(a);
    if (m == n)
        return whole;
    node *both = expand_qr(emit_qr(a, node_on_failure(whole)));
    node *square = emit_svd(expand_slice(emit_rows(both, m, n)), node_on_failure(whole));
    block_matrix result = {a, m + n + 1, n};
    blocks_add(&result, 0, 0,
               emit_matmul(expand_slice(emit_rows(both, 0, m)), emit_rows(square, 0, n)));
    blocks_add(&result, m, 0, emit_rows(square, n, n + 1));
    return blocks_join(&result);
}
