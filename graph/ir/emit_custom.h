/* The nodes of users' own ops. Each output of such an op is one node of the kind NODE_CUSTOM. The
 * answers of the user's shape and tiling rules are checked, and a bad one fails the graph. */
#pragma once

#include "graph/ir/emit.h"

/* If `like` is not NULL, the output has its type and shape, and the shape rule is not asked. */
node *emit_custom(custom_output custom, node **inputs, int input_count, const node *like);
/* Asks the op's tiling rule how the node x may be cut. */
weft_tiling custom_tiling(const node *x);
