#include "sched/control/region.h"

#include "graph/autodiff/reverse.h"
#include "sched/control/block.h"
#include "sched/control/loop.h"
#include "sched/interp/builtins.h"
#include "sched/interp/sparse_values.h"
#include "sched/interp/tape.h"

weft_error *region_scalar(runtime *runtime, value value, weft_dtype dtype, const char *role,
                          int64_t *result)
{
    tensor *tensor = value.tensor;
    if (value.sparse.pattern)
        return error_new(WEFT_INVALID, "expected %s to be one %s, got a sparse matrix", role,
                         weft_dtype_name(dtype));
    if (tensor->is_sequence || tensor->dtype != dtype || shape_count(&tensor->shape) != 1)
        return error_new(WEFT_INVALID, "expected %s to be one %s, got %s %s", role,
                         weft_dtype_name(dtype), weft_dtype_name(tensor->dtype),
                         tensor->is_sequence ? "sequence" : shape_text(&tensor->shape).text);
    const void *data = NULL;
    TRY(runtime_read(runtime, tensor, &data));
    *result = element_integer(dtype, data, 0);
    return NULL;
}

static weft_error *run_if(runtime *runtime, const statement *statement, value *inputs,
                          value *outputs)
{
    int64_t taken = 0;
    TRY(model_node_context(region_scalar(runtime, inputs[0], WEFT_BOOL, "the condition", &taken),
                           statement->source));
    return block_call(runtime, statement->bodies[!taken], NULL, outputs);
}

/* The length of the first input, which every other sequence must share. */
static weft_error *common_length(const statement *statement, const value *inputs, size_t *length)
{
    if (!inputs[0].tensor->is_sequence || !inputs[0].tensor->dtype)
        return error_new(WEFT_INVALID, "input 0 is of the wrong kind: expected a sequence");
    *length = inputs[0].tensor->item_count;
    for (size_t i = 1; i < statement->input_count; i++)
        if (inputs[i].tensor->is_sequence && inputs[i].tensor->item_count != *length)
            return error_new(WEFT_INVALID, "input %zu: expected %zu items, got %zu", i, *length,
                             inputs[i].tensor->item_count);
    return NULL;
}

/* `declared` is the type for a sequence with no items. */
static weft_error *gather_items(runtime *runtime, const value *items, size_t count,
                                weft_dtype declared, value *sequence)
{
    weft_dtype dtype = count ? items[0].tensor->dtype : declared;
    for (size_t i = 0; i < count; i++)
        if (items[i].tensor->is_sequence || items[i].tensor->dtype != dtype)
            return error_new(WEFT_INVALID, "expected the body to give tensors of one type");
    return tensor_sequence(runtime_store(runtime), dtype, items, count, &sequence->tensor);
}

/* `items` has `length` places for each output. */
static weft_error *map_items(runtime *runtime, const statement *statement, value *inputs,
                             value *outputs, value *items, size_t length)
{
    const block *body = statement->bodies[0];
    value *arguments = inputs + statement->input_count;
    for (size_t item = 0; item < length; item++) {
        for (size_t i = 0; i < body->input_count; i++)
            arguments[i] = value_share(inputs[i].tensor->is_sequence ? inputs[i].tensor->items[item]
                                                                     : inputs[i]);
        TRY(block_call(runtime, body, arguments, outputs));
        for (size_t i = 0; i < body->output_count; i++) {
            TRY(value_make_dense(runtime, &outputs[i]));
            items[i * length + item] = outputs[i];
            outputs[i] = (value){0};
        }
    }
    for (size_t i = 0; i < body->output_count; i++) {
        weft_dtype declared = body->source->outputs[i].declared.dtype;
        TRY(model_node_context(gather_items(runtime, items + i * length, length,
                                            declared ? declared : inputs[0].tensor->dtype,
                                            &outputs[i]),
                               statement->source));
    }
    return NULL;
}

static weft_error *run_sequence_map(runtime *runtime, const statement *statement, value *inputs,
                                    value *outputs)
{
    size_t length = 0;
    TRY(model_node_context(common_length(statement, inputs, &length), statement->source));
    size_t count = length * statement->output_count;
    value *items = values_create(runtime_store(runtime), count);
    if (!items)
        return error_no_memory();
    weft_error *error = map_items(runtime, statement, inputs, outputs, items, length);
    values_free(runtime_store(runtime), items, count);
    return error;
}

