/* Strings, for the ops that take numbers as well.
 *
 * No kernel reads a text. An op on strings waits for its input (lower_value), works on the host,
 * and gives a constant. */
#pragma once

#include "base/strings.h"
#include "graph/ops/support.h"

node *strings_equal(lowering *op, node *a, node *b);
/* A real is written with the fewest digits that read back as the same value. */
node *strings_from_numbers(lowering *op, node *x);
/* The result has a wide type, from which a cast to `dtype` is all that is left. */
node *strings_to_numbers(lowering *op, node *x, weft_dtype dtype);
