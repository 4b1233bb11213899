/* Running the calls of a plan, on whichever thread. */
#pragma once

#include "sched/plan/plan.h"

/* On the CPU. `bases` has the start of the piece's extent in each port, and `scratch` the cluster's
 * size. `call_times`, unless NULL, receives the time of each call. */
weft_error *planned_task_run(const planned_group *group, const planned_task *planned_task,
                             char *const *bases, char *scratch, double *call_times);
/* Moves `bases` to this piece from the one before, or for the first from the start of each port. */
void planned_task_seek(const planned_group *group, size_t index, char **bases);
/* Runs a whole cluster on this thread. `bases` has the start of each port, and is left changed. */
weft_error *group_run(const planned_group *group, char **bases, char *scratch);
