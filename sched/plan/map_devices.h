/* What accelerators change in a plan: the kinds of worker that may run each step, and the tiles.
 * Only what a device says of itself counts here, never a measured time. */
#pragma once

#include "sched/plan/planner.h"

/* Finds the device set, unless the work is too little to look for one, and gives each step its
 * kinds. The steps must be in their final order. */
void map_steps_to_devices(planner *planner, step_list *list);
/* Whether the CPU may run a group on every rank, so that each rank's caller could. */
bool map_devices_suit_callers(const planner *planner, const fusion_group *group);
/* How fast a rank's cores and GPUs are together at products, in cores. */
double map_devices_rank_speed(const weft_options *options, int rank);
/* How many tasks a rank's devices want of a share of a group, where its cores want `count`. */
int64_t map_devices_task_count(const planner *planner, const fusion_group *group, double share,
                               int64_t count, int rank);
/* Sets `is_calibration` if the group's last tile takes at most `calibration_time` on any device. If
 * a slow device needs that, the grid is changed to make it so. */
void map_devices_calibration(planner *planner, const fusion_group *group, double calibration_time,
                             planned_group *planned);
/* Sets the estimates by which StarPU places a group's tasks, once it has its tasks and kinds. */
void map_devices_costs(const fusion_group *group, const weft_options *options,
                       planned_group *planned);

/* Fails for a step that none of these kinds can run. */
_Noreturn void map_devices_fail(graph *graph, const step *step, kind_set kinds);
