/* The gradient rules of regions, for the sweep of graph/autodiff/reverse.h.
 *
 * The gradient of a branch is a branch, and that of a loop is a loop in the other direction. The
 * forward loop stacks just its carried values, and the backward body computes the rest again from
 * them. So an inner loop's stacks never leave a body, and may differ in length from one outer
 * iteration to the next. A backward body is made of the forward one's own nodes, whose opaque
 * inputs it binds anew. */
#pragma once

#include "graph/export/exporter.h"

/* Calls emit_gradients with the rules of regions. */
node **export_gradients(exporter *exporter, const node_list *outputs, const node_list *cotangents,
                        const node_list *variables);
