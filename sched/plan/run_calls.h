/* Runs a plan's calls on the CPU, on the thread that asks: a worker, or the caller. */
#pragma once

#include "sched/plan/plan.h"

/* `bases` has the start of the task's extent in each port, and `scratch` has the size that the
 * group asks for. `call_times`, unless NULL, receives the time of each call. */
weft_error *planned_task_run(const planned_group *group, const planned_task *task,
                             char *const *bases, char *scratch, double *call_times);

/* Calls planned_task_run, and does whatever else is wanted around each task. */
typedef weft_error *task_wrapper(void *context, const planned_group *group,
                                 const planned_task *task, char *const *bases, char *scratch);
/* Runs all of a group's tasks in order, through `wrapper` unless that is NULL. `bases` has the
 * start of each port, and is left changed. */
weft_error *group_run(const planned_group *group, char **bases, char *scratch,
                      task_wrapper *wrapper, void *context);
