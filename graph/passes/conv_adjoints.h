/* The gradients of a convolution are written with unfold, matmul and fold (graph/ir/emit_window.c),
 * so that they need no rules of their own. Where CUDA devices lead, this finds them again as the
 * primitives conv_input and conv_weights, which cuDNN computes without a matrix of patches. */
#pragma once

#include "graph/ir/function.h"

/* Each returns what replaces the nodes that end in `x`, or NULL. */
node *match_conv_input(node *x);
node *match_conv_weights(node *x);
