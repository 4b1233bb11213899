/* The state of a prediction, which the files of this folder share, and the activities that they add
 * to its timeline. Times are in nanoseconds. */
#pragma once

#include "sched/plan/plan.h"
#include "sched/predict/described_gpus.h"
#include "sched/predict/timeline.h"
#include "sched/prices/gpu_times.h"

/* A chain of tasks, each of which reads what the one before it wrote. */
typedef struct task_chain {
    double time;
    int64_t tasks;
} task_chain;

/* When some data is there: the activity that brings it, and the longest chain that leads to it. */
typedef struct readiness {
    activity_id activity;
    task_chain chain;
} readiness;

typedef struct simulated_rank {
    double tasks, sent_bytes, received_bytes;
    double live_bytes, peak_bytes, weight_bytes;
    double lingering_bytes;          /* released, but still read by tasks in flight */
    double launches, gpu_peak_bytes; /* the second is that of its fullest GPU */
    double to_gpus_bytes, from_gpus_bytes, between_gpus_bytes;
} simulated_rank;

typedef struct simulator {
    const weft_options *options;
    int rank_count, workers; /* the workers of each rank */
    rates core;
    double link_rate; /* in bytes a nanosecond */
    timeline timeline;
    simulated_rank *ranks;
    losses losses;
    table weights_seen; /* by weight and rank */

    gpu_model gpu;
    struct residency *residency;               /* NULL without GPUs */
    const struct residency_observer *observer; /* or NULL */
    double upload_times[MOST_GPUS];            /* of the weights that stay on each GPU of rank 0 */

    double repeats;      /* how often what is being added happens in the run */
    double body_bytes;   /* as for in_flight_peak */
    node_losses *node;   /* that it belongs to */
    task_chain caller;   /* the longest chain that the callers have waited for */
    task_chain critical; /* the longest of all */
    double steps, flops, work, traffic_bytes;
    double live_bytes, peak_bytes; /* of all tensors, as one process would hold them */
} simulator;

static inline task_chain chain_longer(task_chain a, task_chain b)
{
    return a.time > b.time || (a.time == b.time && a.tasks > b.tasks) ? a : b;
}

/* Has the next activity wait for some data, and lengthens `*chain` to the data's. */
void simulator_await(simulator *simulator, readiness data, task_chain *chain);
/* Adds an activity of the current node, which waits for all that has been awaited. */
activity_id simulator_add(simulator *simulator, activity activity);
/* The same, for what has been awaited since the timeline's `awaited_count` was `mark`. */
activity_id simulator_add_after(simulator *simulator, activity activity, size_t mark);
/* Counts `count` tasks that copy so many bytes in all from so many tiles. Returns them as one. */
activity simulator_copy_task(simulator *simulator, int rank, int priority, double bytes,
                             double tiles, double count);
/* Adds those tasks too. */
activity_id simulator_add_copy(simulator *simulator, int rank, int priority, double bytes,
                               double tiles, double count);
/* Moves a task that has not been added to a GPU, where its kernels have this price. */
void simulator_put_on_gpu(simulator *simulator, activity *task, int device, gpu_price price);
/* Adds work on the caller's thread of every rank. */
void simulator_add_to_callers(simulator *simulator, double time, bool drains);

/* `scratch_bytes` count towards the rank's peak now, but are not held afterwards. */
void simulator_hold(simulator *simulator, int rank, double bytes, double scratch_bytes);
void simulator_release(simulator *simulator, int rank, double bytes);
