/* This folder turns scheduled steps into a plan: every kernel call that a run will make, in tasks.
 *
 * A plan follows from the function, the options and the machine's description, and never changes.
 * Running one chooses no tile and prepares no kernel. `build` in plan.c calls the passes in turn.
 * A new scheduling rule goes in the one that makes its decision:
 *
 *   the order of steps       order.c (split_channels.c then cuts some convolutions)
 *   the kinds of device      map_devices.c: map_steps_to_devices
 *   which steps share tasks  groups.c: rows_with
 *   tile and block sizes     groups.c: group_size; for accelerators, map_devices_tiles
 *   the rank of a task       map_ranks.c (replicas.c then follows the copies of tiles)
 *   the priority of a task   plan.c: set_priorities
 *   how long anything takes  cost.h
 *
 * planner.c lists a group's calls, from tiling.h (what a range of rows reads), prepare.h (kernels),
 * fold.h (constants) and scratch.h (intermediate values). run_calls.h runs them. */
#pragma once

#include "sched/layout/view.h"
#include "sched/memory/weights.h"
#include "sched/plan/cost.h"

/* A step narrowed to one shape of box (sched/plan/tiling.h), with its kernel prepared. */
typedef struct prepared_step {
    step step;
    const kernel *kernel;
    void *state;
    const weft_node *origin;
    nan_check nan_check;
    uint32_t packed;               /* a bit for each operand that the kernel has its own copy of */
    size_t first_held, held_count; /* those copies, among the plan's held weights */
    double saving;                 /* as in kernel_setup */
    struct prepared_step *next;    /* in the plan's list, for releasing them */
} prepared_step;

enum { BASE_WEIGHT = -3, BASE_CONSTANT = -2, BASE_SCRATCH = -1 };

/* Where an operand starts: at `constant`, or `offset` bytes into the scratch or a port's extent.
 * An accelerator finds constants in the group's weights instead: weight i is BASE_WEIGHT - i. */
typedef struct address {
    ptrdiff_t base;
    union {
        int64_t offset;
        const char *constant;
    };
} address;

/* One run of a kernel, with an address for each operand. */
typedef struct call {
    const prepared_step *prepared_step;
    address *addresses;
} call;

typedef struct call_list {
    call *calls;
    size_t count;
} call_list;

/* One tile of a group. The CPU goes through it block by block, and an accelerator takes
 * each step over the whole tile. */
typedef struct planned_task {
    call_list lists[DEVICE_KIND_COUNT];
    extent *extents; /* the bytes of each port that it uses */
    double share;    /* of the group's rows */
    int rank;
    /* In a join: the port whose tile this task passes on without a copy. 0 if it must copy. */
    int whole_port;
} planned_task;

/* A tensor that a group reads or writes. */
typedef struct port {
    size_t tensor;
    const weft_node *writer; /* for messages */
    bool is_written;         /* task i writes its tile i; all but the last are of one size */
    bool is_last_use;
    bool is_read_widely;   /* the tasks' reads overlap enough to share one whole copy */
    bool is_read_across;   /* of a written port: later tasks read several tiles at once */
    bool drops_copies;     /* the ranks that read it here will not read it again */
    size_t widest_bytes;   /* that one task uses */
    size_t received_bytes; /* of other ranks' tiles that this rank first needs here */
} port;

typedef struct scratch_size {
    size_t block_bytes; /* for the values that never leave the group */
    size_t bytes;       /* `block_bytes`, and after them what the kernels need */
} scratch_size;

/* A fusion group (sched/plan/groups.h) as the executor sees it. */
typedef struct planned_group {
    port *ports;
    size_t port_count;
    planned_task *tasks;
    size_t task_count;
    kind_set kinds; /* of device for which its tasks have calls */
    scratch_size scratch[DEVICE_KIND_COUNT];
    weight **weights; /* the constants that its calls read on an accelerator */
    size_t weight_count;
    bool runs_alone;     /* on the caller's thread, with all the cores to itself */
    bool is_small;       /* not worth a task, and the CPU may run it */
    bool is_calibration; /* its last task can go to any device at little cost, to measure it */
    bool is_everywhere;  /* each rank runs all of it, on the caller's thread */
    bool is_join;        /* a concat across ranks: its tasks have no calls, and only copy */
    double own_share;    /* of its rows, on this rank, if there are several */
    int priority;        /* higher for a longer path from here to the end */

    load load;
    double cpu_time;         /* for StarPU: the work of all its tasks, with the kernels allowed */
    double constant_traffic; /* the bytes of constants that its tasks read */
    digest signature;        /* equal for groups of equal speed, if an accelerator may run it */
} planned_group;

typedef struct tensor_type {
    weft_dtype dtype;
    weft_shape shape;
    /* 1 + the tensor in whose memory it lies, or 0. A concat then has nothing to copy. */
    size_t whole;
    size_t offset; /* in that memory, in bytes */
} tensor_type;

typedef struct plan {
    arena arena;
    weights *weights;
    weight_list held; /* those of `weights` that it keeps alive */
    prepared_step *prepared_steps;
    planned_group *groups;
    size_t group_count;
    tensor_type *tensors; /* the function's inputs first */
    size_t tensor_count;
    size_t *outputs; /* the tensor of each output */
    bool is_small;   /* all of it runs on the caller's thread */
    bool is_lean;    /* made while memory was short: no packed weights, and small blocks */
} plan;

/* The CPU, if the group has calls for it, and otherwise an accelerator for which it has. */
static inline device_kind group_first_kind(const planned_group *group)
{
    return (device_kind)__builtin_ctz(group->kinds);
}

static inline size_t plan_tensor_bytes(const plan *plan, size_t tensor)
{
    return shape_bytes(&plan->tensors[tensor].shape, plan->tensors[tensor].dtype);
}

/* With `fold`, constant nodes are computed now. `weights` must outlive the plan. */
weft_error *plan_create(const function *function, const weft_options *options, weights *weights,
                        bool fold, plan **created);
void plan_free(plan *plan);
