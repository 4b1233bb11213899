/* The file in which perfmodel.h keeps the times of tasks from one process to the next. */
#pragma once

#include <limits.h>

/* The path is $WEFT_HISTORY if that is set. Otherwise it is in the first that can be written of
 * $STARPU_PERF_MODEL_DIR, $STARPU_HOME, the user's cache folder and the temporary folder, and that
 * folder is made. An empty path means that no file is kept. */
void history_find_file(char path[PATH_MAX]);
