/* Runs a task on an accelerator, in the same way for OpenCL and CUDA. */
#pragma once

#include "sched/exec/task.h"

/* The codelet's function for an accelerator: queues the task on the calling worker's device. */
void task_run_on_device(void *buffers[], void *argument);
/* Notes the task's times. The same worker calls this once the device has finished the task. */
void task_end_on_device(task *task);
/* The scratch memory that a planned task with all its tiles needs on a device. It may be 0. */
size_t task_device_scratch_bytes(const task *task);
