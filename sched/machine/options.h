/* What a user can set for a session, and what the session adds for the planner. */
#pragma once

#include <limits.h>

#include "sched/machine/machine.h"

enum { NO_SEED = -1 };

/* Every field holds the value in force: the defaults are filled in from the start. */
struct weft_options {
    int workers;
    kernel_limits limits;
    int64_t tile;            /* the longest tile along a split axis; 0 leaves it to the planner */
    int64_t batch;           /* the rows of the inputs that a run takes at a time; 0 for all */
    size_t memory_limit;     /* for tensors */
    int64_t concurrent_runs; /* of one session; 0 leaves it to src/session/context_pool.c */
    /* "" for none. They are held here, since options are copied freely. */
    char cut[PATH_MAX]; /* the inputs to cut into batches, with commas between; or "" */
    char spill_folder[PATH_MAX], output_folder[PATH_MAX];
    bool is_lean; /* a plan is to take little memory, at some cost in speed */
    bool fast_math;
    bool rewrites; /* simplification, fusion and folding; off only to test them */
    bool stop_on_nan;
    bool has_workers;         /* the user chose their number */
    kind_set devices;         /* none for the CPU and whatever real GPUs there are */
    kind_set prefer;          /* one kind, or none */
    bool tf32;                /* a GPU's float32 products may round their factors */
    bool is_dry_plan;         /* plans are for their figures alone: no weight is made */
    bool is_reproducible;     /* plans ignore the number of workers and ranks */
    bool has_compared_inputs; /* of all ranks, so a run need not */
    size_t core_cache;        /* that blocks are sized for */
    int asked_workers;        /* before this build's limit, for an outline; or 0 */
    size_t planned_memory;    /* for an outline, the limit that it would run under; or 0 */
    int rank, rank_count;     /* an outline may have several, and no `ranks` */
    weft_ranks *ranks;        /* the caller's, or NULL */
    weft_recorder *recorder;  /* the caller's, or NULL */
    int64_t seed;             /* of the random ops that have none of their own; or NO_SEED */
    /* What random ops hash in place of a count of the runs, or NULL. */
    const int64_t *run_number;
};

weft_options options_default(void);
/* As the planner should see them: `workers` is the number on all ranks that work is cut for. */
weft_options options_for_planning(const weft_options *options);
