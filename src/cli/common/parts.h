/* `weft run` on several ranks, each of which writes its own parts of the outputs' .npy files. */
#pragma once

#include "src/cli/common/bindings.h"

/* Runs the session, saves all its outputs in the folder as folder_save would, and lists them. */
status parts_run(weft_ranks *ranks, weft_session *session, const weft_model *model,
                 const bindings *inputs, const char *folder);
