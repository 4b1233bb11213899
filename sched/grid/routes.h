/* The messages that bring each rank what its tasks read of a tensor.
 *
 * What travels is the part of a tile that lies in a rank's box, so a halo is as thin as it is read,
 * and a transpose is an all-to-all. A part that three ranks or more need goes down a binary tree.
 * Every rank finds its own messages alone, in time that goes with its own tiles and their readers,
 * and two ranks find those between them in the same order. */
#pragma once

#include "base/error.h"
#include "sched/grid/grid.h"

enum { ABRIDGED_BOXES = 4 };

/* A box for each stripe of a cutting. An abridged list has those of the first three stripes and of
 * the last. The others go on as from the second to the third, in equal steps. */
typedef struct stripe_boxes {
    const box *listed;
    bool is_abridged;
} stripe_boxes;

/* The box of one of `count` stripes. */
box stripe_boxes_get(stripe_boxes boxes, int count, int index);

/* What a grid of tasks reads of a tensor: a box for each stripe of rows, and for each stripe of
 * columns. A task reads only what is in the boxes of both its stripes. */
typedef struct reads {
    const grid *grid; /* NULL if every rank reads all of the tensor */
    stripe_boxes by_rows, by_columns;
    int64_t pitch; /* of the boxes */
} reads;

/* One message. A rank that passes a part on has received it in the hop before. */
typedef struct hop {
    cell cell;
    box part;
    int from, to;
} hop;

typedef weft_error *hop_visitor(void *context, const hop *hop);

/* Visits the hops tile by tile: all of them, or those that this rank sends or receives. */
weft_error *routes_visit(const tiling *source, const reads *reads, int rank_count, bool is_own_only,
                         hop_visitor *visit, void *context);
