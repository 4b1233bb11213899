/* Runs a block stage by stage, and keeps the stages for the next time. */
#pragma once

#include "sched/interp/interpreter.h"

/* Runs a block whose inputs are in the frame. Leaves its outputs there. */
weft_error *block_run(runtime *runtime, const block *block);
/* Runs a body on `inputs`, whose references it takes, and gives its outputs. */
weft_error *block_call(runtime *runtime, const block *block, value *inputs, value *outputs);
/* Frees the evicted stages, or all of them. Not while a tape may need one. */
void stages_free(runtime *runtime, bool all);
/* Frees the least recently used stages, down to their share of the memory. The latest of each place
 * stays. Not while a tape may need one. */
void stages_trim(runtime *runtime);
/* Frees what it can of the stages and plans that this run has no use for. Returns whether any went.
 */
bool stages_drop_idle(runtime *runtime);
/* Frees every stage's plans, between two calls. */
void stages_drop_plans(runtime *runtime);
