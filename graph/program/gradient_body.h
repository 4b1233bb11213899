/* The bodies of Gradient statements.
 *
 * ONNX's Gradient names a part of the graph, from its xs and zs to its y, and evaluates it at the
 * node's inputs. So that part is first copied, which is right in every case. Only when all bodies
 * exist is the forward pass shared: a statement that already read a Gradient's values would hide
 * from a later Gradient what it depends on. */
#pragma once

#include "graph/program/resolver.h"

/* Gives every Gradient statement its body. Until then such a statement has an output for y and one
 * for each of the xs, and its captures are the xs, the zs and y. */
weft_error *gradients_expand(resolver *resolver);
/* Makes later statements read the forward values that a Gradient's body computes. */
weft_error *gradients_share(resolver *resolver, block *block);
