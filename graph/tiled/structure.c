/* Bands, diagonals, and the products that have triangular or symmetric operands or results. */
#include "graph/ir/formula.h"
#include "graph/tiled/algorithms.h"

static node *masked(node *tile, int64_t lowest, int64_t highest)
{
    graph *graph = tile->graph;
    node *inside = FORMULA("and(less_equal(c, a - b), less_equal(a - b, d))",
                           emit_iota(graph, columns_of(tile)),
                           emit_insert_axis(emit_iota(graph, rows_of(tile)), 1),
                           emit_integer(graph, WEFT_INT64, max_int(lowest, -rows_of(tile))),
                           emit_integer(graph, WEFT_INT64, min_int(highest, columns_of(tile))));
    return emit_where(inside, tile, emit_integer(graph, tile->dtype, 0));
}

node *tiled_band(node *x, int64_t lowest, int64_t highest)
{
    grid band = grid_create(x->graph, rows_of(x), columns_of(x));
    for (int64_t i = 0; i < band.rows.count; i++)
        for (int64_t j = 0; j < band.columns.count; j++) {
            span rows = span_at(band.rows, i);
            span columns = span_at(band.columns, j);
            int64_t shift = columns.first - rows.first;
            int64_t least = shift - rows.count + 1;
            int64_t most = shift + columns.count - 1;
            if (most < lowest || least > highest)
                continue;
            node *tile = tile_of(x, rows, columns);
            bool is_whole = (least >= lowest && most <= highest) || tile_is_zero(tile);
            *grid_at(band, i, j) = is_whole ? tile : masked(tile, lowest - shift, highest - shift);
        }
    return grid_join(band, x);
}

node *expand_band(node *band)
{
    return tiled_band(band->inputs[0], band->parameters->start[0], band->parameters->start[1]);
}

node *tiled_diagonal(node *x)
{
    cutting cutting = cutting_of(x->graph, min_int(rows_of(x), columns_of(x)));
    node **parts = graph_alloc(x->graph, (size_t)cutting.count, sizeof(node *));
    for (int64_t i = 0; i < cutting.count; i++) {
        span span = span_at(cutting, i);
        weft_shape column = matrix_shape(x, span.count * span.count, 1);
        parts[i] = emit_slice_axis(emit_reshape(tile_of(x, span, span), &column), x->shape.rank - 2,
                                   0, span.count + 1, span.count);
    }
    return emit_concat(parts, (size_t)cutting.count, x->shape.rank - 2);
}

node *expand_diagonal(node *diagonal)
{
    return tiled_diagonal(diagonal->inputs[0]);
}

node *expand_product(node *product)
{
    node *a = product->inputs[0];
    node *b = product->inputs[1];
    graph *graph = product->graph;
    bool is_structured = tiles_are_joined(a) || tiles_are_joined(b);
    /* A product a a' is symmetric, so only its lower tiles are computed. */
    bool is_symmetric = (a->kind == NODE_TRANSPOSE || b->kind == NODE_TRANSPOSE) &&
                        cutting_of(graph, rows_of(a)).count > 1 && emit_flip(a) == b;
    if (!is_structured && (!is_symmetric || columns_of(a) <= THIN_PRODUCT))
        return product;
    grid result = grid_create(graph, rows_of(a), columns_of(b));
    int64_t depth = columns_of(a);
    cutting inner = is_structured ? cutting_of(graph, depth) : (cutting){depth, depth, 1};
    for (int64_t i = 0; i < result.rows.count; i++) {
        int64_t count = is_symmetric ? i + 1 : result.columns.count;
        for (int64_t k = 0; k < inner.count; k++)
            for (int64_t j = 0; j < count; j++)
                *grid_at(result, i, j) = tile_add_product(
                    *grid_at(result, i, j), tile_of(a, span_at(result.rows, i), span_at(inner, k)),
                    tile_of(b, span_at(inner, k), span_at(result.columns, j)),
                    result.columns.count > 2);
        for (int64_t j = 0; j < i && is_symmetric; j++)
            *grid_at(result, j, i) =
                *grid_at(result, i, j) ? emit_flip(*grid_at(result, i, j)) : NULL;
    }
    return grid_join(result, product);
}

/* Takes the results of a factorisation apart without joining them first. */
node *expand_slice(node *slice)
{
    node *source = slice->inputs[0];
    int rank = slice->shape.rank;
    if (source->kind != NODE_CONCAT || !tiles_are_joined(source))
        return slice;
    const int64_t *start = slice->parameters->start;
    for (int axis = 0; axis < rank; axis++)
        if (slice->parameters->step[axis] != 1 ||
            (axis < rank - 2 && slice->shape.dims[axis] != source->shape.dims[axis]))
            return slice;
    return tile_of(source, (span){start[rank - 2], rows_of(slice)},
                   (span){start[rank - 1], columns_of(slice)});
}
