/* Updates in place. A scatter of a few elements into a table (graph/passes/updates.h) is made by
 * the caller's thread, in host memory, on every rank. A fusion group may write a result over an
 * operand (sched/plan/overwrite.h).
 *
 * A tensor is written over only if its last reader has the one reference to it and to its memory,
 * and the memory is the store's. So an input, a weight, and whatever a tape, a checkpoint, a stack
 * or another slot holds stay as they are. Tasks that read the old contents come first. */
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

/* Gives a group's new results the memory of the operands that they may be written over. */
weft_error *update_take_memory(executor *executor, const planned_group *group,
                               tensor *const *tensors, bool runs_inline);
