#include "graph/passes/split.h"

enum {
    LONG_REDUCTION = 1 << 17, /* elements read */
    PARTIAL_ELEMENTS = 1 << 14,
    PARTIAL_TERMS = 32, /* the fewest for a partial result, to keep the second level small */
    SLAB_MULTIPLE = 64,
    PARTIAL_DEPTH = 512 /* the fewest terms in a part of a long product */
};

/* Reduces runs of `run` along the axis on their own, and leaves one result for each run. */
static node *reduce_runs(scalar_id combine, node *x, axis_set axes, int axis, int64_t run)
{
    int64_t runs = x->shape.dims[axis] / run;
    int64_t rest = x->shape.dims[axis] % run;
    weft_shape shape = emit_insert_axis(x, axis)->shape;
    shape.dims[axis] = runs;
    shape.dims[axis + 1] = run;
    node *whole_runs = emit_reshape(emit_slice_axis(x, axis, 0, 1, runs * run), &shape);
    node *parts[] = {emit_remove_axes(emit_reduce(combine, whole_runs, axes << 1), 2U << axis),
                     emit_reduce(combine, emit_slice_axis(x, axis, runs * run, 1, rest), axes)};
    return emit_concat(parts, rest ? 2 : 1, axis);
}

/* Tiles run along the leading axis. Where that is reduced, each tile gives partial results. */
static node *split_reduction(node *reduction)
{
    node *x = reduction->inputs[0];
    axis_set axes = (axis_set)reduction->parameters->reduced_axes;
    int axis = __builtin_ctz(axes);
    if (node_count(x) < LONG_REDUCTION || shape_span(&x->shape, 0, axis) > 1 ||
        x->shape.rank == MAX_RANK)
        return reduction;
    int64_t length = x->shape.dims[axis];
    int64_t row = node_count(x) / length;
    int64_t run = 1;
    while (run * row < PARTIAL_ELEMENTS || run * row < PARTIAL_TERMS * node_count(reduction))
        run *= 2;
    if (length < 2 * run)
        return reduction;
    scalar_id combine = node_function(reduction);
    return emit_reduce(combine, reduce_runs(combine, x, axes, axis, run), 1U << axis);
}

/* Cuts a product of few rows by columns. Its time goes into reading the right-hand matrix, so the
 * workers should share that. */
static node *split_product(node *product)
{
    node *b = product->inputs[1];
    if (product->shape.rank != 2 || product->shape.dims[0] > FEW_ROWS)
        return product;
    int64_t columns = b->shape.dims[1];
    int64_t slabs = min_int(node_count(b) / SLAB_ELEMENTS, MAX_OPERANDS - 2) / 2 * 2;
    if (!slabs)
        return product;
    int64_t width = divide_up(columns, slabs * SLAB_MULTIPLE) * SLAB_MULTIPLE;
    node *parts[MAX_OPERANDS];
    size_t count = 0;
    for (int64_t first = 0; first < columns; first += width)
        parts[count++] = emit_matmul(
            product->inputs[0], emit_slice_axis(b, 1, first, 1, min_int(width, columns - first)));
    return emit_concat(parts, count, 1);
}

/* The gradient of a weight is x' dy, a long sum over the batch. Where its result is small, each
 * part of the batch gives a partial result: so no worker reads all of dy, and a part of a
 * convolution's patches is multiplied while it is in the cache. */
static node *split_long_product(node *product)
{
    node *a = product->inputs[0], *b = product->inputs[1];
    if (product->shape.rank != 2 || a->kind != NODE_TRANSPOSE || a->constant || b->constant)
        return product;
    int64_t rows = a->shape.dims[0], depth = a->shape.dims[1], columns = b->shape.dims[1];
    /* The partial results stay well below the size of the operands. */
    int64_t shortest = max_int(PARTIAL_DEPTH, 4 * (rows * columns / (rows + columns)));
    int64_t parts = 1;
    for (int64_t factor = 2; factor <= 7; factor++)
        while (depth % (parts * factor) == 0 && depth / (parts * factor) >= shortest)
            parts *= factor;
    if (parts == 1)
        return product;
    node *left = emit_reshape(a->inputs[0], SHAPE(parts, depth / parts, rows));
    node *partial = emit_matmul(emit_move_axis(left, 2, 1),
                                emit_reshape(b, SHAPE(parts, depth / parts, columns)));
    return emit_reshape(emit_reduce(SCALAR_ADD, partial, 1), &product->shape);
}

node *rewrite_for_parallelism(node *copy)
{
    if (copy->kind != NODE_MATMUL)
        return copy->kind == NODE_REDUCE ? split_reduction(copy) : copy;
    node *split = split_long_product(copy);
    return split == copy ? split_product(copy) : split;
}
