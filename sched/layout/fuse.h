/* Elementwise fusion. A map joins its readers' program when they all have the same one, so the
 * program is one step with one result: that of its root, which is its last map. */
#pragma once

#include "sched/layout/layout.h"

/* Decides which maps share a program. `nodes` are in the order in which they can be computed. */
void fuse_choose(layout *layout, node *const *nodes, size_t count);
/* Whether a map is computed inside a later map's program. */
bool fuse_is_member(const layout *layout, const node *x);
/* Adds the step of the program that ends in `root`, and returns a view of its result. */
view fuse_lay_out(layout *layout, node *root);
