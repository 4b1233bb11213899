/* Writing a box of a tensor. ONNX has no op for x[1:-1, 1:-1] = y, so exporters spell it as a
 * scatter to every place of the box. As concats it fuses with a stencil, and needs no indices. */
#pragma once

#include "graph/ops/support.h"

/* `whole`, with `part` in place of the box that begins at `start`. */
node *replace_box(node *whole, node *part, const int64_t *start);
/* Whether ScatterND's indices, which have been checked, are constants that name each place of one
 * box in turn, and concats would be the better form. If so, gives the box. */
bool tuples_fill_box(lowering *op, int64_t *start, weft_shape *shape);
