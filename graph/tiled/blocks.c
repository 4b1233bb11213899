#include "graph/tiled/blocks.h"

#include <stdlib.h>

enum { MOST_PARTS = MAX_INPUTS, DEEPEST_LOOK = 24 };

static area area_meet(area a, area b)
{
    return (area){span_meet(a.rows, b.rows), span_meet(a.columns, b.columns)};
}

static bool area_is_empty(area part)
{
    return !part.rows.count || !part.columns.count;
}

static area area_moved(area part, int64_t rows, int64_t columns)
{
    part.rows.first += rows;
    part.columns.first += columns;
    return part;
}

static area area_flipped(area part)
{
    return (area){part.columns, part.rows};
}

static node *zeros_of(const node *like, int64_t rows, int64_t columns)
{
    weft_shape shape = matrix_shape(like, rows, columns);
    return emit_fill(like->graph, like->dtype, &shape, 0);
}

node *slice_of_matrix(node *x, area part)
{
    int64_t start[MAX_RANK] = {0};
    start[x->shape.rank - 2] = part.rows.first;
    start[x->shape.rank - 1] = part.columns.first;
    weft_shape shape = matrix_shape(x, part.rows.count, part.columns.count);
    return node_is_number(x, 0) ? emit_fill(x->graph, x->dtype, &shape, 0)
                                : emit_slice(x, start, NULL, &shape);
}

/* A step has few operands, so many parts are joined as a tree. */
node *join_parts(node *const *parts, size_t count, bool below, site at)
{
    node **level = graph_alloc(parts[0]->graph, count, sizeof(node *));
    int axis = parts[0]->shape.rank - 1 - below;
    size_t left = 0;
    for (size_t i = 0; i < count; i++)
        if (parts[i]->shape.dims[axis])
            level[left++] = parts[i];
    while (left > 1) {
        size_t joined = 0;
        site next = at;
        for (size_t i = 0; i < left; i += MOST_PARTS, joined++) {
            size_t few = left - i < MOST_PARTS ? left - i : MOST_PARTS;
            level[joined] =
                few == 1 ? level[i] : in_tiles(emit_concat_row_major(level + i, few, axis), next);
            *(below ? &next.row : &next.column) += level[joined]->shape.dims[axis];
        }
        left = joined;
    }
    return left ? level[0] : parts[0];
}

static digest blocks_key(const node *whole)
{
    return digest_join(whole->digest, digest_of_text("blocks"));
}

/* The blocks that x was joined from, or NULL. */
static const block_matrix *blocks_of(const node *x)
{
    return x->kind == NODE_CONCAT ? table_get(&x->graph->by_digest, blocks_key(x)) : NULL;
}

void blocks_add(block_matrix *matrix, int64_t row, int64_t column, node *value)
{
    if (!value || !node_count(value) || node_is_number(value, 0))
        return;
    graph_reserve(value->graph, &matrix->blocks, &matrix->capacity, matrix->count + 1,
                  sizeof(matrix_block));
    matrix->blocks[matrix->count++] =
        (matrix_block){{{row, rows_of(value)}, {column, columns_of(value)}}, value};
}

/* A part of a block matrix, as a block matrix of its own. */
static block_matrix blocks_clipped(const block_matrix *matrix, area part)
{
    block_matrix clipped = {matrix->like, part.rows.count, part.columns.count};
    for (const matrix_block *each = matrix->blocks; each < matrix->blocks + matrix->count; each++) {
        area shared = area_meet(each->area, part);
        if (area_is_empty(shared))
            continue;
        area within = area_moved(shared, -each->area.rows.first, -each->area.columns.first);
        blocks_add(&clipped, shared.rows.first - part.rows.first,
                   shared.columns.first - part.columns.first, slice_of_matrix(each->value, within));
    }
    return clipped;
}

