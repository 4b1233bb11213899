#include "sched/control/sequence.h"

#include <inttypes.h>

#include "sched/interp/sparse_values.h"
#include "sched/predict/prediction.h"
#include "sched/prices/prices.h"

static weft_error *read_integer(runtime *runtime, tensor *given, int64_t *position)
{
    if (given->is_sequence)
        return error_new(WEFT_INVALID,
                         "position is of the wrong kind: expected a tensor, got a sequence");
    if (shape_count(&given->shape) != 1)
        return error_new(WEFT_INVALID, "position has the wrong shape: expected a scalar, got %s",
                         shape_text(&given->shape).text);
    if (!dtype_in(given->dtype, DTYPES_INTEGER))
        return error_new(WEFT_INVALID, "position has the wrong type: expected integers, got %s",
                         weft_dtype_name(given->dtype));
    const void *data = NULL;
    TRY(runtime_read(runtime, given, &data));
    *position = element_integer(given->dtype, data, 0);
    *position = given->dtype == WEFT_UINT64 && *position < 0 ? INT64_MAX : *position;
    return NULL;
}

/* `last` is the highest position that is allowed, and stands for one that is not given. */
static weft_error *read_position(runtime *runtime, const tensor *sequence, tensor *given,
                                 int64_t last, size_t *place)
{
    int64_t count = (int64_t)sequence->item_count, position = last;
    TRY(given ? read_integer(runtime, given, &position) : NULL);
    if (last >= 0 && position >= -count && position <= last) {
        *place = (size_t)(position < 0 ? position + count : position);
        return NULL;
    }
    if (runtime->sampled_loops)
        return error_new(ERROR_STOPPED, "a dry run has only the items of its sampled iterations");
    if (last < 0)
        return error_new(WEFT_INVALID, "the sequence is empty");
    return error_new(WEFT_INVALID,
                     "position is out of range: expected %" PRId64 " to %" PRId64 ", got %" PRId64,
                     -count, last, position);
}

/* Moves the reference to the result, or gives that a copy if the sequence has other holders. */
static weft_error *take_for_change(runtime *runtime, value *sequence, value *result)
{
    const tensor *old = sequence->tensor;
    if (old->references == 1) {
        *result = value_take(sequence);
        return NULL;
    }
    runtime->executor.bytes_touched += 2 * (double)(old->item_count * sizeof(value));
    return tensor_sequence(runtime_store(runtime), old->dtype, old->items, old->item_count,
                           &result->tensor);
}

static weft_error *insert_item(runtime *runtime, value *inputs, value *result)
{
    const tensor *sequence = inputs[0].tensor, *item = inputs[1].tensor;
    size_t place = 0;
    TRY(read_position(runtime, sequence, inputs[2].tensor, (int64_t)sequence->item_count, &place));
    if (item->is_sequence)
        return error_new(WEFT_INVALID, "expected a tensor, got a sequence");
    if (item->dtype != sequence->dtype)
        return error_new(WEFT_INVALID, "a sequence's items differ: expected %s, got %s",
                         weft_dtype_name(sequence->dtype), weft_dtype_name(item->dtype));
    TRY(take_for_change(runtime, inputs, result));
    return tensor_insert_item(result->tensor, place, inputs[1]);
}

static weft_error *apply(runtime *runtime, list_op list_op, value *inputs, value *result)
{
    const tensor *sequence = inputs[0].tensor;
    int64_t count = (int64_t)sequence->item_count;
    size_t place = 0;
    switch (list_op) {
    case LIST_LENGTH:
        return tensor_from(runtime_store(runtime), WEFT_INT64, SCALAR_SHAPE, &count,
                           &result->tensor);
    case LIST_AT:
        TRY(read_position(runtime, sequence, inputs[1].tensor, count - 1, &place));
        *result = value_share(sequence->items[place]);
        return NULL;
    case LIST_INSERT:
        return insert_item(runtime, inputs, result);
    case LIST_ERASE:
        TRY(read_position(runtime, sequence, inputs[1].tensor, count - 1, &place));
        TRY(take_for_change(runtime, inputs, result));
        tensor_erase_item(runtime_store(runtime), result->tensor, place);
        return NULL;
    default:
        *result = value_take(inputs);
        return NULL;
    }
}

weft_error *list_op_run(runtime *runtime, const statement *statement)
{
    value inputs[3] = {0}, result = {0};
    weft_error *error = frame_get(runtime, statement->inputs[0], inputs);
    for (size_t i = 1; i < statement->input_count && !error; i++)
        error = frame_get(runtime, statement->inputs[i], &inputs[i]);
    frame_clear(runtime, statement->last_reads, statement->last_read_count);
    if (!error)
        error = value_make_dense(runtime, &inputs[1]);
    if (!error)
        error = apply(runtime, statement->entry->list_op, inputs, &result);
    if (!error)
        error = frame_set(runtime, statement->outputs[0], value_take(&result));
    if (runtime->prediction)
        prediction_add_caller_time(runtime->prediction, UPDATE_TIME);
    values_clear(runtime_store(runtime), inputs, COUNT_OF(inputs));
    values_clear(runtime_store(runtime), &result, 1);
    return model_node_context(error, statement->source);
}
