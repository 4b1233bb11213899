/* Calling a function: planning it, running it, and recording it for each gradient being taken. */
#pragma once

#include "sched/interp/interpreter.h"

weft_error *callable_plan(runtime *runtime, callable *callable);
/* Brings the runtime's `plan_bytes` up to date, once the callable has a new graph or plan. */
void callable_count(runtime *runtime, callable *callable);
/* These three include all that is made from it. A callable without its plans can be planned again.
 */
size_t callable_bytes(const callable *callable);
void callable_drop_plans(runtime *runtime, callable *callable);
void callable_destroy(runtime *runtime, callable *callable);
/* Calls a function, and takes the references to its inputs, even if it fails. They keep their tape
 * ids. If an output comes with a tensor, and is computed, it is written there. */
weft_error *runtime_call(runtime *runtime, callable *callable, value *inputs, value *outputs);
/* The same, with no record on any tape. After an error, some inputs may still be the caller's. */
weft_error *callable_execute(runtime *runtime, callable *callable, value *inputs, value *outputs);
