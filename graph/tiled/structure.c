/* Bands, diagonals, batches, and the products that have triangular or symmetric operands or
 * results. */
#include "graph/ir/formula.h"
#include "graph/tiled/algorithms.h"
#include "graph/tiled/blocks.h"

node *masked_band(node *x, int64_t lowest, int64_t highest)
{
    graph *graph = x->graph;
    node *inside =
        FORMULA("and(less_equal(c, a - b), less_equal(a - b, d))", emit_iota(graph, columns_of(x)),
                emit_insert_axis(emit_iota(graph, rows_of(x)), 1),
                emit_integer(graph, WEFT_INT64, max_int(lowest, -rows_of(x))),
                emit_integer(graph, WEFT_INT64, min_int(highest, columns_of(x))));
    return emit_where(inside, x, emit_integer(graph, x->dtype, 0));
}

static blocking blocking_of_longer_side(const node *x)
{
    int64_t side = max_int(rows_of(x), columns_of(x));
    return blocking_of(x, side, side, PANEL_TRIANGLE);
}

/* Each panel has a block for its rows that are wholly inside the band, and one for each square that
 * an edge of the band crosses. */
node *expand_band(node *band)
{
    node *x = band->inputs[0];
    int64_t lowest = band->parameters->start[0], highest = band->parameters->start[1];
    int64_t m = rows_of(x), n = columns_of(x);
    blocking cuts = blocking_of_longer_side(x);
    block_matrix result = {x, m, n};
    for (int64_t j = 0; j * cuts.panel < n; j++) {
        span columns = span_at(n, cuts.panel, j);
        int64_t end = min_int(span_end(columns) - lowest, m),
                whole_end = columns.first - lowest + 1;
        whole_end = whole_end >= m ? m : whole_end - whole_end % cuts.panel;
        int64_t row = max_int(columns.first - highest, 0) / cuts.panel * cuts.panel;
        while (row < end) {
            bool is_whole = row >= span_end(columns) - 1 - highest && row < whole_end;
            span rows = span_between(row, is_whole ? whole_end : min_int(row + cuts.panel, m));
            site at = {&cuts, row, columns.first};
            node *part = part_of(x, (area){rows, columns}, at);
            int64_t shift = columns.first - row;
            if (!is_whole && !node_is_number(part, 0))
                part = in_tiles(masked_band(part, lowest - shift, highest - shift), at);
            blocks_add(&result, row, columns.first, part);
            row = span_end(rows);
        }
    }
    return blocks_join(&result);
}

/* A view of the first elements of the diagonal, if each of x's matrices lies in one piece. */
static node *strided_diagonal(node *x, int64_t count)
{
    weft_shape column = matrix_shape(x, rows_of(x) * columns_of(x), 1);
    return emit_slice_axis(emit_reshape(x, &column), x->shape.rank - 2, 0, columns_of(x) + 1,
                           count);
}

node *tiled_diagonal(node *x)
{
    int64_t n = min_int(rows_of(x), columns_of(x));
    blocking cuts = blocking_of(x, n, n, PANEL_TRIANGLE);
    int64_t count = divide_up(n, cuts.panel);
    if (count == 1 && x->kind == NODE_LU)
        return strided_diagonal(x, n);
    node **parts = graph_alloc(x->graph, (size_t)count, sizeof(node *));
    for (int64_t i = 0; i < count; i++) {
        span side = span_at(n, cuts.panel, i);
        node *corner = part_of(x, (area){side, side}, (site){&cuts, side.first, side.first});
        parts[i] = strided_diagonal(corner, side.count);
    }
    return emit_concat(parts, (size_t)count, x->shape.rank - 2);
}

node *expand_diagonal(node *diagonal)
{
    return tiled_diagonal(diagonal->inputs[0]);
}

enum { MOST_FACTORS = MAX_INPUTS, LONG_ASPECT = 8 };

/* Some rows of a product's left operand, in the range of its inner axis where they are not zero.
 * The right operand is taken as its transpose. */
typedef struct factor {
    area area;
    node *value;
} factor;

typedef struct factor_list {
    factor items[MOST_FACTORS];
    int count;
    bool has_zeros;
} factor_list;

static factor_list factors_of(const node *x, const blocking *cuts)
{
    factor_list list = {0};
    int64_t height = divide_up(rows_of(x), MOST_FACTORS * cuts->panel) * cuts->panel;
    for (; list.count * height < rows_of(x); list.count++) {
        area part = {span_at(rows_of(x), height, list.count), {0, columns_of(x)}};
        part.columns = nonzero_area(x, part).columns;
        list.items[list.count].area = part;
        list.has_zeros |= part.columns.count < columns_of(x);
    }
    return list;
}

