/* Users' own ops in the op registry. Their definitions stay the user's, and must last as long as
 * the process. graph/ir/emit_custom.h makes their nodes. */
#pragma once

#include "graph/ops/registry.h"

/* Registers a definition that the caller has checked. Registering it again does nothing. */
weft_error *custom_register(const weft_op *op);
/* These are op_find and op_at for users' ops alone. */
const op_entry *custom_find(const char *domain, const char *name, int opset);
const op_entry *custom_at(size_t index);
