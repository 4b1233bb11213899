#include "sched/interp/builtins.h"

#include <string.h>

#include "sched/interp/call.h"

/* A larger tensor is filled by tasks, so that each rank makes only its own part. */
enum { MOST_FILLED_BYTES = 256 << 10 };

enum { BUILTIN_ADD, BUILTIN_MOVE_AXIS, BUILTIN_FILL };

/* Identifies a builtin. It has no padding, so that it can be digested. */
typedef struct builtin_key {
    int64_t kind;
    int64_t from, to, reverse;
    int64_t dtype, rank, dims[MAX_RANK];
} builtin_key;

typedef struct builtin_request {
    const builtin_key *key;
    const weft_shape *shape;
} builtin_request;

static void build(function *function, const void *context)
{
    const builtin_request *request = context;
    const builtin_key *key = request->key;
    node **nodes = graph_alloc(function->graph, 3, sizeof(node *));
    *function =
        (struct function){function->graph, nodes, key->kind == BUILTIN_ADD ? 2 : 1, nodes + 2, 1};
    for (size_t i = 0; i < function->input_count; i++)
        nodes[i] = emit_input(function->graph, i, (weft_dtype)key->dtype,
                              key->kind == BUILTIN_FILL ? SCALAR_SHAPE : request->shape);
    if (key->kind != BUILTIN_MOVE_AXIS) {
        nodes[2] = key->kind == BUILTIN_ADD ? emit_binary(SCALAR_ADD, nodes[0], nodes[1])
                                            : emit_broadcast(nodes[0], request->shape);
        return;
    }
    int64_t length = key->dims[key->from];
    nodes[2] = emit_move_axis(nodes[0], (int)key->from, (int)key->to);
    if (key->reverse)
        nodes[2] = emit_slice_axis(nodes[2], (int)key->to, length - 1, -1, length);
}

typedef struct building {
    builtin_builder *build;
    function *function;
    const void *context;
} building;

static void build_guarded(void *context)
{
    const building *building = context;
    building->build(building->function, building->context);
}

weft_error *builtin_call(runtime *runtime, digest key, builtin_builder *builder,
                         const void *context, value *inputs, value *output)
{
    callable *builtin = table_get(&runtime->builtins, key);
    if (builtin)
        return runtime_call(runtime, builtin, inputs, output);

    builtin = memory_zeroed(1, sizeof *builtin);
    if (!builtin)
        return error_no_memory();
    graph *graph = builtin->function.graph = graph_create(runtime_graph_settings(runtime));
    weft_error *error =
        graph ? graph_guard(graph, build_guarded, &(building){builder, &builtin->function, context})
              : error_no_memory();
    if (!error && table_put(&runtime->builtins, key, builtin))
        return runtime_call(runtime, builtin, inputs, output);
    callable_destroy(runtime, builtin);
    memory_free(builtin);
    return error ? error : error_no_memory();
}

static weft_error *call_builtin(runtime *runtime, builtin_key key, const weft_shape *shape,
                                value *inputs, value *output)
{
    key.dtype = inputs[0].tensor->dtype;
    key.rank = shape->rank;
    memcpy(key.dims, shape->dims, (size_t)shape->rank * sizeof *key.dims);
    return builtin_call(runtime, digest_of(&key, sizeof key), build,
                        &(builtin_request){&key, shape}, inputs, output);
}

weft_error *builtin_add(runtime *runtime, value a, value b, value *sum)
{
    value terms[] = {a, b};
    weft_error *error =
        call_builtin(runtime, (builtin_key){BUILTIN_ADD}, &a.tensor->shape, terms, sum);
    values_clear(runtime_store(runtime), terms, COUNT_OF(terms));
    return error;
}

weft_error *builtin_fill(runtime *runtime, weft_dtype dtype, const weft_shape *shape,
                         double element, value *filled)
{
    store *store = runtime_store(runtime);
    if (shape_bytes(shape, dtype) <= MOST_FILLED_BYTES) {
        runtime->executor.bytes_touched += (double)shape_bytes(shape, dtype);
        return tensor_filled(store, dtype, shape, element, &filled->tensor);
    }
    value scalar = {0};
    TRY(tensor_filled(store, dtype, SCALAR_SHAPE, element, &scalar.tensor));
    weft_error *error = call_builtin(runtime, (builtin_key){BUILTIN_FILL}, shape, &scalar, filled);
    values_clear(store, &scalar, 1);
    return error;
}

weft_error *builtin_move_axis(runtime *runtime, value *x, int from, int to, bool reverse)
{
    if (from == to && !reverse)
        return NULL;
    value old = *x;
    *x = (value){0};
    weft_error *error = call_builtin(runtime, (builtin_key){BUILTIN_MOVE_AXIS, from, to, reverse},
                                     &old.tensor->shape, &old, x);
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
