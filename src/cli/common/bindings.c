#include "src/cli/common/bindings.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

weft_tensor *bindings_add(bindings *bindings, const char *name)
{
    if (!bindings->items || bindings->count == bindings->capacity) {
        bindings->capacity = 2 * bindings->capacity + 1;
        bindings->items =
            must_have(reallocarray(bindings->items, bindings->capacity, sizeof *bindings->items));
    }
    weft_binding *added = &bindings->items[bindings->count++];
    *added = (weft_binding){must_have(strdup(name))};
    bindings->numbers = bindings->numbers ? bindings->numbers : names_create();
    if (!names_get(bindings->numbers, name))
        names_set(bindings->numbers, name, bindings->count);
    return &added->tensor;
}

weft_tensor *bindings_find(const bindings *bindings, const char *name)
{
    size_t number = names_get(bindings->numbers, name);
    return number ? &bindings->items[number - 1].tensor : NULL;
}

void bindings_free(bindings *bindings)
{
    for (size_t i = 0; i < bindings->count; i++) {
        free((char *)bindings->items[i].name);
        weft_tensor_free(&bindings->items[i].tensor);
    }
    free(bindings->items);
    json_decref(bindings->numbers);
    *bindings = (struct bindings){0};
}

void bindings_add_outputs(bindings *outputs, const weft_model *model)
{
    for (size_t i = 0; i < weft_model_output_count(model); i++)
        if (!bindings_find(outputs, weft_model_output(model, i)->name))
            bindings_add(outputs, weft_model_output(model, i)->name);
}

weft_error *bindings_run(weft_session *session, const bindings *inputs, bindings *outputs)
{
    return weft_session_run(session, inputs->items, inputs->count, outputs->items, outputs->count);
}

/* Ports */

static ports_by_name index_ports(const weft_model *model, size_t count,
                                 const weft_port *(*at)(const weft_model *model, size_t index))
{
    json_t *numbers = names_create();
    for (size_t i = count; i > 0; i--)
        names_set(numbers, at(model, i - 1)->name, i);
    return (ports_by_name){model, count, at, numbers};
}

ports_by_name inputs_by_name(const weft_model *model)
{
    return index_ports(model, weft_model_input_count(model), weft_model_input);
}

static ports_by_name outputs_by_name(const weft_model *model)
{
    return index_ports(model, weft_model_output_count(model), weft_model_output);
}

const weft_port *ports_find(const ports_by_name *ports, const char *name)
{
    size_t number = names_get(ports->numbers, name);
    return number ? ports->at(ports->model, number - 1) : NULL;
}

void ports_free(ports_by_name *ports)
{
    json_decref(ports->numbers);
}

const weft_port **bindings_output_ports(const bindings *outputs, const weft_model *model)
{
    const weft_port **ports = allocate(outputs->count, sizeof(weft_port *));
    ports_by_name all = outputs_by_name(model);
    for (size_t i = 0; i < outputs->count; i++)
        ports[i] = ports_find(&all, outputs->items[i].name);
    ports_free(&all);
    return ports;
}

/* The only port, or else the only one without a default; otherwise NULL. */
static const weft_port *sole_port(const ports_by_name *ports)
{
    const weft_port *sole = NULL;
    for (size_t i = 0; i < ports->count; i++) {
        if (ports->count > 1 && ports->at(ports->model, i)->has_default)
            continue;
        if (sole)
            return NULL;
        sole = ports->at(ports->model, i);
    }
    return sole;
}

/* Reading the files of a flag */

typedef struct reader {
    bindings *bound;
    const arguments *arguments;
    flag_id flag;
    weft_error *(*load)(const char *path, const weft_port *port, weft_tensor *tensor);
    bool keeps_types;
    ports_by_name ports;
} reader;

static const char *noun_of(const reader *reader)
{
    return reader->flag == FLAG_EXPECT ? "output" : "input";
}

static ports_by_name ports_of_flag(flag_id flag, const weft_model *model)
{
    return flag == FLAG_EXPECT ? outputs_by_name(model) : inputs_by_name(model);
}

/* Where the file starts in NAME=FILE, of which either part may hold an '='; 0 for a bare file. */
static size_t file_offset(const char *word, const ports_by_name *ports)
{
    char *name = text_format("%s", word);
    size_t offset = 0;
    for (char *end; !offset && (end = strrchr(name, '='));) {
        *end = '\0';
        offset = ports_find(ports, name) ? strlen(name) + 1 : 0;
    }
    free(name);
    size_t first = strcspn(word, "=");
    return offset || !word[first] || !access(word, F_OK) ? offset : first + 1;
}

