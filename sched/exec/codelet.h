/* The StarPU codelets of weft's tasks. StarPU chooses a task's worker. The codelet tells it which
 * workers may be chosen, and how long each would take: an estimate, corrected by measured times. */
#pragma once

#include "sched/exec/task.h"

/* Gives each running worker its class. Fails if a kind of device that the user named has none. */
weft_error *codelet_classify_workers(executor *executor);
/* Sets the task's costs, and returns the codelet to submit it with. */
struct starpu_codelet *codelet_for_task(task *task);
/* Adds a finished task's time to the performance model, if the time is typical. */
void codelet_record_time(const task *task);
