/* What work should take before anything has been measured. Times are in nanoseconds. */
#pragma once

#include "sched/machine/devices.h"

typedef struct load {
    double product_flops; /* of matmuls and convolutions */
    double other_flops;   /* in additions: a scalar function counts as its row's cost */
    double wide_flops;    /* those of either sort that are on 8-byte elements */
    double bytes;
    double calls;
} load;

static inline bool step_is_product(const step *step)
{
    return step->primitive == PRIMITIVE_MATMUL || step->primitive == PRIMITIVE_CONV;
}

/* The bytes of its distinct elements. */
double operand_bytes(const operand *operand);
load step_load(const step *step);
load load_add(load a, load b);
/* Part of the work, in as many calls. */
load load_share(load load, double share);

/* On one core, with tuned kernels. */
double load_work(load load);
/* How many times longer than that a kernel, or NULL, takes within the limits. */
double kernel_slowdown(const kernel *kernel, kernel_limits limits);
/* On a core whose float32 products have this speed, with the operands in its cache. Unlike
 * load_work, which sizes tiles and so must not change with the machine, this is a prediction. */
double load_time_at(load load, double flops_per_nanosecond);
/* A device that is made of CPU cores has only those that `cpu_workers` leave it. */
double load_time_on(load load, const accelerator *device, int cpu_workers);
