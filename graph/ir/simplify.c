/* What happens to a node on its way into the graph. Every rewrite here keeps the result, apart
 * from small whole powers, which round as products do. */
#include <math.h>

#include "graph/ir/emit.h"

static double identity_of(scalar_id combine)
{
    return combine == SCALAR_MUL   ? 1
           : combine == SCALAR_MIN ? INFINITY
           : combine == SCALAR_MAX ? -INFINITY
                                   : 0;
}

/* A result that has elements, from an input that has none. */
static node *from_nothing(graph *graph, const node *draft)
{
    if (draft->kind == NODE_SCATTER)
        return draft->inputs[0];
    if (draft->kind == NODE_GATHER)
        graph_fail(graph, WEFT_NUMERIC, "every index is out of range for an axis of length 0");
    if (draft->kind == NODE_ARGREDUCE)
        graph_fail(graph, WEFT_INVALID, "an axis of length 0 has no least or greatest element");
    bool combines = draft->kind == NODE_REDUCE || draft->kind == NODE_POOL;
    double value = combines ? identity_of((scalar_id)draft->parameters->function) : 0;
    /* No bool is below false, though -inf would convert to true. */
    return emit_fill(graph, draft->dtype, &draft->shape,
                     draft->dtype == WEFT_BOOL ? value > 0 : value);
}

static bool reads_nothing(const node *draft)
{
    for (int i = 0; i < draft->input_count && draft->kind != NODE_CUSTOM; i++)
        if (node_count(draft->inputs[i]) == 0)
            return true;
    return false;
}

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
    scalar_id function = (scalar_id)draft->parameters->function;
    node *small =
        function == SCALAR_CAST ? emit_cast(sources[0], draft->dtype) : emit_map(function, sources);
    return emit_broadcast(small, &draft->shape);
}

static node *simplify_map(const node *draft)
{
    scalar_id function = (scalar_id)draft->parameters->function;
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

static node *simplify(const node *draft)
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

static bool only_moves(const node *draft)
{
    if (draft->kind == NODE_MAP || draft->kind == NODE_SCATTER)
        return draft->parameters->function == SCALAR_CAST ||
               draft->parameters->function == SCALAR_WHERE;
    return draft->kind >= NODE_RESHAPE || draft->kind == NODE_COPY || draft->kind == NODE_CONCAT ||
           draft->kind == NODE_EMBED || draft->kind == NODE_GATHER;
}

/* A node that computes on a storage type, done in float32. Whole ops are widened before they are
 * lowered, so this serves gradients and the ops that take any type. */
static node *widen_computation(graph *graph, const node *draft)
{
    if (!draft->input_count || !dtype_in(draft->inputs[0]->dtype, DTYPES_STORAGE) ||
        only_moves(draft))
        return NULL;
    emit_check_type(draft->inputs[0], DTYPES_ANY);
    node wide = *draft;
    wide.dtype = weft_dtype_wide(draft->dtype);
    wide.inputs = graph_alloc(graph, (size_t)draft->input_count, sizeof(node *));
    for (int i = 0; i < draft->input_count; i++)
        wide.inputs[i] = emit_widen(draft->inputs[i]);
    return emit_cast(emit_node(graph, &wide), draft->dtype);
}

node *emit_node(graph *graph, const node *draft)
{
    graph_check(graph, shape_check(&draft->shape));
    for (int i = 0; i < draft->input_count; i++)
        if (draft->inputs[i]->kind == NODE_SEQUENCE)
            graph_fail(graph, WEFT_INVALID, "expected a tensor, got a sequence");
    if (draft->kind < NODE_VARIABLE && node_count(draft) == 0)
        return emit_constant(graph, draft->dtype, &draft->shape, "");
    if (draft->kind < NODE_VARIABLE && reads_nothing(draft))
        return from_nothing(graph, draft);
    node *result = widen_computation(graph, draft);
    if (!result && graph->settings.simplify)
        result = simplify(draft);
    if (!result && graph->settings.fast_math)
        result = rewrite_fast_math(draft);
    return result ? result : graph_add(graph, draft);
}
