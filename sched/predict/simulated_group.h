/* One fusion group in a simulated run: the tasks of all ranks, or the work of their callers.
 *
 * A dry plan lists only one rank's tasks. The others' boxes are worked out here, and their prices
 * are those of a listed task, in proportion to their size. */
#pragma once

#include "sched/predict/simulated_tensor.h"

/* `tensors` are the plan's. */
bool group_runs_on_callers(const simulator *simulator, const plan *plan, const planned_group *group,
                           simulated_tensor *const *tensors);
weft_error *group_simulate(simulator *simulator, const plan *plan, const planned_group *group,
                           simulated_tensor *const *tensors);
