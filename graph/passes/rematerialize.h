/* Rematerialization: computes cheap elementwise values a second time, rather than keep them for a
 * distant reader.
 *
 * A backward pass reads many steps of each activation function, which all follow from one value.
 * Keeping just that one saves memory and trips to it, and lets the forward steps fuse.
 *
 * Both computations must give the same bits: the gradient of a maximum, for one, compares each
 * element with the greatest. So both nodes have `has_twin`, which keeps the rewrites of
 * graph/passes/patterns.h away from them. */
#pragma once

#include "graph/ir/function.h"

/* Builds the function anew in the empty graph `into`, under that graph's guard, and returns its
 * outputs. Returns the function's own if nothing is worth computing again. */
node *const *rematerialize_distant(const function *function, graph *into);
