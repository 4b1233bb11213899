#include "graph/ir/simplify.h"

#include <math.h>

static bool is_all(const node *x, double wanted)
{
    double value = 0;
    return node_is_uniform(x, &value) && value == wanted && !signbit(value);
}

/* Where every argument is broadcast along an axis, computes once and broadcasts the result. */
static node *map_before_broadcast(const node *draft)
{
    node *sources[MAX_ARITY] = {0};
    weft_shape common = {0};
    for (int i = 0; i < draft->input_count; i++) {
        if (draft->inputs[i]->kind != NODE_BROADCAST)
            return NULL;
        sources[i] = draft->inputs[i]->inputs[0];
        shape_broadcast(&common, &sources[i]->shape, &common);
    }
    if (shape_equal(&common, &draft->shape))
        return NULL;
    scalar_id function = node_function(draft);
    node *small =
        function == SCALAR_CAST ? emit_cast(sources[0], draft->dtype) : emit_map(function, sources);
    return emit_broadcast(small, &draft->shape);
}

static node *simplify_map(const node *draft)
{
    scalar_id function = node_function(draft);
    node *a = draft->inputs[0];
    node *b = draft->inputs[draft->input_count > 1];
    double value = 0;
    if (function == SCALAR_CAST && dtype_in(a->dtype, DTYPES_NARROW) &&
        draft->dtype == weft_dtype_wide(a->dtype) && node_is_uniform(a, &value))
        return emit_fill(a->graph, draft->dtype, &draft->shape, value);
    bool multiplies = function == SCALAR_MUL || function == SCALAR_CHAIN;
    if ((multiplies || function == SCALAR_DIV || function == SCALAR_POW) && is_all(b, 1))
        return a;
    if (multiplies && is_all(a, 1))
        return b;
    if (function == SCALAR_SUB && is_all(b, 0))
        return a;
    if (function == SCALAR_POW && is_all(b, 2))
        return emit_binary(SCALAR_MUL, a, a);
    if (function == SCALAR_POW && is_all(b, 3))
        return emit_binary(SCALAR_MUL, emit_binary(SCALAR_MUL, a, a), a);
    return map_before_broadcast(draft);
}

static node *join_transposes(const node *draft)
{
    const node *inner = draft->inputs[0];
    int64_t order[MAX_RANK] = {0};
    for (int axis = 0; axis < draft->shape.rank; axis++)
        order[axis] = inner->parameters->order[draft->parameters->order[axis]];
    return emit_transpose(inner->inputs[0], order);
}

/* The tensor that a nest of views and concats starts from, by the first part of each concat. */
static const node *first_source(const node *x)
{
    for (int depth = 0; depth < MAX_RANK && node_behind_views(x)->kind == NODE_CONCAT; depth++)
        x = node_behind_views(x)->inputs[0];
    return node_behind_views(x);
}

/* A wider border is for a stencil of more points than one step could read in two parts each. */
static bool has_thin_border(const node *x)
{
    enum { MOST_BORDER = 4 }; /* on both sides together */
    int axis = node_axis(x);
    bool has = false;
    for (int i = 0; i < x->input_count; i++)
        has |= x->shape.dims[axis] - x->inputs[i]->shape.dims[axis] <= MOST_BORDER;
    return has;
}

/* Whether x is a tensor with a thin border of its own elements, or a short roll of one. */
static bool is_self_padded(const node *x)
{
    bool is = x->kind == NODE_CONCAT && x->input_count <= 3 && !x->constant &&
              !x->cyclic.tile_rows && !x->parameters->is_row_major && has_thin_border(x);
    for (int i = 1; i < x->input_count && is; i++)
        is = first_source(x->inputs[i]) == first_source(x->inputs[0]);
    return is;
}

