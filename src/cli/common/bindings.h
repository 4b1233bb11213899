/* Lists of named tensors: a run's inputs, read from the command line's files, and its outputs. */
#pragma once

#include "src/cli/common/arguments.h"
#include "src/cli/terminal/names.h"

/* Owns its names and tensors. A list of all zeros is empty. */
typedef struct bindings {
    weft_binding *items;
    size_t count, capacity;
    json_t *numbers; /* each name's index plus 1 */
} bindings;

/* Adds a tensor with no data. The pointer lasts until the next addition. */
weft_tensor *bindings_add(bindings *bindings, const char *name);
weft_tensor *bindings_find(const bindings *bindings, const char *name);
void bindings_free(bindings *bindings);

/* Reads the -i files, and converts each to its input's type, within its kind. Whether they fit
 * the model in other ways is for the session to say. */
status bindings_read_inputs(bindings *inputs, const arguments *arguments, const weft_model *model);
/* As bindings_read_inputs, but maps the files where it can, so the tensors are read-only. */
status bindings_map_inputs(bindings *inputs, const arguments *arguments, const weft_model *model);
/* Maps the files of any flag, and converts nothing: the library does that a batch at a time. */
status bindings_map_rows(bindings *inputs, const arguments *arguments, flag_id flag,
                         const weft_model *model);
/* Maps and converts the files of --expect, whose names must be those of outputs. */
status bindings_read_expected(bindings *expected, const arguments *arguments,
                              const weft_model *model);
/* The paths in a flag's NAME=FILE words. The caller frees the list's array. */
word_list bindings_files(const arguments *arguments, flag_id flag, const weft_model *model);
/* Adds each of the model's outputs, once. */
void bindings_add_outputs(bindings *outputs, const weft_model *model);
/* The model's port for each of the outputs. The caller frees the array. */
const weft_port **bindings_output_ports(const bindings *outputs, const weft_model *model);
weft_error *bindings_run(weft_session *session, const bindings *inputs, bindings *outputs);

/* A model's inputs, or its outputs. */
typedef struct ports_by_name {
    const weft_model *model;
    size_t count;
    const weft_port *(*at)(const weft_model *model, size_t index);
    json_t *numbers; /* each name's index plus 1 */
} ports_by_name;

ports_by_name inputs_by_name(const weft_model *model);
/* NULL when there is none of that name. */
const weft_port *ports_find(const ports_by_name *ports, const char *name);
void ports_free(ports_by_name *ports);
