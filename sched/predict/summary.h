/* The figures of a run that is planned but not made. */
#pragma once

#include "sched/plan/plan.h"

/* Adds one call of the plan, which starts when the earlier ones have ended. `held_bytes` are in the
 * tensors that exist before it, its inputs among them. */
weft_error *summary_add(weft_plan_info *summary, const plan *plan, const weft_options *options,
                        size_t held_bytes);
