#include "sched/interp/sparse_values.h"

#include "graph/program/sparse_slots.h"
#include "sched/interp/builtins.h"

enum { SHARED_ENTRIES = 1 << 18 };

static value pattern_part(const runtime *runtime, sparse_form form, size_t part)
{
    return runtime->frame[form.pattern + part].value;
}

static const sparse_outline *outline_of(const runtime *runtime, sparse_form form)
{
    return (const void *)pattern_part(runtime, form, PATTERN_OUTLINE).tensor->data;
}

weft_shape value_shape(const runtime *runtime, value x)
{
    if (!x.sparse.pattern)
        return x.tensor->shape;
    const model_tensor *stored = pattern_initializer(runtime->program, x.sparse);
    const sparse_outline *outline = stored ? NULL : outline_of(runtime, x.sparse);
    int64_t rows = stored ? stored->shape.dims[0] : outline->rows;
    int64_t columns = stored ? stored->shape.dims[1] : outline->columns;
    return x.sparse.is_transposed ? *SHAPE(columns, rows) : *SHAPE(rows, columns);
}

/* The inputs are the values and then, for an input's pattern, its starts and its columns. */
typedef struct dense_request {
    const runtime *runtime;
    value inputs[1 + PATTERN_OUTLINE];
    size_t input_count;
} dense_request;

static void build_dense(function *function, const void *context)
{
    const dense_request *request = context;
    graph *graph = function->graph;
    size_t count = request->input_count;
    node **nodes = graph_alloc(graph, count + 1, sizeof(node *));
    *function = (struct function){graph, nodes, count, nodes + count, 1};
    for (size_t i = 0; i < count; i++)
        nodes[i] = emit_input(graph, i, request->inputs[i].tensor->dtype,
                              &request->inputs[i].tensor->shape);
    sparse_form form = request->inputs[0].sparse;
    const model_tensor *stored = pattern_initializer(request->runtime->program, form);
    nodes[count] =
        emit_dense(stored ? emit_stored_pattern(stored, nodes[0], form)
                          : emit_fed_pattern(nodes[1 + PATTERN_STARTS], nodes[1 + PATTERN_COLUMNS],
                                             outline_of(request->runtime, form), nodes[0], form));
}

weft_error *value_make_dense(runtime *runtime, value *x)
{
    if (!x->tensor || !x->sparse.pattern)
        return NULL;
    dense_request request = {runtime, {*x}, 1};
    bool is_fed = !pattern_initializer(runtime->program, x->sparse);
    for (size_t part = 0; part < PATTERN_OUTLINE && is_fed; part++)
        request.inputs[request.input_count++] = value_share(pattern_part(runtime, x->sparse, part));
    weft_shape shape = value_shape(runtime, *x);
    int64_t key[] = {x->sparse.pattern,
                     x->sparse.is_transposed,
                     x->tensor->dtype,
                     x->tensor->shape.dims[0],
                     is_fed ? request.inputs[request.input_count - 1].tensor->dtype : 0,
                     shape.dims[0],
                     shape.dims[1]};
    *x = (value){0};
    weft_error *error =
        builtin_call(runtime, digest_of(key, sizeof key), build_dense, &request, request.inputs, x);
    values_clear(runtime_store(runtime), request.inputs, request.input_count);
    return error;
}

/* If the workers cannot start, the caller does the work, and the run will say why. */
int runtime_helper_count(runtime *runtime, int64_t entry_count)
{
    if (entry_count < SHARED_ENTRIES || runtime->is_dry || runtime->options.workers < 2)
        return 0;
    weft_error *error = executor_enter(&runtime->executor);
    weft_error_free(error);
    return error ? 0 : runtime->executor.cpu_count;
}
