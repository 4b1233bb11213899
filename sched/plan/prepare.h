/* Chooses and prepares a kernel for each shape of box that a step is cut into. A kernel may ask to
 * pack a constant operand, and the packed copy then goes among the session's weights. */
#pragma once

#include "sched/plan/planner.h"
#include "sched/plan/tiling.h"

/* The plan owns the result, which boxes of one shape share. NULL if every kernel declines. */
const prepared_step *prepare_step(planner *planner, const scheduled_step *scheduled, const box *box,
                                  device_kind kind);
