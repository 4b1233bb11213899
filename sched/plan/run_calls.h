/* Runs a plan's calls on the CPU, on the thread that asks: a worker, or the caller. */
#pragma once

#include "sched/plan/plan.h"

/* `bases` has the task's box of each port, packed, and `scratch` has the size that the
 * group asks for. `call_times`, unless NULL, receives the time of each call. */
weft_error *planned_task_run(const planned_group *group, const planned_task *task,
                             char *const *bases, char *scratch, double *call_times);

/* Calls planned_task_run, and does whatever else is wanted around each task. */
typedef weft_error *task_wrapper(void *context, const planned_group *group,
                                 const planned_task *task, char *const *bases, char *scratch);
/* The scratch memory for group_run, which also holds the boxes that are not flat. */
size_t group_run_scratch_bytes(const planned_group *group);
/* Runs all of a group's tasks in order, through `wrapper` unless that is NULL. `bases` has the
 * start of each port's whole tensor, and after those room for as many more. */
weft_error *group_run(const planned_group *group, char **bases, char *scratch,
                      task_wrapper *wrapper, void *context);
