/* Reverse-mode differentiation of the primitive graph. A gradient is made of ordinary nodes, so it
 * can be differentiated again. */
#ifndef WEFT_GRAPH_GRADIENT_H
#define WEFT_GRAPH_GRADIENT_H

#include "graph/function.h"

/* The part of the cotangent of `y` that belongs to its input `index`, or NULL for zero. */
typedef node *adjoint_rule(node *y, node *cotangent, int index);

/* NULL for a kind that has no gradient. */
extern adjoint_rule *const adjoint_rules[NODE_KIND_COUNT];

/* Fails unless the type is floating. `role` says of what. */
weft_error *gradient_check_type(weft_dtype dtype, const char *role);

/* The gradient of the sum of all outputs[i] * cotangents[i] for each variable, or NULL where it is
 * zero. A cotangent may be NULL for zero. No variable depends on another. */
node **emit_gradients(graph *graph, node *const *outputs, node *const *cotangents,
                      size_t output_count, node *const *variables, size_t variable_count);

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

#endif
