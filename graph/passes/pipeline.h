/* graph/passes/ has the rewrites that run when a function is planned, after differentiation.
 *
 * This module puts each node through them in turn: the tile algorithms of graph/tiled/,
 * graph/passes/patterns.h, graph/passes/conv_adjoints.h, and graph/passes/split.h.
 * graph/passes/rounding.h and graph/passes/rematerialize.h are passes over a whole function. */
#pragma once

#include "graph/ir/function.h"

/* Leaves only primitives and views: linear algebra becomes tile algorithms. Where the graph
 * simplifies, it also matches patterns, and applies rewrite_for_parallelism. */
rewrite_function rewrite_for_planning;
