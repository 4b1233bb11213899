/* Computes cheap elementwise values a second time, rather than keep them for a distant reader.
 *
 * A backward pass reads many steps of each activation function, which all follow from one value.
 * Keeping just that one saves memory and trips to it, and lets the forward steps fuse. */
#ifndef WEFT_GRAPH_RECOMPUTE_H
#define WEFT_GRAPH_RECOMPUTE_H

#include "graph/function.h"

/* Builds the function anew in the empty graph `into`, under that graph's guard, and returns its
 * outputs. Returns the function's own if nothing is worth computing again. */
node *const *recompute_distant(const function *function, graph *into);

#endif
