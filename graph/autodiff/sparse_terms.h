/* Sums with a term that is zero but for a few elements, as the adjoint of a gather or a slice is.
 *
 * Such a sum becomes scatters that add those elements to the other term. No tensor of zeros is then
 * made, and a loop can update its running sum in place (graph/passes/updates.h). */
#pragma once

#include "graph/ir/emit.h"

/* Copies into `into` what `roots` depend on, with such sums rewritten. Returns each root's copy,
 * added to the same entry of `addends`, which is a node of `into` or NULL. */
node **copy_with_sparse_sums(graph *into, node *const *roots, node *const *addends, size_t count);
