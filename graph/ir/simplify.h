/* Algebraic rewrites, such as x * 1 to x, that emit_node tries on each new node. Every one keeps
 * the result's bits, except that squares and cubes become products and round as products do. */
#pragma once

#include "graph/ir/emit.h"

/* Returns a simpler node that computes what `draft` describes, or NULL. */
node *rewrite_simplify(const node *draft);
