/* The plan of a function: every kernel call that a run will make, grouped into tasks.
 *
 * A plan follows from the function, the options and the machine's description, and never changes.
 * Running one takes no decision and prepares no kernel. */
#pragma once

#include "sched/layout/view.h"
#include "sched/memory/weights.h"
#include "sched/plan/cost.h"

/* A step in one shape of box, with its kernel prepared. */
typedef struct prepared_step {
    step step;
    const kernel *kernel;
    void *state;
    const weft_node *origin;
    nan_check nan_check;
    uint32_t packed;               /* a bit for each operand that the kernel has its own copy of */
    size_t first_held, held_count; /* those copies, among the plan's held weights */
    double saving;                 /* as in kernel_setup */
    struct prepared_step *next;
} prepared_step;

enum { BASE_WEIGHT = -3, BASE_CONSTANT = -2, BASE_SCRATCH = -1 };

/* Where an operand starts: at `constant`, or `offset` bytes into the scratch or a port's extent.
 * An accelerator finds constants in the cluster's weights instead: weight i is BASE_WEIGHT - i. */
typedef struct address {
    ptrdiff_t base;
    union {
        int64_t offset;
        const char *constant;
    };
} address;

typedef struct call {
    const prepared_step *prepared_step;
    address *addresses;
} call;

typedef struct call_list {
    call *calls;
    size_t count;
} call_list;

/* One task's worth of a cluster. The CPU goes through it block by block, and an accelerator takes
 * each step over the whole tile. */
typedef struct planned_task {
    call_list lists[DEVICE_KIND_COUNT];
    extent *extents; /* the bytes of each port that it uses */
    double share;    /* of the cluster's rows */
    int rank;
    int whole_port; /* in a join, the port of which the piece is exactly one tile; or 0 */
} planned_task;

/* A tensor that a cluster reads or writes. */
typedef struct port {
    size_t tensor;
    const weft_node *writer; /* for messages */
    bool is_written;         /* piece i writes its tile i; all but the last are of one size */
    bool is_last_use;
    bool is_read_widely;   /* pieces overlap so much that they had better share one whole copy */
    bool is_read_across;   /* where it is written: later pieces read several tiles at once */
    bool drops_copies;     /* the ranks that read it here will not read it again */
    size_t widest_bytes;   /* that one piece uses */
    size_t received_bytes; /* of the copies that first come to this rank here */
} port;

typedef struct scratch_size {
    size_t block_bytes; /* for the values that never leave the cluster */
    size_t bytes;       /* those, and then what the kernels need */
} scratch_size;

typedef struct planned_group {
    port *ports;
    size_t port_count;
    planned_task *tasks;
    size_t task_count;
    kind_set kinds; /* those that its pieces have calls for */
    scratch_size scratch[DEVICE_KIND_COUNT];
    weight **weights; /* the constants that its calls read on an accelerator */
    size_t weight_count;
    bool runs_alone;     /* on the caller's thread, with all the cores to itself */
    bool is_small;       /* not worth a task, and the CPU may run it */
    bool is_calibration; /* its last piece can go to any device at little cost, to measure it */
    bool is_everywhere;  /* each rank runs all of it, on the caller's thread */
    bool is_join;        /* its pieces have no calls: each copies what it reads, end to end */
    double own_share;    /* of its rows, on this rank, if there are several */
    int priority;        /* higher for a longer path from here to the end */

    load load;
    double cpu_time;         /* an estimate, for one core and the kernels allowed */
    double constant_traffic; /* the bytes of constants that its tasks read */
    digest signature;        /* equal for clusters of equal speed, if an accelerator may run it */
} planned_group;

typedef struct tensor_type {
    weft_dtype dtype;
    weft_shape shape;
    /* 1 + the tensor in whose memory it lies, or 0. A concat then has nothing to copy. */
    size_t whole;
    size_t offset;
} tensor_type;

typedef struct plan {
    arena arena;
    weights *weights;
    weight_list held;
    prepared_step *prepared_steps;
    planned_group *groups;
    size_t group_count;
    tensor_type *tensors; /* the function's inputs first */
    size_t tensor_count, input_count;
    size_t *outputs; /* the tensor of each output */
    bool is_small, is_lean;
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
