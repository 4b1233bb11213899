#include "src/cli/common/shapes.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool parse_shape(const char *text, weft_shape *shape)
{
    for (*shape = (weft_shape){0}; *text; shape->rank++) {
        if (shape->rank && *text++ != 'x')
            return false;
        if (shape->rank == WEFT_MAX_RANK || !isdigit((unsigned char)*text))
            return false;
        char *end = NULL;
        errno = 0;
        shape->dims[shape->rank] = strtoll(text, &end, 10);
        if (errno)
            return false;
        text = end;
    }
    return true;
}

/* The inputs so far, and the lengths of the model's named dimensions, as shapes of one axis. */
typedef struct shaping {
    bindings *inputs;
    ports_by_name ports;
    bindings symbols; /* of rank 0 until the length is known */
} shaping;

/* Lists a port's named dimensions. Those with no length yet take it from `shape`, if not NULL. */
static void learn_symbols(shaping *shaping, const weft_port *port, const weft_shape *shape)
{
    for (int axis = 0; axis < port->shape.rank; axis++) {
        const char *name = port->symbols[axis];
        if (!name)
            continue;
        weft_tensor *symbol = bindings_find(&shaping->symbols, name);
        symbol = symbol ? symbol : bindings_add(&shaping->symbols, name);
        if (!symbol->shape.rank && shape && axis < shape->rank)
            symbol->shape = (weft_shape){1, {shape->dims[axis]}};
    }
}

static status add_given(shaping *shaping, const char *name, const weft_shape *shape)
{
    const weft_port *port = ports_find(&shaping->ports, name);
    weft_tensor *symbol = bindings_find(&shaping->symbols, name);
    if (!port && !symbol)
        return fail(STATUS_FAILED, "--shape: no input or dimension is named '%s'", name);
    if (!port && shape->rank != 1)
        return fail(STATUS_USAGE, "--shape: expected one length for the dimension '%s'", name);
    if (port ? bindings_find(shaping->inputs, name) != NULL : symbol->shape.rank > 0)
        return fail(STATUS_USAGE, "--shape: '%s' is given twice", name);
    if (port)
        *bindings_add(shaping->inputs, name) = (weft_tensor){port->dtype, *shape};
    else
        symbol->shape = *shape;
    return STATUS_OK;
}

static status read_word(shaping *shaping, const char *word)
{
    const char *separator = strrchr(word, '=');
    weft_shape shape;
    if (!separator || !parse_shape(separator + 1, &shape))
        return fail(STATUS_USAGE, "--shape: expected NAME=2x3, got '%s'", word);
    char *name = must_have(strndup(word, (size_t)(separator - word)));
    status status = add_given(shaping, name, &shape);
    free(name);
    return status;
}

static status add_declared(const shaping *shaping, const weft_port *port)
{
    weft_shape shape = port->shape;
    bool is_known = shape.rank >= 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        const char *name = shape.dims[axis] < 0 ? port->symbols[axis] : NULL;
        const weft_tensor *symbol = name ? bindings_find(&shaping->symbols, name) : NULL;
        if (symbol && symbol->shape.rank)
            shape.dims[axis] = symbol->shape.dims[0];
        is_known &= shape.dims[axis] >= 0;
    }
    if (is_known) {
        *bindings_add(shaping->inputs, port->name) = (weft_tensor){port->dtype, shape};
        return STATUS_OK;
    }
    char *declared = text_of_port(port);
    note("input '%s' is %s: give its shape, as in --shape %s=2x3", port->name, declared,
         port->name);
    free(declared);
    return STATUS_FAILED;
}

status shapes_add_inputs(bindings *inputs, const arguments *arguments, const weft_model *model)
{
    const word_list *given = &arguments->flags[FLAG_SHAPE];
    size_t count = weft_model_input_count(model);
    shaping shaping = {inputs, inputs_by_name(model)};
    for (size_t i = 0; i < count; i++)
        learn_symbols(&shaping, weft_model_input(model, i), NULL);
    status status = STATUS_OK;
    for (size_t i = 0; i < given->count && !status; i++)
        status = read_word(&shaping, given->words[i]);
    for (size_t i = 0; i < count; i++) {
        const weft_tensor *known = bindings_find(inputs, weft_model_input(model, i)->name);
        learn_symbols(&shaping, weft_model_input(model, i), known ? &known->shape : NULL);
    }
    for (size_t i = 0; i < count && !status; i++) {
        const weft_port *port = weft_model_input(model, i);
        if (!port->has_default && !bindings_find(inputs, port->name))
            status = add_declared(&shaping, port);
    }
    bindings_free(&shaping.symbols);
    ports_free(&shaping.ports);
    return status;
}
