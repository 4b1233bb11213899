/* The scheduling policy for CPU workers on several NUMA nodes. A task that has a home node runs
 * there, unless it has to wait there while a worker of another node has nothing to do.
 *
 * StarPU's `lws` steals from near workers first, but cannot be told where a task should start, and
 * pinning a task to some workers forbids stealing altogether. On one node `lws` is used, and
 * nothing has a home. */
#pragma once

#include "sched/machine/affinity.h"

struct starpu_task;

/* The policy for this many CPU workers, or NULL if they would not be kept to several nodes. */
struct starpu_sched_policy *numa_policy(int worker_count);

/* The rest need a reference to the engine. */

/* The node of a worker, or NO_NODE, as for a thread that is no worker. */
int numa_node_of(int worker);
/* The home of item `index`, among `count` that cover some rows in order. Where the items are too
 * few to give each node one, they have no home, and run where their operands were just made. */
int numa_home(int64_t index, int64_t count);
/* The order in which to submit such items: from 0, until this gives `count`. Few tasks are in
 * flight at once, and in their own order those would all have one home. */
int64_t numa_next(int64_t index, int64_t count);
/* Gives a task its home, or NO_NODE, before it is submitted. */
void numa_set_home(struct starpu_task *task, int node);
