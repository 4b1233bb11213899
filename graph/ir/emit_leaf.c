#include "graph/ir/emit.h"
#include "graph/ir/emit_sparse.h"

/* Stored tensors up to this size are digested by their contents, so that equal ones are one
 * node. */
enum { SMALL_CONSTANT_BYTES = 128 };

node *emit_input(graph *graph, size_t index, weft_dtype dtype, const weft_shape *shape)
{
    return graph_add(graph,
                     &(node){.kind = NODE_INPUT,
                             .dtype = dtype,
                             .shape = *shape,
                             .parameters = &(node_parameters){.input_index = (int64_t)index}});
}

static node constant_draft(graph *graph, weft_dtype dtype, const weft_shape *shape)
{
    if (!weft_dtype_size(dtype))
        graph_fail(graph, WEFT_UNSUPPORTED, "type %s is not supported", weft_dtype_name(dtype));
    graph_check(graph, shape_check(shape));
    return (node){.kind = NODE_CONSTANT,
                  .dtype = dtype,
                  .shape = *shape,
                  .digest = digest_add((digest){NODE_CONSTANT, dtype}, shape->dims,
                                       (size_t)shape->rank * sizeof *shape->dims)};
}

node *emit_constant(graph *graph, weft_dtype dtype, const weft_shape *shape, const void *data)
{
    node draft = constant_draft(graph, dtype, shape);
    draft.data = data;
    draft.digest = digest_add(draft.digest, data, node_bytes(&draft));
    return graph_add(graph, &draft);
}

node *emit_stored(graph *graph, const model_tensor *tensor)
{
    if (tensor->values)
        return emit_placed(emit_stored(graph, tensor->values), emit_stored(graph, tensor->places),
                           &tensor->shape);
    node draft = constant_draft(graph, tensor->dtype, &tensor->shape);
    if (node_bytes(&draft) <= SMALL_CONSTANT_BYTES)
        return emit_constant(graph, tensor->dtype, &tensor->shape, tensor->bytes);
    draft.data = tensor->bytes;
    draft.borrowed = true;
    draft.mapped = tensor->mapped;
    draft.digest = digest_join(draft.digest, (digest){(uintptr_t)tensor->bytes, 0});
    return graph_add(graph, &draft);
}

node *emit_real(graph *graph, weft_dtype dtype, double value)
{
    uint64_t element = 0;
    element_set_real(dtype, &element, 0, value);
    return emit_constant(graph, dtype, SCALAR_SHAPE, &element);
}

node *emit_integer(graph *graph, weft_dtype dtype, int64_t value)
{
    uint64_t element = 0;
    element_set_integer(dtype, &element, 0, value);
    return emit_constant(graph, dtype, SCALAR_SHAPE, &element);
}

node *emit_fill(graph *graph, weft_dtype dtype, const weft_shape *shape, double value)
{
    return emit_broadcast(emit_real(graph, dtype, value), shape);
}

node *emit_fill_along(const node *like, int axis, int64_t length, double value)
{
    weft_shape shape = like->shape;
    shape.dims[axis] = length;
    return emit_fill(like->graph, like->dtype, &shape, value);
}

node *emit_zeros_like(const node *x)
{
    return emit_fill(x->graph, x->dtype, &x->shape, 0);
}

node *emit_iota(graph *graph, int64_t count)
{
    node draft = constant_draft(graph, WEFT_INT64, SHAPE(count));
    draft.digest = digest_join(draft.digest, digest_of_text("iota"));
    node *iota = table_get(&graph->by_digest, draft.digest);
    if (iota)
        return iota;
    int64_t *values = graph_alloc(graph, (size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = i;
    /* The graph owns these values already, so they go in without another copy. */
    draft.data = values;
    draft.borrowed = true;
    iota = graph_add(graph, &draft);
    iota->borrowed = false;
    return iota;
}

node *emit_sequence(graph *graph, weft_dtype dtype, node *const *items, size_t count)
{
    if (count > INT32_MAX)
        graph_fail(graph, WEFT_UNSUPPORTED, "a sequence is limited to %d items", INT32_MAX);
    for (size_t i = 0; i < count; i++)
        if (items[i]->dtype != dtype)
            graph_fail(graph, WEFT_INVALID, "a sequence's items differ: expected %s, got %s",
                       weft_dtype_name(dtype), weft_dtype_name(items[i]->dtype));
    return emit_node(graph, &(node){.kind = NODE_SEQUENCE,
                                    .dtype = dtype,
                                    .input_count = (int)count,
                                    .inputs = (node **)items});
}

bool node_is_uniform(const node *x, double *value)
{
    /* A broadcast scalar is two views deep. Looking no further keeps this constant in time. */
    for (int depth = 0; depth < 4 && node_is_view(x) && x->kind != NODE_VARIABLE; depth++)
        x = x->inputs[0];
    if (x->kind != NODE_CONSTANT || node_count(x) != 1)
        return false;
    *value = element_real(x->dtype, x->data, 0);
    return true;
}

bool node_is_number(const node *x, double number)
{
    double value = 0;
    return node_is_uniform(x, &value) && value == number;
}

node *places_along(const node *x, int axis)
{
    return extend_rank(emit_iota(x->graph, x->shape.dims[axis]), x->shape.rank - axis);
}
