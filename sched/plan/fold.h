/* Constant folding. A constant node is computed when a kernel first needs it, by the same planner
 * and kernels as any other node. Weights that are only ever packed are never held in plain form. */
#pragma once

#include "sched/plan/plan.h"

/* Computes a constant node on this thread, with a plan of its own. */
weft_error *constant_evaluate(node *constant, const weft_options *options, void *result);
