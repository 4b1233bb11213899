/* How long work takes on a described GPU, in nanoseconds: its peak speeds, less the shares that are
 * assumed in gpu_times.c. No GPU has checked these. */
#pragma once

#include "sched/plan/plan.h"

enum {
    LAUNCH_TIME = 5000,    /* of a kernel, for the thread that feeds the GPU */
    GPU_TASK_TIME = 10000, /* from one task's last kernel to the next one's first */
    COPY_LATENCY = 10000   /* of a copy over a link */
};

typedef struct gpu_model {
    weft_gpus peaks; /* `count` is 0 if the run has no GPU */
    double multiprocessors;
    double room; /* the bytes that StarPU may use on each */
} gpu_model;

/* What a task's kernels take. */
typedef struct gpu_price {
    double work;     /* their arithmetic and their traffic */
    double overhead; /* what their launches add to that */
    double launches;
} gpu_price;

/* Of the calls in a list, for a task that has `share` times their work. */
gpu_price gpu_price_of_calls(const gpu_model *gpu, const call_list *list, bool tf32, double share);
/* Adds a copy of so many bytes in all within the GPU's memory, by so many launches. */
void gpu_price_add_copy(const gpu_model *gpu, gpu_price *price, double bytes, double launches);
/* Of a copy over a link with this peak speed, in bytes a second. */
double gpu_link_time(double bytes, double peak);
