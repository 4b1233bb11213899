/* A simulation, event by event, of the ranks' callers, workers, GPUs, memories and links.
 *
 * Activities are added in the order in which the executor submits them. As in sched/exec/task.c,
 * a rank's caller submits its own in turn, and pauses when too many are in flight. A free worker
 * takes the rank's ready task of the highest priority, and so does a GPU among its own tasks, and
 * each direction of its link among its copies. Times are in nanoseconds.
 *
 * Only the latest activities are kept: adding more moves the clock on, until the oldest have ended.
 * A failure to allocate sets `has_failed`, after which nothing more is simulated. */
#pragma once

#include "sched/predict/heap.h"
#include "sched/predict/losses.h"

/* Activities are numbered from 1. Number 0 stands for one that has ended. */
typedef int64_t activity_id;

typedef enum activity_kind {
    ACTIVITY_TASK,
    ACTIVITY_TRANSFER, /* from `rank` to `peer`, which both submit it */
    ACTIVITY_COPY,     /* from the memory of `source` to that of `device`, within a rank */
    ACTIVITY_CALLER,   /* work on the caller's thread, which submits nothing meanwhile */
    ACTIVITY_JOIN      /* it only waits for others */
} activity_kind;

typedef struct activity {
    activity_kind kind;
    int rank, peer;
    int priority;
    float duration;        /* with the memory, or the link, to itself */
    float submission;      /* the time that it takes of each caller */
    float memory_bytes;    /* that a task moves to and from the memory which the workers share */
    float new_bytes;       /* that it writes */
    float repeats;         /* how many activities of a loop it stands for */
    int8_t device, source; /* 0 for the cores and the host's memory, or else 1 + a GPU's index */
    bool is_for_room;      /* a copy that a GPU with more memory would not need */
    bool is_planned;       /* it is a task of the plan, or brings one its operands */
    bool drains;           /* the caller first waits for all that it has in flight */
    bool is_staging;       /* the caller copies into or out of pinned memory */
    bool uses_workers;     /* the caller has borrowed the workers' cores */
    node_losses *losses;
} activity;

typedef struct timeline {
    int rank_count, workers, gpus; /* the last two are each rank's */
    double memory_rate, latency;   /* of a rank: bytes in a nanosecond, and a transfer's delay */
    struct timeline_rank *ranks;
    struct timeline_gpu *all_gpus; /* by rank, and then by GPU */
    bool has_failed;

    struct timeline_entry *entries; /* a ring, of the activities from `oldest` to before `next` */
    size_t entry_capacity;
    activity_id oldest, next;
    struct timeline_edge *edges; /* from activities to those that wait for them */
    size_t edge_count, edge_capacity;
    uint32_t free_edge;
    activity_id *awaited; /* by the next activity */
    size_t awaited_count, awaited_capacity;

    heap events;
    double now;
    double elapsed; /* `now`, with each stretch of time counted as often as it is repeated */
    double idle_workers[LOSS_KIND_COUNT]; /* where there are GPUs, they alone count */
} timeline;

/* The first five fields must be set, and the others zeros. */
weft_error *timeline_start(timeline *timeline);
void timeline_free(timeline *timeline);

/* Has the next activity wait for this one. */
void timeline_await(timeline *timeline, activity_id id);
/* Takes back what has been awaited since `awaited_count` was `mark`, and returns one activity that
 * ends when all of those have. */
activity_id timeline_join(timeline *timeline, size_t mark);
/* Adds an activity that waits for what has been awaited since `mark`, and takes that back. */
activity_id timeline_add(timeline *timeline, activity activity, size_t mark);
/* The bytes that a rank may have in flight grow with its peak (sched/memory/in_flight.h). */
void timeline_set_peak(timeline *timeline, int rank, double bytes);
/* Moves the clock on until few enough activities are left, or with `to_end` none. */
void timeline_advance(timeline *timeline, bool to_end);
/* The time for which a rank's workers have run tasks, and its caller has worked. */
double timeline_busy_time(const timeline *timeline, int rank);
/* The time for which a rank's GPUs have run tasks, summed over them. */
double timeline_gpu_time(const timeline *timeline, int rank);
