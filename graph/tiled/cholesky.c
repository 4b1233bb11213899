/* Cholesky, and its gradient. In the comments, a prime is a transpose. */
#include "graph/ir/formula.h"
#include "graph/tiled/algorithms.h"
#include "graph/tiled/bands.h"
#include "graph/tiled/blocks.h"

/* The sum of the updates of some columns, from the diagonal down. */
typedef struct strip_sum {
    node *sum; /* NULL for zero */
    span columns;
    int64_t panel_count; /* the panels whose updates it has */
} strip_sum;

typedef struct cholesky {
    node *a;
    blocking cuts;
    node **below; /* for each panel, the factor below its diagonal block */
    block_matrix l;
} cholesky;

/* Returns this part of the strip's sum, with the update from its next panel. */
static node *updated(const cholesky *state, const strip_sum *strip, area part, bool is_next_panel)
{
    int64_t top = (strip->panel_count + 1) * state->cuts.panel, corner = strip->columns.first;
    node *below = state->below[strip->panel_count];
    area within = {{part.rows.first - corner, part.rows.count},
                   {part.columns.first - corner, part.columns.count}};
    return add_product(strip->sum ? slice_of_matrix(strip->sum, within) : NULL,
                       emit_rows(below, part.rows.first - top, part.rows.count),
                       emit_flip(emit_rows(below, part.columns.first - top, part.columns.count)),
                       is_next_panel ? in_tiles : in_lower_tiles,
                       (site){&state->cuts, part.rows.first, part.columns.first, is_next_panel});
}

/* Adds the updates from the first `count` panels, and keeps the columns from `first` on. */
static void catch_up(const cholesky *state, strip_sum *strip, int64_t count, int64_t first)
{
    span columns = span_between(max_int(first, strip->columns.first), span_end(strip->columns));
    area part = {span_between(columns.first, rows_of(state->a)), columns};
    for (; strip->panel_count < count && columns.count; strip->panel_count++) {
        strip->sum = updated(state, strip, part, false);
        strip->columns = columns;
    }
}

/* `strip` has panel k, and lacks only the update from the panel before. */
static void factor_panel(cholesky *state, const strip_sum *strip, int64_t k)
{
    int64_t n = rows_of(state->a);
    span columns = span_at(n, state->cuts.panel, k);
    area top = {columns, columns}, rest = {span_between(span_end(columns), n), columns};
    site at = {&state->cuts, columns.first, columns.first, .is_urgent = true};
    site under = site_moved(at, columns.count, 0);
    node *corner = part_of(state->a, top, at);
    corner = minus_sum(corner, k ? updated(state, strip, top, true) : NULL, at);
    corner = in_tiles(emit_matrix_node(NODE_CHOLESKY, &corner, 1, columns.count, columns.count,
                                       panel_parameters_at(corner, columns.first, at)),
                      at);
    blocks_add(&state->l, at.row, at.column, corner);
    if (!rest.rows.count)
        return;
    node *below = part_of(state->a, rest, under);
    below = minus_sum(below, k ? updated(state, strip, rest, true) : NULL, under);
    below =
        solve_with_block(emit_flip(corner), below, SOLVE_UPPER | SOLVE_RIGHT, columns.first, under);
    blocks_add(&state->l, under.row, under.column, below);
    state->below[k] = shared_panel(below, under);
}

/* Looking left and looking right make the same sums. Looking left finishes one strip at a time, and
 * so keeps few sums in memory. Looking right has a task ready for every tile at once. */
static node *factor(node *whole)
{
    node *a = whole->inputs[0];
    int64_t n = rows_of(a);
    cholesky state = {a, blocking_of(a, n, n, PANEL_TRIANGLE), .l = {a, n, n}};
    state.cuts.whole = whole;
    int64_t panels = divide_up(n, state.cuts.panel), count = divide_up(n, state.cuts.strip);
    bool looks_left = state.cuts.has_few_workers && !state.cuts.shares_panels;
    state.below = graph_alloc(a->graph, (size_t)panels, sizeof(node *));
    strip_sum *strips = graph_alloc(a->graph, (size_t)count, sizeof *strips);
    for (int64_t i = 0; i < count; i++)
        strips[i].columns = span_at(n, state.cuts.strip, i);
    for (int64_t k = 0; k < panels; k++) {
        int64_t first = k * state.cuts.panel, own = first / state.cuts.strip;
        catch_up(&state, &strips[own], k - 1, first);
        factor_panel(&state, &strips[own], k);
        for (int64_t i = own; i < (looks_left ? own + 1 : count); i++)
            catch_up(&state, &strips[i], k, first + state.cuts.panel);
    }
    state.l.bands = &state.cuts;
    return blocks_join(&state.l);
}

node *expand_cholesky(node *whole)
{
    return expand_matrices(whole, factor);
}

/* The symmetric matrix that has the lower triangle of a diagonal block. */
static node *mirrored(node *x, site at)
{
    node *is_lower = FORMULA("less_equal(a, b)", emit_iota(x->graph, columns_of(x)),
                             places_along(x, x->shape.rank - 2));
    return in_tiles(emit_where(is_lower, x, emit_flip(x)), at);
}

/* The formula of emit_cholesky_adjoint. The product's lower triangle needs only the cotangent's,
 * but 0 times a NaN above that would spoil it. */
