/* The state of planning, which its passes share, and the planning of one fusion group.
 *
 * Whatever takes a planner runs under the guard of the planner's graph, and fails through it. */
#pragma once

#include "sched/groups/groups.h"
#include "sched/plan/plan.h"

typedef struct planner {
    const function *original;
    const weft_options *options;
    bool fold;    /* as for plan_create */
    graph *graph; /* a copy of the function's, and the memory that only planning needs */
    plan *plan;
    device_set device_set;
    kind_set any_kinds; /* these two as profile_of_any_rank gives them */
    dtype_set any_types;
    division division;
    int lone_tasks; /* those so far that could have had any device for their home */
    struct rank_mapper *rank_mapper; /* NULL for one rank */
    const double *rank_bounds;       /* the share of the work that comes before each rank's */
    bool has_unequal_ranks;
    bool packs_boxes; /* a read with gaps is copied together, so that the gaps need not travel */
    char *borrowed;   /* see planner_borrow */
    size_t borrowed_bytes;
    size_t tensor_capacity;
    table prepared_steps;  /* by step, narrowed shape and kind of device */
    table cuttings;        /* the block-cyclic ones, which groups share */
    table constants;       /* the plain data that the plan holds, by digest */
    size_t kernel_scratch; /* the most that a kernel of the current group needs */
    /* The latest weights to be packed, in plain form: often several kernels pack the same. */
    const node *unpacked;
    void *unpacked_data;
    function separated;    /* the function after graph/passes/complex.h, perhaps in a new graph */
    function matched;      /* and after graph/passes/rounding.h, perhaps in another */
    function summed;       /* and after graph/passes/pairwise.h, likewise */
    graph *rematerialized; /* the function rebuilt to compute some values twice, or NULL */
    node *const *outputs;  /* of that function */
} planner;

/* Zeroed memory, or a copy of `source`, that lives as long as the plan. */
void *planner_keep(planner *planner, const void *source, size_t count, size_t size);
/* Memory that is valid until the next such call. */
void *planner_borrow(planner *planner, size_t bytes);
/* A number below `count` that follows from the option "random-grids" and from `key`. */
int64_t planner_draw(const planner *planner, size_t key, int64_t count);
/* Fails for a tensor that neither the machine nor a disk could hold. Any other is planned, even
 * above the memory limit, so that sched/interp/admission.h can give the whole plan's figure. */
void planner_check_size(const planner *planner, size_t bytes);
/* Returns the new tensor's index. */
size_t planner_add_tensor(planner *planner, weft_dtype dtype, const weft_shape *shape);
/* The index of a buffer's tensor, which is added at the first request. */
size_t planner_tensor_of(planner *planner, buffer *buffer);
/* Cuts a group into tiles, and fills in its ports, tasks and calls. Groups come in order.
 * `calibration_time` is what its last task may take on any device, or 0 for no such bound. */
void planner_plan_group(planner *planner, fusion_group *group, planned_group *planned,
                        double calibration_time);
