/* The recorder behind traces and profiles. Events are written as they come and only totals are
 * kept, so its memory does not grow with a run's length. Any thread may call these functions. A
 * failure is kept for weft_recorder_finish: it never fails a run. */
#pragma once

#include "sched/plan/plan.h"

/* The worker number of events on the caller's thread. */
enum { CALLER = 9999 };

typedef struct event {
    int worker;
    device_kind kind;
    double start, end;      /* by clock_nanoseconds */
    const call_list *calls; /* NULL for a copy of tiles */
    /* The time of each call, or NULL to share out the event's time by the calls' estimates. */
    const double *call_times;
    bool has_home;
    int home, node; /* if so, the task's NUMA node and the worker's */
} event;

/* Makes a worker known, so that it is listed even if it stays idle. */
void recorder_add_worker(weft_recorder *recorder, int worker, device_kind kind);
void recorder_add_event(weft_recorder *recorder, const event *event);
/* `time` goes from the start of the run's first event to the end of its last. */
void recorder_add_run(weft_recorder *recorder, double time, int64_t bytes_moved);
