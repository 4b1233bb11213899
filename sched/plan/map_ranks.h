/* Gives every task of a plan its rank. Each rank does this alone, and all reach the same answer.
 *
 * A group with a placement goes where that says, which is 2-D block-cyclic for a tile algorithm.
 * The tasks of any other group go to the ranks in consecutive runs, so that a part of the batch
 * stays on one rank from group to group. A group of one task goes where it could start first. */
#pragma once

#include "sched/plan/planner.h"

/* With one rank, this sets up nothing, and the other two functions then do nothing. */
void map_ranks_start(planner *planner, const step_list *list);
/* Takes each group in turn, once it has tasks. Returns whether this rank runs any of them. */
bool map_ranks_group(planner *planner, const fusion_group *group, planned_group *planned);
/* After the last group: spreads large concats over the ranks, and plans the copies of tiles. */
void map_ranks_finish(planner *planner, const fusion_group *groups);
