/* What is done with each file that a fuzzer makes. The tests give their own files to the same
 * functions. See scripts/fuzz. */
#pragma once

#include "weft.h"

/* Reads the file, and uses all that it gave. A refusal is the right answer to most files. */
typedef weft_error *fuzz_function(const char *path);

/* Goes on to save and plan the model, and runs it on made-up inputs if that will be quick. */
fuzz_function fuzz_model;
fuzz_function fuzz_tensor, fuzz_archive;
