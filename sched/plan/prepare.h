/* Chooses and prepares a kernel for each shape that a step is narrowed to. A kernel may ask to
 * pack a constant operand, and the packed copy then goes among the session's weights. */
#pragma once

#include "sched/layout/narrow.h"
#include "sched/plan/planner.h"

/* The plan owns the result, which calls of one shape share. NULL if every kernel declines. */
const prepared_step *prepare_step(planner *planner, const narrowed_step *narrowed,
                                  device_kind kind);
