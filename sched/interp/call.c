#include "sched/interp/call.h"

#include "sched/interp/admission.h"
#include "sched/interp/call_record.h"
#include "sched/interp/phases.h"
#include "sched/interp/predicted_run.h"
#include "sched/interp/sparse_call.h"
#include "sched/predict/prediction.h"

void callable_count(runtime *runtime, callable *callable)
{
    const graph *graph = callable->function.graph;
    runtime->plan_bytes -= callable->bytes;
    callable->bytes = callable->plan ? callable->plan->arena.total : 0;
    if (graph)
        callable->bytes += graph->arena.total + graph->by_digest.capacity * sizeof(table_entry);
    runtime->plan_bytes += callable->bytes;
}

/* Derivatives nest no deeper than tapes, and a phase has no phases.
 * NOLINTBEGIN(misc-no-recursion) */
size_t callable_bytes(const callable *callable)
{
    size_t bytes = callable->bytes;
    bytes += callable->sparse ? callable_bytes(&callable->sparse->compressed) : 0;
    bytes += callable->unrolled ? callable_bytes(callable->unrolled) : 0;
    for (size_t i = 0; i < phase_count(callable); i++)
        bytes += callable_bytes(&callable->phased->callables[i]);
    for (const derivative *each = callable->derivatives; each; each = each->next) {
        bytes += callable_bytes(&each->forward);
        for (const backward_form *form = each->backward_forms; form; form = form->next)
            bytes += callable_bytes(&form->callable);
    }
    return bytes;
}

void callable_drop_plans(runtime *runtime, callable *callable)
{
    if (callable->sparse)
        callable_drop_plans(runtime, &callable->sparse->compressed);
    if (callable->unrolled)
        callable_drop_plans(runtime, callable->unrolled);
    for (size_t i = 0; i < phase_count(callable); i++)
        callable_drop_plans(runtime, &callable->phased->callables[i]);
    for (derivative *each = callable->derivatives; each; each = each->next) {
        callable_drop_plans(runtime, &each->forward);
        for (backward_form *form = each->backward_forms; form; form = form->next)
            callable_drop_plans(runtime, &form->callable);
    }
    if (!callable->plan)
        return;
    pthread_mutex_lock(&runtime->weights->lock);
    plan_free(callable->plan);
    pthread_mutex_unlock(&runtime->weights->lock);
    callable->plan = NULL;
    callable_count(runtime, callable);
}

static void derivative_free(runtime *runtime, derivative *derivative)
{
    while (derivative->backward_forms) {
        backward_form *form = derivative->backward_forms;
        derivative->backward_forms = form->next;
        callable_destroy(runtime, &form->callable);
        memory_free(form);
    }
    callable_destroy(runtime, &derivative->forward);
    graph_free(derivative->pullback.backward.graph);
    memory_free(derivative);
}

void callable_destroy(runtime *runtime, callable *callable)
{
    phases_free(runtime, callable->phased);
    callable->phased = NULL;
    sparse_call_free(runtime, callable->sparse);
    callable->sparse = NULL;
    if (callable->unrolled)
        callable_destroy(runtime, callable->unrolled);
    memory_free(callable->unrolled);
    callable->unrolled = NULL;
    while (callable->derivatives) {
        derivative *derivative = callable->derivatives;
        callable->derivatives = derivative->next;
        derivative_free(runtime, derivative);
    }
    callable_drop_plans(runtime, callable);
    graph_free(callable->function.graph);
    runtime->plan_bytes -= callable->bytes;
}

weft_error *callable_plan(runtime *runtime, callable *callable)
{
    if (callable->plan)
        return NULL;
    TRY(phases_seek(runtime, callable));
    if (callable->phased)
        return NULL;
    runtime->plan_count++;
    size_t before = runtime->weights->borrowed_bytes;
    TRY(admission_plan(runtime, callable));
    if (runtime->prediction)
        prediction_add_planning(runtime->prediction, callable->plan,
                                (double)runtime->weights->borrowed_bytes - (double)before);
    return NULL;
}

