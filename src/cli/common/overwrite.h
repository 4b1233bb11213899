/* Keeps a command from writing over a file that it reads, or writing two things to one file. Files
 * are told apart by device and inode, whatever links and paths lead to them. */
#pragma once

#include "src/cli/common/arguments.h"

/* Loads the model that the command names, and checks all the files of its flags. Call it before
 * anything is written. The caller frees the model, also after a failure. */
status overwrite_load_model(const arguments *arguments, weft_model **model);
/* Checks the files of the flags, and one more file to write unless `path` is NULL. `role` says what
 * writes that one. `model` is NULL for a command that has no single model. */
status overwrite_check(const arguments *arguments, const weft_model *model, const char *path,
                       const char *role);
/* Fails if the trace would write over `path`. This is for `weft check`, which finds the files to
 * read as it goes, and writes only a trace. */
weft_error *overwrite_check_trace(const arguments *arguments, const char *path);
