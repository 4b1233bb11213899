/* The flags of weft plan that describe each rank's GPUs. */
#pragma once

#include "src/cli/common/arguments.h"

/* Without --gpus, `gpus` is all zeros. */
status gpu_flags_read(const arguments *arguments, weft_gpus *gpus);
