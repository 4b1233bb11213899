/* Rewrites that cut an axis which a result lacks: the axis of a long sum, or of a gather's table.
 *
 * The tiler cuts only a result's own axes. So each part of such an axis gives a partial result, the
 * parts become a leading axis like a batch, and a second step combines them. Between ranks, that
 * step is a reduce-scatter: each rank combines its own share of the result. */
#pragma once

#include "graph/ir/function.h"

/* It looks at shapes and at the graph's settings alone, so the order of a sum is fixed. */
rewrite_function rewrite_for_parallelism;