static int by_value(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

static int by_first_row(const void *a, const void *b)
{
    return by_value(&((const matrix_block *)a)->area.rows.first,
                    &((const matrix_block *)b)->area.rows.first);
}

static int by_first_column(const void *a, const void *b)
{
    return by_value(&((const matrix_block *)a)->area.columns.first,
                    &((const matrix_block *)b)->area.columns.first);
}

/* A block matrix, cut into slabs wherever a block begins or ends along one axis. */
typedef struct slabs {
    bool are_rows;
    int64_t *edges; /* slab i lies between the edges i and i + 1 */
    size_t count;
    size_t pieces; /* into which the blocks fall */
} slabs;

/* An area, turned so that the slabs are its columns. */
static area seen_from(const slabs *slabs, area part)
{
    return slabs->are_rows ? area_flipped(part) : part;
}

/* The slabs that a block crosses. */
static span slabs_of_block(const slabs *slabs, const matrix_block *block)
{
    span across = seen_from(slabs, block->area).columns;
    int64_t ends[] = {across.first, span_end(across)};
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        ends[i] = (int64_t *)bsearch(&ends[i], slabs->edges, slabs->count + 1, sizeof(int64_t),
                                     by_value) -
                  slabs->edges;
    return span_between(ends[0], ends[1]);
}

static slabs cut_into_slabs(const block_matrix *matrix, bool are_rows)
{
    size_t room = 2 * matrix->count + 2;
    slabs cut = {are_rows, graph_alloc(matrix->like->graph, room, sizeof(int64_t))};
    cut.edges[room - 1] = are_rows ? matrix->rows : matrix->columns;
    for (size_t i = 0; i < matrix->count; i++) {
        span across = seen_from(&cut, matrix->blocks[i].area).columns;
        cut.edges[2 * i] = across.first;
        cut.edges[2 * i + 1] = span_end(across);
    }
    qsort(cut.edges, room, sizeof(int64_t), by_value);
    for (size_t i = 1; i < room; i++)
        if (cut.edges[i] > cut.edges[cut.count])
            cut.edges[++cut.count] = cut.edges[i];
    for (size_t i = 0; i < matrix->count; i++)
        cut.pieces += (size_t)slabs_of_block(&cut, &matrix->blocks[i]).count;
    return cut;
}

/* The pieces of one slab so far, and the zeros between them. */
typedef struct slab {
    node **parts;
    size_t count, capacity;
    int64_t end; /* of the last part */
} slab;

static void slab_append(slab *slab, node *part, int64_t end)
{
    graph_reserve(part->graph, &slab->parts, &slab->capacity, slab->count + 1, sizeof(node *));
    slab->parts[slab->count++] = part;
    slab->end = end;
}

/* Adds zeros to slab i, up to `end`. */
static void slab_fill(const block_matrix *matrix, const slabs *cut, slab *all, int64_t i,
                      int64_t end)
{
    area gap = seen_from(
        cut, (area){span_between(all[i].end, end), span_between(cut->edges[i], cut->edges[i + 1])});
    if (!area_is_empty(gap))
        slab_append(&all[i], zeros_of(matrix->like, gap.rows.count, gap.columns.count), end);
}

/* Joins each slab, and then those. The blocks must be in their order along the slabs. */
static node *join_slabs(const block_matrix *matrix, const slabs *cut, site at)
{
    graph *graph = matrix->like->graph;
    slab *all = graph_alloc(graph, cut->count, sizeof *all);
    for (const matrix_block *each = matrix->blocks; each < matrix->blocks + matrix->count; each++) {
        area own = seen_from(cut, each->area);
        span crossed = slabs_of_block(cut, each);
        for (int64_t i = crossed.first; i < span_end(crossed); i++) {
            node *piece = (cut->are_rows ? emit_rows : emit_columns)(
                each->value, cut->edges[i] - own.columns.first, cut->edges[i + 1] - cut->edges[i]);
            slab_fill(matrix, cut, all, i, own.rows.first);
            slab_append(&all[i], piece, span_end(own.rows));
        }
    }
    node **joined = graph_alloc(graph, cut->count, sizeof(node *));
    for (int64_t i = 0; i < (int64_t)cut->count; i++) {
        slab_fill(matrix, cut, all, i, cut->are_rows ? matrix->columns : matrix->rows);
        site own =
            cut->are_rows ? site_moved(at, cut->edges[i], 0) : site_moved(at, 0, cut->edges[i]);
        joined[i] = join_parts(all[i].parts, all[i].count, !cut->are_rows, own);
    }
    return join_parts(joined, cut->count, cut->are_rows, at);
}

/* The slabs are columns, unless rows cut the blocks into far fewer pieces. */
static node *join_area(const block_matrix *whole, area part, site at)
{
    block_matrix matrix = blocks_clipped(whole, part);
    if (!matrix.count)
        return zeros_of(matrix.like, matrix.rows, matrix.columns);
    slabs cut = cut_into_slabs(&matrix, false);
    if (matrix.count > MOST_PARTS && cut.pieces > 2 * matrix.count) {
        slabs rows = cut_into_slabs(&matrix, true);
        cut = cut.pieces > 2 * rows.pieces ? rows : cut;
    }
    qsort(matrix.blocks, matrix.count, sizeof(matrix_block),
          cut.are_rows ? by_first_column : by_first_row);
    return join_slabs(&matrix, &cut, at);
}

void blocks_merge_upper(block_matrix *matrix, const blocking *cuts)
{
    int64_t height = cuts->tile_rows, n = matrix->rows;
    if (height <= cuts->panel || n <= MOST_PARTS * cuts->panel)
        return;
    block_matrix merged = {matrix->like, n, matrix->columns};
    for (int64_t row = 0; row < n; row += height) {
        span rows = span_at(n, height, row / height);
        /* The panel after a row's own is updated apart, and so has a block to itself. */
        int64_t edge = min_int(span_end(rows) + cuts->panel, n);
        block_matrix near = blocks_clipped(matrix, (area){rows, {0, edge}});
        for (const matrix_block *each = near.blocks; each < near.blocks + near.count; each++)
            blocks_add(&merged, row + each->area.rows.first, each->area.columns.first, each->value);
        for (int64_t i = edge / cuts->strip; i * cuts->strip < n; i++) {
            area part = {rows, span_meet(span_at(n, cuts->strip, i), span_between(edge, n))};
            site at = {cuts, row, part.columns.first};
            blocks_add(&merged, row, at.column, join_area(matrix, part, at));
        }
    }
    *matrix = merged;
}

/* The first row from `row` on at which a block begins or ends. */
static int64_t next_row_edge(const block_matrix *matrix, int64_t row)
{
    int64_t next = matrix->rows;
    for (size_t i = 0; i < matrix->count; i++) {
        span rows = matrix->blocks[i].area.rows;
        int64_t edge = rows.first >= row ? rows.first : span_end(rows);
        next = edge >= row ? min_int(next, edge) : next;
    }
    return next;
}

/* The whole is joined from a few ranges of rows, which can be written in their places. Where the
 * blocks have no more edges than one concat has parts, each element is then copied once. */
node *blocks_join(const block_matrix *matrix)
{
    graph *graph = matrix->like->graph;
    blocking cuts = blocking_of_rows(matrix->like, matrix->rows, matrix->columns, matrix->bands);
    node *parts[MOST_PARTS];
    size_t count = 0, edges = 0;
    for (int64_t row = 0; row < matrix->rows && edges <= MOST_PARTS; edges++)
        row = next_row_edge(matrix, row + 1);
    int64_t height = edges > MOST_PARTS ? divide_up(matrix->rows, MOST_PARTS) : 1;
    for (int64_t row = 0; row < matrix->rows || !count; row += rows_of(parts[count++])) {
        span rows = span_between(row, next_row_edge(matrix, row + height));
        parts[count] = join_area(matrix, (area){rows, {0, matrix->columns}}, (site){&cuts, row});
    }
    node *whole = join_parts(parts, count, true, (site){&cuts});
    if (whole->kind == NODE_CONCAT && matrix->count && whole != matrix->blocks[0].value) {
        block_matrix *kept = graph_alloc(graph, 1, sizeof *kept);
        *kept = *matrix;
        kept->bands = NULL;
        graph_require(graph, table_put(&graph->by_digest, blocks_key(whole), kept));
    }
    return whole;
}

/* Whether the view x only swaps the last two axes. */
static bool is_flip(const node *x)
{
    int last = x->shape.rank - 1;
    bool flips = x->kind == NODE_TRANSPOSE && x->parameters->order[last] == last - 1;
    for (int axis = 0; axis < last - 1 && flips; axis++)
        flips = x->parameters->order[axis] == axis;
    return flips;
}

/* Whether the view x has the matrices of its input, as they are. */
static bool keeps_matrices(const node *x)
{
    if (x->kind != NODE_RESHAPE && x->kind != NODE_BROADCAST)
        return false;
    const node *source = x->inputs[0];
    return source->shape.rank >= 2 && rows_of(source) == rows_of(x) &&
           columns_of(source) == columns_of(x);
}

node *blocks_within(node *x, area part)
{
    const block_matrix *matrix =
        blocks_of(x->kind == NODE_RESHAPE && keeps_matrices(x) ? x->inputs[0] : x);
    if (!matrix)
        return NULL;
    block_matrix clipped = blocks_clipped(matrix, part);
    weft_shape shape = matrix_shape(x, part.rows.count, part.columns.count);
    return emit_reshape(blocks_join(&clipped), &shape);
}

/* The blocks of which x is a view, or NULL. */
static const block_matrix *blocks_behind(const node *x, bool *is_flipped)
{
    for (*is_flipped = false; is_flip(x) || keeps_matrices(x); x = x->inputs[0])
        *is_flipped ^= is_flip(x);
    return blocks_of(x);
}

bool has_blocks(const node *x)
{
    return blocks_behind(x, &(bool){false});
}

static span span_around(span a, span b)
{
    return a.count ? span_between(min_int(a.first, b.first), max_int(span_end(a), span_end(b))) : b;
}

area nonzero_area(const node *x, area part)
{
    bool is_flipped = false;
    const block_matrix *matrix = blocks_behind(x, &is_flipped);
    if (!matrix)
        return part;
    area found = {0};
    for (size_t i = 0; i < matrix->count; i++) {
        area each = matrix->blocks[i].area;
        each = area_meet(is_flipped ? area_flipped(each) : each, part);
        if (!area_is_empty(each))
            found = (area){span_around(found.rows, each.rows),
                           span_around(found.columns, each.columns)};
    }
    return found;
}

/* take_part recurses no deeper than DEEPEST_LOOK.
 * NOLINTBEGIN(misc-no-recursion) */
static node *take_part(node *x, area part, site at, int depth);

static node *part_of_map(node *x, area part, site at, int depth)
{
    node *inputs[MAX_ARITY] = {0};
    for (int i = 0; i < x->input_count; i++)
        inputs[i] = take_part(x->inputs[i], part, at, depth);
    scalar_id function = node_function(x);
    if (function == SCALAR_ADD && node_is_number(inputs[0], 0))
        return inputs[1];
    if ((function == SCALAR_ADD || function == SCALAR_SUB) && node_is_number(inputs[1], 0))
        return inputs[0];
    node *map =
        function == SCALAR_CAST ? emit_cast(inputs[0], x->dtype) : emit_map(function, inputs);
    return map == inputs[0] || map == inputs[1] ? map : in_tiles(map, at);
}

/* The source's part is stored as the source is, so its tiles are the transposes of the site's. */
static node *part_of_flip(node *x, area part, site at, int depth)
{
    blocking flipped = at.blocking ? *at.blocking : (blocking){0};
    bool has_bands = flipped.tile_rows;
    flipped.tile_columns = flipped.tile_rows;
    flipped.tile_rows = has_bands ? at.blocking->tile_columns : 0;
    site source = {has_bands ? &flipped : NULL, at.column, at.row};
    return emit_flip(take_part(x->inputs[0], area_flipped(part), source, depth));
}

/* Returns NULL unless the view leaves each matrix in the last two axes. */
static node *part_of_view(node *x, area part, site at, int depth)
{
    node *source = x->inputs[0];
    int first = x->shape.rank - 2;
    weft_shape shape = matrix_shape(x, part.rows.count, part.columns.count);
    if (is_flip(x))
        return part_of_flip(x, part, at, depth);
    if (keeps_matrices(x)) {
        node *inner = take_part(source, part, at, depth);
        return (x->kind == NODE_RESHAPE ? emit_reshape : emit_broadcast)(inner, &shape);
    }
    if (x->kind == NODE_BROADCAST) {
        part.rows = rows_of(source) == 1 ? (span){0, 1} : part.rows;
        part.columns = columns_of(source) == 1 ? (span){0, 1} : part.columns;
        return emit_broadcast(slice_of_matrix(source, part), &shape);
    }
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->kind != NODE_SLICE || x->parameters->step[axis] != 1 ||
            (axis < first && x->shape.dims[axis] != source->shape.dims[axis]))
            return NULL;
    const int64_t *start = x->parameters->start + first;
    return take_part(source, area_moved(part, start[0], start[1]), at, depth);
}

