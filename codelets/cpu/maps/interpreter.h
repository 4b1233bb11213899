/* Runs a nest by an interpreter whose every instruction is a vector loop over one block. */
#pragma once

#include "codelets/cpu/maps/nest.h"
#include "codelets/cpu/simd/loops.h"

typedef struct map_plan map_plan;

/* The plan refers to the nest. The caller frees it with memory_free, even after an error. */
weft_error *interpreter_plan(const nest *nest, const level_loops *level, map_plan **made);
size_t interpreter_scratch_bytes(const map_plan *plan);
/* An estimate of the nanoseconds of a run, without the loops of the functions that have no form in
 * forms.h. */
double interpreter_time(const map_plan *plan, const level_loops *level);
/* `data` has the first element of each of the nest's operands, and is overwritten. The first `done`
 * elements of the result, in row-major order, are there already. */
void interpreter_run(const map_plan *plan, char **data, char *scratch, int64_t done);
/* The loop that runs an instruction. A few casts of narrow types have none. */
map_loop *interpreter_loop(const nest *nest, const instruction *instruction,
                           const level_loops *level);