/* In how many of a nest's concats a slice meets several parts, on its way to the largest. */
static int borders_crossed(const node *slice)
{
    extent wanted[MAX_RANK];
    for (int axis = 0; axis < slice->shape.rank; axis++) {
        int64_t first = slice->parameters->start[axis];
        int64_t last = first + (slice->shape.dims[axis] - 1) * slice->parameters->step[axis];
        wanted[axis] = (extent){min_int(first, last), max_int(first, last) + 1};
    }
    int count = 0;
    const node *x = slice->inputs[0];
    for (int depth = 0; depth < MAX_RANK && x->kind == NODE_CONCAT; depth++) {
        const node *joined = x;
        int axis = node_axis(joined);
        extent left = wanted[axis], largest = {0};
        for (int i = 0; i < joined->input_count; i++) {
            int64_t length = joined->inputs[i]->shape.dims[axis];
            extent own = extent_meet(left, (extent){0, length});
            if (extent_length(own) > extent_length(largest)) {
                largest = own;
                x = joined->inputs[i];
            }
            left = (extent){left.begin - length, left.end - length};
        }
        count += extent_length(largest) < extent_length(wanted[axis]);
        wanted[axis] = largest;
    }
    return count;
}

/* As emit_slice, but a slice of a slice is one. */
static node *slice_source(node *x, node_parameters slice, const weft_shape *shape)
{
    for (int axis = 0; x->kind == NODE_SLICE && axis < shape->rank; axis++) {
        slice.start[axis] =
            x->parameters->start[axis] + slice.start[axis] * x->parameters->step[axis];
        slice.step[axis] *= x->parameters->step[axis];
    }
    return emit_slice(x->kind == NODE_SLICE ? x->inputs[0] : x, slice.start, slice.step, shape);
}

/* Takes a slice of a padded tensor from the tensor itself. A stencil's adjoint then adds each term
 * straight to that tensor's cotangent, and has no border to fold back along each axis in turn.
 * Each border that a slice crosses doubles its parts, so a diagonal shift is left as it is. */
static node *slice_through_border(const node *draft)
{
    const node *padded = draft->inputs[0];
    int axis = node_axis(padded), count = 0;
    if (draft->parameters->step[axis] != 1 || borders_crossed(draft) > 1)
        return NULL;
    node *parts[MAX_INPUTS] = {0};
    extent wanted = {draft->parameters->start[axis]};
    wanted.end = wanted.begin + draft->shape.dims[axis];
    for (int i = 0; i < padded->input_count; i++) {
        int64_t length = padded->inputs[i]->shape.dims[axis];
        extent own = extent_meet(wanted, (extent){0, length});
        node_parameters slice = *draft->parameters;
        weft_shape shape = draft->shape;
        slice.start[axis] = own.begin;
        shape.dims[axis] = extent_length(own);
        if (extent_length(own) > 0)
            parts[count++] = slice_source(padded->inputs[i], slice, &shape);
        wanted = (extent){wanted.begin - length, wanted.end - length};
    }
    return emit_concat(parts, (size_t)count, axis);
}

node *rewrite_simplify(const node *draft)
{
    if (draft->kind == NODE_MAP)
        return simplify_map(draft);
    if (draft->kind == NODE_SLICE && !draft->cyclic.tile_rows && is_self_padded(draft->inputs[0]))
        return slice_through_border(draft);
    if (draft->input_count != 1 || draft->inputs[0]->kind != draft->kind)
        return NULL;
    switch (draft->kind) {
    case NODE_RESHAPE:
        return emit_reshape(draft->inputs[0]->inputs[0], &draft->shape);
    case NODE_BROADCAST:
        return emit_broadcast(draft->inputs[0]->inputs[0], &draft->shape);
    case NODE_TRANSPOSE:
        return join_transposes(draft);
    case NODE_SLICE: /* a shift that is taken one axis at a time may end up crossing one border */
        return !draft->cyclic.tile_rows && is_self_padded(draft->inputs[0]->inputs[0])
                   ? slice_source(draft->inputs[0], *draft->parameters, &draft->shape)
                   : NULL;
    default:
        return NULL;
    }
}
