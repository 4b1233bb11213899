/* Constant folding. A constant node is computed when a kernel first needs it, by the same planner
 * and kernels as any other node. Weights that are only ever packed are never held in plain form. */
#pragma once

#include "sched/plan/plan.h"

/* Computes a constant node on this thread, with a plan of its own. */
weft_error *constant_evaluate(node *constant, const weft_options *options, void *result);

struct planner;

/* A constant's elements, aligned, for as long as the plan lives. */
const char *constant_data(struct planner *planner, node *constant);
/* A constant as one of the weights, which can be copied to an accelerator. */
weight *constant_weight(struct planner *planner, node *constant);
/* A constant's elements, but only until another is borrowed, or until constant_return. `*spent`
 * is NULL, or the one that was borrowed before, for the caller to give to constant_drop_pages: that
 * takes long enough to do beside other work. */
weft_error *constant_borrow(struct planner *planner, node *constant, const char **data,
                            const node **spent);
void constant_return(struct planner *planner);
/* Once a mapped constant has been copied, its file's pages would count as a second copy. Any thread
 * may call this. */
void constant_drop_pages(const node *constant);
/* The value of a constant node that is one bool, which a session's plans work out once. A dry plan
 * takes it for true. `context` is the planner. */
bool constant_holds(void *context, node *condition);
/* Fails if the weight with this key is new, and its bytes would pass the memory limit. */
weft_error *constant_check_room(const struct planner *planner, digest key, size_t bytes);
