#include "sched/control/scan_stack.h"

#include <string.h>

#include "sched/control/loop_sample.h"
#include "sched/interp/predicted_run.h"
#include "sched/predict/prediction.h"

/* Pending rows may take one part in this many of the memory limit. */
enum { LAG_SHARE = 16 };

typedef struct unstack_record {
    uint64_t whole_id, first_row_id;
    weft_dtype dtype;
    weft_shape shape;
} unstack_record;

typedef struct stack_record {
    uint64_t whole_id;
    size_t count;
    uint64_t row_ids[];
} stack_record;

/* A predicted run has cotangents for the rows of its sampled iterations alone. */
static weft_error *stack_sampled_cotangents(tape *tape, const unstack_record *record, stack *stack,
                                            value *row)
{
    runtime *runtime = tape->runtime;
    int64_t count = min_int(record->shape.dims[0], MOST_SAMPLED_ITERATIONS), found = 0;
    value rows[MOST_SAMPLED_ITERATIONS];
    for (int64_t i = 0; i < count; i++) {
        rows[found] = tape_take(tape, record->first_row_id + (uint64_t)i);
        found += rows[found].tensor != NULL;
    }
    double repeats = prediction_repeats(runtime->prediction);
    weft_error *error = predicted_set_repeats(runtime, repeats * (double)record->shape.dims[0] /
                                                           (double)max_int(found, 1));
    for (int64_t i = 0; i < found && !error; i++)
        error = stack_append(runtime, stack, rows[i]);
    values_clear(runtime_store(runtime), rows, (size_t)found);
    TRY(error);
    TRY(predicted_set_repeats(runtime, repeats));
    TRY(stack_finish(runtime, stack, row));
    return tape_add(tape, record->whole_id, value_share(*row));
}

static weft_error *stack_cotangents(tape *tape, const unstack_record *record, stack *stack,
                                    value *zeros)
{
    runtime *runtime = tape->runtime;
    stack->dtype = record->dtype;
    stack->final_count = (size_t)record->shape.dims[0];
    stack->row_shape.rank = record->shape.rank - 1;
    memcpy(stack->row_shape.dims, record->shape.dims + 1, (MAX_RANK - 1) * sizeof(int64_t));
    if (runtime->prediction)
        return stack_sampled_cotangents(tape, record, stack, zeros);
    TRY(tensor_filled(runtime_store(runtime), stack->dtype, &stack->row_shape, 0, &zeros->tensor));
    for (int64_t i = 0; i < record->shape.dims[0]; i++) {
        value row = tape_take(tape, record->first_row_id + (uint64_t)i);
        weft_error *error = stack_append(runtime, stack, row.tensor ? row : *zeros);
        values_clear(runtime_store(runtime), &row, 1);
        TRY(error);
    }
    values_clear(runtime_store(runtime), zeros, 1);
    TRY(stack_finish(runtime, stack, zeros));
    return tape_add(tape, record->whole_id, value_share(*zeros));
}

static weft_error *unstack_backward(tape *tape, void *payload)
{
    stack stack = {0};
    value held = {0};
    weft_error *error = stack_cotangents(tape, payload, &stack, &held);
    values_clear(runtime_store(tape->runtime), &held, 1);
    stack_free(tape->runtime, &stack);
    return error;
}

static weft_error *stack_backward(tape *tape, void *payload)
{
    runtime *runtime = tape->runtime;
    const stack_record *record = payload;
    value cotangent = tape_take(tape, record->whole_id);
    if (!cotangent.tensor)
        return NULL;
    value source = {0};
    weft_error *error = unstack_begin(runtime, cotangent, &source);
    for (size_t i = 0; i < record->count && !error; i++) {
        value row = {0};
        error = unstack_row(runtime, &source, (int64_t)i, &row);
        if (!error)
            error = tape_add(tape, record->row_ids[i], row);
    }
    values_clear(runtime_store(runtime), &source, 1);
    values_clear(runtime_store(runtime), &cotangent, 1);
    return error;
}

