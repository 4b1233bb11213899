/* This folder lays a function's nodes out as scheduled steps: primitives on strided buffers.
 *
 *   step_list.h     the result, which sched/plan/ goes on from
 *   layout.c        the walk over the nodes, whose state this header shares with the next six
 *   rules.h         each primitive's step: the order of its axes, and which of them can be tiled
 *   fuse.h          maps, views, concats and embeds that become one program, by index_map.h
 *   fused_step.h    such a program's step
 *   patches.h       the boxes that its operands cover
 *   epilogue.h      elementwise nodes that become a part of a matmul or a convolution
 *   halves.h        casts of float16 and bfloat16 that become a part of the steps beside them
 *   view.h          stride arithmetic
 *   narrow.h        which axes of a step can be cut, and what a part of it reads
 *   overlap.h       the rows that steps compute twice, so that a block needs no other's results
 *   footprint.h     the memory that such a part needs
 *   weight_slice.h  parts of stored weights, which need no step
 *
 * The graph's arena owns everything, and errors go to the graph's guard. */
#pragma once

#include "sched/layout/view.h"

typedef struct layout_settings {
    bool fuse;        /* allows fused programs and epilogues */
    bool fuses_small; /* makes piecewise steps even where they are too small to pay, for tests */
    /* Gives the value of a constant node that is one bool. Used only if the graph folds. */
    bool (*holds)(void *context, node *condition);
    void *context;
} layout_settings;

/* `function` has no dead nodes and no variables: see graph_copy. Its inputs may be NULL. */
step_list layout_function(const function *function, layout_settings settings);

typedef struct fused_program fused_program;
typedef struct fused_value fused_value;

typedef struct node_layout {
    view *view;    /* NULL for a node that lives inside a fused program */
    view *widened; /* in float32, if `view` is of halves and a step has needed that */
    size_t uses;   /* an output counts as one */
    bool is_output;
    bool is_open; /* a product's whole result, with one reader: it can take an epilogue */

    /* Set by sched/layout/fuse.h. */
    bool can_move;     /* it can be computed inside a program that reads it through views */
    bool ends_own_map; /* it can, it has one reader, and it is or moves a map of that sort */
    bool is_stored;    /* it needs a view. Otherwise it is a member, or dead if it has no values */
    fused_value *values;    /* as which programs read it */
    fused_program *program; /* of which it is the root, or NULL */
} node_layout;

typedef struct layout {
    graph *graph;
    layout_settings settings;
    node_layout *nodes; /* by node id */
    step_list list;
    const weft_dtype *half_targets; /* from rounding_targets; NULL unless halves are kept */
    /* What the primitive that is being laid out reads, and the type that it stores. */
    const view *inputs[MAX_INPUTS];
    weft_dtype result_dtype;
} layout;

static inline node_layout *layout_of(const layout *layout, const node *x)
{
    return &layout->nodes[x->id];
}

/* Whether x is a constant that is computed outside the steps. */
bool layout_folds(const layout *layout, const node *x);
/* A view of such a constant. */
view layout_constant(layout *layout, node *x);
/* Adds a step whose result has this type and shape, and is stored with its axes in `order`, or in
 * their own for NULL. The result is the only operand so far, with room for `room` more. `*result`
 * becomes a view of it in `shape`. */
scheduled_step *layout_add_step(layout *layout, primitive primitive, weft_dtype dtype,
                                const weft_shape *shape, const int *order, int room, view *result);
/* Returns the operand's index. */
int scheduled_add_operand(scheduled_step *scheduled, const view *view, int follows);
/* Adds `source` as an operand, with its axes in `order`, or in their own for NULL. */
void scheduled_add_permuted(scheduled_step *scheduled, const view *source, const int *order);
/* Makes a step's first `outer` axes its outer ones, and merges them where it can. All of its
 * operands must follow those axes. */
void scheduled_set_outer(scheduled_step *scheduled, int outer);
