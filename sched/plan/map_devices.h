/* What accelerators change in a plan: the kinds of worker that may run each job, and the tiles.
 * Only what a device says of itself counts here, never a measured time. */
#pragma once

#include "sched/plan/groups.h"
#include "sched/plan/plan.h"

/* Finds the fleet, unless the work is too little to look for one, and gives each job its kinds.
 * The jobs are in their final order. */
void assign_jobs(graph *graph, job_list *list, const weft_options *options, fleet *fleet);
/* Amends the sizes that cluster_size chose. `live_bytes` is as it is there. */
void assign_tiles(cluster *cluster, size_t live_bytes, const weft_options *options,
                  const fleet *fleet);
/* Whether the first cluster's last tile takes at most `trial_time` on any device. If a slow device
 * needs that, the tiles are changed to make it so. */
bool assign_trial(cluster *cluster, double trial_time, const weft_options *options,
                  const fleet *fleet);
/* Sets the estimates that a cluster's tasks are placed by, once it has its pieces and kinds. */
void assign_costs(const cluster *cluster, const weft_options *options, planned_cluster *planned);

/* Fails for a step that none of these kinds can run. */
_Noreturn void assign_fail(graph *graph, const step *step, kind_set kinds);
