/* This folder turns scheduled steps into a plan: every kernel call that a rank will make, in tasks.
 *
 * A plan follows from the function, the options and the machine's description, and never changes.
 * Running one chooses no tile and prepares no kernel. `build` in plan.c calls the passes in turn.
 * A new scheduling rule goes in the one that makes its decision:
 *
 *   rows, or columns too     axes.c, among the axes that sched/layout/narrow.c allows
 *   the order of steps       sched/groups/order.c
 *   the kinds of device      map_devices.c: map_steps_to_devices
 *   the shares of devices    sched/groups/division.c
 *   which steps share tasks  sched/groups/groups.c: rows_with
 *   tiles, blocks and homes  tiler.c; for a group of one task, map_ranks.c
 *   what fits on a device    fit.c
 *   when tiles are merged    merges.h
 *   results in place         overwrite.c
 *   the priority of a task   plan.c: set_priorities
 *   how long anything takes  sched/machine/cost.h
 *
 * planner.c lists the calls of this rank's tasks, from ports.h (the boxes that they read),
 * prepare.h (kernels), fold.h (constants) and sched/groups/scratch.h (intermediate values).
 * run_calls.h runs them. */
#pragma once

#include "sched/grid/routes.h"
#include "sched/layout/view.h"
#include "sched/machine/cost.h"
#include "sched/memory/tile.h"
#include "sched/memory/weights.h"

/* A step narrowed to one shape (sched/layout/narrow.h), with its kernel prepared. */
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

enum { TOP_PRIORITY = 1000 };

enum { BASE_WEIGHT = -3, BASE_CONSTANT = -2, BASE_SCRATCH = -1 };

/* Where an operand starts: at `constant`, or `offset` bytes into the scratch or a port's box.
 * An accelerator finds constants in its task's weights instead: weight i is BASE_WEIGHT - i. */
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
    cell cell;
    box *boxes;   /* of each port */
    double share; /* of the group's work */
    int rank;
    int device;       /* its home */
    weight **weights; /* the constants that its calls read on an accelerator */
    size_t weight_count;
} planned_task;

/* A tensor that a group writes, or a part of one that it reads (sched/plan/ports.h). */
typedef struct port {
    size_t tensor;
    const weft_node *writer; /* for messages */
    bool is_written;         /* each task writes the tile of its own cell */
    bool is_last_use;
    int64_t pitch;                   /* of its boxes */
    int64_t row_bytes, column_bytes; /* if it is written: as in a tiling */
    bool is_read_across;             /* if it is written: later tasks read several tiles at once */
    size_t overwritten; /* if it is written: 1 + the port whose memory it may take, or 0 */

    /* Of this rank's tasks. */
    box window, widest;  /* the least box that holds all of theirs, and the largest of those */
    size_t own_bytes;    /* the sum of their boxes */
    bool is_read_widely; /* their boxes overlap enough to share one copy of the window */

    /* With several ranks. */
    stripe_boxes by_rows, by_columns; /* as in `reads` */
    bool is_read_whole;               /* by every rank, which then keeps its copy */
    size_t received_bytes;            /* by this rank, of a tensor that the plan writes */
} port;

typedef struct scratch_size {
    size_t block_bytes; /* for the values that never leave the group */
    size_t bytes;       /* `block_bytes`, and after them what the kernels need */
} scratch_size;

/* A fusion group (sched/groups/groups.h) as the executor sees it. */
typedef struct planned_group {
    grid grid;
    port *ports;
    size_t port_count;
    /* This rank's tasks, row by row. A small group has all ranks', since each caller may run it.
     * In a simulation, a group with no task on this rank has its first task, as a sample. */
    planned_task *tasks;
    size_t task_count;
    size_t cpu_task_count;             /* of those, the ones whose home is not an accelerator */
    const struct fusion_group *source; /* in a dry plan alone */
    kind_set kinds;                    /* of device for which its tasks have calls */
    scratch_size scratch[DEVICE_KIND_COUNT];
    bool runs_alone;     /* on the caller's thread, with all the cores to itself */
    bool is_small;       /* not worth a task, and the CPU may run it */
    bool is_calibration; /* its last task can go to any device at little cost, to measure it */
    bool is_everywhere;  /* each rank runs all of it, on the caller's thread */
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
    bool is_output;
    bool is_read_with_halo; /* of an input: its tasks' boxes overlap */
} tensor_type;

typedef struct plan {
    arena arena;
    graph *graph; /* a dry plan keeps the planner's, which holds its groups' sources */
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

/* For a port that is written. */
static inline tiling port_tiling(const planned_group *group, const port *port)
{
    return (tiling){group->grid, port->row_bytes, port->column_bytes, port->pitch};
}

static inline reads port_reads(const planned_group *group, const port *port)
{
    return (reads){port->is_read_whole ? NULL : &group->grid, port->by_rows, port->by_columns,
                   port->pitch};
}

static inline size_t plan_tensor_bytes(const plan *plan, size_t tensor)
{
    return shape_bytes(&plan->tensors[tensor].shape, plan->tensors[tensor].dtype);
}

/* With `fold`, constant nodes are computed now. `weights` must outlive the plan. */
weft_error *plan_create(const function *function, const weft_options *options, weights *weights,
                        bool fold, plan **created);
void plan_free(plan *plan);