static weft_error *check_differentiable(const statement *statement, const tensor *tensor,
                                        const char *role)
{
    weft_error *error = tensor->is_sequence
                            ? error_new(WEFT_INVALID, "expected %s to be a tensor", role)
                            : gradient_check_type(tensor->dtype, role);
    return model_node_context(error, statement->source);
}

/* `outputs` has y, the gradients, and then the body's other outputs. */
static weft_error *differentiate(tape *tape, const statement *statement, value *inputs,
                                 value *outputs)
{
    runtime *runtime = tape->runtime;
    store *store = runtime_store(runtime);
    const block *body = statement->bodies[0];
    size_t count = statement->output_count - body->output_count;
    uint64_t first_id = tape_new_ids(tape, count);
    /* The body takes `inputs`, so the room after them keeps the variables' types and shapes. */
    value *variables = inputs + statement->input_count;
    for (size_t i = 0; i < count; i++) {
        const tensor *x = inputs[i].tensor;
        TRY(check_differentiable(statement, x, "a variable"));
        TRY(tensor_create(store, x->dtype, &x->shape, &variables[i].tensor));
        variables[i].sparse = inputs[i].sparse;
        inputs[i].ids.at[tape->level] = first_id + i;
    }
    TRY(block_call(runtime, body, inputs, outputs + count));
    outputs[0] = outputs[count];
    outputs[count] = (value){0};

    const tensor *y = outputs[0].tensor;
    TRY(check_differentiable(statement, y, "what is differentiated"));
    value ones = {0};
    if (!runtime_finds_shapes_only(runtime))
        TRY(builtin_fill(runtime, y->dtype, &y->shape, 1, &ones));
    TRY(tape_add(tape, tape_id_of(tape, &outputs[0].ids), ones));
    TRY(tape_backward(tape));
    for (size_t i = 0; i < count; i++) {
        const tensor *x = variables[i].tensor;
        outputs[i + 1] = runtime_finds_shapes_only(runtime) ? value_share(variables[i])
                                                            : tape_take(tape, first_id + i);
        if (!outputs[i + 1].tensor)
            TRY(builtin_fill(runtime, x->dtype, &x->shape, 0, &outputs[i + 1]));
        outputs[i + 1].sparse = variables[i].sparse;
    }
    return NULL;
}

static weft_error *run_gradient(runtime *runtime, const statement *statement, value *inputs,
                                value *outputs)
{
    tape tape;
    TRY(model_node_context(tape_begin(runtime, &tape), statement->source));
    weft_error *error = differentiate(&tape, statement, inputs, outputs);
    tape_end(&tape);
    return error;
}

weft_error *region_run(runtime *runtime, const statement *statement)
{
    static weft_error *(*const runners[])(struct runtime *, const struct statement *, value *,
                                          value *) = {[REGION_IF] = run_if,
                                                      [REGION_LOOP] = loop_run,
                                                      [REGION_SCAN] = loop_run,
                                                      [REGION_SEQUENCE_MAP] = run_sequence_map,
                                                      [REGION_GRADIENT] = run_gradient};
    /* A node may name fewer outputs than its body gives. */
    size_t input_room = 2 * statement->input_count;
    size_t count = input_room + statement->output_count + statement->bodies[0]->output_count;
    value *values = values_create(runtime_store(runtime), count);
    if (!values)
        return error_no_memory();
    weft_error *error = NULL;
    for (size_t i = 0; i < statement->input_count && !error; i++)
        error = model_node_context(frame_get(runtime, statement->inputs[i], &values[i]),
                                   statement->source);
    for (size_t i = statement->last_capture_count; i < statement->last_read_count; i++)
        frame_clear(runtime, &statement->last_reads[i], 1);
    if (!error)
        error = runners[statement->entry->region](runtime, statement, values, values + input_room);
    frame_clear(runtime, statement->last_reads, statement->last_capture_count);
    for (size_t i = 0; i < statement->output_count && !error; i++)
        error = frame_set(runtime, statement->outputs[i], value_share(values[input_room + i]));
    values_free(runtime_store(runtime), values, count);
    return error;
}
