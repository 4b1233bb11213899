/* How long one call of a CPU kernel takes, in nanoseconds, apart from streaming its operands from
 * memory. bench/predictions.py measures each primitive, and shows where a figure here is wrong.
 *
 * The planner's step_load (sched/machine/cost.h) prices a whole step before it has a kernel, and
 * must stay fixed. These times follow the kernels' loops: so much for each row, element and vector,
 * and more for a stride that leaves the cache. */
#pragma once

#include "sched/plan/plan.h"

double kernel_time(const prepared_step *prepared, kernel_limits limits, rates core);
/* What a call takes of a lock that its rank's workers share, when they contend for it. */
double kernel_locked_time(const prepared_step *prepared);
