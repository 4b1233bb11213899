/* The division of a rank's rows among its accelerators and its cores.
 *
 * One division holds for a whole plan, so that a part of a batch or of a grid stays on one device
 * from group to group. It follows from shapes and from what the devices say of themselves. Where a
 * device is too slow, or the work too little, nothing is divided: the tiles are then the cores',
 * and StarPU shares them out by measured times. Every rank works out all the ranks' divisions. */
#pragma once

#include "sched/layout/footprint.h"
#include "sched/machine/cost.h"

struct fusion_group;

enum { CORES_TASKS_PER_WORKER = 2 /* in each group, of the cores' own share */ };

typedef struct rank_division {
    int count;                           /* of the accelerators that divide the rows, or 0 */
    int members[MAX_ACCELERATORS];       /* their indices in the rank's device set */
    double bounds[MAX_ACCELERATORS + 1]; /* how much of their rows comes before each one's */
    double cores_share;                  /* of the rank's rows; these come last */
    const accelerator *first;
} rank_division;

/* All zeros is that of a plan with no accelerator. */
typedef struct division {
    device_footprint aim, most;  /* of a task, on any accelerator of any rank */
    double shared_bytes;         /* the most that all of a group's tasks should read */
    double cut_bytes;            /* as for constant_is_cut */
    bool is_tight;               /* some tensor is larger than `shared_bytes` */
    rank_division *ranks;        /* NULL if no rank divides */
    const rank_division *widest; /* of those, the first with the most devices */
    /* A rank counts once for each device that divides, or else once. A reproducible plan has as
     * many places as it has workers, whatever the machine. */
    int place_count;
    bool is_on_all_ranks;
    bool has_shared_operands; /* large computed ones, which every row of a product reads */
    bool shards_weights;      /* they would take over half of one device */
    int64_t parts; /* the equal parts, such as a batch's items, that all large groups have whole */
} division;

/* Sets what the graph's rewrites know of the accelerators, before `function` is copied into it. */
void division_prepare_graph(graph *graph, const function *function, const weft_options *options);
/* Starts a division, with the bounds on a task. `own` is this rank's devices. */
division division_start(const weft_options *options, const device_set *own);
/* Chooses the accelerators and their shares, once the steps have their kinds. */
void division_choose(division *division, graph *graph, const step_list *list, size_t input_count,
                     const weft_options *options, const device_set *own);
/* Chooses `parts` and the cores' shares. */
void division_finish(division *division, const struct fusion_group *groups, size_t count,
                     const weft_options *options, const device_set *own);

/* Whether steps that these kinds of worker can run are divided, on some rank. */
static inline bool division_applies(const division *division, kind_set kinds)
{
    return division->ranks && (kinds & ~KIND_BIT(DEVICE_CPU));
}

/* Whether such steps are grouped and cut for accelerators alone, whatever the number of cores. */
static inline bool division_rules(const division *division, kind_set kinds)
{
    return division_applies(division, kinds) && division->is_on_all_ranks;
}

/* Among how many devices a group is worth dividing. */
double division_worth(const division *division, const struct fusion_group *group);
