/* Parts of a stored weight, copied straight from its file. Kernels cannot read a weight that is
 * unaligned there, and an aligned copy of the whole might not fit on the rank of one shard. */
#pragma once

#include "graph/ir/graph.h"

/* Whether x is a copy of slices and transposes of a stored constant, perhaps reshaped. */
bool node_is_weight_slice(const node *x);
/* Writes the elements of such a node, densely. */
void weight_slice_copy(const node *x, void *result);
