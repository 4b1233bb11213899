/* Runs the statements with bodies that could not be lowered into a stage: If, SequenceMap and
 * Gradient here, and Loop and Scan through sched/control/loop.h. */
#pragma once

#include "sched/interp/interpreter.h"

weft_error *region_run(runtime *runtime, const statement *statement);
/* Reads a condition or a trip count. `role` names it in an error. */
weft_error *region_scalar(runtime *runtime, value value, weft_dtype dtype, const char *role,
                          int64_t *result);
