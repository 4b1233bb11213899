/* Finds, runs and caches stages. Each place where a stage starts has a list of them, for different
 * shapes and assumptions. The runtime owns them all. */
#pragma once

#include "sched/interp/interpreter.h"

/* Runs the stage that starts at the request's statement, on the values in the frame. It lasts until
 * the next stage runs. */
weft_error *stage_run_next(runtime *runtime, stage_request *request, const stage **ran);
/* Finds the stage that a body would start with on these inputs, without running it. Leaves
 * `*callable` alone unless that stage is the whole body. Both last while a tape does, and otherwise
 * until the body is run on other shapes. */
weft_error *block_sole_stage(runtime *runtime, const block *block, const value *inputs,
                             const stage **stage, callable **callable);
/* Frees the evicted stages, or all stages. No tape may still need one. */
void stages_free(runtime *runtime, bool all);
/* Frees the least recently used stages, down to their share of the memory. The latest of each list
 * stays. No tape may still need one. */
void stages_trim(runtime *runtime);
/* Frees the stages and plans that this run has not used, where it can. Returns whether any went. */
bool stages_drop_idle(runtime *runtime);
/* Frees every stage's plans, between two calls. */
void stages_drop_plans(runtime *runtime);
