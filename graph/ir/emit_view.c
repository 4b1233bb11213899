#include "graph/ir/emit.h"

static node *emit_view(node_kind kind, node *x, const weft_shape *shape,
                       const node_parameters *parameters)
{
    return emit_of_kind(kind, x->dtype, shape, &x, 1, parameters);
}

node *emit_reshape(node *x, const weft_shape *shape)
{
    graph_check(x->graph, shape_check(shape));
    if (shape_count(shape) != node_count(x))
        graph_fail(x->graph, WEFT_INVALID, "cannot reshape %s to %s: the element counts differ",
                   shape_text(&x->shape).text, shape_text(shape).text);
    return shape_equal(&x->shape, shape) ? x : emit_view(NODE_RESHAPE, x, shape, NULL);
}

node *emit_transpose(node *x, const int64_t *order)
{
    node_parameters parameters = {0};
    weft_shape shape = x->shape;
    axis_set seen = 0;
    bool moves = false;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (order[axis] < 0 || order[axis] >= shape.rank || (seen >> order[axis] & 1))
            graph_fail(x->graph, WEFT_INVALID, "expected a permutation of the %d axes of %s",
                       shape.rank, shape_text(&x->shape).text);
        seen |= 1U << order[axis];
        moves |= order[axis] != axis;
        parameters.order[axis] = order[axis];
        shape.dims[axis] = x->shape.dims[order[axis]];
    }
    return moves ? emit_view(NODE_TRANSPOSE, x, &shape, &parameters) : x;
}

node *emit_move_axis(node *x, int from, int to)
{
    int64_t order[MAX_RANK] = {0};
    for (int axis = 0, source = 0; axis < x->shape.rank; axis++) {
        source += source == from;
        order[axis] = axis == to ? from : source++;
    }
    return emit_transpose(x, order);
}

node *emit_insert_axis(node *x, int axis)
{
    weft_shape shape = {.rank = x->shape.rank + 1};
    graph_check(x->graph, shape_check(&shape));
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i == axis ? 1 : x->shape.dims[i - (i > axis)];
    return emit_reshape(x, &shape);
}

node *emit_remove_axes(node *x, axis_set axes)
{
    weft_shape shape = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(axes >> axis & 1))
            shape.dims[shape.rank++] = x->shape.dims[axis];
    return emit_reshape(x, &shape);
}

node *emit_broadcast(node *x, const weft_shape *shape)
{
    if (shape_equal(&x->shape, shape))
        return x;
    graph_check(x->graph, shape_check(shape));
    weft_shape joined;
    if (!shape_broadcast(&x->shape, shape, &joined) || !shape_equal(&joined, shape))
        graph_fail(x->graph, WEFT_INVALID, "expected a shape that broadcasts to %s, got %s",
                   shape_text(shape).text, shape_text(&x->shape).text);
    int added = shape->rank - x->shape.rank;
    for (int axis = 0; axis < shape->rank; axis++)
        joined.dims[axis] = axis < added ? 1 : x->shape.dims[axis - added];
    x = emit_reshape(x, &joined);
    return shape_equal(&joined, shape) ? x : emit_view(NODE_BROADCAST, x, shape, NULL);
}

/* A slice or its adjoint: `part` lies within `whole`. */
static node *emit_strided(node_kind kind, node *x, const int64_t *start, const int64_t *step,
                          const weft_shape *shape)
{
    graph_check(x->graph, shape_check(shape));
    const weft_shape *part = kind == NODE_SLICE ? shape : &x->shape;
    const weft_shape *whole = kind == NODE_SLICE ? &x->shape : shape;
    node_parameters parameters = {0};
    bool is_all = shape_equal(part, whole);
    for (int axis = 0; axis < shape->rank && shape_count(part); axis++) {
        parameters.start[axis] = start[axis];
        parameters.step[axis] = part->dims[axis] == 1 || !step ? 1 : step[axis];
        __int128 last = start[axis] + (__int128)(part->dims[axis] - 1) * parameters.step[axis];
        if (!parameters.step[axis] || start[axis] < 0 || start[axis] >= whole->dims[axis] ||
            last < 0 || last >= whole->dims[axis])
            graph_fail(x->graph, WEFT_INVALID, "a slice of shape %s does not fit in %s",
                       shape_text(part).text, shape_text(whole).text);
        is_all &= parameters.step[axis] == 1;
    }
    return is_all ? x : emit_view(kind, x, shape, &parameters);
}

