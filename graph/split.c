/* Rewrites that make independent work out of steps whose results are too small to tile. */
#include "graph/function.h"

enum {
    LONG_REDUCTION = 1 << 17, /* elements read */
    PARTIAL_ELEMENTS = 1 << 14,
    PARTIAL_TERMS = 32, /* at least, so that the second level is much smaller than the first */
    PANEL_MULTIPLE = 64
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
    axis_set axes = (axis_set)reduction->parameters->axis;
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
    scalar_id combine = (scalar_id)reduction->parameters->function;
    return emit_reduce(combine, reduce_runs(combine, x, axes, axis, run), 1U << axis);
}

/* With few rows the time goes into reading the right-hand matrix, so workers should share that. */
static node *split_product(node *product)
{
    node *b = product->inputs[1];
    if (product->shape.rank != 2 || product->shape.dims[0] > FEW_ROWS)
        return product;
    int64_t columns = b->shape.dims[1];
    int64_t panels = min_int(node_count(b) / PANEL_ELEMENTS, MAX_OPERANDS - 2) / 2 * 2;
    if (!panels)
        return product;
    int64_t width = divide_up(columns, panels * PANEL_MULTIPLE) * PANEL_MULTIPLE;
    node *parts[MAX_OPERANDS];
    size_t count = 0;
    for (int64_t first = 0; first < columns; first += width)
        parts[count++] = emit_matmul(
            product->inputs[0], emit_slice_axis(b, 1, first, 1, min_int(width, columns - first)));
    return emit_concat(parts, count, 1);
}

node *rewrite_for_parallelism(node *copy)
{
    return copy->kind == NODE_REDUCE   ? split_reduction(copy)
           : copy->kind == NODE_MATMUL ? split_product(copy)
                                       : copy;
}
