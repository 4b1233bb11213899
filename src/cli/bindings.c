#include "src/cli/bindings.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "src/cli/names.h"

weft_tensor *bindings_add(bindings *bindings, const char *name)
{
    if (bindings->count == bindings->capacity) {
        bindings->capacity = 2 * bindings->capacity + 1;
        bindings->items =
            must_have(reallocarray(bindings->items, bindings->capacity, sizeof *bindings->items));
    }
    weft_binding *added = &bindings->items[bindings->count++];
    *added = (weft_binding){must_have(strdup(name))};
    return &added->tensor;
}

weft_tensor *bindings_find(const bindings *bindings, const char *name)
{
    for (size_t i = 0; i < bindings->count; i++)
        if (!strcmp(bindings->items[i].name, name))
            return &bindings->items[i].tensor;
    return NULL;
}

void bindings_free(bindings *bindings)
{
    for (size_t i = 0; i < bindings->count; i++) {
        free((char *)bindings->items[i].name);
        weft_tensor_free(&bindings->items[i].tensor);
    }
    free(bindings->items);
    *bindings = (struct bindings){0};
}

void bindings_add_outputs(bindings *outputs, const weft_model *model)
{
    json_t *seen = names_create();
    for (size_t i = 0; i < weft_model_output_count(model); i++) {
        const char *name = weft_model_output(model, i)->name;
        if (!names_get(seen, name))
            bindings_add(outputs, name);
        names_set(seen, name, 1);
    }
    json_decref(seen);
}

weft_error *bindings_run(weft_session *session, const bindings *inputs, bindings *outputs)
{
    return weft_session_run(session, inputs->items, inputs->count, outputs->items, outputs->count);
}

const weft_port *find_input(const weft_model *model, const char *name)
{
    for (size_t i = 0; i < weft_model_input_count(model); i++)
        if (!strcmp(weft_model_input(model, i)->name, name))
            return weft_model_input(model, i);
    return NULL;
}

/* The model's only input, or else the only one without a default; otherwise NULL. */
static const weft_port *sole_input(const weft_model *model)
{
    size_t count = weft_model_input_count(model);
    const weft_port *sole = NULL;
    for (size_t i = 0; i < count; i++) {
        if (count > 1 && weft_model_input(model, i)->has_default)
            continue;
        if (sole)
            return NULL;
        sole = weft_model_input(model, i);
    }
    return sole;
}

/* The '=' between the name and the file, either of which may hold others; NULL for a bare file. */
static const char *find_separator(const char *word, const weft_model *model)
{
    const char *separator = NULL;
    for (size_t i = 0; i < weft_model_input_count(model); i++) {
        const char *name = weft_model_input(model, i)->name;
        size_t length = strlen(name);
        if (!strncmp(word, name, length) && word[length] == '=' &&
            (!separator || word + length > separator))
            separator = word + length;
    }
    return separator || !access(word, F_OK) ? separator : strchr(word, '=');
}

static bool is_wider(weft_dtype given, weft_dtype wanted)
{
    return (given == WEFT_FLOAT64 || given == WEFT_INT64) &&
           weft_dtype_kind(given) == weft_dtype_kind(wanted) &&
           weft_dtype_size(given) > weft_dtype_size(wanted);
}

static weft_error *load_for_port(const char *path, const weft_port *port, weft_tensor *tensor)
{
    weft_error *error = weft_tensor_load(path, tensor);
    if (error || !port || !is_wider(tensor->dtype, port->dtype))
        return error;
    weft_tensor narrow = {0};
    error = weft_tensor_convert(tensor, port->dtype, &narrow);
    if (error)
        return error;
    note("input '%s': converted from %s to %s", port->name, weft_dtype_name(tensor->dtype),
         weft_dtype_name(port->dtype));
    weft_tensor_free(tensor);
    *tensor = narrow;
    return NULL;
}

static status read_input(bindings *inputs, const char *name, const char *path,
                         const weft_model *model)
{
    if (bindings_find(inputs, name))
        return fail(STATUS_USAGE, "input '%s' is given twice", name);
    if (!*path)
        return fail(STATUS_USAGE, "input '%s': no file is named after the '='", name);
    weft_error *error = load_for_port(path, find_input(model, name), bindings_add(inputs, name));
    if (!error)
        return STATUS_OK;
    note("input '%s': %s", name, weft_error_text(error));
    weft_error_free(error);
    return STATUS_FAILED;
}

status bindings_read_inputs(bindings *inputs, const arguments *arguments, const weft_model *model)
{
    const word_list *given = &arguments->flags[FLAG_INPUT];
    status status = STATUS_OK;
    for (size_t i = 0; i < given->count && !status; i++) {
        const char *word = given->words[i];
        const char *separator = find_separator(word, model);
        const weft_port *sole = separator ? NULL : sole_input(model);
        if (separator) {
            char *name = must_have(strndup(word, (size_t)(separator - word)));
            status = read_input(inputs, name, separator + 1, model);
            free(name);
        } else if (sole) {
            status = read_input(inputs, sole->name, word, model);
        } else {
            status = fail(STATUS_USAGE, "-i %s: expected NAME=FILE, as the model has %zu inputs",
                          word, weft_model_input_count(model));
        }
    }
    return status;
}
