/* Regions: the loops and branches of a traced program.
 *
 * A value that the primitive graph cannot compute is an opaque node, of the kind NODE_INPUT. It is
 * an input of the model or of a body, or a result of a region. A result's inputs are everything
 * that its region reads. The graph's arena owns the regions and the lists. */
#pragma once

#include "graph/ir/emit.h"

typedef struct exporter exporter;

/* A value's way into a body, out of it, or both. What does not apply is NULL. */
typedef struct passage {
    node *outer, *inner;  /* what the region reads, and what stands for it in the body */
    node *given, *result; /* what the body gives, and what the region makes of that */
    node *otherwise;      /* what the second branch gives */
} passage;

typedef struct passages {
    passage *items;
    size_t count, capacity;
} passages;

#define EACH_PASSAGE(p, list)                                                                      \
    for (passage *p = (list).items; p && p < (list).items + (list).count; p++)

/* A branch or a loop. A loop's stacks have a row for each index. Where their length is not known it
 * is written as 1, and nothing but an addition or another loop may read them. */
typedef struct region {
    const weft_node *origin;
    node *index;     /* of the iteration; NULL for a branch */
    node *condition; /* a loop may lack this or `trips` */
    node *trips;
    node *goes_on;    /* the body's condition for the next iteration */
    node *count;      /* of the iterations that ran */
    int64_t length;   /* `count` as a number, or -1 if only a run can tell */
    bool is_reversed; /* the index runs down to 0 */
    passages captured, carried, scanned;
    passages emitted; /* a loop's stacks, or a branch's results */
    node_list operands;
    node *first_result; /* older than whatever reads any result */
} region;

void passages_add(graph *graph, passages *list, passage added);
node *opaque_input(exporter *exporter, weft_dtype dtype, const weft_shape *shape);
/* Returns the region that x is a result of, or NULL. */
region *region_of(const exporter *exporter, const node *x);
/* Lets the body read `outer`, and returns what stands for it there. */
node *region_capture(exporter *exporter, region *region, node *outer);
/* Makes the region's results. After this, only region_emit may add to the region. */
void region_close(exporter *exporter, region *region);
/* Returns the stack of a value of a closed loop's body, with one row for each iteration. */
node *region_emit(exporter *exporter, region *region, node *row);
