#include "sched/interp/call.h"

#include <string.h>

#include "sched/interp/admission.h"
#include "sched/interp/builtins.h"
#include "sched/interp/predicted_run.h"
#include "sched/interp/tape.h"
#include "sched/predict/prediction.h"

/* Saved values up to this size are copied into their record, and take no tensor or handle. */
enum { PACKED_BYTES = 1024 };

void callable_count(runtime *runtime, callable *callable)
{
    const graph *graph = callable->function.graph;
    runtime->plan_bytes -= callable->bytes;
    callable->bytes = callable->plan ? callable->plan->arena.total : 0;
    if (graph)
        callable->bytes += graph->arena.total + graph->by_digest.capacity * sizeof(table_entry);
    runtime->plan_bytes += callable->bytes;
}

/* Derivatives nest no deeper than tapes. NOLINTBEGIN(misc-no-recursion) */
size_t callable_bytes(const callable *callable)
{
    size_t bytes = callable->bytes;
    for (const derivative *each = callable->derivatives; each; each = each->next)
        bytes += callable_bytes(&each->forward) + callable_bytes(&each->backward);
    return bytes;
}

void callable_drop_plans(runtime *runtime, callable *callable)
{
    for (derivative *each = callable->derivatives; each; each = each->next) {
        callable_drop_plans(runtime, &each->forward);
        callable_drop_plans(runtime, &each->backward);
    }
    if (!callable->plan)
        return;
    pthread_mutex_lock(&runtime->weights->lock);
    plan_free(callable->plan);
    pthread_mutex_unlock(&runtime->weights->lock);
    callable->plan = NULL;
    callable_count(runtime, callable);
}

void callable_destroy(runtime *runtime, callable *callable)
{
    while (callable->derivatives) {
        derivative *derivative = callable->derivatives;
        callable->derivatives = derivative->next;
        callable_destroy(runtime, &derivative->forward);
        callable_destroy(runtime, &derivative->backward);
        memory_free(derivative);
    }
    callable_drop_plans(runtime, callable);
    graph_free(callable->function.graph);
    runtime->plan_bytes -= callable->bytes;
}

