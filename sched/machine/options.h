/* What a user can set for a session (src/session/options.c has the table of their names), and what
 * the session adds for the planner. */
#pragma once

#include <limits.h>

#include "sched/machine/machine.h"

enum { NO_SEED = -1 };

/* Every field holds the value in force: the defaults are filled in from the start. */
struct weft_options {
    int workers;
    kernel_limits limits;
    int64_t tile;            /* the longest tile along a split axis; 0 leaves it to the planner */
    int64_t grid_seed;       /* for tests: unless 0, grids are drawn at random from this seed */
    int64_t batch;           /* the rows of the inputs that a run takes at a time; 0 for all */
    size_t memory_limit;     /* in bytes, for tensors */
    int64_t concurrent_runs; /* 0 leaves it to src/session/context_pool.c */
    /* These three are "" when not set. They are arrays so that a copy of the struct owns them. */
    char cut[PATH_MAX]; /* the names of the inputs to cut into batches, with commas between */
    char spill_folder[PATH_MAX], output_folder[PATH_MAX];
    bool is_lean; /* plans take little memory, at some cost in speed */
    bool fast_math;
    bool rewrites; /* simplification, fusion and folding; off only to test them */
    bool stop_on_nan;
    bool has_workers;         /* the user has set `workers` */
    kind_set devices;         /* none for the CPU and whatever real GPUs there are */
    kind_set prefer;          /* the kind that gets every task it can run, or none */
    bool tf32;                /* a GPU's float32 products may round their factors */
    bool is_dry_plan;         /* plans are only summarised, so no weight is made */
    bool is_simulated;        /* one dry plan stands for those of all the ranks */
    bool is_reproducible;     /* plans ignore the number of workers and ranks */
    bool has_compared_inputs; /* the ranks' inputs are known to be equal: no run checks */
    size_t core_cache;        /* the bytes of cache that blocks are sized for */
    int asked_workers;        /* for a dry plan: `workers` before this build's cap, or 0 */
    size_t planned_memory;    /* for a dry plan: the limit that a real run would have, or 0 */
    int rank, rank_count;     /* a dry plan may have several ranks while `ranks` is NULL */
    int rank_workers;         /* for the planner: `workers` of one rank; otherwise 0 */
    const struct rank_profile *profiles; /* by rank, once the ranks have shared them; or NULL */
    const struct device_set *described; /* for a dry plan: CUDA devices in place of the machine's */
    weft_ranks *ranks;                  /* the caller's, or NULL */
    weft_recorder *recorder;            /* the caller's, or NULL */
    int64_t seed; /* for random ops that have no seed of their own; or NO_SEED */
    /* Random ops hash the number of the run. Unless NULL, this points to the number to use. */
    const int64_t *run_number;
};

weft_options options_default(void);
/* The options for the planner, in which `workers` counts the workers of all ranks together. */
weft_options options_for_planning(const weft_options *options);

/* Whether a lean plan may have another graph and other groups. Ranks must agree on those though
 * only some may be short of memory, and a reproducible plan has one order of sums. */
static inline bool options_allow_lean_steps(const weft_options *options)
{
    return options->is_lean && options->rank_count == 1 && !options->is_reproducible;
}
