/* Runs a nest by an interpreter whose every instruction is a vector loop over one block. */
#pragma once

#include "codelets/cpu/maps/plan.h"

/* `data` has the first element of each of the nest's operands, and is overwritten. The first `done`
 * elements of the result, in row-major order, are there already. */
void interpreter_run(const map_plan *plan, char **data, char *scratch, int64_t done);