weft_error *callable_plan(runtime *runtime, callable *callable)
{
    if (callable->plan)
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

static weft_error *execute(runtime *runtime, callable *callable, const value *inputs,
                           value *outputs)
{
    store *store = runtime_store(runtime);
    TRY(callable_plan(runtime, callable));
    if (runtime->prediction)
        return predicted_call(runtime, callable, inputs, outputs);
    TRY(admission_check(runtime, callable, outputs));
    const plan *plan = callable->plan;
    tensor **tensors = memory_zeroed(plan->tensor_count, sizeof(tensor *));
    if (!tensors)
        return error_no_memory();
    for (size_t i = 0; i < callable->function.input_count; i++)
        tensors[i] = value_share(inputs[i]).tensor;
    for (size_t i = 0; i < callable->function.output_count; i++)
        if (!tensors[plan->outputs[i]])
            tensors[plan->outputs[i]] = value_share(outputs[i]).tensor;
    values_clear(store, outputs, callable->function.output_count);
    weft_error *error = executor_call(&runtime->executor, plan, tensors);
    if (!error)
        error = give_outputs(runtime, callable, tensors, outputs);
    for (size_t i = 0; i < plan->tensor_count; i++)
        tensor_release(store, tensors[i]);
    memory_free(tensors);
    return error;
}

static weft_error *dry_call(runtime *runtime, callable *callable, value *outputs)
{
    if (!runtime->tape_count)
        TRY(callable_plan(runtime, callable));
    for (size_t i = 0; i < callable->function.output_count; i++) {
        const node *output = callable->function.outputs[i];
        TRY(tensor_create(runtime_store(runtime), output->dtype, &output->shape,
                          &outputs[i].tensor));
    }
    return NULL;
}

/* A call on the tape. After the tape id of each input that the gradient reaches come the saved
 * values. */
typedef struct call_record {
    derivative *derivative;
    uint64_t first_id : 63; /* of the active outputs */
    uint64_t is_packed : 1; /* the saved values are elements, not references */
    uint64_t input_ids[];
} call_record;

static void *saved_values(call_record *record)
{
    return record->input_ids + record->derivative->backward.function.output_count;
}

static ptrdiff_t saved_bytes(const derivative *derivative)
{
    size_t bytes = 0;
    for (size_t i = 0; i < derivative->pullback.saved_count; i++)
        bytes += node_bytes(derivative->backward.function.inputs[i]);
    return (ptrdiff_t)bytes;
}

static void discard_call(tape *tape, void *payload)
{
    call_record *record = payload;
    if (record->is_packed)
        return;
    values_clear(runtime_store(tape->runtime), saved_values(record),
                 record->derivative->pullback.saved_count);
    tape_count(tape->runtime, -saved_bytes(record->derivative));
}

/* Gathers the backward function's inputs. Leaves `*needed` false if no output has a cotangent. */
static weft_error *backward_inputs(tape *tape, call_record *record, value *inputs, bool *needed)
{
    store *store = runtime_store(tape->runtime);
    const function *backward = &record->derivative->backward.function;
    size_t saved_count = record->derivative->pullback.saved_count;
    for (size_t i = saved_count; i < backward->input_count; i++) {
        inputs[i] = tape_take(tape, record->first_id + i - saved_count);
        *needed |= inputs[i].tensor != NULL;
    }
    const char *packed = saved_values(record);
    for (size_t i = 0; i < backward->input_count && *needed; i++) {
        const node *input = backward->inputs[i];
        if (i < saved_count && !record->is_packed) {
            inputs[i] = value_share(((value *)saved_values(record))[i]);
        } else if (i < saved_count) {
            TRY(tensor_from(store, input->dtype, &input->shape, packed, &inputs[i].tensor));
            packed += inputs[i].tensor->bytes;
        } else if (!inputs[i].tensor) {
            TRY(builtin_fill(tape->runtime, input->dtype, &input->shape, 0, &inputs[i]));
        }
    }
    return NULL;
}

static weft_error *call_backward(tape *tape, void *payload)
{
    call_record *record = payload;
    callable *backward = &record->derivative->backward;
    size_t input_count = backward->function.input_count;
    size_t count = input_count + backward->function.output_count;
    value *values = memory_zeroed(count, sizeof *values);
    bool needed = false;
    weft_error *error = values ? backward_inputs(tape, record, values, &needed) : error_no_memory();
    discard_call(tape, record);
    if (!values)
        return error;
    if (!error && needed)
        error = runtime_call(tape->runtime, backward, values, values + input_count);
    for (size_t i = input_count; i < count && !error; i++)
        error = tape_add(tape, record->input_ids[i - input_count], value_share(values[i]));
    values_clear(runtime_store(tape->runtime), values, count);
    memory_free(values);
    return error;
}

static const record_kind call_kind = {call_backward, discard_call};

/* A value that is on an outer tape cannot be packed, since it would lose its tape ids. */
static bool can_pack(const tape *tape, const value *saved, size_t count)
{
    bool can = true;
    for (size_t i = 0; i < count; i++) {
        const tensor *tensor = saved[i].tensor;
        can &= tensor->data && !tensor->is_pending && tensor->bytes <= PACKED_BYTES;
        for (int level = 0; level < tape->level; level++)
            can &= !tape_id_of(tape->runtime->tapes[level], &saved[i].ids);
    }
    return can;
}

static weft_error *record_call(tape *tape, derivative *derivative, const value *inputs,
                               value *outputs, const value *saved)
{
    const pullback *pullback = &derivative->pullback;
    size_t reached_count = pullback->backward.output_count;
    if (!reached_count)
        return NULL;
    bool is_packed = can_pack(tape, saved, pullback->saved_count);
    size_t bytes =
        is_packed ? (size_t)saved_bytes(derivative) : pullback->saved_count * sizeof *saved;
    void *payload = NULL;
    TRY(tape_push(tape, &call_kind, sizeof(call_record) + reached_count * sizeof(uint64_t) + bytes,
                  &payload));
    call_record *record = payload;
    *record = (call_record){derivative, tape_new_ids(tape, pullback->active_count), is_packed};
    for (size_t i = 0; i < reached_count; i++)
        record->input_ids[i] = inputs[pullback->reached_inputs[i]].ids.at[tape->level];
    for (size_t i = 0; i < pullback->active_count; i++)
        outputs[pullback->active_outputs[i]].ids.at[tape->level] = record->first_id + i;

    char *packed = saved_values(record);
    for (size_t i = 0; i < pullback->saved_count; i++)
        if (is_packed)
            packed = mempcpy(packed, saved[i].tensor->data, saved[i].tensor->bytes);
        else
            ((value *)saved_values(record))[i] = value_share(saved[i]);
    if (!is_packed)
        tape_count(tape->runtime, saved_bytes(derivative));
    for (size_t i = 0; i < pullback->saved_count && tape->runtime->prediction; i++)
        prediction_save(tape->runtime->prediction, saved[i].tensor);
    return NULL;
}

/* Finds or makes the callable's derivative with respect to the inputs that are on the tape. */
static weft_error *derivative_for(const tape *tape, callable *callable, const value *inputs,
                                  derivative **found)
{
    size_t count = callable->function.input_count;
    for (*found = callable->derivatives; *found; *found = (*found)->next) {
        size_t same = 0;
        while (same < count && (*found)->active[same] == !!tape_id_of(tape, &inputs[same].ids))
            same++;
        if (same == count)
            return NULL;
    }
    derivative *made = memory_zeroed(1, sizeof *made + count * sizeof(bool));
    if (!made)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        made->active[i] = tape_id_of(tape, &inputs[i].ids);
    weft_error *error = function_pullback(&callable->function, made->active, &made->pullback);
    if (error) {
        memory_free(made);
        return error;
    }
    made->forward.function = made->pullback.forward;
    made->backward.function = made->pullback.backward;
    made->next = callable->derivatives;
    *found = callable->derivatives = made;
    return NULL;
}

static bool any_is_on_tape(const tape *tape, const value *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (tape_id_of(tape, &values[i].ids))
            return true;
    return false;
}

/* Makes a call, and records it on the first `levels` tapes. The innermost tape that has one of the
 * inputs replaces it by a call of the forward function, which the outer tapes then record. */
static weft_error *call_under(runtime *runtime, int levels, callable *callable, const value *inputs,
                              value *outputs)
{
    while (levels &&
           !any_is_on_tape(runtime->tapes[levels - 1], inputs, callable->function.input_count))
        levels--;
    if (!levels)
        return execute(runtime, callable, inputs, outputs);
    tape *tape = runtime->tapes[levels - 1];
    derivative *derivative = NULL;
    TRY(derivative_for(tape, callable, inputs, &derivative));
    size_t own_count = callable->function.output_count;
    size_t count = derivative->forward.function.output_count;
    value *results = memory_zeroed(count, sizeof *results);
    if (!results)
        return error_no_memory();
    weft_error *error = call_under(runtime, levels - 1, &derivative->forward, inputs, results);
    if (!error)
        error = record_call(tape, derivative, inputs, results, results + own_count);
    memcpy(outputs, results, own_count * sizeof *results);
    values_clear(runtime_store(runtime), results + own_count, count - own_count);
    memory_free(results);
    return error;
}
/* NOLINTEND(misc-no-recursion) */

weft_error *runtime_call(runtime *runtime, callable *callable, const value *inputs, value *outputs)
{
    return runtime_finds_shapes_only(runtime)
               ? dry_call(runtime, callable, outputs)
               : call_under(runtime, runtime->tape_count, callable, inputs, outputs);
}
