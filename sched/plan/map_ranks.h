/* Decides whether a group is spread over the ranks, or which one runs it, and has the tiler cut it.
 * Each rank does this alone, and all reach the same answer. A group of one task goes where it could
 * start first, and there to the device that has its operands. */
#pragma once

#include "sched/plan/planner.h"

void map_ranks_start(planner *planner, const step_list *list);
/* Takes each group in turn, and sets its grid and `is_everywhere`. */
void map_ranks_group(planner *planner, const fusion_group *group, planned_group *planned);
