/* graph/autodiff/ is reverse-mode differentiation of the primitive graph. A gradient is made of
 * ordinary nodes, so it can be differentiated again.
 *
 * This module has the backward sweep, which applies each node's rule from graph/autodiff/vjp.h.
 * graph/autodiff/pullback.h cuts a function into a forward and a backward one, for the tape. */
#pragma once

#include "graph/ir/function.h"

/* Fails unless the type is floating. `role` names the value in the message. */
weft_error *gradient_check_type(weft_dtype dtype, const char *role);

/* Turns a gradient that may be NULL into a node. */
static inline node *or_zeros(node *gradient, const node *like)
{
    return gradient ? gradient : emit_zeros_like(like);
}

/* The state of one backward pass over a graph. */
typedef struct reverse_sweep reverse_sweep;

/* The gradient of a loop or a branch, whose results are opaque nodes: a NODE_INPUT that has inputs.
 * The sweep calls it for each of them, from the newest to the oldest. */
typedef struct region_rule {
    void (*pull_back)(reverse_sweep *sweep, node *result, void *context);
    void *context;
} region_rule;

/* The gradient of the sum of all outputs[i] * cotangents[i] for each variable, or NULL where it is
 * zero. A cotangent may be NULL for zero. No variable depends on another. `regions` is NULL for a
 * graph that has none. */
node **emit_gradients(graph *graph, node *const *outputs, node *const *cotangents,
                      size_t output_count, node *const *variables, size_t variable_count,
                      const region_rule *regions);

/* Whether x is floating and depends on a variable. */
bool reverse_is_active(const reverse_sweep *sweep, const node *x);
/* The cotangent of x, once the sweep has passed all of its readers. NULL for zero. */
node *reverse_cotangent(reverse_sweep *sweep, const node *x);
/* Adds a term, or NULL for zero, to the cotangent of x, if x is active. */
void reverse_accumulate(reverse_sweep *sweep, const node *x, node *term);

/* Returns a flag for each node from the id `first` on: whether it is active, which means that it is
 * floating and depends on a variable. The graph owns the array. */
bool *find_active_nodes(graph *graph, size_t first, node *const *variables, size_t variable_count);
