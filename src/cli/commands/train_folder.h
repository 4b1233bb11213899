/* The folder that `weft train` keeps its checkpoints in. Without --checkpoint there is one beside
 * the output, from when the job is stopped until it ends. */
#pragma once

#include "src/cli/common/arguments.h"

/* The caller frees the name. Without --checkpoint it includes a hash of the job's flags, so that
 * only the same command finds the folder. */
char *train_folder_name(const arguments *arguments);
bool train_folder_has_checkpoints(const char *folder);
/* Removes the checkpoints, and then the folder unless it holds anything else. */
void train_folder_remove(const char *folder);
