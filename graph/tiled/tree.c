#include "graph/tiled/tree.h"

tree_level tree_level_of(const node *rows, site at)
{
    int64_t width = max_int(columns_of(rows), 1), arity = at.blocking->leaf_rows / width;
    int64_t height = arity * width, power = 1;
    if (!arity || rows_of(rows) < 2 * height)
        return (tree_level){0};
    while (rows_of(rows) / (power * height) >= 2 * arity)
        power *= arity;
    int64_t leaves = (rows_of(rows) + power * height / 2) / (power * height) * power;
    return (tree_level){leaves, rows_of(rows) / leaves};
}

node *tree_leaves(node *rows, tree_level level)
{
    int axis = rows->shape.rank - 2;
    weft_shape shape = emit_insert_axis(rows, axis)->shape;
    shape.dims[axis] = level.leaves;
    shape.dims[axis + 1] = level.height;
    return emit_reshape(emit_rows(rows, 0, level.leaves * level.height), &shape);
}

node *tree_stacked(node *leaves)
{
    weft_shape shape = leaves->shape;
    shape.rank--;
    shape.dims[shape.rank - 2] *= rows_of(leaves);
    shape.dims[shape.rank - 1] = columns_of(leaves);
    return emit_reshape(leaves, &shape);
}

node *tree_root(node *x, int64_t width, node *passed, tree_level first, site at)
{
    int64_t used = width + first.leaves * first.height;
    node *parts[] = {emit_rows(x, 0, width), passed, emit_rows(x, used, rows_of(x) - used)};
    return in_one_tile(emit_concat_row_major(parts, COUNT_OF(parts), x->shape.rank - 2), at);
}
