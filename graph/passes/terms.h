/* The terms of a sum over an expansion (graph/passes/expansions.h), computed along axes of the
 * sum's choosing.
 *
 * A domain says which element of a node belongs at each place along those axes. It is passed down
 * through views, maps and inner sums, until it reaches the small values. So no view is left between
 * the maps, and any axis can be the innermost. */
#pragma once

#include "graph/passes/expansions.h"

typedef struct domain_axis {
    int64_t length;
    int64_t strides[2]; /* in a node's row-major order; in each factor's, for a product */
    int origin;         /* its place among the axes of the outermost sum, or -1 */
    bool is_summed;
} domain_axis;

typedef struct domain {
    int rank;
    int64_t offsets[2];
    domain_axis axes[MAX_RANK];
} domain;

/* It starts with its first four fields. */
typedef struct term_builder {
    const expansions *found;
    /* Gets the terms. Its input i stands for the node of the function that has the id i. */
    graph *graph;
    int64_t level;  /* of the sum: only those of one level share terms */
    int64_t volume; /* of the sum */

    node_list early; /* values that lack the first axis, and so cannot be computed block by block */
    int budget;      /* the nodes that have been visited */
    /* After a failure: unless `run` is 0, this axis of the sum must be two, the second so long. */
    int origin;
    int64_t run;
} term_builder;

/* The domain of all the terms of a reduction or a product: the axes of its result, and then those
 * that it sums over. Returns false if they are too many. */
bool domain_of_sum(const node *sum, domain *terms);
/* The part of a domain at one index of an axis, which stays with a length of 1. */
domain domain_at(domain whole, int axis, int64_t index);
/* Moves an axis, as emit_move_axis does. */
void domain_move_axis(domain *terms, int from, int to);

static inline scalar_id sum_combine(const node *sum)
{
    return sum->kind == NODE_MATMUL ? SCALAR_ADD : node_function(sum);
}

/* Returns the terms of a sum in the domain's shape, with its short summed axes combined already.
 * Returns NULL if the domain cannot be followed to the small values. */
node *terms_of_sum(term_builder *builder, const node *sum, const domain *terms);
