/* Sums over pairs, such as forces or a kernel's sums, in memory that goes with the number of
 * points.
 *
 * Each sum over a closed family of expansions (graph/passes/expansions.h) gets its terms anew, with
 * the summed axis last. It then reads only its own rows, so one fusion group takes a block of rows
 * from the points to their sums. Sums that wait for no other go side by side, and share the terms
 * that they have in common. So a gradient, which sums along both axes, computes each pair twice;
 * unless partial sums over runs of rows are few, which then serve for the other axis. */
#pragma once

#include "graph/ir/function.h"

/* Sets `*result` to the function with its sums rewritten. If there are any, it has a new graph,
 * which the caller must free even after a failure. `owner`'s guard is in force. */
void pairwise_rewrite(graph *owner, const function *original, function *result);
/* Returns, by id, whether a node is one that pairwise_rewrite would compute anew for each sum, and
 * that a tape therefore should not save. The roots' graph owns the list. */
const bool *pairwise_find_recomputed(graph *graph, node *const *roots, size_t root_count);
