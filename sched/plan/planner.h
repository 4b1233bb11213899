/* What the parts of planning share: plan.c lists the calls, variant.c prepares their kernels,
 * constant.c supplies their constants, and scratch.c places their intermediate values.
 * They run under the guard of the planner's own graph. */
#pragma once

#include "sched/plan/map_devices.h"
#include "sched/plan/plan.h"
#include "sched/plan/tiling.h"

typedef struct rank_mapper rank_mapper;

typedef struct planner {
    const function *original;
    const weft_options *options;
    bool fold;
    graph *graph; /* a copy of the function's, and the memory that only planning needs */
    plan *plan;
    device_set device_set;
    rank_mapper *rank_mapper; /* NULL for one rank */
    bool is_foreign; /* other ranks run all of the current cluster: it needs no kernel or weight */
    size_t tensor_capacity;
    table prepared_steps;  /* by job, box shape and kind of device */
    table constants;       /* the plain data that the plan holds, by digest */
    size_t kernel_scratch; /* the most that a kernel of the current cluster needs */
    /* The latest weights to be packed, in plain form: often several kernels pack the same. */
    const node *unpacked;
    void *unpacked_data;
    graph *thinned; /* where the function is rebuilt to compute some values twice, or NULL */
    node *const *outputs;
} planner;

/* Zeroed memory, or a copy of `source`, that lives as long as the plan. */
void *planner_keep(planner *planner, const void *source, size_t count, size_t size);

/* NULL if every kernel of the kind declines. */
const prepared_step *prepare_step(planner *planner, const scheduled_step *scheduled, const box *box,
                                  device_kind kind);

/* Fails if a weight of this size is new, and would pass the memory limit. */
weft_error *constant_check_room(const planner *planner, digest key, size_t bytes);
/* A constant's elements, aligned, for as long as the plan lives. */
const char *constant_data(planner *planner, node *constant);
/* The same as one of the weights, which can be copied to an accelerator. */
weight *constant_weight(planner *planner, node *constant);
/* The value of a constant node that is one bool, which a session's plans work out once. An outline
 * takes it for true. `context` is the planner. */
bool constant_holds(void *context, node *condition);
/* A constant's elements, but only until the next call. */
weft_error *constant_borrow(planner *planner, node *constant, const char **data);
/* Ends the loan. */
void constant_return(planner *planner);

/* deal.c. The second takes each cluster in turn, once it has pieces, and says whether this rank
 * runs any. */
void map_ranks_start(planner *planner, const step_list *list);
bool map_ranks_group(planner *planner, const fusion_group *group, planned_group *planned);
void map_ranks_finish(planner *planner, const fusion_group *groups);
/* copies.c, once every piece has its rank. */
void replicas_plan(planner *planner);

/* Whether a buffer is written and last read within the cluster, and so needs no tensor. */
bool buffer_is_internal(const buffer *buffer, const fusion_group *group);
/* Places the internal buffers for blocks of so many rows, and returns the bytes needed.
 * `in_place` (or NULL) says for each job whether its result may replace an operand. */
size_t scratch_place(graph *graph, const fusion_group *group, int64_t rows, const bool *in_place);
