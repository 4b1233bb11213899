#include "graph/tiled/blocking.h"

#include <math.h>

enum {
    WIDTH_MULTIPLE = 64,
    PRODUCT_DEPTH = 256, /* the terms of a float64 product that take one pass over its result */
    SHORTEST_TILE = 256,
    LONGEST_TILE = 2048,
    NARROWEST_PANEL = 128,
    WIDEST_PANEL = 4096,
    TILES_PER_WORKER = 16,
    /* Up to so many workers, strips of one panel each give enough tasks. */
    FEW_WORKERS = 3,
    FEW_RANKS = 4,
    WORKERS_FOR_ONE_MATRIX = 8,
    NARROW_STRIPS = MAX_INPUTS, /* which one concat can join */
    WIDE_STRIPS = 4,
    STRIPS_ON_RANKS = 2,
    TALL_ASPECT = 8,
    TREE_ARITY = 4,
    LEAF_ELEMENTS = 1 << 16,
    TILE_ELEMENTS = 1 << 19 /* in a task that only moves them */
};

static int64_t rounded_up(int64_t length, int64_t multiple)
{
    return divide_up(max_int(length, 1), multiple) * multiple;
}

static int64_t matrix_count(const node *x)
{
    return shape_span(&x->shape, 0, x->shape.rank - 2);
}

bool blocking_takes_matrices_apart(const node *x)
{
    int64_t count = matrix_count(x);
    bool is_large = rows_of(x) * columns_of(x) >= (int64_t)LONGEST_TILE * LONGEST_TILE;
    return x->shape.rank > 2 && (count == 1 || (is_large && count * WORKERS_FOR_ONE_MATRIX <=
                                                                x->graph->settings.workers));
}

/* The side of a square tile. The floor grows with the matrix, so that the tasks of a large one stay
 * long beside the cost of planning them and of bringing their operands. */
static int64_t tile_side(int64_t side, int workers)
{
    double shared = (double)side / sqrt((double)TILES_PER_WORKER * workers);
    return (int64_t)fmin(fmax(fmax(shared, sqrt(8 * (double)side)), SHORTEST_TILE), LONGEST_TILE);
}

static blocking for_few_workers(int64_t side, int workers)
{
    int64_t panel = divide_up(side, NARROW_STRIPS);
    panel = rounded_up(panel, panel > 2 * PRODUCT_DEPTH ? PRODUCT_DEPTH : WIDTH_MULTIPLE);
    panel = min_int(max_int(panel, SHORTEST_TILE), WIDEST_PANEL);
    return (blocking){panel, panel, .tile_rows = max_int(tile_side(side, workers), panel)};
}

/* Panels are on the critical path, whose time grows as the square of their width. So a panel is
 * narrower than a tile, and the more so where a tree factors it. */
static blocking for_many_workers(int64_t side, int workers, panel_kind kind)
{
    int64_t tile = tile_side(side, workers), panel = tile / (tile >= 3 * SHORTEST_TILE ? 2 : 1);
    if (kind != PANEL_TRIANGLE)
        panel = (int64_t)fmax(fmin((double)side / (16 * sqrt(workers)), (double)tile / 4),
                              NARROWEST_PANEL);
    panel = rounded_up(panel, WIDTH_MULTIPLE);
    tile = (tile + panel / 2) / panel * panel;
    /* Each band gives a panel's height of rows to a swap, so fewer bands move less. */
    int64_t height = kind == PANEL_PIVOTED ? tile + tile / panel / 2 * panel : tile;
    return (blocking){panel, tile, .tile_rows = height};
}

/* A tall matrix has few tiles in a row, so its bands are higher than those of a square one. */
static int64_t band_height(blocking cuts, int64_t rows, int64_t columns, int workers)
{
    int64_t width = min_int(cuts.tile_columns, columns);
    int64_t shared = rows * divide_up(columns, width) / ((int64_t)TILES_PER_WORKER * workers);
    int64_t height = min_int(shared, (int64_t)LONGEST_TILE * LONGEST_TILE / width);
    return rounded_up(max_int(height, cuts.tile_rows), cuts.leaf_rows);
}

/* On a few ranks, sending each of them a whole panel once is the least traffic. */
static bool has_few_ranks(const graph *graph)
{
    return graph->settings.ranks > 1 && graph->settings.ranks <= FEW_RANKS;
}

/* A strip's old and new values are in memory together, and zeros are skipped by whole strips. But a
 * panel travels once for each strip, unless it is shared. */
