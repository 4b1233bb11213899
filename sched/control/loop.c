#include "sched/control/loop.h"

#include <inttypes.h>

#include "sched/control/block.h"
#include "sched/control/loop_checkpoint.h"
#include "sched/control/loop_sample.h"
#include "sched/control/loop_unroll.h"
#include "sched/control/region.h"
#include "sched/interp/builtins.h"
#include "sched/interp/sparse_values.h"

static const block *body_of(const loop *loop)
{
    return loop->statement->bodies[0];
}

static weft_error *in_context(const loop *loop, weft_error *error)
{
    return model_node_context(error, loop->statement->source);
}

void loop_release(loop *loop)
{
    if (--loop->references)
        return;
    store *store = runtime_store(loop->runtime);
    values_clear(store, loop->sources, loop->source_count);
    values_clear(store, loop->captures, loop->captures ? loop->statement->capture_count : 0);
    memory_free(loop->captures);
    memory_free(loop);
}

void iterator_free_stacks(loop_iterator *iterator)
{
    for (size_t i = 0; iterator->stacks && i < iterator->loop->emitted_count; i++)
        stack_free(iterator->loop->runtime, &iterator->stacks[i]);
    memory_free(iterator->stacks);
}

weft_error *iterator_continues(loop_iterator *iterator, bool *continues)
{
    int64_t condition = 1;
    TRY(executor_check(&iterator->loop->runtime->executor));
    if (iterator->next < iterator->end && iterator->obeys_condition)
        TRY(in_context(iterator->loop, region_scalar(iterator->loop->runtime, iterator->state[0],
                                                     WEFT_BOOL, "the condition", &condition)));
    *continues = iterator->next < iterator->end && condition;
    return NULL;
}

/* Some exporters declare the iteration's number and the condition as vectors of one element. */
static const weft_shape *shape_of_own_input(const loop *loop, size_t index)
{
    static const weft_shape shapes[] = {{0}, {1, {1}}};
    return &shapes[body_of(loop)->source->inputs[index].declared.shape.rank == 1];
}

size_t loop_own_count(const loop *loop)
{
    return loop_is_scan(loop)
               ? loop->source_count
               : loop->runtime->program->slots[body_of(loop)->inputs[0]].last_use >= 0;
}

weft_error *iterator_own_inputs(const loop_iterator *iterator, int64_t ahead, value *inputs)
{
    const loop *loop = iterator->loop;
    int64_t number = iterator->next + ahead;
    if (!loop_is_scan(loop) && loop_own_count(loop))
        return tensor_from(runtime_store(loop->runtime), WEFT_INT64, shape_of_own_input(loop, 0),
                           &number, &inputs->tensor);
    for (size_t i = 0; i < loop->source_count; i++)
        TRY(unstack_row(loop->runtime, &loop->sources[i], number - iterator->skipped, &inputs[i]));
    return NULL;
}

/* A Loop's body takes the iteration's number and the state; a Scan's, the state and the rows. */
weft_error *iterator_body_inputs(const loop_iterator *iterator, bool takes_state, value *inputs)
{
    const loop *loop = iterator->loop;
    value *state = inputs + !loop_is_scan(loop);
    for (size_t i = 0; i < loop->state_count; i++)
        state[i] = takes_state ? value_take(&iterator->state[i]) : value_share(iterator->state[i]);
    return iterator_own_inputs(iterator, 0,
                               loop_is_scan(loop) ? state + loop->state_count : inputs);
}

/* The body takes the state, so that it may update it in place. A dry run may be only a trial. */
static weft_error *call_body(const loop_iterator *iterator, value *inputs, value *outputs)
{
    const loop *loop = iterator->loop;
    TRY(iterator_body_inputs(iterator, !loop->runtime->is_dry, inputs));
    TRY(block_call(loop->runtime, body_of(loop), inputs, outputs));
    for (size_t i = loop->state_count; i < body_of(loop)->output_count; i++)
        TRY(in_context(loop, value_make_dense(loop->runtime, &outputs[i])));
    return NULL;
}

static weft_error *emit(loop_iterator *iterator, size_t index, value row)
{
    stack *stack = &iterator->stacks[index];
    if (!iterator->is_rerun)
        return in_context(iterator->loop,
                          error_context(stack_append(iterator->loop->runtime, stack, row),
                                        "scan output %zu", index));
    TRY(stack_keep_ids(stack, row.ids));
    stack->count++;
    return NULL;
}

