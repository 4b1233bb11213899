/* The way of every node into the graph. Empty tensors are replaced, storage types are widened, and
 * then the rewrites that the graph's settings ask for are tried. */
#include <math.h>

#include "graph/ir/emit_sparse.h"
#include "graph/ir/fast_math.h"
#include "graph/ir/simplify.h"

static double identity_of(scalar_id combine)
{
    return combine == SCALAR_MUL   ? 1
           : combine == SCALAR_MIN ? INFINITY
           : combine == SCALAR_MAX ? -INFINITY
                                   : 0;
}

/* Returns the result of a node that has elements although one of its inputs has none. */
static node *from_nothing(graph *graph, const node *draft)
{
    if (draft->kind == NODE_SCATTER)
        return draft->inputs[0];
    if (draft->kind == NODE_GATHER)
        graph_fail(graph, WEFT_NUMERIC, "every index is out of range for an axis of length 0");
    if (draft->kind == NODE_ARGREDUCE)
        graph_fail(graph, WEFT_INVALID, "an axis of length 0 has no least or greatest element");
    bool combines = draft->kind == NODE_REDUCE || draft->kind == NODE_POOL;
    double value = combines ? identity_of(node_function(draft)) : 0;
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

static bool only_moves(const node *draft)
{
    if (draft->kind == NODE_MAP || draft->kind == NODE_SCATTER)
        return draft->parameters->function == SCALAR_CAST ||
               draft->parameters->function == SCALAR_WHERE;
    return draft->kind >= NODE_RESHAPE || draft->kind == NODE_COPY || draft->kind == NODE_CONCAT ||
           draft->kind == NODE_EMBED || draft->kind == NODE_GATHER || draft->kind == NODE_SPARSE;
}

/* If the draft computes on a storage type, does that in float32; otherwise returns NULL. Most ops
 * are widened whole before they are lowered, so this serves gradients and the ops that take any
 * type. */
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
    node *result = graph->has_sparse ? rewrite_sparse(draft) : NULL;
    if (!result)
        result = widen_computation(graph, draft);
    if (!result && graph->settings.simplify)
        result = rewrite_simplify(draft);
    if (!result && graph->settings.fast_math)
        result = rewrite_fast_math(draft);
    return result ? result : graph_add(graph, draft);
}

node *emit_of_kind(node_kind kind, weft_dtype dtype, const weft_shape *shape, node *const *inputs,
                   int input_count, const node_parameters *parameters)
{
    return emit_node(inputs[0]->graph, &(node){.kind = kind,
                                               .dtype = dtype,
                                               .shape = *shape,
                                               .input_count = input_count,
                                               .inputs = (node **)inputs,
                                               .parameters = parameters});
}
