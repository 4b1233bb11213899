/* This folder says what a plan would take, without running it. Nothing here changes a plan.
 *
 *   summary.h     the totals that `weft plan` prints: work, critical path, memory and traffic
 *   simulation.h  the time and each rank's figures on a cluster, for `weft plan --ranks`
 *   task_walk.h   the tasks of all ranks, of which a plan lists only one rank's
 *   timetable.h   the workers of one simulated rank
 *   lifetimes.h   when tensors are born and freed, for both of those and for admission
 *
 * The summary and the simulator take each task's time from sched/plan/cost.h, so a prediction is
 * never below the critical path, nor below the work divided by the workers. */
#pragma once

#include "sched/plan/plan.h"

/* Adds one call of the plan, which starts when the earlier ones have ended. `held_bytes` are in the
 * tensors that exist before it, its inputs among them. */
weft_error *summary_add(weft_plan_info *summary, const plan *plan, const weft_options *options,
                        rates core, size_t held_bytes);
