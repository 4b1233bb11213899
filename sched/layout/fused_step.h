/* The step of a fused program (sched/layout/fuse.h): a map, or a piecewise step if some of its
 * operands cover only a part of its result. */
#pragma once

#include "sched/layout/fuse.h"

/* Adds the step of the program that ends in `root`, and returns a view of its result. A member that
 * has been given a view since the program was chosen, as an epilogue has, is read from there. */
view fused_step_add(layout *layout, node *root);
