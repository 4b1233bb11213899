/* A walk through all the tasks of a dry plan's group, on every rank. The plan lists only one rank's
 * tasks, so the others' boxes are worked out on the way, and their loads are a listed task's, in
 * proportion to their size. */
#pragma once

#include "sched/plan/plan.h"

typedef struct task_walk {
    const plan *plan;
    const planned_group *group;
    kernel_limits limits;
    const planned_task *next_listed;
    load sample; /* of the first listed task's calls */
    box *room;

    /* The current task. */
    cell cell;
    int64_t number; /* by grid_number */
    const box *boxes;
    load load;
} task_walk;

weft_error *task_walk_start(task_walk *walk, const plan *plan, const planned_group *group,
                            kernel_limits limits);
/* Moves to the next task, or to the first. Returns false after the last. */
bool task_walk_next(task_walk *walk);
void task_walk_end(task_walk *walk);
