/* What accelerators change in a plan: the kinds of worker that may run each step, the tasks
 * that measure a slow device, and the estimates for StarPU.
 * Only what a device says of itself counts here, never a measured time. */
#pragma once

#include "sched/plan/planner.h"

/* Finds the device set, unless the work is too little to look for one, gives each step its kinds,
 * and chooses the planner's division. The steps must have their rows. */
void map_steps_to_devices(planner *planner, step_list *list);
/* Gives a step that is added later its kinds. */
void map_step_to_devices(planner *planner, scheduled_step *scheduled);
/* Whether a step is too large for an accelerator that may run it, unless it has columns. */
bool map_devices_need_columns(const planner *planner, const scheduled_step *scheduled);
/* Chooses the steps of a calibration task. They must be in their final order. */
void map_devices_choose_calibration(const planner *planner, step_list *list);
/* Whether the CPU may run a group on every rank, so that each rank's caller could. */
bool map_devices_suit_callers(const planner *planner, const fusion_group *group);
/* How fast a rank's cores and GPUs are together at products, in cores. */
double map_devices_rank_speed(const weft_options *options, int rank);
/* How many tasks a group that is not divided should have, where the cores want `count`. */
int64_t map_devices_task_count(const planner *planner, const fusion_group *group, int64_t count);
/* A tile's home, as a planned task has it. */
int map_devices_home(const planner *planner, const fusion_group *group, cell cell);
/* Sets `is_calibration` if the group's last tile takes at most `calibration_time` on any device. If
 * a slow device needs that, the grid is changed to make it so. */
void map_devices_calibration(planner *planner, const fusion_group *group, double calibration_time,
                             planned_group *planned);
/* Sets the estimates by which StarPU places a group's tasks, once it has its tasks and kinds. */
void map_devices_costs(const fusion_group *group, const weft_options *options,
                       planned_group *planned);

/* Fails for a step that none of these kinds can run. */
_Noreturn void map_devices_fail(graph *graph, const step *step, kind_set kinds);
