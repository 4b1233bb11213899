/* Jobs: a function's nodes as steps on buffers, before they are cut into tiles.
 *
 * Views have become strides, runs of elementwise nodes single programs, and what follows a matmul
 * or a convolution its epilogue. A result is stored in the order of its operands' memory, so
 * channels stay last from one convolution to the next, and most transposes cost nothing.
 * The graph's arena owns everything here, and its guard is in force. */
#pragma once

#include "graph/ir/function.h"
#include "sched/machine/machine.h"

typedef struct scheduled_step scheduled_step;

/* A dense array: a constant, an input of the function, or the result of one job. */
typedef struct buffer {
    weft_dtype dtype;
    weft_shape shape; /* as its tensor has it; jobs see only the count */
    node *constant;
    scheduled_step *writer;
    bool is_output;
    size_t last_step; /* the last to use it */

    /* Set by planning. */
    size_t tensor;         /* 1 + its place among the plan's tensors, or 0 */
    size_t local;          /* its place among the buffers of the cluster being planned */
    struct port *port;     /* of the cluster that writes it */
    size_t task_count;     /* likewise */
    size_t scratch_offset; /* for one that stays within its cluster */
} buffer;

typedef struct view {
    buffer *buffer;
    int64_t offset; /* in elements */
    operand operand;
} view;

struct scheduled_step {
    step step;
    buffer **buffers; /* for each operand */
    int64_t *offsets;
    const weft_node *origin;
    nan_check nan_check;
    placement placement;
    bool is_tile;    /* one of a tile algorithm's many products, which is not cut further */
    int64_t leading; /* the length of its first outer axis above 1, before axes were merged */
    size_t index;
    double work;    /* an estimate, in nanoseconds */
    kind_set kinds; /* of the workers that may run it */
    node *weights;  /* of a product that can take a scale into them */
};

typedef struct step_list {
    scheduled_step **steps;
    size_t count, capacity;
    size_t calibration_count; /* the first jobs, which a cluster must end with: see assign.c */
    double calibration_time;  /* what a trial task may take; 0 for no trial */
    buffer **inputs;          /* for each input of the function; NULL where it is not used */
    buffer **outputs;         /* for each output; one may be an input's, or serve twice */
} step_list;

typedef struct layout_settings {
    bool fuse;
    bool fold; /* leaves constant nodes to be computed once, outside the jobs */
    /* With `fold`: the value of a constant node that is one bool. */
    bool (*holds)(void *context, node *condition);
    void *context;
} layout_settings;

/* `function` has no dead nodes and no variables: see graph_copy. Its inputs may be NULL. */
step_list layout_function(const function *function, layout_settings settings);

static inline size_t buffer_bytes(const buffer *buffer)
{
    return shape_bytes(&buffer->shape, buffer->dtype);
}