word_list bindings_files(const arguments *arguments, flag_id flag, const weft_model *model)
{
    const word_list *given = &arguments->flags[flag];
    word_list files = {allocate(given->count + 1, sizeof(char *)), given->count};
    ports_by_name ports = ports_of_flag(flag, model);
    for (size_t i = 0; i < given->count; i++)
        files.words[i] = given->words[i] + file_offset(given->words[i], &ports);
    ports_free(&ports);
    return files;
}

/* Reports and frees an error or NULL, with the name of the input or output in front. */
static status report_on(const reader *reader, const char *name, weft_error *error)
{
    if (!error)
        return STATUS_OK;
    note("%s '%s': %s", noun_of(reader), name, weft_error_text(error));
    weft_error_free(error);
    return STATUS_FAILED;
}

/* Moves the tensor's data into the list, in its port's type if that is of the same kind. */
static status bind(const reader *reader, const char *name, weft_tensor *tensor)
{
    if (bindings_find(reader->bound, name))
        return fail(STATUS_USAGE, "%s '%s' is given twice", noun_of(reader), name);
    const weft_port *port = ports_find(&reader->ports, name);
    weft_dtype given = elements_of(tensor)->dtype, wanted = port ? port->dtype : given;
    if (tensor->dtype == WEFT_UINT16 && wanted == WEFT_BFLOAT16) {
        if (!flag_value(reader->arguments, FLAG_BFLOAT16_BITS))
            return fail(STATUS_FAILED,
                        "%s '%s': expected bfloat16, got uint16; if those are its bits, give "
                        "--bfloat16-bits",
                        noun_of(reader), name);
        given = tensor->dtype = wanted;
    }
    weft_tensor *added = bindings_add(reader->bound, name);
    weft_kind kind = weft_dtype_kind(wanted);
    bool converts = given != wanted && kind != WEFT_KIND_OTHER && kind == weft_dtype_kind(given);
    status status = STATUS_OK;
    if (converts && !reader->keeps_types) {
        status = report_on(reader, name, weft_tensor_convert(tensor, wanted, added));
    } else {
        *added = *tensor;
        tensor->data = NULL;
    }
    if (converts && !status)
        note("%s '%s': converted from %s to %s", noun_of(reader), name, weft_dtype_name(given),
             weft_dtype_name(wanted));
    return status;
}

static bool has_port(const char *name, void *ports)
{
    return ports_find(ports, name);
}

static bool has_no_port(const char *name, void *ports)
{
    return !ports_find(ports, name);
}

static bool is_named(const char *name, void *wanted)
{
    return !strcmp(name, wanted);
}

/* Lists the tensors of an archive that were not read, or gives NULL. The caller frees the text. */
static char *text_of_unread(const weft_binding *tensors, size_t count)
{
    enum { MOST_NAMED = 5 };
    char *text = NULL;
    size_t unread = 0;
    for (size_t i = 0; i < count; i++)
        if (!tensors[i].tensor.dtype && unread++ < MOST_NAMED)
            text_append(&text, "%s'%s'", text ? ", " : "", tensors[i].name);
    if (unread > MOST_NAMED)
        text_append(&text, " and %zu more", unread - MOST_NAMED);
    return text;
}

/* Binds each tensor of an archive under its own name. -i skips those that no input needs. --expect
 * skips only those named like inputs, so that a misspelt output is an error. */
static status read_archive(const reader *reader, const char *path)
{
    bool expects = reader->flag == FLAG_EXPECT;
    ports_by_name inputs = inputs_by_name(reader->ports.model);
    weft_binding *tensors = NULL;
    size_t count = 0, before = reader->bound->count;
    for (size_t i = 0; i < reader->ports.count && expects; i++)
        (void)json_object_del(inputs.numbers, reader->ports.at(inputs.model, i)->name);
    status status = report(
        weft_archive_select(path, expects ? has_no_port : has_port, &inputs, &tensors, &count));
    for (size_t i = 0; i < count && !status; i++)
        if (tensors[i].tensor.dtype)
            status = bind(reader, tensors[i].name, &tensors[i].tensor);
    char *unread = text_of_unread(tensors, count);
    if (!status && !count)
        status = fail(STATUS_FAILED, "%s: the archive is empty", path);
    else if (!status && reader->bound->count == before)
        status = fail(STATUS_FAILED, "%s: it holds %s, and the model has no such %s", path, unread,
                      noun_of(reader));
    else if (!status && unread && !expects)
        note("%s: no input needs %s", path, unread);
    free(unread);
    weft_archive_free(tensors, count);
    ports_free(&inputs);
    return status;
}

