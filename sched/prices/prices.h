/* This folder has what a prediction (sched/predict/prediction.h) charges for each part of a run, in
 * nanoseconds. kernel_times.h has the CPU's kernels, gpu_times.h a GPU's, and this file the rest.
 * bench/predictions.py compares the CPU's sums with real runs. No price here changes a plan. */
#pragma once

#include "sched/plan/plan.h"

enum {
    POSTING_TIME = 8000,         /* of a transfer and its handle, for the caller at each end */
    MESSAGE_TIME = 2000,         /* of a transfer, for the link, beside its bytes */
    WAKING_TIME = 20000,         /* from a task's end until the caller that waits for it goes on */
    BLAS_LOADING_TIME = 4000000, /* once, for the first plan that needs OpenBLAS */
    PLAN_CALL_TIME = 500,        /* of one call of a plan, for the interpreter */
    UPDATE_TIME = 150,           /* of an update in place, or an op on a sequence in a loop */
    ITERATION_TIME = 200         /* of one iteration of a loop, beside its calls */
};

/* What the calls of one planned task take. */
typedef struct task_price {
    /* With all operands in cache: the time of its products, and that of its other calls. */
    double product_time, other_time;
    /* Of the bytes that it reads and writes: the share of calls that copy their operands before
     * they compute, and that of the other products. */
    double copied_share, product_share;
    double locked_time; /* as kernel_locked_time gives it */
    double calls;
    double weight_bytes;      /* that they read, beyond the core's own cache */
    double most_weight_bytes; /* that one call reads */
} task_price;

/* The calls by which a task is priced on a core: a device's, if it has none for the CPU. */
const call_list *calls_on_cores(const planned_task *task);
/* Sets `touched` to the bytes that the calls read or write by each port, in whole cache lines. */
task_price price_of_calls(const plan *plan, const planned_group *group, const planned_task *task,
                          const weft_options *options, rates core, double *touched);
/* The time of a task's calls, when they also move `bytes` from and to memory. */
double price_with_memory(task_price price, double bytes, rates core);
double price_of_copy(double bytes, rates core);
/* The overheads of a task with so many tiles: for its worker, and for the caller. A new tile that
 * has its place in a tensor's memory needs a new handle, where any other finds one in a pool. */
double price_of_task(double tiles);
double price_of_submission(double tiles, double new_handles);
/* How many times faster LAPACK is on so many threads. */
double price_threads_speedup(int threads);
/* Of making this plan, and of packing so many bytes of weights for it. */
double price_of_planning(const plan *plan, double weight_bytes, rates core);
