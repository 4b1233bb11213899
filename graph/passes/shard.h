/* Rewrites that keep a product's large operand on the ranks that have it. */
#pragma once

#include "graph/ir/function.h"

/* Shards large weights by columns, and cuts a sum over the batch into one for each rank, as far as
 * the graph's settings ask for either. */
rewrite_function rewrite_for_ranks;
