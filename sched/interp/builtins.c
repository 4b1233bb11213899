#include "sched/interp/builtins.h"

#include <string.h>

#include "sched/interp/call.h"

/* Has no padding, so that it can be digested. */
typedef struct recipe {
    int64_t input_count; /* two are added; one has an axis moved */
    int64_t from, to, reverse;
    int64_t dtype, rank, dims[MAX_RANK];
} recipe;

typedef struct order {
    const recipe *recipe;
    const tensor *like;
    function *function;
} order;

static void build(void *context)
{
    const order *order = context;
    const recipe *recipe = order->recipe;
    function *function = order->function;
    node **nodes = graph_alloc(function->graph, 3, sizeof(node *));
    *function =
        (struct function){function->graph, nodes, (size_t)recipe->input_count, nodes + 2, 1};
    for (size_t i = 0; i < function->input_count; i++)
        nodes[i] = emit_input(function->graph, i, order->like->dtype, &order->like->shape);
    if (recipe->input_count == 2) {
        nodes[2] = emit_binary(SCALAR_ADD, nodes[0], nodes[1]);
        return;
    }
    int64_t length = recipe->dims[recipe->from];
    nodes[2] = emit_move_axis(nodes[0], (int)recipe->from, (int)recipe->to);
    if (recipe->reverse)
        nodes[2] = emit_slice_axis(nodes[2], (int)recipe->to, length - 1, -1, length);
}

static weft_error *call_helper(runtime *runtime, recipe recipe, const value *inputs, value *output)
{
    const tensor *like = inputs[0].tensor;
    recipe.dtype = like->dtype;
    recipe.rank = like->shape.rank;
    memcpy(recipe.dims, like->shape.dims, (size_t)like->shape.rank * sizeof *recipe.dims);
    digest key = digest_of(&recipe, sizeof recipe);
    callable *helper = table_get(&runtime->helpers, key);
    if (helper)
        return runtime_call(runtime, helper, inputs, output);

    helper = memory_zeroed(1, sizeof *helper);
    if (!helper)
        return error_no_memory();
    graph *graph = helper->function.graph = graph_create(runtime_graph_settings(runtime));
    weft_error *error = graph
                            ? graph_guard(graph, build, &(order){&recipe, like, &helper->function})
                            : error_no_memory();
    if (!error && table_put(&runtime->helpers, key, helper))
        return runtime_call(runtime, helper, inputs, output);
    callable_destroy(runtime, helper);
    memory_free(helper);
    return error ? error : error_no_memory();
}

weft_error *helper_add(runtime *runtime, value a, value b, value *sum)
{
    return call_helper(runtime, (recipe){.input_count = 2}, (value[]){a, b}, sum);
}

weft_error *helper_move_axis(runtime *runtime, value *x, int from, int to, bool reverse)
{
    if (from == to && !reverse)
        return NULL;
    value old = *x;
    *x = (value){0};
    weft_error *error = call_helper(runtime, (recipe){1, from, to, reverse}, &old, x);
    values_clear(runtime_store(runtime), &old, 1);
    return error;
}

void helpers_clear(runtime *runtime)
{
    for (size_t i = 0; i < runtime->helpers.capacity; i++) {
        callable *helper = runtime->helpers.entries[i].value;
        if (helper)
            callable_destroy(runtime, helper);
        memory_free(helper);
    }
    table_free(&runtime->helpers);
}
