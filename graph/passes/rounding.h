/* A model in float16 or bfloat16 rounds after each op, and those casts lie between the nodes of a
 * pattern (graph/passes/patterns.h). This pass finds layer normalisation, log-softmax and attention
 * in spite of them, for the sake of accelerators. Values inside such a pattern are then not
 * rounded. Its inputs and its result are. */
#pragma once

#include "graph/ir/function.h"

/* For each of `nodes`, by id: the half that it is rounded to, where that cast is its only reader,
 * perhaps after reshapes, transposes and choices. Otherwise WEFT_UNDEFINED. `nodes` are the
 * function's, in order. NULL if none of them is a half. The list belongs to `owner`, whose guard is
 * in force. */
const weft_dtype *rounding_targets(graph *owner, const function *function, node *const *nodes,
                                   size_t count);

/* Gives the function with those patterns replaced. If that is in a new graph, the caller frees the
 * graph, also after a failure. This runs under `owner`'s guard. */
void rounding_match_patterns(graph *owner, const function *original, function *result);
