#include "src/session/feed.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "sched/exec/residence.h"
#include "src/io/sparse.h"
#include "src/io/tensor.h"
#include "src/session/sparse_ports.h"

weft_error *port_index_build(port_index *index, const char *side, const model_port *ports,
                             size_t count)
{
    *index = (port_index){side, ports, count};
    for (size_t i = count; i-- > 0;)
        if (!table_put(&index->by_name, digest_of_text(ports[i].declared.name), (void *)&ports[i]))
            return error_no_memory();
    return NULL;
}

/* Text that is cut short with "..." when it grows too long. */
typedef struct line {
    char text[400];
} line;

static void PRINTF_LIKE(2) append(line *line, const char *format, ...)
{
    size_t used = strlen(line->text);
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line->text + used, sizeof line->text - used, format, arguments);
    va_end(arguments);
    if (used + (size_t)length >= sizeof line->text)
        memcpy(line->text + sizeof line->text - sizeof "...", "...", sizeof "...");
}

weft_error *port_index_find(const port_index *index, const char *name, size_t *place)
{
    const model_port *port = name ? table_get(&index->by_name, digest_of_text(name)) : NULL;
    if (port) {
        *place = (size_t)(port - index->ports);
        return NULL;
    }
    line known = {""};
    for (size_t i = 0; i < index->count; i++)
        if (!index->ports[i].declared.has_default)
            append(&known, "%s'%s'", *known.text ? ", " : "", index->ports[i].declared.name);
    return error_new(WEFT_INVALID, "no %s is named '%s': expected %s", index->side,
                     name ? name : "", *known.text ? known.text : "none");
}

static line declared_shape(const weft_port *port)
{
    line line = {"["};
    for (int axis = 0; axis < port->shape.rank; axis++) {
        append(&line, "%s", axis ? "," : "");
        if (port->shape.dims[axis] >= 0)
            append(&line, "%" PRId64, port->shape.dims[axis]);
        else
            append(&line, "%s", port->symbols[axis] ? port->symbols[axis] : "?");
    }
    append(&line, "]");
    return line;
}

weft_error *port_check(const model_port *port, const weft_tensor *tensor)
{
    const weft_port *declared = &port->declared;
    if (declared->dtype && declared->dtype != tensor->dtype)
        return error_new(WEFT_INVALID, "wrong type: expected %s, got %s",
                         weft_dtype_name(declared->dtype), weft_dtype_name(tensor->dtype));
    if (port->is_shape_hint)
        return NULL;
    bool fits = declared->shape.rank < 0 || declared->shape.rank == tensor->shape.rank;
    for (int axis = 0; axis < declared->shape.rank && fits; axis++)
        fits = declared->shape.dims[axis] < 0 ||
               declared->shape.dims[axis] == tensor->shape.dims[axis];
    return fits ? NULL
                : error_new(WEFT_INVALID, "wrong shape: expected %s, got %s",
                            declared_shape(declared).text, shape_text(&tensor->shape).text);
}

static weft_error *check_for_nan(const weft_tensor *tensor)
{
    for (int64_t i = 0, count = weft_tensor_count(tensor); i < count; i++)
        if (isnan(weft_tensor_get(tensor, i)))
            return error_new(WEFT_NUMERIC, "element %" PRId64 " is a NaN", i);
    return NULL;
}

/* The texts are copied into the runtime's string pool. A cached stage's guards compare
 * pointers, so they would miss a change in the caller's own memory. */
static weft_error *take_strings(runtime *runtime, const weft_tensor *given, tensor **taken)
{
    TRY(tensor_from(runtime_store(runtime), WEFT_STRING, &given->shape, given->data, taken));
    return strings_intern(&runtime->strings, (const char **)(void *)(*taken)->data,
                          (size_t)weft_tensor_count(given))
               ? NULL
               : error_no_memory();
}