/* Makes the part of x from parts of x's inputs, or returns NULL where that is not worth it. */
static node *look_through(node *x, area part, site at, int depth)
{
    if (node_is_number(x, 0))
        return NULL;
    if (node_is_view(x))
        return part_of_view(x, part, at, depth);
    const block_matrix *matrix = blocks_of(x);
    if (matrix)
        return join_area(matrix, part, at);
    /* A node with a layout is a result of an algorithm, which others read as well. */
    if (x->cyclic.tile_rows)
        return NULL;
    /* The whole of x may be computed as well, and a comparison could tell the two apart. */
    if (x->is_compared && !node_is_reproducible_map(x))
        return NULL;
    if (x->kind == NODE_MAP)
        return part_of_map(x, part, at, depth);
    if (x->kind != NODE_MATMUL || columns_of(x->inputs[0]) > THIN_PRODUCT)
        return NULL;
    span inner = {0, columns_of(x->inputs[0])};
    return add_product(NULL, slice_of_matrix(x->inputs[0], (area){part.rows, inner}),
                       slice_of_matrix(x->inputs[1], (area){inner, part.columns}), in_tiles, at);
}

static node *take_part(node *x, area part, site at, int depth)
{
    if (part.rows.count == rows_of(x) && part.columns.count == columns_of(x))
        return x;
    graph *graph = x->graph;
    digest key = digest_add(x->digest, &part, sizeof part);
    node *found = table_get(&graph->by_digest, key);
    if (!found && depth < DEEPEST_LOOK && !area_is_empty(part)) {
        const weft_node *origin = graph->origin;
        graph->origin = x->origin;
        found = look_through(x, part, at, depth + 1);
        graph->origin = origin;
    }
    found = found ? found : slice_of_matrix(x, part);
    graph_require(graph, table_put(&graph->by_digest, key, found));
    return found;
}
/* NOLINTEND(misc-no-recursion) */

node *part_of(node *x, area part, site at)
{
    return take_part(x, part, at, 0);
}
