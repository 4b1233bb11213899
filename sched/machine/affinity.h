/* Where workers and tasks go on a topology. These functions only decide: they read no state, and
 * bind no thread. */
#pragma once

#include <stdint.h>

#include "sched/machine/topology.h"

enum { NO_NODE = -1 };

typedef struct affinity {
    cpu_set_t threads; /* the hardware threads that a worker may run on */
    int node;          /* the NUMA node of them all; NO_NODE for a worker that is not kept to one */
} affinity;

/* Chooses for `cpu_count` CPU workers, and for the threads that drive `gpu_count` GPUs. Each of
 * `gpus` comes with the hardware threads that are near its GPU, or with none if that is unknown.
 *
 * Workers are pinned to a core each only when that takes all the cores: with fewer workers, other
 * processes may share the cores, and all would choose the same ones. Unpinned CPU workers that
 * outnumber the cores of any one node are divided among the nodes, in proportion to their cores.
 * Either way, the CPU workers of one node follow each other. */
void affinities_choose(const topology *topology, affinity *cpus, int cpu_count, affinity *gpus,
                       int gpu_count);

/* Which of `holder_count` equal shares holds the middle of item `index` of `count`. The node of a
 * task is that of the worker which holds it in this sense, so groups that cut the same rows into
 * different numbers of tasks agree on the node of a row, but for the tasks at a node's edge. */
static inline int share_holding(int64_t index, int64_t count, int holder_count)
{
    return (int)((2 * index + 1) * holder_count / (2 * count));
}

/* The item after `index` in an order that starts at 0, and takes one item from each of
 * `share_count` equal shares in turn. After the last it gives `count`. */
int64_t next_among_shares(int64_t index, int64_t count, int share_count);
