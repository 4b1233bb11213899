#include "src/cli/shapes.h"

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

/* The length of a named dimension in the inputs so far: -1 if none has it, and -2 if the model has
 * no such name. */
static int64_t symbol_length(const char *symbol, const bindings *inputs, const weft_model *model)
{
    int64_t length = -2;
    for (size_t i = 0; i < weft_model_input_count(model) && length < 0; i++) {
        const weft_port *port = weft_model_input(model, i);
        const weft_tensor *known = bindings_find(inputs, port->name);
        for (int axis = 0; axis < port->shape.rank && length < 0; axis++)
            if (port->symbols[axis] && !strcmp(port->symbols[axis], symbol))
                length = known && axis < known->shape.rank ? known->shape.dims[axis] : -1;
    }
    return length;
}

/* A named dimension is kept in `symbols`, as a shape of one axis. */
static status add_given(const char *name, const weft_shape *shape, bindings *inputs,
                        bindings *symbols, const weft_model *model)
{
    const weft_port *port = find_input(model, name);
    if (!port && symbol_length(name, inputs, model) < -1)
        return fail(STATUS_FAILED, "--shape: no input or dimension is named '%s'", name);
    if (!port && shape->rank != 1)
        return fail(STATUS_USAGE, "--shape: expected one length for the dimension '%s'", name);
    if (bindings_find(port ? inputs : symbols, name))
        return fail(STATUS_USAGE, "--shape: '%s' is given twice", name);
    *bindings_add(port ? inputs : symbols, name) =
        (weft_tensor){port ? port->dtype : WEFT_UNDEFINED, *shape};
    return STATUS_OK;
}

static status add_declared(const weft_port *port, bindings *inputs, const bindings *symbols,
                           const weft_model *model)
{
    weft_shape shape = port->shape;
    bool is_known = shape.rank >= 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        const char *symbol = shape.dims[axis] < 0 ? port->symbols[axis] : NULL;
        const weft_tensor *given = symbol ? bindings_find(symbols, symbol) : NULL;
        if (symbol)
            shape.dims[axis] = given ? given->shape.dims[0] : symbol_length(symbol, inputs, model);
        is_known &= shape.dims[axis] >= 0;
    }
    if (is_known) {
        *bindings_add(inputs, port->name) = (weft_tensor){port->dtype, shape};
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
    bindings symbols = {0};
    status status = STATUS_OK;
    for (size_t i = 0; i < given->count && !status; i++) {
        const char *word = given->words[i];
        const char *separator = strrchr(word, '=');
        weft_shape shape;
        if (separator && parse_shape(separator + 1, &shape)) {
            char *name = must_have(strndup(word, (size_t)(separator - word)));
            status = add_given(name, &shape, inputs, &symbols, model);
            free(name);
        } else {
            status = fail(STATUS_USAGE, "--shape: expected NAME=2x3, got '%s'", word);
        }
    }
    for (size_t i = 0; i < weft_model_input_count(model) && !status; i++) {
        const weft_port *port = weft_model_input(model, i);
        if (!port->has_default && !bindings_find(inputs, port->name))
            status = add_declared(port, inputs, &symbols, model);
    }
    bindings_free(&symbols);
    return status;
}
