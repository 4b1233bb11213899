/* Reverse-mode differentiation of the primitive graph. A gradient is made of ordinary nodes, so it
 * can be differentiated again. */
#pragma once

#include "graph/ir/function.h"

/* The part of the cotangent of `y` that belongs to its input `index`, or NULL for zero. */
typedef node *vjp_rule(node *y, node *cotangent, int index);

/* NULL for a kind that has no gradient. */
extern vjp_rule *const vjp_rules[NODE_KIND_COUNT];

/* Fails unless the type is floating. `role` says of what. */
weft_error *gradient_check_type(weft_dtype dtype, const char *role);

/* The gradient of the sum of all outputs[i] * cotangents[i] for each variable, or NULL where it is
 * zero. A cotangent may be NULL for zero. No variable depends on another. */
node **emit_gradients(graph *graph, node *const *outputs, node *const *cotangents,
                      size_t output_count, node *const *variables, size_t variable_count);

/* One backward pass over a graph, while it runs. */
typedef struct reverse_sweep reverse_sweep;

/* The gradient of a loop or a branch, whose results are opaque nodes: a NODE_INPUT that has inputs.
 * The sweep calls it for each of them, from the newest to the oldest. */
typedef struct region_rule {
    void (*pull_back)(reverse_sweep *sweep, node *result, void *context);
    void *context;
} region_rule;

/* emit_gradients for a graph that has regions. */
node **emit_gradients_through(const region_rule *regions, graph *graph, node *const *outputs,
                              node *const *cotangents, size_t output_count, node *const *variables,
                              size_t variable_count);

/* Whether x is floating and depends on a variable. */
bool reverse_is_active(const reverse_sweep *sweep, const node *x);
/* The cotangent of x, once the sweep has passed all of its readers. NULL for zero. */
node *reverse_cotangent(reverse_sweep *sweep, const node *x);
/* Adds a term, or NULL for zero, to the cotangent of x, if x is active. */
void reverse_accumulate(reverse_sweep *sweep, const node *x, node *term);

/* A function cut in two, for a gradient whose backward step runs at another time.
 *
 * `forward` has the same inputs, and gives the same outputs and then the saved values: just those
 * that the backward step reads. `backward` takes the saved values and then a cotangent for each
 * active output, and gives a cotangent for each reached input. */
typedef struct pullback {
    function forward;
    function backward;
    size_t saved_count;
    size_t *active_outputs; /* indices of the outputs that depend on an active input */
    size_t active_count;
    size_t *reached_inputs; /* as many as backward has outputs */
} pullback;

/* On success the caller owns both graphs, and the forward one owns the arrays. */
weft_error *function_pullback(const function *original, const bool *active_inputs,
                              pullback *pullback);