/* A factor that has to be joined is joined in the tiles that the product's tasks read. */
static void take_factors(factor_list *list, node *x, bool is_cut, int64_t tile_rows, blocking cuts)
{
    if (!is_cut)
        *list = (factor_list){{{{{0, rows_of(x)}, {0, columns_of(x)}}}}, 1};
    cuts.tile_rows = tile_rows;
    cuts.tile_columns = columns_of(x);
    cuts.ranks = RANKS_IN_A_COLUMN;
    for (factor *each = list->items; each < list->items + list->count; each++)
        each->value = part_of(x, each->area, (site){&cuts, each->area.rows.first});
}

static node *multiply_factors(factor left, factor right, const blocking *cuts)
{
    span inner = span_meet(left.area.columns, right.area.columns);
    if (!inner.count)
        return NULL;
    node *a = emit_columns(left.value, inner.first - left.area.columns.first, inner.count);
    node *b = emit_columns(right.value, inner.first - right.area.columns.first, inner.count);
    return add_product(NULL, a, emit_flip(b), in_tiles,
                       (site){cuts, left.area.rows.first, right.area.rows.first});
}

node *expand_product(node *product)
{
    node *a = product->inputs[0];
    node *b = product->inputs[1];
    bool has_flip = a->kind == NODE_TRANSPOSE || b->kind == NODE_TRANSPOSE;
    if (!has_flip && !has_blocks(a) && !has_blocks(b))
        return product;
    blocking cuts = blocking_of_longer_side(product);
    /* Several devices had better divide a long inner axis, than each fetch much of a. */
    bool is_long =
        product->graph->settings.devices > 1 && columns_of(a) >= LONG_ASPECT * rows_of(a);
    /* A product a a' is symmetric, so only its lower blocks are computed. */
    bool is_symmetric = has_flip && !is_long && rows_of(a) > cuts.panel &&
                        columns_of(a) > THIN_PRODUCT && emit_flip(a) == b;
    if (!is_symmetric && !has_blocks(a) && !has_blocks(b))
        return product;
    node *flipped = is_symmetric ? a : emit_flip(b);
    factor_list left = factors_of(a, &cuts), right = factors_of(flipped, &cuts);
    if (!is_symmetric && !left.has_zeros && !right.has_zeros)
        return product;
    take_factors(&left, a, is_symmetric || left.has_zeros, cuts.tile_rows, cuts);
    take_factors(&right, flipped, is_symmetric || right.has_zeros, cuts.tile_columns, cuts);
    block_matrix result = {product, rows_of(a), columns_of(b)};
    for (int i = 0; i < left.count; i++)
        for (int j = 0; j < (is_symmetric ? i + 1 : right.count); j++) {
            node *part = multiply_factors(left.items[i], right.items[j], &cuts);
            int64_t row = left.items[i].area.rows.first, column = right.items[j].area.rows.first;
            blocks_add(&result, row, column, part);
            if (is_symmetric && part && j < i)
                blocks_add(&result, column, row, emit_flip(part));
        }
    return blocks_join(&result);
}

/* Takes the results of a factorisation apart without joining them first. */
node *expand_slice(node *slice)
{
    int rank = slice->shape.rank;
    if (slice->kind != NODE_SLICE || rank < 2)
        return slice;
    node *source = slice->inputs[0];
    const int64_t *start = slice->parameters->start;
    for (int axis = 0; axis < rank; axis++)
        if (slice->parameters->step[axis] != 1 ||
            (axis < rank - 2 && slice->shape.dims[axis] != source->shape.dims[axis]))
            return slice;
    node *part = blocks_within(
        source, (area){{start[rank - 2], rows_of(slice)}, {start[rank - 1], columns_of(slice)}});
    return part ? part : slice;
}

static node *matrix_at(node *x, int64_t index)
{
    for (int axis = x->shape.rank - 2; axis-- > 0;) {
        int64_t length = x->shape.dims[axis];
        x = emit_slice_axis(x, axis, index % length, 1, 1);
        index /= length;
    }
    return emit_reshape(x, SHAPE(rows_of(x), columns_of(x)));
}

node *expand_matrices(node *whole, rewrite_function *expand)
{
    if (!blocking_takes_matrices_apart(whole->inputs[0]))
        return expand(whole);
    int64_t count = shape_span(&whole->shape, 0, whole->shape.rank - 2);
    node **results = graph_alloc(whole->graph, (size_t)count, sizeof(node *));
    for (int64_t i = 0; i < count; i++) {
        node *inputs[] = {matrix_at(whole->inputs[0], i),
                          matrix_at(whole->inputs[whole->input_count - 1], i)};
        node_parameters parameters = *whole->parameters;
        parameters.panel.first_matrix = i;
        results[i] = expand(emit_matrix_node(whole->kind, inputs, whole->input_count,
                                             rows_of(whole), columns_of(whole), parameters));
    }
    return emit_reshape(emit_concat(results, (size_t)count, 0), &whole->shape);
}