node *emit_slice(node *x, const int64_t *start, const int64_t *step, const weft_shape *shape)
{
    return emit_strided(NODE_SLICE, x, start, step, shape);
}

node *emit_embed(node *x, const int64_t *start, const int64_t *step, const weft_shape *shape)
{
    return emit_strided(NODE_EMBED, x, start, step, shape);
}

node *emit_slice_axis(node *x, int axis, int64_t start, int64_t step, int64_t count)
{
    int64_t starts[MAX_RANK] = {0};
    int64_t steps[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++)
        steps[i] = 1;
    weft_shape shape = x->shape;
    starts[axis] = start;
    steps[axis] = step;
    shape.dims[axis] = count;
    return emit_slice(x, starts, steps, &shape);
}

node *emit_runs(node *x, int axis, int64_t first, int64_t count, int64_t length)
{
    weft_shape shape = emit_insert_axis(x, axis)->shape;
    shape.dims[axis] = count;
    shape.dims[axis + 1] = length;
    return emit_reshape(emit_slice_axis(x, axis, first, 1, count * length), &shape);
}

node *emit_reverse(node *x, int axis)
{
    return emit_slice_axis(x, axis, x->shape.dims[axis] - 1, -1, x->shape.dims[axis]);
}

static node *concat_few(node **parts, size_t count, const node_parameters *parameters)
{
    if (count == 1)
        return parts[0];
    int64_t axis = parameters->axis;
    weft_shape shape = parts[0]->shape;
    for (size_t i = 1; i < count; i++)
        shape.dims[axis] += parts[i]->shape.dims[axis];
    return emit_of_kind(NODE_CONCAT, parts[0]->dtype, &shape, parts, (int)count, parameters);
}

static void check_joinable(const node *first, const node *part, int axis)
{
    emit_check_same_type(first, part);
    weft_shape expected = first->shape;
    expected.dims[axis] = part->shape.dims[axis];
    if (!shape_equal(&expected, &part->shape))
        graph_fail(first->graph, WEFT_INVALID,
                   "shapes differ apart from axis %d: expected one like %s, got %s", axis,
                   shape_text(&first->shape).text, shape_text(&part->shape).text);
}

static node *concat(node *const *parts, size_t count, int axis, bool is_row_major)
{
    node **level = graph_alloc(parts[0]->graph, count, sizeof(node *));
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        check_joinable(parts[0], parts[i], axis);
        if (parts[i]->shape.dims[axis])
            level[left++] = parts[i];
    }
    /* A step has few operands, so many parts are joined as a tree. */
    const size_t width = MAX_INPUTS;
    while (left > 1) {
        size_t joined = 0;
        for (size_t i = 0; i < left; i += width)
            level[joined++] =
                concat_few(level + i, left - i < width ? left - i : width,
                           &(node_parameters){.axis = axis, .is_row_major = is_row_major});
        left = joined;
    }
    return left ? level[0] : parts[0];
}

node *emit_concat(node *const *parts, size_t count, int axis)
{
    return concat(parts, count, axis, false);
}

node *emit_concat_row_major(node *const *parts, size_t count, int axis)
{
    return concat(parts, count, axis, true);
}

node *emit_copy(node *x)
{
    return emit_view(NODE_COPY, x, &x->shape, &(node_parameters){0});
}

node *emit_variable(node *x)
{
    return emit_view(NODE_VARIABLE, x, &x->shape, NULL);
}

node *emit_nan_check(node *x, nan_check nan_check)
{
    bool is_wanted = x->graph->settings.checks_nan || nan_check == NAN_CHECK_TIES;
    if (!is_wanted || x->kind == NODE_SEQUENCE || !dtype_in(x->dtype, DTYPES_FLOATING))
        return x;
    node *copy =
        emit_view(NODE_COPY, emit_widen(x), &x->shape, &(node_parameters){.nan_check = nan_check});
    return emit_cast(copy, x->dtype);
}

node *extend_rank(node *x, int rank)
{
    weft_shape shape = x->shape;
    while (shape.rank < rank)
        shape.dims[shape.rank++] = 1;
    return emit_reshape(x, &shape);
}
