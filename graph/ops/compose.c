#include "graph/ops/compose.h"

#include "graph/ops/support.h"

/* Each step of an unrolled op takes some nodes, and an empty tensor could ask for any number. */
enum { MAX_UNROLLED_STEPS = 1 << 16 };

node *channels_last(node *x)
{
    return emit_move_axis(x, 1, x->shape.rank - 1);
}

node *channels_second(node *x)
{
    return emit_move_axis(x, x->shape.rank - 1, 1);
}

node *unsigned_index(node *index, int64_t length)
{
    return FORMULA("where(less(a, 0), b, a)", emit_cast(index, WEFT_INT64),
                   emit_integer(index->graph, WEFT_INT64, length));
}

node *nonzero_places(lowering *op, node *x)
{
    graph *graph = op->graph;
    node *ones = merge_axes_from(emit_cast(emit_cast(x, WEFT_BOOL), WEFT_INT64), 0);
    int64_t count = op_single_value(op, emit_reduce(SCALAR_ADD, ones, 1U), "the count");
    /* Element n of those found lies after all the places where the running count is n or less. */
    node *runs =
        emit_scatter(SCALAR_ADD, emit_fill(graph, WEFT_INT64, SHAPE(count + 1), 0),
                     emit_prefix(ones, 0), emit_fill(graph, WEFT_INT64, &ones->shape, 1), 0);
    return emit_prefix(emit_slice_axis(runs, 0, 0, 1, count), 0);
}

node *fit_axis(node *x, int axis, int64_t shift, int64_t length)
{
    int64_t start[MAX_RANK] = {0};
    weft_shape shape = x->shape;
    shape.dims[axis] = length;
    start[axis] = max_int(shift, 0);
    int64_t kept = min_int(x->shape.dims[axis] + shift, length) - start[axis];
    if (kept <= 0)
        return emit_fill(x->graph, x->dtype, &shape, 0);
    return emit_embed(emit_slice_axis(x, axis, start[axis] - shift, 1, kept), start, NULL, &shape);
}

node *repeat_each(node *x, int axis, int64_t times)
{
    node *column = emit_insert_axis(x, axis + 1);
    weft_shape repeated = column->shape, shape = x->shape;
    repeated.dims[axis + 1] = times;
    node *copies = emit_broadcast(column, &repeated);
    shape.dims[axis] *= times;
    return emit_reshape(copies, &shape);
}

node *slice_at(node *x, int axis, int64_t index)
{
    return emit_remove_axes(emit_slice_axis(x, axis, index, 1, 1), 1U << axis);
}

node *stack(node *const *parts, size_t count, int axis)
{
    node **slices = graph_alloc(parts[0]->graph, count, sizeof(node *));
    for (size_t index = 0; index < count; index++)
        slices[index] = emit_insert_axis(parts[index], axis);
    return emit_concat(slices, count, axis);
}

node **unstack(lowering *op, node *x, int axis)
{
    int64_t length = x->shape.dims[axis];
    if (length > MAX_UNROLLED_STEPS)
        LOWER_UNSUPPORTED(op, "a sequence of %" PRId64 " steps is past the limit of %d", length,
                          MAX_UNROLLED_STEPS);
    node **slices = graph_alloc(op->graph, (size_t)length, sizeof(node *));
    for (int64_t index = 0; index < length; index++)
        slices[index] = slice_at(x, axis, index);
    return slices;
}

node *scalar_like(const node *x, double value)
{
    return emit_real(x->graph, x->dtype, value);
}

node *int_vector(graph *graph, const int64_t *items, size_t count)
{
    return emit_constant(graph, WEFT_INT64, SHAPE((int64_t)count), items);
}

node *merge_axes_from(node *x, int first)
{
    weft_shape shape = x->shape;
    shape.dims[first] = shape_span(&shape, first, shape.rank);
    shape.rank = first + 1;
    return emit_reshape(x, &shape);
}

node *as_real(node *x)
{
    return dtype_in(x->dtype, DTYPES_FLOATING) ? emit_widen(x) : emit_cast(x, WEFT_FLOAT64);
}
