/* Lists of named tensors: a run's inputs, read from the command line's files, and its outputs. */
#ifndef WEFT_CLI_BINDINGS_H
#define WEFT_CLI_BINDINGS_H

#include "src/cli/command.h"

/* Owns its names and tensors. A list of all zeros is empty. */
typedef struct bindings {
    weft_binding *items;
    size_t count, capacity;
} bindings;

/* Adds a tensor with no data. The pointer lasts until the next addition. */
weft_tensor *bindings_add(bindings *bindings, const char *name);
weft_tensor *bindings_find(const bindings *bindings, const char *name);
void bindings_free(bindings *bindings);

/* Reads the -i files, and narrows those that are wider than the model's inputs. Whether they fit
 * the model in other ways is for the session to say. */
status bindings_read_inputs(bindings *inputs, const arguments *arguments, const weft_model *model);
/* The same, but the files are mapped where they can be, and the tensors are read-only. */
status bindings_map_inputs(bindings *inputs, const arguments *arguments, const weft_model *model);
/* The same for the files of any flag, but nothing is narrowed: that is done by the batch. */
status bindings_map_rows(bindings *inputs, const arguments *arguments, flag_id flag,
                         const weft_model *model);
/* The same for --expect, whose names must be those of outputs. */
status bindings_read_expected(bindings *expected, const arguments *arguments,
                              const weft_model *model);
/* Adds each of the model's outputs, once. */
void bindings_add_outputs(bindings *outputs, const weft_model *model);
weft_error *bindings_run(weft_session *session, const bindings *inputs, bindings *outputs);

/* NULL when the model has no such input or output. */
const weft_port *find_input(const weft_model *model, const char *name);
const weft_port *find_output(const weft_model *model, const char *name);

#endif