static weft_error *take_resident(runtime *runtime, const model_port *port, const resident *given,
                                 tensor **taken)
{
    if (!given)
        return error_new(WEFT_INVALID, "the tensor has no data");
    TRY(port_check(port, &(weft_tensor){given->dtype, given->shape}));
    runtime->has_residents = true;
    return runtime->is_dry
               ? tensor_create(runtime_store(runtime), given->dtype, &given->shape, taken)
               : residence_feed(&runtime->executor, given, taken);
}

/* This and take_sequence set `*taken` to a reference, which the caller drops even after an
 * error. */
static weft_error *take_tensor(runtime *runtime, const model_port *port, const weft_tensor *given,
                               tensor **taken)
{
    if (given->dtype == WEFT_SEQUENCE || given->dtype == WEFT_NONE)
        return error_new(WEFT_INVALID, "expected a tensor, got %s",
                         given->dtype == WEFT_NONE ? "none" : "a sequence");
    if (given->dtype == WEFT_RESIDENT)
        return take_resident(runtime, port, given->data, taken);
    bool is_shape_only = runtime->is_dry && !given->data;
    TRY(is_shape_only ? tensor_check_layout(given) : tensor_check(given));
    TRY(port_check(port, given));
    if ((uintptr_t)given->data % weft_dtype_size(given->dtype))
        return error_new(WEFT_INVALID, "its data is not aligned for %s",
                         weft_dtype_name(given->dtype));
    if (is_shape_only)
        return tensor_create(runtime_store(runtime), given->dtype, &given->shape, taken);
    if (runtime->options.stop_on_nan)
        TRY(check_for_nan(given));
    return given->dtype == WEFT_STRING ? take_strings(runtime, given, taken)
                                       : tensor_borrow(runtime_store(runtime), given, taken);
}

static weft_error *take_sequence(runtime *runtime, const model_port *port, const weft_tensor *given,
                                 tensor **taken)
{
    if (given->dtype != WEFT_SEQUENCE)
        return error_new(WEFT_INVALID, "expected a sequence, got %s",
                         weft_dtype_name(given->dtype));
    TRY(value_check(given));
    const weft_tensor *tensors = given->data;
    size_t count = (size_t)weft_tensor_count(given);
    value *items = memory_zeroed(count, sizeof *items);
    if (!items)
        return error_no_memory();
    /* ONNX's test cases declare one shape for items that differ, so only the type is checked. */
    model_port any_shape = *port;
    any_shape.declared.shape.rank = -1;
    weft_error *error = NULL;
    for (size_t i = 0; i < count && !error; i++)
        error = error_context(take_tensor(runtime, &any_shape, &tensors[i], &items[i].tensor),
                              "item %zu", i);
    if (!error)
        error =
            tensor_sequence(runtime_store(runtime), count ? tensors[0].dtype : port->declared.dtype,
                            items, count, taken);
    values_clear(runtime_store(runtime), items, count);
    memory_free(items);
    return error;
}

static weft_error *take_sparse(runtime *runtime, const model_port *port, size_t place,
                               const weft_tensor *given, value *taken)
{
    TRY(sparse_check(given));
    const weft_tensor *values = tensor_elements(given);
    TRY(port_check(port, &(weft_tensor){values->dtype, given->shape}));
    TRY(runtime->options.stop_on_nan ? check_for_nan(values) : NULL);
    return sparse_feed(runtime, place, given, taken);
}

static weft_error *feed(runtime *runtime, const model_port *port, size_t place,
                        const weft_tensor *given)
{
    size_t slot = runtime->program->main->inputs[place];
    if (runtime->frame[slot].value.tensor)
        return error_new(WEFT_INVALID, "given twice");
    if (port->kind == VALUE_OTHER)
        return error_new(WEFT_UNSUPPORTED,
                         "only tensors, sequences of them and optionals can be fed");
    value fed = {0};
    weft_error *error =
        given->dtype == WEFT_NONE && port->declared.is_optional
            ? tensor_sequence(runtime_store(runtime), WEFT_UNDEFINED, NULL, 0, &fed.tensor)
        : port->declared.is_sequence  ? take_sequence(runtime, port, given, &fed.tensor)
        : given->dtype == WEFT_SPARSE ? take_sparse(runtime, port, place, given, &fed)
                                      : take_tensor(runtime, port, given, &fed.tensor);
    if (!error)
        return frame_set(runtime, slot, fed);
    values_clear(runtime_store(runtime), &fed, 1);
    return error;
}

