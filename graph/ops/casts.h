/* What the quantised ops share with Cast. */
#pragma once

#include "graph/ops/support.h"

/* The type that an attribute names, or `fallback` where it is absent or 0. */
weft_dtype op_type_attribute(lowering *op, const char *name, weft_dtype fallback);
/* Converts as Cast does, by the node's `saturate` and `round_mode`. */
node *op_convert(lowering *op, node *x, weft_dtype dtype);
