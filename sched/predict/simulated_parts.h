/* The parts by which a task on a rank with GPUs reads some of a tile or of an input, as in
 * sched/exec/parts.c. Failures are as in residency.h. */
#pragma once

#include "sched/predict/residency.h"

/* A task before it is added. Only on a rank with GPUs does it list handles. */
typedef struct task_draft {
    int rank, device, priority;
    task_chain chain;
    handle_use *uses; /* the owner frees these */
    size_t use_count, use_capacity;
    simulated_handle
        *own_parts; /* that no tile keeps; the owner frees them once the task is added */
} task_draft;

void task_draft_use(simulator *simulator, task_draft *task, simulated_handle *handle,
                    handle_mode mode);
/* Has the task read `whole`, or else parts of it that hold `wanted`. `is_crowded` is as in a
 * part_request. */
void task_draft_read(simulator *simulator, task_draft *task, simulated_handle *whole, box wanted,
                     bool is_crowded);

/* Returns the activity after which the host has a packed part of a tile, of so many bytes. */
activity_id part_bring_to_host(simulator *simulator, simulated_handle *whole, double bytes);
