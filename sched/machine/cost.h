/* The cost model: how long work takes, where nothing has been measured. Times are in nanoseconds.
 *
 * A `load` is an amount of work, `rates` are a worker's speeds, and load_time turns the two into a
 * time. The planner prices CPU work at the fixed `nominal_core`, so that plans, and with them the
 * bits of results, do not follow a machine's speed. A prediction scales those rates to a real core.
 * Changing a nominal rate or a time below changes plans. */
#pragma once

#include "sched/machine/devices.h"

enum {
    CALL_OVERHEAD = 50,         /* of a kernel call on the CPU */
    SUBMISSION_OVERHEAD = 4000, /* of a task, for the thread that submits it */
    HANDLE_OVERHEAD = 1000,     /* of each tile that a task uses, for that thread */
    TASK_OVERHEAD = 10000,      /* of a task, for the worker that runs it */
    TINY_TIME = 2000,           /* a call with less work than this is mostly overhead */
    INLINE_TIME = 60000,        /* less work than this is not worth a trip through StarPU */
    GRAIN_TIME = 200000,        /* the work that a task should hold */
    OVERLAP_TIME = 5000000,     /* a longer transfer to a GPU is worth hiding behind its work */
    /* The link between ranks that the planner assumes. A prediction is given the real one. */
    LINK_LATENCY = 50000,
    LINK_BYTES_PER_NANOSECOND = 2,
    BUS_BYTES_PER_NANOSECOND = 16 /* to or from a GPU */
};

typedef struct load {
    double product_flops; /* of matmuls and convolutions */
    double other_flops;   /* in additions: a scalar function counts as its cost in scalar_table */
    double wide_flops;    /* those of either sort that are on 8-byte elements */
    double bytes;         /* that the kernels read and write */
    double calls;
    double uncached_bytes; /* those of `bytes` that are known to come from, or go to, memory */
    double half_flops;     /* those of `product_flops` that a GPU's tensor cores can take */
} load;

/* What a worker does in a nanosecond, and what slows it down. */
typedef struct rates {
    double product_flops, other_flops;
    double cache_bytes;   /* that its kernels read and write, beside their arithmetic */
    double memory_bytes;  /* that memory delivers meanwhile */
    double wide_slowdown; /* of arithmetic on 8-byte elements */
    double call_overhead;
    double vector_bytes; /* of a core */
} rates;

extern const rates nominal_core;

/* A core whose float32 products have this speed. Its memory is the nominal core's. */
rates core_rates(double flops_per_nanosecond, vector_level level);
double load_time(load load, rates rates);
/* The planner's measure of work: the time on the nominal core, less the overhead of calls. */
double load_work(load load);
/* The time on a device. One that is made of CPU cores has only those that `cpu_workers` leave.
 * With none of those, the time follows from the description alone, and all ranks agree on it. */
double load_time_on(load load, const accelerator *device, int cpu_workers);

static inline bool step_is_product(const step *step)
{
    return step->primitive == PRIMITIVE_MATMUL || step->primitive == PRIMITIVE_CONV;
}

static inline bool step_is_sparse_product(const step *step)
{
    return step->primitive == PRIMITIVE_COO_PRODUCT || step->primitive == PRIMITIVE_CSR_PRODUCT;
}

/* The share of its entries that a sparse product is taken to use, where it cannot tell which. */
double sparse_share(const step *step);
/* The bytes of an operand's distinct elements. */
double operand_bytes(const operand *operand);
load step_load(const step *step);
load load_add(load a, load b);
/* The work times `share`, in as many calls. */
load load_share(load load, double share);
/* How many times longer than the best kernel a kernel, or NULL, takes within the limits. */
double kernel_slowdown(const kernel *kernel, kernel_limits limits);
