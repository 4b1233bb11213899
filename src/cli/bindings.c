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

/* A model's inputs or its outputs, and the flag that names files for them. */
typedef struct side {
    const weft_model *model;
    const char *noun, *flag;
    size_t count;
    const weft_port *(*port)(const weft_model *model, size_t index);
    weft_error *(*load)(const char *path, const weft_port *port, weft_tensor *tensor);
    bool stays_wide;
} side;

static side inputs_of(const weft_model *model)
{
    return (side){model,          "input", "-i", weft_model_input_count(model), weft_model_input,
                  weft_tensor_map};
}

static side outputs_of(const weft_model *model)
{
    return (side){
        model,          "output", "--expect", weft_model_output_count(model), weft_model_output,
        weft_tensor_map};
}

static const weft_port *find_port(side side, const char *name)
{
    for (size_t i = 0; i < side.count; i++)
        if (!strcmp(side.port(side.model, i)->name, name))
            return side.port(side.model, i);
    return NULL;
}

const weft_port *find_input(const weft_model *model, const char *name)
{
    return find_port(inputs_of(model), name);
}

const weft_port *find_output(const weft_model *model, const char *name)
{
    return find_port(outputs_of(model), name);
}

/* The only port, or else the only one without a default; otherwise NULL. */
static const weft_port *sole_port(side side)
{
    const weft_port *sole = NULL;
    for (size_t i = 0; i < side.count; i++) {
        if (side.count > 1 && side.port(side.model, i)->has_default)
            continue;
        if (sole)
            return NULL;
        sole = side.port(side.model, i);
    }
    return sole;
}

/* The '=' between the name and the file, either of which may hold others; NULL for a bare file. */
static const char *find_separator(const char *word, side side)
{
    const char *separator = NULL;
    for (size_t i = 0; i < side.count; i++) {
        const char *name = side.port(side.model, i)->name;
        size_t length = strlen(name);
        if (!strncmp(word, name, length) && word[length] == '=' &&
            (!separator || word + length > separator))
            separator = word + length;
    }
    return separator || !access(word, F_OK) ? separator : strchr(word, '=');
}

static bool is_wider(weft_dtype given, weft_dtype wanted)
{
    if (given == wanted || weft_dtype_kind(given) != weft_dtype_kind(wanted))
        return false;
    return given == WEFT_FLOAT64 || given == weft_dtype_wide(wanted) ||
           (given == WEFT_INT64 && weft_dtype_size(given) > weft_dtype_size(wanted));
}

/* Takes `error`. */
static status report_on(side side, const char *name, weft_error *error)
{
    if (!error)
        return STATUS_OK;
    note("%s '%s': %s", side.noun, name, weft_error_text(error));
    weft_error_free(error);
    return STATUS_FAILED;
}

/* Moves the tensor's data into the list, narrowed if it is wider than its port. */
static status bind(bindings *bound, side side, const char *name, weft_tensor *tensor)
{
    if (bindings_find(bound, name))
        return fail(STATUS_USAGE, "%s '%s' is given twice", side.noun, name);
    const weft_port *port = find_port(side, name);
    weft_tensor *added = bindings_add(bound, name);
    bool narrows = port && is_wider(tensor->dtype, port->dtype);
    status status = STATUS_OK;
    if (narrows && !side.stays_wide) {
        status = report_on(side, name, weft_tensor_convert(tensor, port->dtype, added));
    } else {
        *added = *tensor;
        tensor->data = NULL;
    }
    if (narrows && !status)
        note("%s '%s': converted from %s to %s", side.noun, name, weft_dtype_name(tensor->dtype),
             weft_dtype_name(port->dtype));
    return status;
}

/* Binds each tensor under its own name; or, given a name, the one that has it or is alone. */
static status read_archive(bindings *bound, side side, const char *name, const char *path)
{
    weft_binding *tensors = NULL;
    size_t count = 0, before = bound->count;
    status status = report(weft_archive_load(path, &tensors, &count));
    for (size_t i = 0; i < count && !status; i++)
        if (!name || count == 1 || !strcmp(tensors[i].name, name))
            status = bind(bound, side, name ? name : tensors[i].name, &tensors[i].tensor);
    weft_archive_free(tensors, count);
    if (status || bound->count > before)
        return status;
    return name ? fail(STATUS_FAILED, "%s: there is no tensor named '%s'", path, name)
                : fail(STATUS_FAILED, "%s: the archive is empty", path);
}

static status read_named(bindings *bound, side side, const char *name, const char *path)
{
    if (!*path)
        return fail(STATUS_USAGE, "%s '%s': no file is named after the '='", side.noun, name);
    if (weft_is_archive(path))
        return read_archive(bound, side, name, path);
    weft_tensor tensor = {0};
    status status = report_on(side, name, side.load(path, find_port(side, name), &tensor));
    if (!status)
        status = bind(bound, side, name, &tensor);
    weft_tensor_free(&tensor);
    return status;
}

static status read_words(bindings *bound, side side, const word_list *given)
{
    status status = STATUS_OK;
    for (size_t i = 0; i < given->count && !status; i++) {
        const char *word = given->words[i];
        const char *separator = find_separator(word, side);
        const weft_port *sole = separator ? NULL : sole_port(side);
        if (separator) {
            char *name = must_have(strndup(word, (size_t)(separator - word)));
            status = read_named(bound, side, name, separator + 1);
            free(name);
        } else if (weft_is_archive(word)) {
            status = read_archive(bound, side, NULL, word);
        } else if (sole) {
            status = read_named(bound, side, sole->name, word);
        } else {
            status = fail(STATUS_USAGE, "%s %s: expected NAME=FILE, as the model has %zu %ss",
                          side.flag, word, side.count, side.noun);
        }
    }
    return status;
}

status bindings_read_inputs(bindings *inputs, const arguments *arguments, const weft_model *model)
{
    side side = inputs_of(model);
    side.load = weft_tensor_load_for;
    return read_words(inputs, side, &arguments->flags[FLAG_INPUT]);
}

status bindings_map_inputs(bindings *inputs, const arguments *arguments, const weft_model *model)
{
    return read_words(inputs, inputs_of(model), &arguments->flags[FLAG_INPUT]);
}

status bindings_map_rows(bindings *inputs, const arguments *arguments, flag_id flag,
                         const weft_model *model)
{
    side side = inputs_of(model);
    side.flag = flag == FLAG_INPUT ? side.flag : "--validation";
    side.stays_wide = true;
    return read_words(inputs, side, &arguments->flags[flag]);
}

status bindings_read_expected(bindings *expected, const arguments *arguments,
                              const weft_model *model)
{
    status status = read_words(expected, outputs_of(model), &arguments->flags[FLAG_EXPECT]);
    for (size_t i = 0; i < expected->count && !status; i++)
        if (!find_output(model, expected->items[i].name))
            status =
                fail(STATUS_FAILED, "--expect: no output is named '%s'", expected->items[i].name);
    return status;
}
