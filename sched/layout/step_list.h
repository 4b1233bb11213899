/* Scheduled steps: a function's nodes as primitives on buffers, before they are cut into tiles.
 *
 * Views have become strides, runs of elementwise nodes single programs, and what follows a matmul
 * or a convolution its epilogue. A result is stored in the order of its operands' memory, so
 * channels stay last from one convolution to the next, and most transposes cost nothing.
 * The graph's arena owns everything here, and its guard is in force. */
#pragma once

#include "graph/ir/function.h"
#include "sched/machine/machine.h"

typedef struct scheduled_step scheduled_step;

/* A dense array: a constant, an input of the function, or the result of one step. */
typedef struct buffer {
    weft_dtype dtype;
    weft_shape shape; /* as its tensor has it; steps have shapes of their own for it */
    node *constant;
    scheduled_step *writer;
    bool is_output;
    size_t last_step; /* the index of the last step to use it */

    /* Set by planning. */
    size_t tensor; /* 1 + its place among the plan's tensors, or 0 */
    size_t local;  /* its latest port in the group being planned, or its place as a weight */
    const struct planned_group *group; /* that writes it, if it is a tensor */
    struct port *port;                 /* by which that group writes it */
    int64_t crossing_stride; /* the longest at which a reader's rows cross it (sched/plan/axes.c) */
    bool is_replicated;      /* by now, every rank has all of it */
    struct weight *weight;   /* if it is a constant that an accelerator reads */
    size_t scratch_offset;   /* if it never leaves its group */
    const struct buffer *heir; /* if it lies in the tensor that a scatter makes of it */
    double shared_bytes; /* that sched/groups/division.c has counted as read by every device */
} buffer;

/* A strided part of a buffer. */
typedef struct view {
    buffer *buffer;
    int64_t offset; /* in elements */
    operand operand;
} view;

struct scheduled_step {
    step step;
    buffer **buffers; /* for each operand */
    int64_t *offsets; /* of each operand in its buffer, in elements */
    const weft_node *origin;
    nan_check nan_check;
    cyclic_layout cyclic;
    int64_t cyclic_columns; /* of the node that has that layout */

    int64_t computation; /* of terms, as in node_parameters; or else 0 */
    int64_t leading;     /* the length of its first outer axis above 1, before axes were merged */
    size_t index;        /* in its list */
    node *weights;       /* a product's constant weights, if a scale can be folded into them */

    /* Set by planning. */
    int row_axes;      /* how many of its result's axes are its rows (sched/layout/narrow.h) */
    int64_t columns;   /* the length of its result's last axis if that is cut too, or else 0 */
    double least_part; /* the least share of its rows that is worth a call, or 0 */
    int64_t fields;    /* unless 0, its rows are so many runs, each of which all the ranks share */
    buffer *zero;      /* a constant of any type, for a part of the step that misses an operand */
    double work;       /* an estimate, in nanoseconds */
    kind_set kinds;    /* of this rank's workers that may run it */
    kind_set kinds_anywhere; /* the same for any rank's */
    int *ports;              /* for each operand, among its group's (sched/plan/ports.h) */
    bool reads_ports;        /* whether an earlier group or the caller gives it an operand */
};

typedef struct step_list {
    scheduled_step **steps;
    size_t count, capacity;
    /* For the calibration task of sched/plan/map_devices.c. */
    size_t calibration_count; /* a group must end after so many steps */
    double calibration_time;  /* that the task may take; 0 for no such task */
    buffer **inputs;          /* for each input of the function; NULL where it is not used */
    buffer **outputs; /* for each output; a buffer may be an input too, or several outputs */
} step_list;

static inline size_t buffer_bytes(const buffer *buffer)
{
    return shape_bytes(&buffer->shape, buffer->dtype);
}
