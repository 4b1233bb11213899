/* The statements with bodies that could not be lowered into a stage. Loops are in loop.c. */
#pragma once

#include "sched/interp/interpreter.h"

weft_error *region_run(runtime *runtime, const statement *statement);
/* A condition or a trip count. `role` names it in an error. */
weft_error *region_scalar(runtime *runtime, value value, weft_dtype dtype, const char *role,
                          int64_t *result);
