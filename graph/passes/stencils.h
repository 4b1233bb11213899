/* Windows over a single field, or over a few that do not mix, as sums of shifted slices. The
 * kernels of windows are vectorised across channels. A fused sum is vectorised along the rows, and
 * joins the maps around it (sched/layout/fuse.h). */
#pragma once

#include "graph/ir/emit.h"

/* Takes a conv, a pool or a fold. Returns NULL for any other node, and where it would not pay. */
node *match_stencil(node *x);