static weft_error *give_outputs(runtime *runtime, const callable *callable, tensor **tensors,
                                value *outputs)
{
    store *store = runtime_store(runtime);
    for (size_t i = 0; i < callable->function.output_count; i++) {
        const node *output = callable->function.outputs[i];
        tensor **tensor = &tensors[callable->plan->outputs[i]];
        if (!*tensor) /* no step writes an empty tensor */
            TRY(tensor_from(store, output->dtype, &output->shape, NULL, tensor));
        (*tensor)->is_shape_derived |= output->constant &&
                                       !dtype_in(output->dtype, DTYPES_FLOATING) &&
                                       node_count(output) <= MAX_RANK;
        outputs[i] = value_share((value){*tensor});
    }
    return NULL;
}

/* As for in_flight_peak. */
static double body_bytes(const runtime *runtime, const callable *callable)
{
    bool is_on_cores =
        runtime->options.rank_count == 1 && !callable->function.graph->settings.has_accelerators;
    double bytes = 0;
    for (size_t i = 0; callable->is_in_loop && is_on_cores && i < callable->plan->tensor_count; i++)
        bytes += (double)plan_tensor_bytes(callable->plan, i);
    return bytes;
}

weft_error *callable_execute(runtime *runtime, callable *callable, value *inputs, value *outputs)
{
    store *store = runtime_store(runtime);
    TRY(callable_plan(runtime, callable));
    if (callable->phased)
        return phases_run(runtime, callable, inputs, outputs);
    if (!callable->plan->is_small)
        runtime->executor.body_bytes = body_bytes(runtime, callable);
    bool is_done = false;
    TRY(sparse_call_try(runtime, callable, inputs, outputs, &is_done));
    if (is_done)
        return NULL;
    if (runtime->prediction)
        return predicted_call(runtime, callable, inputs, outputs);
    TRY(admission_check(runtime, callable, outputs));
    const plan *plan = callable->plan;
    size_t bytes = plan->tensor_count * sizeof(tensor *);
    tensor **tensors = small_block_zeroed(&store->blocks, bytes);
    if (!tensors)
        return error_no_memory();
    for (size_t i = 0; i < callable->function.input_count; i++)
        tensors[i] = value_take(&inputs[i]).tensor;
    for (size_t i = 0; i < callable->function.output_count; i++)
        if (!tensors[plan->outputs[i]])
            tensors[plan->outputs[i]] = value_share(outputs[i]).tensor;
    values_clear(store, outputs, callable->function.output_count);
    weft_error *error = executor_call(&runtime->executor, plan, tensors);
    if (!error)
        error = give_outputs(runtime, callable, tensors, outputs);
    for (size_t i = 0; i < plan->tensor_count; i++)
        tensor_release(store, tensors[i]);
    small_block_give(&store->blocks, tensors, bytes);
    return error;
}

/* NOLINTEND(misc-no-recursion) */

static weft_error *dry_call(runtime *runtime, callable *callable, value *outputs)
{
    if (!runtime->tape_count)
        TRY(callable_plan(runtime, callable));
    for (size_t i = 0; i < phase_count(callable); i++)
        if (callable->phased->callables[i].function.graph)
            TRY(callable_plan(runtime, &callable->phased->callables[i]));
    for (size_t i = 0; i < callable->function.output_count; i++) {
        const node *output = callable->function.outputs[i];
        TRY(tensor_create(runtime_store(runtime), output->dtype, &output->shape,
                          &outputs[i].tensor));
    }
    return NULL;
}

weft_error *runtime_call(runtime *runtime, callable *callable, value *inputs, value *outputs)
{
    weft_error *error =
        runtime_finds_shapes_only(runtime)
            ? dry_call(runtime, callable, outputs)
            : call_on_tapes(runtime, runtime->tape_count, callable, inputs, outputs);
    for (size_t i = 0; i < callable->function.input_count; i++)
        tensor_release(runtime_store(runtime), value_take(&inputs[i]).tensor);
    return error;
}