static const record_kind unstack_kind = {unstack_backward};
static const record_kind stack_kind = {stack_backward};

weft_error *unstack_begin(runtime *runtime, value x, value *source)
{
    *source = value_share((value){x.tensor});
    TRY(runtime->prediction ? prediction_fetch(runtime->prediction, x.tensor)
                            : executor_fetch(&runtime->executor, x.tensor));
    for (int level = 0; level < runtime->tape_count && !runtime_finds_shapes_only(runtime);
         level++) {
        tape *tape = runtime->tapes[level];
        uint64_t id = tape_id_of(tape, &x.ids);
        if (!id)
            continue;
        void *payload = NULL;
        TRY(tape_push(tape, &unstack_kind, sizeof(unstack_record), &payload));
        uint64_t first = tape_new_ids(tape, (size_t)x.tensor->shape.dims[0]);
        *(unstack_record *)payload = (unstack_record){id, first, x.tensor->dtype, x.tensor->shape};
        source->ids.at[level] = first;
    }
    return NULL;
}

weft_error *unstack_row(runtime *runtime, const value *source, int64_t index, value *row)
{
    for (int level = 0; level < MAX_TAPES; level++)
        if (source->ids.at[level])
            row->ids.at[level] = source->ids.at[level] + (uint64_t)index;
    return tensor_row(runtime_store(runtime), source->tensor, index, &row->tensor);
}

/* Growing holds the old storage and the new at once, so a known size is taken from the start. */
static size_t rows_to_hold(const stack *stack)
{
    size_t grown = stack->stored_count + stack->stored_count / 2 + 1;
    return stack->final_count && (!stack->may_end_early || stack->final_count < grown)
               ? stack->final_count
               : grown;
}

/* Makes room for one more row. */
static weft_error *reserve(runtime *runtime, stack *stack, size_t row_bytes)
{
    size_t used = stack->stored_count * row_bytes;
    if (stack->storage && stack->storage->bytes >= used + row_bytes)
        return NULL;
    const store *store = runtime_store(runtime);
    TRY(bytes_check((double)rows_to_hold(stack) * (double)row_bytes,
                    store->spill.folder ? (size_t)MAX_ELEMENTS : store->limit));
    size_t bytes = rows_to_hold(stack) * row_bytes;
    tensor *grown = NULL;
    TRY(executor_make_room(&runtime->executor, bytes));
    TRY(tensor_from(runtime_store(runtime), WEFT_UINT8, SHAPE((int64_t)bytes), NULL, &grown));
    if (stack->storage)
        memcpy(grown->data, stack->storage->data, used);
    tensor_release(runtime_store(runtime), stack->storage);
    stack->storage = grown;
    return NULL;
}

/* Copies rows into the storage until at most `left` are pending, and on while they are ready. */
static weft_error *store_rows(runtime *runtime, stack *stack, size_t left)
{
    for (; stack->stored_count < stack->count; stack->stored_count++) {
        tensor **row = &stack->pending[stack->stored_count % STACK_LAG];
        if ((*row)->is_pending && stack->count - stack->stored_count <= left)
            break;
        const void *data = NULL;
        size_t used = stack->stored_count * (*row)->bytes;
        TRY(runtime_read(runtime, *row, &data));
        TRY(reserve(runtime, stack, (*row)->bytes));
        memcpy(stack->storage->data + used, data, (*row)->bytes);
        tensor_release(runtime_store(runtime), *row);
        *row = NULL;
    }
    return NULL;
}

weft_error *stack_keep_ids(stack *stack, tape_ids ids)
{
    if (!memory_reserve(&stack->ids, &stack->id_capacity, stack->count + 1, sizeof ids))
        return error_no_memory();
    stack->ids[stack->count] = ids;
    return NULL;
}

