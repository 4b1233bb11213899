#include "graph/tiled/grid.h"

#include <math.h>

#include "graph/ir/formula.h"

enum {
    SHORTEST_TILE = 256,
    LONG_TILE = 4096,
    TILE_MULTIPLE = 64,
    /* The number of tiles along an axis. One concat step can join USUAL_TILES. There is a limit
     * because every rank plans every task, and the number of tasks grows with its cube. */
    USUAL_TILES = MAX_OPERANDS - 1,
    MOST_TILES = 4 * USUAL_TILES,
    DEEPEST_LOOK = 24
};

cutting cutting_of(const graph *graph, int64_t length)
{
    /* A factorisation of t x t tiles keeps about t^2 / 8 workers busy. */
    int64_t count = max_int((int64_t)sqrt(8.0 * graph->settings.workers), length / LONG_TILE);
    count = min_int(divide_up(max_int(count, 1), USUAL_TILES) * USUAL_TILES, MOST_TILES);
    int64_t tile = divide_up(length, count * TILE_MULTIPLE) * TILE_MULTIPLE;
    tile = length < SHORTEST_TILE * 3 / 2 ? max_int(length, 1) : max_int(tile, SHORTEST_TILE);
    if (graph->settings.tile)
        tile = min_int(tile, graph->settings.tile);
    return (cutting){length, tile, divide_up(length, tile)};
}

node *tile_zeros(const node *like, int64_t rows, int64_t columns)
{
    weft_shape shape = matrix_shape(like, rows, columns);
    return emit_fill(like->graph, like->dtype, &shape, 0);
}

bool tile_is_zero(const node *tile)
{
    return !tile || node_is_number(tile, 0);
}

node *tile_add_product(node *sum, node *a, node *b, bool among_many)
{
    if (tile_is_zero(a) || tile_is_zero(b))
        return sum;
    node *product = among_many && a->shape.rank == 2
                        ? emit_matrix_node(NODE_MATMUL, (node *[]){a, b}, 2, rows_of(a),
                                           columns_of(b), (node_parameters){.is_of_tiles = true})
                        : emit_matmul(a, b);
    return tile_is_zero(sum) ? product : emit_binary(SCALAR_ADD, product, sum);
}

node *tile_minus(node *x, node *sum)
{
    return !sum ? x : FORMULA(tile_is_zero(x) ? "-b" : "a - b", x, sum);
}

node *tiles_join(node *const *parts, size_t count, bool below)
{
    return emit_concat_tiles(parts, count, parts[0]->shape.rank - 1 - below);
}

bool tiles_are_joined(const node *x)
{
    while (x->kind == NODE_TRANSPOSE || x->kind == NODE_RESHAPE)
        x = x->inputs[0];
    return x->kind == NODE_CONCAT && x->parameters->is_of_tiles;
}

grid grid_create(graph *graph, int64_t rows, int64_t columns)
{
    grid grid = {cutting_of(graph, rows), cutting_of(graph, columns)};
    grid.tiles = graph_alloc(graph, (size_t)(grid.rows.count * grid.columns.count), sizeof(node *));
    return grid;
}

/* A tile keeps its first placement. A batch of matrices gets none, because it is better spread over
 * the ranks by rows. */
static void set_placement(node *tile, placement placement)
{
    while (tile->kind == NODE_TRANSPOSE || tile->kind == NODE_RESHAPE)
        tile = tile->inputs[0];
    if (!tile->placement.row && tile->shape.rank == 2)
        tile->placement = placement;
}

node *tile_in_column(node *x, int64_t column)
{
    set_placement(x, (placement){(int32_t)column + 1, COLUMN_CYCLIC});
    return x;
}

/* A grid with one row of tiles gets no placement, because it is better spread over the ranks by
 * rows. */
static void give_placement(grid grid, node *tile, int64_t row, int64_t column)
{
    if (grid.rows.count > 1)
        set_placement(tile, (placement){(int32_t)row + 1, (int32_t)column + 1});
}

/* Joins one row of tiles. Adjacent zero tiles become one part: a long row is joined in two levels,
 * and a concat of zeros alone would be folded into a large constant. */
static node *join_row(grid grid, int64_t i, const node *like)
{
    node **parts = graph_alloc(like->graph, (size_t)grid.columns.count, sizeof(node *));
    size_t count = 0;
    for (int64_t j = 0; j < grid.columns.count; j++) {
        node *tile = *grid_at(grid, i, j);
        if (!tile_is_zero(tile)) {
            give_placement(grid, parts[count++] = tile, i, grid.columns.count > 1 ? j : -1);
            continue;
        }
        int64_t before = count && tile_is_zero(parts[count - 1]) ? columns_of(parts[--count]) : 0;
        parts[count++] =
            tile_zeros(like, span_at(grid.rows, i).count, before + span_at(grid.columns, j).count);
    }
    node *row = tiles_join(parts, count, false);
    give_placement(grid, row, i, -1);
    for (int part = 0; part < row->input_count && count > USUAL_TILES; part++)
        give_placement(grid, row->inputs[part], i, -1);
    return row;
}

node *grid_join(grid grid, const node *like)
{
    node **rows = graph_alloc(like->graph, (size_t)grid.rows.count, sizeof(node *));
    for (int64_t i = 0; i < grid.rows.count; i++)
        rows[i] = join_row(grid, i, like);
    return tiles_join(rows, (size_t)grid.rows.count, true);
}