weft_error *iterator_step(loop_iterator *iterator)
{
    const loop *loop = iterator->loop;
    store *store = runtime_store(loop->runtime);
    int64_t stride = iterator->end - iterator->next < loop->stride ? 1 : loop->stride;
    size_t count = loop->state_count + (size_t)stride * loop->emitted_count;
    value *outputs = values_create(store, count);
    if (!outputs)
        return error_no_memory();
    weft_error *error = stride > 1 ? loop_call_unrolled(iterator, outputs)
                                   : call_body(iterator, loop->scratch, outputs);
    for (size_t i = 0; i < loop->state_count && !error; i++) {
        tensor_release(store, iterator->state[i].tensor);
        iterator->state[i] = value_take(&outputs[i]);
    }
    for (size_t i = loop->state_count; i < count && !error; i++)
        error = emit(iterator, (i - loop->state_count) % loop->emitted_count, outputs[i]);
    values_clear(store, loop->scratch, body_of(loop)->input_count);
    values_free(store, outputs, count);
    iterator->next += stride;
    return error;
}

/* After a loop of no iterations, finds the types and shapes of the rows that it would emit, by a
 * dry run of the body. If that needs a computed value, the body's declared outputs serve instead,
 * with free dimensions as 0. */
static weft_error *guess_rows(loop_iterator *iterator)
{
    const loop *loop = iterator->loop;
    runtime *runtime = loop->runtime;
    const block *body = body_of(loop);
    value *outputs = loop->scratch + body->input_count;
    bool was_dry = runtime->is_dry;
    struct prediction *prediction = runtime->prediction;
    runtime->is_dry = true;
    runtime->prediction = NULL;
    weft_error *stop = call_body(iterator, loop->scratch, outputs);
    runtime->is_dry = was_dry;
    runtime->prediction = prediction;
    bool is_typed = true;
    for (size_t i = 0; i < loop->emitted_count; i++) {
        const tensor *row = outputs[loop->state_count + i].tensor;
        const weft_port *declared = &body->source->outputs[loop->state_count + i].declared;
        stack *stack = &iterator->stacks[i];
        stack->dtype = stop ? declared->dtype : row->dtype;
        stack->row_shape = stop ? declared->shape : row->shape;
        stack->row_shape.rank = (int)max_int(stack->row_shape.rank, 0);
        for (int axis = 0; axis < stack->row_shape.rank; axis++)
            stack->row_shape.dims[axis] = max_int(stack->row_shape.dims[axis], 0);
        is_typed &= weft_dtype_size(stack->dtype) > 0;
    }
    values_clear(runtime_store(runtime), loop->scratch, body->input_count + body->output_count);
    weft_error_free(stop);
    return is_typed
               ? NULL
               : in_context(loop, error_new(WEFT_INVALID, "no iteration ran, and the body does "
                                                          "not declare its outputs' types"));
}

/* Entry `index` of one of Scan's list attributes, whose entries are all 0 by default. */
static weft_error *scan_setting(const loop *loop, const char *name, size_t index, int64_t lowest,
                                int64_t highest, int64_t *setting)
{
    const attribute *list =
        loop_is_scan(loop) ? model_attribute(loop->statement->source, name) : NULL;
    if (list && (list->kind != ATTRIBUTE_INTS || list->count <= index))
        return error_new(WEFT_INVALID, "attribute %s: expected %zu or more integers", name,
                         index + 1);
    *setting = list ? list->ints[index] : 0;
    if (*setting < lowest || *setting > highest)
        return error_new(WEFT_INVALID,
                         "attribute %s: expected %" PRId64 " to %" PRId64 ", got %" PRId64, name,
                         lowest, highest, *setting);
    return NULL;
}

/* Moves a scanned axis from its place to the front, or back. */
static weft_error *move_scanned_axis(const loop *loop, bool is_input, size_t index, value *x)
{
    int rank = x->tensor->shape.rank;
    if (!rank)
        return error_new(WEFT_INVALID, "scan input %zu: expected a tensor with an axis", index);
    int64_t axis = 0;
    int64_t reverse = 0;
    TRY(scan_setting(loop, is_input ? "scan_input_axes" : "scan_output_axes", index, -rank,
                     rank - 1, &axis));
    TRY(scan_setting(loop, is_input ? "scan_input_directions" : "scan_output_directions", index, 0,
                     1, &reverse));
    int place = (int)(axis < 0 ? axis + rank : axis);
    return builtin_move_axis(loop->runtime, x, is_input ? place : 0, is_input ? 0 : place, reverse);
}