static weft_error *feed_run_key(runtime *runtime)
{
    value fed = {0};
    const int64_t *chosen = runtime->options.run_number;
    int64_t key[RUN_KEY_LENGTH] = {[RUN_KEY_NUMBER] = chosen ? *chosen : runtime->run_number,
                                   [RUN_KEY_SEED] = runtime->options.seed};
    TRY(tensor_from(runtime_store(runtime), WEFT_INT64, SHAPE(RUN_KEY_LENGTH), key, &fed.tensor));
    return frame_set(runtime, runtime->program->run_key, fed);
}

weft_error *feed_inputs(runtime *runtime, const port_index *index, const weft_binding *inputs,
                        size_t count)
{
    const size_t *slots = runtime->program->main->inputs;
    for (size_t i = 0; i < count; i++) {
        size_t place = 0;
        TRY(port_index_find(index, inputs[i].name, &place));
        TRY(error_context(feed(runtime, &index->ports[place], place, &inputs[i].tensor),
                          "input '%s'", inputs[i].name));
    }
    for (size_t i = 0; i < index->count; i++) {
        const weft_port *port = &index->ports[i].declared;
        if (runtime->frame[slots[i]].value.tensor || runtime->program->slots[slots[i]].stored)
            continue;
        if (!port->is_optional)
            return error_new(WEFT_INVALID, "input '%s' is missing: expected %s %s", port->name,
                             port->dtype ? weft_dtype_name(port->dtype) : "a tensor",
                             port->shape.rank < 0 ? "of any shape" : declared_shape(port).text);
        TRY(feed(runtime, &index->ports[i], i, &(weft_tensor){WEFT_NONE}));
    }
    TRY(runtime->program->run_key ? feed_run_key(runtime) : NULL);
    return runtime_begin(runtime);
}

static const weft_port *declared_port(const port_index *index, const weft_binding *input)
{
    const model_port *port = table_get(&index->by_name, digest_of_text(input->name));
    return &port->declared;
}

/* The length of the input's first axis that has this symbol, or -1. */
static int64_t length_named(const port_index *index, const weft_binding *input, const char *symbol)
{
    const weft_port *port = declared_port(index, input);
    for (int axis = 0; axis < port->shape.rank; axis++)
        if (port->symbols[axis] && !strcmp(port->symbols[axis], symbol))
            return input->tensor.shape.dims[axis];
    return -1;
}

/* If the input gives a named dimension another length than an earlier input did, adds that to the
 * error and returns true. `seen` maps each name to the first input that used it. */
static bool explain_symbol(const port_index *index, const weft_binding *input, table *seen,
                           weft_error **error)
{
    const weft_port *port = declared_port(index, input);
    for (int axis = 0; axis < port->shape.rank; axis++) {
        const char *symbol = port->symbols[axis];
        const weft_binding *first = symbol ? table_get(seen, digest_of_text(symbol)) : input;
        if (!first && !table_put(seen, digest_of_text(symbol), (void *)input))
            return false;
        int64_t length = first && symbol ? length_named(index, first, symbol) : -1;
        if (length < 0 || length == input->tensor.shape.dims[axis])
            continue;
        *error = error_context(*error,
                               "input '%s': expected %s, where '%s' has %s = %" PRId64 ", got %s",
                               input->name, declared_shape(port).text, first->name, symbol, length,
                               shape_text(&input->tensor.shape).text);
        return true;
    }
    return false;
}

weft_error *feed_explain(const port_index *index, const weft_binding *inputs, size_t count,
                         weft_error *error)
{
    table seen = {0};
    bool is_done = weft_error_code(error) != WEFT_INVALID;
    for (size_t i = 0; i < count && !is_done; i++)
        is_done = explain_symbol(index, &inputs[i], &seen, &error);
    table_free(&seen);
    return error;
}
