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

node *rewrite_simplify(const node *draft)
{
    if (draft->kind == NODE_MAP)
        return simplify_map(draft);
    if (draft->input_count != 1 || draft->inputs[0]->kind != draft->kind)
        return NULL;
    switch (draft->kind) {
    case NODE_RESHAPE:
        return emit_reshape(draft->inputs[0]->inputs[0], &draft->shape);
    case NODE_BROADCAST:
        return emit_broadcast(draft->inputs[0]->inputs[0], &draft->shape);
    case NODE_TRANSPOSE:
        return join_transposes(draft);
    default:
        return NULL;
    }
}
