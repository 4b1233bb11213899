/* Triangular solves, and what follows from the factors of LU. */
#include "graph/ir/formula.h"
#include "graph/tiled/algorithms.h"
#include "graph/tiled/blocks.h"

/* Some columns of the solution, which need no others. */
typedef struct solved_strip {
    node *last; /* its rows for the panel before; NULL while it is all zeros */
    node *sum;  /* the updates from the panels before that, in that panel's `open` rows; or NULL */
} solved_strip;

/* One panel of a solve. */
typedef struct substitution {
    const blocking *cuts;
    int64_t flags;
    span rows;     /* that it solves for */
    span open;     /* those, and the ones that are solved later */
    span later;    /* the latter alone */
    node *corner;  /* its diagonal block */
    node *factors; /* the panel before, in the open rows; or NULL */
} substitution;

/* Returns these open rows of the strip's sum, with the update from the panel before. */
static node *updated(const substitution *panel, solved_strip strip, span rows, int64_t column)
{
    int64_t first = rows.first - panel->open.first;
    if (!strip.last || !rows.count)
        return NULL;
    return add_product(
        strip.sum ? emit_rows(strip.sum, first, rows.count) : NULL,
        emit_rows(panel->factors, first, rows.count), strip.last, in_tiles,
        (site){panel->cuts, rows.first, column, .is_urgent = rows.first == panel->rows.first});
}

static void solve_panel(const substitution *panel, node *b, solved_strip *strips, block_matrix *x)
{
    const blocking *cuts = panel->cuts;
    /* A solution of few columns moves with the panels, so that the matrix need not move. */
    int64_t shift = columns_of(b) > cuts->tile_columns
                        ? 0
                        : panel->rows.first - panel->rows.first % cuts->tile_columns;
    for (int64_t i = 0; i * cuts->strip < columns_of(b); i++) {
        span columns = span_at(columns_of(b), cuts->strip, i);
        site at = {cuts, panel->rows.first, shift + columns.first, .is_urgent = true};
        node *rest = part_of(b, (area){panel->rows, columns}, at);
        rest = minus_sum(rest, updated(panel, strips[i], panel->rows, at.column), at);
        /* The first strip always meets every pivot, so a singular matrix is always found. */
        if (i && !strips[i].last && node_is_number(rest, 0))
            continue;
        node *solved = solve_with_block(panel->corner, rest, panel->flags, at.row, at);
        blocks_add(x, at.row, columns.first, solved);
        strips[i] = (solved_strip){solved, updated(panel, strips[i], panel->later, at.column)};
    }
}

/* Solves a x = b. `a` may have more rows or more columns than b has rows. */
static node *substitute(node *whole)
{
    node *a = whole->inputs[0], *b = whole->inputs[1];
    int64_t n = rows_of(b), flags = whole->parameters->triangle;
    blocking cuts = blocking_of_solve(b), of_a = blocking_of(a, n, n, PANEL_TRIANGLE);
    cuts.whole = whole;
    int64_t count = divide_up(n, cuts.panel);
    solved_strip *strips =
        graph_alloc(a->graph, (size_t)divide_up(columns_of(b), cuts.strip), sizeof *strips);
    block_matrix x = {b, n, columns_of(b)};
    span before = {0};
    for (int64_t k = 0; k < count; k++) {
        bool is_upper = flags & SOLVE_UPPER;
        span rows = span_at(n, cuts.panel, is_upper ? count - 1 - k : k);
        substitution panel = {&cuts, flags, rows,
                              is_upper ? (span){0, span_end(rows)} : span_between(rows.first, n),
                              is_upper ? (span){0, rows.first} : span_between(span_end(rows), n)};
        panel.corner = part_of(a, (area){rows, rows}, (site){&of_a, rows.first, rows.first});
        if (k)
            panel.factors = part_of(a, (area){panel.open, before},
                                    (site){&of_a, panel.open.first, before.first});
        site at = {&cuts, rows.first, rows.first};
        panel.corner = shared_panel(panel.corner, at);
        panel.factors =
            k ? shared_panel(panel.factors, (site){&cuts, panel.open.first, before.first}) : NULL;
        solve_panel(&panel, b, strips, &x);
        before = rows;
    }
    return blocks_join(&x);
}

node *expand_substitute(node *whole)
{
    return expand_matrices(whole, substitute);
}

static node *solved(node *a, node *b, int64_t flags, on_failure failure)
{
    return expand_substitute(emit_substitute(a, b, flags, failure));
}

static node *order_of(node *lu)
{
    area column = {{0, rows_of(lu)}, {columns_of(lu) - 2, 1}};
    return emit_cast(part_of(lu, column, (site){0}), WEFT_INT64);
}

/* Any row may go anywhere, so a tile has whole columns. */
static node *permuted(node *x, node *order)
{
    blocking cuts = blocking_of_columns(x);
    return in_tiles(emit_take_rows(x, order), (site){&cuts});
}

node *expand_solve(node *whole)
{
    node *lu = whole->inputs[1];
    node *b = whole->inputs[2];
    node *order = order_of(lu);
    on_failure failure = node_on_failure(whole);
    if (!whole->parameters->is_transposed)
        return solved(lu, solved(lu, permuted(b, order), SOLVE_UNIT, failure), SOLVE_UPPER,
                      failure);
    node *flipped = emit_flip(lu);
    node *x = solved(flipped, solved(flipped, b, 0, failure), SOLVE_UPPER | SOLVE_UNIT, failure);
    /* Row i of x belongs in row order[i] of the solution. */
    node *places =
        emit_broadcast(emit_insert_axis(emit_iota(b->graph, rows_of(b)), 1), &order->shape);
    return permuted(x, emit_scatter(SCALAR_CAST, places, order, places, b->shape.rank - 2));
}

node *expand_determinant(node *whole)
{
    node *lu = whole->inputs[1];
    node *pivots = tiled_diagonal(lu);
    axis_set rows = 1U << (lu->shape.rank - 2);
    if (whole->parameters->determinant == DETERMINANT_LOG)
        return emit_reduce(SCALAR_ADD, FORMULA("log(abs(a))", pivots), rows);
    node *sign = part_of(lu, (area){{0, 1}, {columns_of(lu) - 1, 1}}, (site){0});
    return FORMULA("a * b", emit_reduce(SCALAR_MUL, pivots, rows), sign);
}
