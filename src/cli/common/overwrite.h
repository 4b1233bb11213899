/* Keeps a command from writing over a file that it reads, or writing two things to one file. Files
 * are told apart by what they are, whatever links and paths lead to them. */
#pragma once

#include "src/cli/common/arguments.h"

/* Loads the model that the command names, and checks all the files of its flags. Call it before
 * anything is written. The caller frees the model, also after a failure. */
status overwrite_load_model(const arguments *arguments, weft_model **model);
/* The check alone, with one more file to write unless `path` is NULL. `role` says what writes it.
 * `model` is NULL for a command that has no one model. */
status overwrite_check(const arguments *arguments, const weft_model *model, const char *path,
                       const char *role);
/* For a command that finds its files as it goes, and writes only a trace: fails if that is this. */
weft_error *overwrite_check_trace(const arguments *arguments, const char *path);