static weft_error *start_scan(loop_iterator *iterator, value *inputs)
{
    loop *loop = iterator->loop;
    iterator->state = inputs;
    for (size_t i = 0; i < loop->source_count; i++) {
        value *source = &inputs[loop->state_count + i];
        TRY(value_make_dense(loop->runtime, source));
        TRY(move_scanned_axis(loop, true, i, source));
        int64_t length = source->tensor->shape.dims[0];
        if (i && length != iterator->end)
            return error_new(WEFT_INVALID,
                             "scan input %zu: expected length %" PRId64 ", got %" PRId64, i,
                             iterator->end, length);
        iterator->end = length;
        TRY(unstack_begin(loop->runtime, *source, &loop->sources[i]));
    }
    return NULL;
}

static weft_error *start_loop(loop_iterator *iterator, value *inputs)
{
    runtime *runtime = iterator->loop->runtime;
    iterator->state = inputs + 1;
    iterator->end = INT64_MAX;
    /* With a trip count and no condition, ONNX ignores the condition that the body gives. */
    iterator->obeys_condition = inputs[1].tensor || !inputs[0].tensor;
    iterator->has_unknown_end = runtime->prediction && inputs[0].tensor && !inputs[0].tensor->data;
    if (inputs[0].tensor && !iterator->has_unknown_end)
        TRY(region_scalar(runtime, inputs[0], WEFT_INT64, "the trip count", &iterator->end));
    if (!inputs[1].tensor)
        TRY(tensor_filled(runtime_store(runtime), WEFT_BOOL, shape_of_own_input(iterator->loop, 1),
                          1, &inputs[1].tensor));
    return NULL;
}

/* Finds a loop's result shapes in a dry run with no prediction, by one iteration, which also plans
 * the body. This assumes that the state keeps its shapes. A loop that emits rows stops the dry run.
 */
static weft_error *dry_iteration(loop_iterator *iterator)
{
    if (iterator->loop->emitted_count)
        return error_new(ERROR_STOPPED, "a dry run cannot count iterations");
    TRY(iterator_step(iterator));
    iterator->loop->runtime->has_guessed = true;
    return NULL;
}

static weft_error *run(loop_iterator *iterator, value *inputs, value *outputs)
{
    loop *loop = iterator->loop;
    for (size_t i = loop_is_scan(loop) ? 0 : 2; i < loop->statement->input_count; i++)
        if (!inputs[i].tensor)
            return in_context(loop, error_new(WEFT_INVALID, "input %zu is missing", i));
    TRY(in_context(loop, loop_is_scan(loop) ? start_scan(iterator, inputs)
                                            : start_loop(iterator, inputs)));
    for (size_t i = 0; i < loop->emitted_count; i++) {
        iterator->stacks[i].final_count = (size_t)max_int(iterator->end, 0);
        iterator->stacks[i].may_end_early = iterator->obeys_condition;
    }
    TRY(loop_unroll(iterator));
    if (loop->runtime->prediction)
        TRY(iterator_sample(iterator));
    else
        TRY(loop->runtime->is_dry && iterator->end > 0 ? dry_iteration(iterator)
                                                       : iterator_run(iterator));
    if (iterator->next == 0 && loop->emitted_count)
        TRY(guess_rows(iterator));
    for (size_t i = !loop_is_scan(loop); i < loop->state_count; i++)
        *outputs++ = value_share(iterator->state[i]);
    for (size_t i = 0; i < loop->emitted_count; i++) {
        TRY(in_context(loop, stack_finish(loop->runtime, &iterator->stacks[i], &outputs[i])));
        TRY(in_context(loop, move_scanned_axis(loop, false, i, &outputs[i])));
    }
    return NULL;
}

weft_error *loop_run(runtime *runtime, const statement *statement, value *inputs, value *outputs)
{
    /* The program has checked these counts. */
    const block *body = statement->bodies[0];
    bool scans = statement->entry->region == REGION_SCAN;
    size_t source_count =
        scans ? (size_t)model_attribute(statement->source, "num_scan_inputs")->ints[0] : 0;
    size_t state_count = body->input_count - (scans ? source_count : 1);
    size_t value_count = source_count + body->input_count + body->output_count;
    loop *loop = memory_zeroed(1, sizeof *loop + value_count * sizeof(value));
    if (!loop)
        return error_no_memory();
    *loop = (struct loop){1, runtime, statement, state_count, source_count, .stride = 1};
    loop->emitted_count = body->output_count - state_count;
    loop->scratch = loop->sources + source_count;
    loop_iterator iterator = {loop, .stacks = memory_zeroed(loop->emitted_count, sizeof(stack))};
    weft_error *error = iterator.stacks ? run(&iterator, inputs, outputs) : error_no_memory();
    iterator_free_stacks(&iterator);
    loop_release(loop);
    return error;
}