static node *adjoint_of_block(node *l, node *cotangent, site at)
{
    node *upper = emit_flip(l);
    node *lower = in_tiles(masked_band(cotangent, -rows_of(l), 0), at);
    node *middle = mirrored(add_product(NULL, upper, lower, in_tiles, at), at);
    node *left = solve_with_block(upper, middle, SOLVE_UPPER, at.row, at);
    node *both = solve_with_block(l, left, SOLVE_RIGHT, at.row, at);
    return mirrored(FORMULA("a / 2", both), at);
}

/* For the gradient G and the factor L, a strip holds the part of G L that the finished panels of G
 * give: in its columns, and in the rows of those panels. */
typedef struct adjoint_strip {
    node *l; /* the strip's columns of L, below its first diagonal block */
    node *sum;
    span columns;
} adjoint_strip;

typedef struct adjoint {
    node *l, *cotangent;
    blocking cuts;
    span panel;           /* the one that was finished last */
    node *below, *column; /* that panel of G: below its diagonal block, and with it */
    block_matrix g;
} adjoint;

static node *part_of_factor(const adjoint *state, const adjoint_strip *strip, area part)
{
    part.rows.first -= strip->columns.first + state->cuts.panel;
    part.columns.first -= strip->columns.first;
    return slice_of_matrix(strip->l, part);
}

/* Returns these columns of the strip's sum, with the terms of the last finished panel. Those are
 * one for each row below the panel, and all of them for the panel's own rows. */
static node *with_panel(const adjoint *state, const adjoint_strip *strip, span columns,
                        bool is_urgent)
{
    span under = span_between(span_end(state->panel), rows_of(state->l));
    site at = {&state->cuts, state->panel.first, columns.first, is_urgent};
    node *sum = NULL;
    if (under.count) {
        node *parts[] = {
            bands_project(state->below, part_of_factor(state, strip, (area){under, columns}),
                          site_moved(at, state->panel.count, 0)),
            emit_columns(strip->sum, columns.first - strip->columns.first, columns.count)};
        sum = join_parts(parts, COUNT_OF(parts), true, at);
    }
    return add_product(sum, state->column,
                       part_of_factor(state, strip, (area){state->panel, columns}), in_tiles, at);
}

/* Returns the state after the panel that has these columns. */
static adjoint finish_panel(adjoint state, const adjoint_strip *strip, span columns)
{
    area top = {columns, columns},
         rest = {span_between(span_end(columns), rows_of(state.l)), columns};
    site at = {&state.cuts, columns.first, columns.first, .is_urgent = true},
         under = site_moved(at, columns.count, 0);
    node *corner = part_of(state.l, top, at), *of_corner = part_of(state.cotangent, top, at);
    if (rest.rows.count) {
        node *half = in_tiles(FORMULA("a / 2", part_of(state.cotangent, rest, under)), under);
        node *rest_of_g = minus_sum(half, with_panel(&state, strip, columns, true), under);
        state.below = solve_with_block(corner, rest_of_g, SOLVE_RIGHT, columns.first, under);
        node *sum = bands_project(state.below, part_of(state.l, rest, under), under);
        of_corner = minus_sum(of_corner, FORMULA("2 * a", sum), at);
        blocks_add(&state.g, under.row, under.column, state.below);
        blocks_add(&state.g, under.column, under.row, emit_flip(state.below));
    }
    corner = adjoint_of_block(corner, of_corner, at);
    blocks_add(&state.g, at.row, at.column, corner);
    state.column = join_parts((node *[]){corner, state.below}, state.below ? 2 : 1, true, at);
    state.panel = columns;
    return state;
}

/* Runs the factorisation in reverse, from its last panel to its first. That takes twice the forward
 * work, where the formula for one block would take five times. */
static node *differentiate(node *whole)
{
    node *l = whole->inputs[0];
    int64_t n = rows_of(l);
    adjoint state = {l, whole->inputs[1], blocking_of(l, n, n, PANEL_TRIANGLE), .g = {l, n, n}};
    state.cuts.whole = whole;
    int64_t count = divide_up(n, state.cuts.strip);
    adjoint_strip *strips = graph_alloc(l->graph, (size_t)count, sizeof *strips);
    for (int64_t i = 0; i < count; i++) {
        span columns = span_at(n, state.cuts.strip, i);
        int64_t top = columns.first + state.cuts.panel;
        strips[i] = (adjoint_strip){part_of(l, (area){span_between(top, n), columns},
                                            (site){&state.cuts, top, columns.first}),
                                    NULL, columns};
    }
    for (int64_t k = divide_up(n, state.cuts.panel); k-- > 0;) {
        span panel = span_at(n, state.cuts.panel, k);
        int64_t own = panel.first / state.cuts.strip;
        adjoint next = finish_panel(state, &strips[own], panel);
        for (int64_t i = own; i >= 0 && state.column; i--) {
            span columns = span_meet(strips[i].columns, (span){0, panel.first});
            strips[i].sum = columns.count ? with_panel(&state, &strips[i], columns, false) : NULL;
        }
        state = next;
    }
    return blocks_join(&state.g);
}

node *expand_cholesky_adjoint(node *whole)
{
    return expand_matrices(whole, differentiate);
}
