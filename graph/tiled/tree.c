#include "graph/tiled/tree.h"

#include "graph/tiled/blocks.h"

tree_level tree_level_of(const node *rows, site at)
{
    int64_t wanted = at.blocking->leaf_rows;
    int64_t leaves = wanted ? (rows_of(rows) + wanted / 2) / wanted : 0;
    return leaves < 2 ? (tree_level){0} : (tree_level){leaves, rows_of(rows) / leaves};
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

node *tree_next_rows(node *results, node *rows, tree_level level, site at)
{
    int64_t used = level.leaves * level.height;
    node *parts[] = {tree_stacked(results), emit_rows(rows, used, rows_of(rows) - used)};
    return join_parts(parts, COUNT_OF(parts), true, at);
}

node *tree_root(node *top, node *rows, site at)
{
    return in_one_tile(emit_concat_row_major((node *[]){top, rows}, 2, top->shape.rank - 2), at);
}
