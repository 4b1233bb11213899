#include "sched/interp/call_record.h"

#include <string.h>

#include "sched/interp/builtins.h"
#include "sched/interp/call.h"
#include "sched/interp/tape.h"
#include "sched/predict/prediction.h"

enum {
    PACKED_BYTES = 1024, /* saved values up to this size are copied into their record */
    MOST_FORMS = 4       /* of one backward function, beside the one that takes every sum */
};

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
    return record->input_ids + record->derivative->pullback.backward.output_count;
}

static ptrdiff_t saved_bytes(const derivative *derivative)
{
    size_t bytes = 0;
    for (size_t i = 0; i < derivative->pullback.saved_count; i++)
        bytes += node_bytes(derivative->pullback.backward.inputs[i]);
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

/* Whether the backward function should take a running sum for a reached input. A captured value
 * has none only in the last iteration, which is not worth a plan of its own. */
static bool wants_sum(const derivative *derivative, const value *sums, size_t index)
{
    const bool *is_captured = derivative->forward.is_captured;
    return sums[index].tensor ||
           (is_captured && is_captured[derivative->pullback.reached_inputs[index]]);
}

/* Finds or makes a backward function that takes these running sums. */
static weft_error *form_for(derivative *derivative, const value *sums, backward_form **found)
{
    size_t count = derivative->pullback.backward.output_count, form_count = 0;
    for (*found = derivative->backward_forms; *found; *found = (*found)->next, form_count++) {
        size_t same = 0;
        while (same < count && (*found)->takes_sum[same] == wants_sum(derivative, sums, same))
            same++;
        if (same == count)
            return NULL;
    }
    *found = derivative->backward_forms;
    if (form_count > MOST_FORMS)
        return NULL;
    backward_form *made = memory_zeroed(1, sizeof *made + count * sizeof(bool));
    if (!made)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        made->takes_sum[i] = form_count == MOST_FORMS || wants_sum(derivative, sums, i);
    weft_error *error =
        pullback_with_sums(&derivative->pullback, made->takes_sum, &made->callable.function);
    if (error) {
        memory_free(made);
        return error;
    }
    made->callable.is_in_loop = derivative->forward.is_in_loop;
    made->next = derivative->backward_forms;
    *found = derivative->backward_forms = made;
    return NULL;
}

/* Takes the outputs' cotangents off the tape. Returns whether there was any. */
static bool take_cotangents(tape *tape, const call_record *record, value *cotangents)
{
    bool has_any = false;
    for (size_t i = 0; i < record->derivative->pullback.active_count; i++) {
        cotangents[i] = tape_take(tape, record->first_id + i);
        has_any |= cotangents[i].tensor != NULL;
    }
    return has_any;
}

static weft_error *restore_saved(store *store, call_record *record, value *saved)
{
    const pullback *pullback = &record->derivative->pullback;
    const char *packed = saved_values(record);
    for (size_t i = 0; i < pullback->saved_count; i++) {
        const node *input = pullback->backward.inputs[i];
        if (!record->is_packed) {
            saved[i] = value_take((value *)saved_values(record) + i);
            continue;
        }
        TRY(tensor_from(store, input->dtype, &input->shape, packed, &saved[i].tensor));
        packed += saved[i].tensor->bytes;
    }
    return NULL;
}

/* `inputs` has the cotangents. It has room for all that the backward function may take, and
 * `sums` for what that gives. */
static weft_error *add_terms(tape *tape, call_record *record, value *inputs, value *sums)
{
    const function *plain = &record->derivative->pullback.backward;
    TRY(restore_saved(runtime_store(tape->runtime), record, inputs));
    for (size_t i = 0; i < plain->output_count; i++)
        sums[i] = tape_take(tape, record->input_ids[i]);
    backward_form *form = NULL;
    TRY(form_for(record->derivative, sums, &form));
    const function *backward = &form->callable.function;
    for (size_t i = 0, next = plain->input_count; i < plain->output_count; i++)
        if (form->takes_sum[i]) {
            inputs[next++] = sums[i];
            sums[i] = (value){0};
        }
    for (size_t i = 0; i < backward->input_count; i++)
        if (!inputs[i].tensor)
            TRY(builtin_fill(tape->runtime, backward->inputs[i]->dtype, &backward->inputs[i]->shape,
                             0, &inputs[i]));
    TRY(runtime_call(tape->runtime, &form->callable, inputs, sums));
    for (size_t i = 0; i < plain->output_count; i++)
        TRY(tape_add(tape, record->input_ids[i], value_take(&sums[i])));
    return NULL;
}

static weft_error *call_backward(tape *tape, void *payload)
{
    call_record *record = payload;
    const pullback *pullback = &record->derivative->pullback;
    size_t input_room = pullback->backward.input_count + pullback->backward.output_count;
    size_t count = input_room + pullback->backward.output_count;
    value *values = values_create(runtime_store(tape->runtime), count);
    weft_error *error = values ? NULL : error_no_memory();
    if (values && take_cotangents(tape, record, values + pullback->saved_count))
        error = add_terms(tape, record, values, values + input_room);
    discard_call(tape, record);
    values_free(runtime_store(tape->runtime), values, count);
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
    made->forward =
        (struct callable){made->pullback.forward, callable->is_in_loop, callable->is_captured};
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

/* An output that is just an input is the same value on the tape, and needs no record. */
static void pass_ids(const tape *tape, const function *forward, const value *inputs, value *outputs,
                     size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (forward->outputs[i]->kind == NODE_INPUT)
            outputs[i].ids.at[tape->level] =
                tape_id_of(tape, &inputs[forward->outputs[i]->parameters->input_index].ids);
}

/* The innermost tape that has one of the inputs replaces the call by one of the forward function,
 * which the outer tapes then record. NOLINTNEXTLINE(misc-no-recursion) */
weft_error *call_on_tapes(runtime *runtime, int levels, callable *callable, value *inputs,
                          value *outputs)
{
    while (levels &&
           !any_is_on_tape(runtime->tapes[levels - 1], inputs, callable->function.input_count))
        levels--;
    if (!levels)
        return callable_execute(runtime, callable, inputs, outputs);
    tape *tape = runtime->tapes[levels - 1];
    derivative *derivative = NULL;
    TRY(derivative_for(tape, callable, inputs, &derivative));
    size_t own_count = callable->function.output_count;
    size_t count = derivative->forward.function.output_count;
    value *results = values_create(runtime_store(runtime), count);
    if (!results)
        return error_no_memory();
    weft_error *error = call_on_tapes(runtime, levels - 1, &derivative->forward, inputs, results);
    pass_ids(tape, &derivative->forward.function, inputs, results, own_count);
    if (!error)
        error = record_call(tape, derivative, inputs, results, results + own_count);
    for (size_t i = 0; i < own_count; i++)
        outputs[i] = value_take(&results[i]);
    values_free(runtime_store(runtime), results, count);
    return error;
}