static void choose_strips(const graph *graph, blocking *cuts, int64_t columns)
{
    bool panels_travel = graph->settings.ranks != 1 && cuts->is_laid_out && !cuts->shares_panels;
    int64_t count = panels_travel           ? STRIPS_ON_RANKS
                    : cuts->has_few_workers ? NARROW_STRIPS
                                            : WIDE_STRIPS;
    cuts->strip = rounded_up(divide_up(columns, count), cuts->tile_columns);
}

static void shorten(blocking *cuts, int64_t longest)
{
    int64_t panels = cuts->tile_columns / cuts->panel;
    cuts->panel = min_int(cuts->panel, max_int(longest / panels, 1));
    cuts->tile_columns = min_int(cuts->tile_columns, longest);
    cuts->tile_rows = min_int(cuts->tile_rows, longest);
    cuts->leaf_rows = TREE_ARITY * cuts->panel;
}

blocking blocking_of(const node *like, int64_t rows, int64_t columns, panel_kind kind)
{
    const graph_settings *settings = &like->graph->settings;
    int workers = (int)max_int(settings->workers, 1);
    bool is_batch = like->shape.rank > 2, is_few = is_batch || workers <= FEW_WORKERS;
    bool is_tall = rows >= TALL_ASPECT * columns;
    blocking cuts =
        is_few ? for_few_workers(columns, workers) : for_many_workers(columns, workers, kind);
    if (columns < SHORTEST_TILE * 3 / 2)
        cuts.panel = cuts.tile_columns = max_int(columns, 1);
    cuts.tile_rows = max_int(cuts.tile_rows, cuts.panel);
    cuts.leaf_rows = max_int(TREE_ARITY, LEAF_ELEMENTS / (cuts.panel * cuts.panel)) * cuts.panel;
    if (is_tall)
        cuts.tile_rows = band_height(cuts, rows, max_int(columns, 1), workers);
    if (settings->tile)
        shorten(&cuts, settings->tile);
    cuts.tile_columns -= cuts.tile_columns % cuts.panel;
    cuts.tile_rows -= cuts.tile_rows % cuts.panel;
    cuts.has_few_workers = is_few;
    cuts.is_laid_out = !is_batch && columns > cuts.panel;
    cuts.shares_panels = has_few_ranks(like->graph) && cuts.is_laid_out && !is_tall;
    /* Pivots and reflections cross all the rows, which is cheapest within one rank, or one tile. */
    if (is_tall || cuts.shares_panels)
        cuts.ranks = is_tall || kind == PANEL_TRIANGLE ? RANKS_IN_A_COLUMN : RANKS_IN_A_ROW;
    if (kind != PANEL_TRIANGLE && is_few && !is_tall && !settings->tile)
        cuts.tile_rows = cuts.leaf_rows = 0;
    /* A tree takes one more axis, and so does a gather. */
    cuts.leaf_rows = like->shape.rank + 2 <= MAX_RANK ? cuts.leaf_rows : 0;
    cuts.tile_rows = cuts.is_laid_out ? cuts.tile_rows : 0;
    choose_strips(like->graph, &cuts, columns);
    return cuts;
}

/* A small triangle does little to each column, so its tiles have more of them. The columns are
 * independent, so where there are enough of them, the ranks divide those alone. */
blocking blocking_of_solve(const node *b)
{
    const graph_settings *settings = &b->graph->settings;
    int64_t n = rows_of(b), columns = columns_of(b);
    blocking cuts = blocking_of(b, n, n, PANEL_TRIANGLE);
    int64_t wanted = rounded_up(LEAF_ELEMENTS / cuts.panel, cuts.panel);
    cuts.tile_columns =
        max_int(cuts.tile_columns, settings->tile ? min_int(wanted, settings->tile) : wanted);
    cuts.is_laid_out |= b->shape.rank == 2 && columns > cuts.tile_columns;
    bool is_wide = columns >= TALL_ASPECT * n ||
                   (cuts.shares_panels && columns >= 2 * settings->ranks * cuts.tile_columns);
    cuts.shares_panels = is_wide && cuts.is_laid_out && settings->ranks > 1;
    cuts.ranks = is_wide ? RANKS_IN_A_ROW : cuts.ranks;
    choose_strips(b->graph, &cuts, columns);
    return cuts;
}

blocking blocking_of_columns(const node *x)
{
    int64_t width = rounded_up(TILE_ELEMENTS / rows_of(x), WIDTH_MULTIPLE);
    return (blocking){width, width, width, .ranks = RANKS_IN_A_ROW,
                      .is_laid_out = x->shape.rank == 2 && columns_of(x) > width};
}

