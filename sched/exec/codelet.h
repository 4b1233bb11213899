/* The StarPU codelets of weft's tasks. The codelet tells StarPU which workers may run a task: those
 * of its home device if it has one, and never a device on which its buffers do not fit. It also
 * tells how long each would take: an estimate, corrected by measured times. */
#pragma once

#include "sched/exec/task.h"

/* Gives each running worker its class. Fails if a kind of device that the user named has none. */
weft_error *codelet_classify_workers(executor *executor);
/* Sets the task's costs, and the codelet of `submitted`, which must have its handles. Fails if no
 * worker that may run the task has room for it. */
weft_error *codelet_assign(task *task, struct starpu_task *submitted);
/* Adds a finished task's time to the performance model, if the time is typical. */
void codelet_record_time(const task *task);
