/* Updates in place: scatters of a few elements into a table (graph/passes/updates.h), which the
 * caller's thread makes in host memory, on every rank.
 *
 * A table is written over only if the update has the one reference to it and to its memory, and the
 * memory is the store's. So an input, a weight, and whatever a tape, a checkpoint, a stack or
 * another slot holds are copied first, and tasks that read the table are waited for. */
#pragma once

#include "sched/exec/executor.h"

/* A scatter with its kernel. It points into itself, and so must not move. */
typedef struct prepared_update {
    prepared_step prepared;
    operand operands[4];
    address addresses[4];
    call call;
    planned_task task;
    planned_group group;
} prepared_update;

/* `update` starts as zeros, and needs update_release even after an error. */
weft_error *update_prepare(prepared_update *update, const node *scatter, kernel_limits limits);
void update_release(prepared_update *update);
/* Replaces the reference in `*table` by one to the result, which keeps the table's shape. The index
 * and the updates have the elements of the scatter's operands before any broadcast. */
weft_error *update_run(executor *executor, const prepared_update *update, tensor **table,
                       tensor *index, tensor *updates);
