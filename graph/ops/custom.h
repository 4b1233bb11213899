/* Users' own ops: their rows in the op registry, their lowering, tiling and gradients.
 *
 * Each output of such an op is one node, of the kind NODE_CUSTOM. The definitions stay the user's,
 * and last as long as the process. Nothing that their rules answer is trusted. */
#pragma once

#include "graph/autodiff/reverse.h"
#include "graph/ops/registry.h"

/* Takes a definition that has been checked. The same one may come again. */
weft_error *custom_register(const weft_op *op);
/* As op_find and op_at, among these ops. */
const op_entry *custom_find(const char *domain, const char *name, int opset);
const op_entry *custom_at(size_t index);

vjp_rule vjp_custom;
/* What the op's tiling rule says of this node. */
weft_tiling custom_tiling(const node *x);