/* Takes the archive's tensor that has the name, or else its only one. */
static weft_error *load_member(const char *path, const char *name, weft_tensor *tensor)
{
    weft_binding *tensors = NULL;
    size_t count = 0;
    weft_error *error = weft_archive_select(path, is_named, (void *)name, &tensors, &count);
    if (count == 1 && !tensors[0].tensor.dtype) {
        weft_archive_free(tensors, count);
        error = weft_archive_load(path, &tensors, &count);
    }
    for (size_t i = 0; i < count && !tensor->dtype; i++) {
        *tensor = tensors[i].tensor;
        tensors[i].tensor.data = NULL;
    }
    weft_archive_free(tensors, count);
    return error || tensor->dtype
               ? error
               : weft_error_create(WEFT_INVALID, "%s: there is no tensor named '%s'", path, name);
}

static bool is_archive(const char *path)
{
    return weft_is_archive(path) && !weft_is_sparse_file(path);
}

static status read_named(const reader *reader, const char *name, const char *path)
{
    if (!*path)
        return fail(STATUS_USAGE, "%s '%s': no file is named after the '='", noun_of(reader), name);
    weft_tensor tensor = {0};
    status status = is_archive(path)
                        ? report(load_member(path, name, &tensor))
                        : report_on(reader, name,
                                    reader->load(path, ports_find(&reader->ports, name), &tensor));
    if (!status)
        status = bind(reader, name, &tensor);
    weft_tensor_free(&tensor);
    return status;
}

static status read_word(const reader *reader, const char *word)
{
    size_t offset = file_offset(word, &reader->ports);
    if (offset) {
        char *name = must_have(strndup(word, offset - 1));
        status status = read_named(reader, name, word + offset);
        free(name);
        return status;
    }
    if (is_archive(word))
        return read_archive(reader, word);
    const weft_port *sole = sole_port(&reader->ports);
    if (sole)
        return read_named(reader, sole->name, word);
    return fail(STATUS_USAGE, "-%s%s %s: expected NAME=FILE, as the model has %zu %ss",
                reader->flag == FLAG_INPUT ? "i" : "-",
                reader->flag == FLAG_INPUT ? "" : flag_name(reader->flag), word,
                reader->ports.count, noun_of(reader));
}

static status read_flag(reader *reader, const weft_model *model)
{
    const word_list *given = &reader->arguments->flags[reader->flag];
    reader->ports = ports_of_flag(reader->flag, model);
    status status = STATUS_OK;
    for (size_t i = 0; i < given->count && !status; i++)
        status = read_word(reader, given->words[i]);
    for (size_t i = 0; i < reader->bound->count && reader->flag == FLAG_EXPECT && !status; i++)
        if (!ports_find(&reader->ports, reader->bound->items[i].name))
            status = fail(STATUS_FAILED, "--expect: no output is named '%s'",
                          reader->bound->items[i].name);
    ports_free(&reader->ports);
    return status;
}

status bindings_read_inputs(bindings *inputs, const arguments *arguments, const weft_model *model)
{
    return read_flag(&(reader){inputs, arguments, FLAG_INPUT, weft_tensor_load_for}, model);
}

status bindings_map_inputs(bindings *inputs, const arguments *arguments, const weft_model *model)
{
    return read_flag(&(reader){inputs, arguments, FLAG_INPUT, weft_tensor_map}, model);
}

status bindings_map_rows(bindings *inputs, const arguments *arguments, flag_id flag,
                         const weft_model *model)
{
    return read_flag(&(reader){inputs, arguments, flag, weft_tensor_map, true}, model);
}

status bindings_read_expected(bindings *expected, const arguments *arguments,
                              const weft_model *model)
{
    return read_flag(&(reader){expected, arguments, FLAG_EXPECT, weft_tensor_map}, model);
}
