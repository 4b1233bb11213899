/* weft run --batch: the library's batch job, with a progress line and a stop on a signal. */
#pragma once

#include "src/cli/common/bindings.h"

/* Writes the outputs to the folder and lists the files. Rank 0 also maps them into `outputs`. */
status batch_run(const weft_model *model, const arguments *arguments, const char *folder,
                 int64_t batch, bindings *outputs);
