/* What accelerators change in a plan: the kinds of worker that may run each step, and the tiles.
 * Only what a device says of itself counts here, never a measured time. */
#pragma once

#include "sched/plan/groups.h"
#include "sched/plan/plan.h"

/* Finds the device set, unless the work is too little to look for one, and gives each step its
 * kinds. The steps must be in their final order. */
void map_steps_to_devices(graph *graph, step_list *list, const weft_options *options,
                          device_set *device_set);
/* Amends for accelerators the sizes that group_size chose, given the same `live_bytes`. */
void map_devices_tiles(fusion_group *group, size_t live_bytes, const weft_options *options,
                       const device_set *device_set);
/* Whether the first group's last tile takes at most `calibration_time` on any device. If a slow
 * device needs that, the tiles are changed to make it so. */
bool map_devices_calibration(fusion_group *group, double calibration_time,
                             const weft_options *options, const device_set *device_set);
/* Sets the estimates by which StarPU places a group's tasks, once it has its tasks and kinds. */
void map_devices_costs(const fusion_group *group, const weft_options *options,
                       planned_group *planned);

/* Fails for a step that none of these kinds can run. */
_Noreturn void map_devices_fail(graph *graph, const step *step, kind_set kinds);