weft_error *stack_append(runtime *runtime, stack *stack, value row)
{
    const tensor *tensor = row.tensor;
    if (tensor->is_sequence)
        return error_new(WEFT_INVALID, "expected a tensor, got a sequence");
    if (stack->count &&
        (tensor->dtype != stack->dtype || !shape_equal(&tensor->shape, &stack->row_shape)))
        return error_new(
            WEFT_INVALID, "iteration %zu differs from the first: expected %s %s, got %s %s",
            stack->count, weft_dtype_name(stack->dtype), shape_text(&stack->row_shape).text,
            weft_dtype_name(tensor->dtype), shape_text(&tensor->shape).text);
    if (runtime->tape_count)
        TRY(stack_keep_ids(stack, row.ids));
    stack->dtype = tensor->dtype;
    stack->row_shape = tensor->shape;
    if (runtime->prediction) {
        stack->stored_count = ++stack->count;
        return prediction_stack_row(runtime->prediction, tensor);
    }
    stack->pending[stack->count++ % STACK_LAG] = value_share(row).tensor;
    size_t affordable = runtime_store(runtime)->limit / LAG_SHARE / (tensor->bytes + 1);
    return store_rows(runtime, stack, affordable < STACK_LAG ? affordable : STACK_LAG - 1);
}

static weft_error *record_stack(tape *tape, const stack *stack, value *result)
{
    bool is_on_tape = false;
    for (size_t i = 0; stack->ids && i < stack->count; i++)
        is_on_tape |= tape_id_of(tape, &stack->ids[i]) != 0;
    if (!is_on_tape)
        return NULL;
    void *payload = NULL;
    TRY(tape_push(tape, &stack_kind, sizeof(stack_record) + stack->count * sizeof(uint64_t),
                  &payload));
    stack_record *record = payload;
    record->whole_id = result->ids.at[tape->level] = tape_new_ids(tape, 1);
    record->count = stack->count;
    for (size_t i = 0; i < stack->count; i++)
        record->row_ids[i] = tape_id_of(tape, &stack->ids[i]);
    return NULL;
}

static weft_error *take_storage(runtime *runtime, stack *stack, const weft_shape *shape,
                                tensor **result)
{
    TRY(store_rows(runtime, stack, 0));
    TRY(reserve(runtime, stack, 0));
    /* Nothing else has seen the storage, so it can become the result. */
    *result = stack->storage;
    stack->storage = NULL;
    (*result)->dtype = stack->dtype;
    (*result)->shape = *shape;
    (*result)->bytes = shape_bytes(shape, stack->dtype);
    return NULL;
}

static weft_error *predict_storage(runtime *runtime, const stack *stack, const weft_shape *shape,
                                   tensor **result)
{
    TRY(tensor_create(runtime_store(runtime), stack->dtype, shape, result));
    return prediction_add_stack(runtime->prediction, *result);
}

weft_error *stack_finish(runtime *runtime, stack *stack, value *result)
{
    size_t count = runtime->prediction ? stack->final_count : stack->count;
    weft_shape shape = {stack->row_shape.rank + 1, {(int64_t)count}};
    memcpy(shape.dims + 1, stack->row_shape.dims, (MAX_RANK - 1) * sizeof(int64_t));
    TRY(shape_check(&shape));
    TRY(runtime->prediction ? predict_storage(runtime, stack, &shape, &result->tensor)
                            : take_storage(runtime, stack, &shape, &result->tensor));
    for (int level = 0; level < runtime->tape_count; level++)
        TRY(record_stack(runtime->tapes[level], stack, result));
    return NULL;
}

void stack_free(runtime *runtime, stack *stack)
{
    for (size_t i = 0; i < STACK_LAG; i++)
        tensor_release(runtime_store(runtime), stack->pending[i]);
    tensor_release(runtime_store(runtime), stack->storage);
    memory_free(stack->ids);
}