/* A part of each matrix: its rows, then its columns. */
typedef struct part {
    span along[2];
} part;

/* part_of recurses no deeper than DEEPEST_LOOK.
 * NOLINTBEGIN(misc-no-recursion) */
static node *part_of(node *x, part part, int depth);

static node *part_of_map(node *x, part part, int depth)
{
    node *inputs[MAX_ARITY] = {0};
    for (int i = 0; i < x->input_count; i++)
        inputs[i] = part_of(x->inputs[i], part, depth);
    scalar_id function = node_function(x);
    if (function == SCALAR_ADD && tile_is_zero(inputs[0]))
        return inputs[1];
    if ((function == SCALAR_ADD || function == SCALAR_SUB) && tile_is_zero(inputs[1]))
        return inputs[0];
    return function == SCALAR_CAST ? emit_cast(inputs[0], x->dtype) : emit_map(function, inputs);
}

static node *part_of_concat(node *x, part part, int depth)
{
    int side = node_axis(x) - (x->shape.rank - 2);
    if (side < 0)
        return NULL;
    node *parts[MAX_OPERANDS];
    size_t count = 0;
    span wanted = part.along[side];
    for (int i = 0; i < x->input_count; i++) {
        int64_t length = x->inputs[i]->shape.dims[x->parameters->axis];
        int64_t first = max_int(wanted.first, 0);
        part.along[side] = (span){first, min_int(wanted.first + wanted.count, length) - first};
        if (part.along[side].count > 0)
            parts[count++] = part_of(x->inputs[i], part, depth);
        wanted.first -= length;
    }
    return count ? tiles_join(parts, count, !side) : NULL;
}

/* Returns NULL unless the view leaves each matrix in the last two axes. */
static node *part_of_view(node *x, part part, int depth)
{
    node *source = x->inputs[0];
    int first = x->shape.rank - 2;
    weft_shape shape = matrix_shape(x, part.along[0].count, part.along[1].count);
    if (x->kind == NODE_TRANSPOSE) {
        const int64_t *order = x->parameters->order;
        if (order[first] < first || order[first + 1] < first)
            return NULL;
        part =
            (struct part){{part.along[order[first] - first], part.along[order[first + 1] - first]}};
        return emit_transpose(part_of(source, part, depth), order);
    }
    if (x->kind == NODE_RESHAPE) {
        bool keeps = source->shape.rank >= 2 && rows_of(source) == rows_of(x) &&
                     columns_of(source) == columns_of(x);
        return keeps ? emit_reshape(part_of(source, part, depth), &shape) : NULL;
    }
    for (int axis = 0; axis < x->shape.rank && x->kind == NODE_SLICE; axis++)
        if (x->parameters->step[axis] != 1 ||
            (axis < first && x->shape.dims[axis] != source->shape.dims[axis]))
            return NULL;
    for (int side = 0; side < 2; side++)
        if (x->kind == NODE_SLICE)
            part.along[side].first += x->parameters->start[first + side];
        else if (source->shape.dims[first + side] == 1)
            part.along[side] = (span){0, 1};
    return emit_broadcast(part_of(source, part, depth), &shape);
}

/* Makes the part of x from parts of x's inputs, or returns NULL where that is not worth it. */
static node *look_through(node *x, part part, int depth)
{
    if (tile_is_zero(x))
        return tile_zeros(x, part.along[0].count, part.along[1].count);
    /* A part of a variable's input would hide it from a gradient that is still to be taken. */
    if (node_is_view(x) && x->kind != NODE_VARIABLE)
        return part_of_view(x, part, depth);
    if (x->kind == NODE_CONCAT)
        return part_of_concat(x, part, depth);
    /* The whole of x may be computed as well, and a comparison could tell the two apart. */
    if (x->is_compared && !node_is_reproducible_map(x))
        return NULL;
    if (x->kind == NODE_MAP)
        return part_of_map(x, part, depth);
    if (x->kind != NODE_MATMUL || columns_of(x->inputs[0]) > THIN_PRODUCT)
        return NULL;
    span inner = {0, columns_of(x->inputs[0])};
    return emit_matmul(part_of(x->inputs[0], (struct part){{part.along[0], inner}}, depth),
                       part_of(x->inputs[1], (struct part){{inner, part.along[1]}}, depth));
}

static node *part_of(node *x, part part, int depth)
{
    if (part.along[0].count == rows_of(x) && part.along[1].count == columns_of(x))
        return x;
    graph *graph = x->graph;
    digest key = digest_add(x->digest, &part, sizeof part);
    node *found = table_get(&graph->by_digest, key);
    if (!found && depth < DEEPEST_LOOK && part.along[0].count && part.along[1].count) {
        const weft_node *origin = graph->origin;
        graph->origin = x->origin;
        found = look_through(x, part, depth + 1);
        graph->origin = origin;
    }
    if (!found)
        found = emit_columns(emit_rows(x, part.along[0].first, part.along[0].count),
                             part.along[1].first, part.along[1].count);
    graph_require(graph, table_put(&graph->by_digest, key, found));
    return found;
}
/* NOLINTEND(misc-no-recursion) */

node *tile_of(node *x, span rows, span columns)
{
    return part_of(x, (part){{rows, columns}}, 0);
}
