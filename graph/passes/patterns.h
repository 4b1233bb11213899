/* Finds GELU, layer normalisation, log-softmax and attention in the many nodes that spell them.
 *
 * This happens when a function is planned, so gradients are taken of the long forms. A pattern is
 * left alone if something else reads a costly value inside it, as its backward pass would. */
#pragma once

#include "graph/ir/function.h"

/* Each returns one node for the pattern that ends in `x`, or NULL. */
node *match_gelu(node *x);
node *match_normalize(node *x);
node *match_log_softmax(node *x);
node *match_attention(node *x);
