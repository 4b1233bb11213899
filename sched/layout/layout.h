/* What the parts of the layout pass share: layout.c walks the nodes, place.c makes the job of each
 * primitive, fuse.c joins elementwise nodes, and epilogue.c moves them into products. */
#pragma once

#include "sched/layout/view.h"

typedef struct fusion fusion;

typedef struct node_layout {
    view *view;  /* NULL for a node that lives inside a fused program */
    size_t uses; /* an output counts as one */
    bool is_output;
    bool is_open; /* all of a product's result, which nothing else reads: it can take an epilogue */
    fusion *fusion;      /* the program that computes it */
    fusion *reader;      /* the program of its latest reader; NULL if that is no map */
    bool readers_differ; /* not all of its readers are in that program */
    node *next_member;
    int value; /* its number in the program being written */
} node_layout;

typedef struct layout {
    graph *graph;
    layout_settings settings;
    node_layout *nodes; /* by node id */
    step_list list;
} layout;

static inline node_layout *layout_of(const layout *layout, const node *x)
{
    return &layout->nodes[x->id];
}

/* A view of a constant that is computed outside the jobs. */
view layout_constant(layout *layout, node *x);
/* Adds a job whose result has this type and shape, and is stored with its axes in `order`. The
 * result is its only operand yet, with room for `room` more. `result` sees it in the given shape.
 */
scheduled_step *layout_add_step(layout *layout, primitive primitive, weft_dtype dtype,
                                const weft_shape *shape, const int *order, int room, view *result);
/* Returns the operand's index. */
int scheduled_add_operand(scheduled_step *scheduled, const view *view, int follows);
/* For a job whose operands all follow its first `outer` axes: merges those where it can. */
void scheduled_set_outer(scheduled_step *scheduled, int outer);

/* A copy of `source` with its axes stored in `order`, or in their own order for NULL. */
view place_copy(layout *layout, const view *source, const int *order);
/* Adds the job of a primitive other than a map. */
view place_primitive(layout *layout, node *x);

/* Decides which maps share a program. */
void fuse_choose(layout *layout, node *const *nodes, size_t count);
/* Whether a map is computed inside a later map's program. */
bool fuse_is_member(const layout *layout, const node *x);
/* Adds the job that ends in this map. */
view fuse_place(layout *layout, node *root);

/* Makes a map part of the product that it follows, if it can, and returns that product's view. */
const view *epilogue_absorb(layout *layout, node *x);
