#include "sched/interp/builtins.h"

#include <string.h>

#include "sched/interp/call.h"

/* Identifies a builtin. It has no padding, so that it can be digested. */
typedef struct builtin_key {
    int64_t input_count; /* 2 for an addition, 1 for a move of an axis */
    int64_t from, to, reverse;
    int64_t dtype, rank, dims[MAX_RANK];
} builtin_key;

typedef struct builtin_request {
    const builtin_key *key;
    const tensor *like;
    function *function;
} builtin_request;

static void build(void *context)
{
    const builtin_request *request = context;
    const builtin_key *key = request->key;
    function *function = request->function;
    node **nodes = graph_alloc(function->graph, 3, sizeof(node *));
    *function = (struct function){function->graph, nodes, (size_t)key->input_count, nodes + 2, 1};
    for (size_t i = 0; i < function->input_count; i++)
        nodes[i] = emit_input(function->graph, i, request->like->dtype, &request->like->shape);
    if (key->input_count == 2) {
        nodes[2] = emit_binary(SCALAR_ADD, nodes[0], nodes[1]);
        return;
    }
    int64_t length = key->dims[key->from];
    nodes[2] = emit_move_axis(nodes[0], (int)key->from, (int)key->to);
    if (key->reverse)
        nodes[2] = emit_slice_axis(nodes[2], (int)key->to, length - 1, -1, length);
}

static weft_error *call_builtin(runtime *runtime, builtin_key key, const value *inputs,
                                value *output)
{
    const tensor *like = inputs[0].tensor;
    key.dtype = like->dtype;
    key.rank = like->shape.rank;
    memcpy(key.dims, like->shape.dims, (size_t)like->shape.rank * sizeof *key.dims);
    digest hash = digest_of(&key, sizeof key);
    callable *builtin = table_get(&runtime->builtins, hash);
    if (builtin)
        return runtime_call(runtime, builtin, inputs, output);

    builtin = memory_zeroed(1, sizeof *builtin);
    if (!builtin)
        return error_no_memory();
    graph *graph = builtin->function.graph = graph_create(runtime_graph_settings(runtime));
    weft_error *error =
        graph ? graph_guard(graph, build, &(builtin_request){&key, like, &builtin->function})
              : error_no_memory();
    if (!error && table_put(&runtime->builtins, hash, builtin))
        return runtime_call(runtime, builtin, inputs, output);
    callable_destroy(runtime, builtin);
    memory_free(builtin);
    return error ? error : error_no_memory();
}

weft_error *builtin_add(runtime *runtime, value a, value b, value *sum)
{
    return call_builtin(runtime, (builtin_key){.input_count = 2}, (value[]){a, b}, sum);
}

weft_error *builtin_move_axis(runtime *runtime, value *x, int from, int to, bool reverse)
{
    if (from == to && !reverse)
        return NULL;
    value old = *x;
    *x = (value){0};
    weft_error *error = call_builtin(runtime, (builtin_key){1, from, to, reverse}, &old, x);
    values_clear(runtime_store(runtime), &old, 1);
    return error;
}

void builtins_clear(runtime *runtime)
{
    for (size_t i = 0; i < runtime->builtins.capacity; i++) {
        callable *builtin = runtime->builtins.entries[i].value;
        if (builtin)
            callable_destroy(runtime, builtin);
        memory_free(builtin);
    }
    table_free(&runtime->builtins);
}