blocking blocking_of_rows(const node *like, int64_t rows, int64_t columns, const blocking *bands)
{
    const graph_settings *settings = &like->graph->settings;
    if (settings->ranks < 2 || like->shape.rank > 2 || rows * columns < TILE_ELEMENTS)
        return (blocking){0};
    bool stays = bands && bands->ranks == RANKS_IN_A_COLUMN && bands->tile_rows;
    int64_t share = stays ? bands->tile_rows : divide_up(rows, settings->ranks);
    int64_t run = min_int(divide_up(share * columns, TILE_ELEMENTS),
                          4 * (int64_t)settings->workers / settings->ranks);
    return (blocking){1,
                      columns,
                      columns,
                      divide_up(share, max_int(run, 1)),
                      .run = run,
                      RANKS_IN_A_COLUMN,
                      .is_laid_out = true};
}

/* The site gives the layout its place. A tile side of 0 stands for the whole of each matrix. */
static node *with_layout(node *x, site at, cyclic_layout layout)
{
    const blocking *cuts = at.blocking;
    if (!cuts || !cuts->is_laid_out || x->kind >= NODE_RESHAPE || x->cyclic.tile_rows ||
        (x->constant && x->graph->settings.fold))
        return x;
    layout.first_row = at.row;
    layout.first_column = at.column;
    if (!layout.tile_rows) {
        layout.tile_rows = rows_of(x);
        layout.first_row = cuts->tile_rows ? at.row / cuts->tile_rows * rows_of(x) : 0;
    }
    if (!layout.tile_columns) {
        layout.tile_columns = columns_of(x);
        layout.first_column = at.column / max_int(cuts->tile_columns, 1) * columns_of(x);
    }
    layout.is_urgent = at.is_urgent;
    layout.run = cuts->run;
    layout.ranks = at.is_spread && cuts->ranks == RANKS_IN_A_SQUARE ? RANKS_IN_A_ROW : cuts->ranks;
    node draft = *x;
    draft.cyclic = layout;
    return graph_add(x->graph, &draft);
}

static cyclic_layout tiles_at(site at)
{
    return at.blocking ? (cyclic_layout){at.blocking->tile_rows, at.blocking->tile_columns}
                       : (cyclic_layout){0};
}

node *in_tiles(node *x, site at)
{
    return with_layout(x, at, tiles_at(at));
}

node *in_lower_tiles(node *x, site at)
{
    cyclic_layout layout = tiles_at(at);
    layout.is_lower = layout.tile_rows;
    return with_layout(x, at, layout);
}

node *in_bands(node *x, site at)
{
    return with_layout(x, at, (cyclic_layout){.tile_columns = tiles_at(at).tile_columns});
}

node *in_one_tile(node *x, site at)
{
    return with_layout(x, at, (cyclic_layout){0});
}

node *shared_panel(node *x, site at)
{
    bool is_shared = at.blocking->shares_panels && node_count(x) &&
                     node_behind_views(x)->kind != NODE_INPUT && !x->constant;
    cyclic_layout layout = tiles_at(at);
    layout.is_shared = true;
    return is_shared ? with_layout(emit_copy(x), at, layout) : x;
}

node *add_product(node *sum, node *a, node *b, node *(*lay)(node *, site), site at)
{
    bool has_sum = sum && !node_is_number(sum, 0);
    if (node_is_number(a, 0) || node_is_number(b, 0)) {
        weft_shape shape = matrix_shape(a, rows_of(a), columns_of(b));
        return has_sum ? sum : emit_fill(a->graph, a->dtype, &shape, 0);
    }
    node *product = lay(emit_matrix_node(NODE_MATMUL, (node *[]){a, b}, 2, rows_of(a),
                                         columns_of(b), (node_parameters){0}),
                        at);
    return has_sum ? lay(emit_binary(SCALAR_ADD, product, sum), at) : product;
}

node *minus_sum(node *x, node *sum, site at)
{
    if (!sum || node_is_number(sum, 0))
        return x;
    return in_tiles(
        node_is_number(x, 0) ? emit_unary(SCALAR_NEG, sum) : emit_binary(SCALAR_SUB, x, sum), at);
}

node_parameters panel_parameters_at(const node *x, int64_t first_pivot, site at)
{
    const node *whole = at.blocking->whole;
    node_parameters parameters = {.panel = whole->parameters->panel};
    parameters.panel.first_pivot = first_pivot;
    parameters.panel.leaves = matrix_count(x) / matrix_count(whole);
    parameters.panel.first_matrix *= parameters.panel.leaves;
    return parameters;
}

node *solve_with_block(node *a, node *b, int64_t flags, int64_t first_pivot, site at)
{
    node_parameters parameters = panel_parameters_at(b, first_pivot, at);
    parameters.triangle = flags;
    return in_tiles(emit_matrix_node(NODE_SUBSTITUTE, (node *[]){a, b}, 2, rows_of(b),
                                     columns_of(b), parameters),
                    at);
}
