/* The fuzzers' target for checkpoints, which only a trainer of the same job will read. */
#pragma once

#include "tests/fuzz/targets.h"

/* Reads the checkpoint, and then mends its checksum and reads it again. */
fuzz_function fuzz_checkpoint;
/* Writes a checkpoint of the job that fuzz_checkpoint expects. */
weft_error *fuzz_checkpoint_write(const char *path);
