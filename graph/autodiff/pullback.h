/* A function cut in two, for a gradient whose backward step runs at another time.
 *
 * `forward` has the same inputs, and gives the same outputs and then the saved values: just those
 * that the backward step reads. `backward` takes the saved values and then a cotangent for each
 * active output, and gives a cotangent for each reached input. An output that is just an input is
 * not active: the two are one value, with one cotangent. */
#pragma once

#include "graph/ir/function.h"

typedef struct pullback {
    function forward;
    function backward;
    size_t saved_count;
    size_t *active_outputs; /* indices of the outputs that are computed from an active input */
    size_t active_count;
    size_t *reached_inputs; /* as many as backward has outputs */
} pullback;

/* On success the caller owns both graphs, and the forward one owns the arrays. */
weft_error *function_pullback(const function *original, const bool *active_inputs,
                              pullback *pullback);
/* A backward function that also takes, after its other inputs, a running sum for each output that
 * has `takes_sum` set, and gives that output added to it. Sums with a term that is mostly zeros
 * become updates (graph/autodiff/sparse_terms.h). On success the caller owns the graph. */
weft_error *pullback_with_sums(const pullback *pullback, const bool *takes_sum, function *backward);
