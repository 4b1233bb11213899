/* A group's ports: the tensors that it reads and writes, and the box of each that a task uses.
 *
 * Operands that read nearly the same part of a tensor share a port. Those that read distant parts,
 * as the two ends of a roll do, have one each, so that nothing between them is waited for or sent.
 * A kernel finds a box packed, so a box that is not flat changes its operands' strides. */
#pragma once

#include "sched/layout/narrow.h"
#include "sched/plan/planner.h"

enum { NO_PORT = -1 };

/* Lists the ports of a group that has its grid, and gives each of its steps' operands its port. */
void ports_list(planner *planner, const fusion_group *group, planned_group *planned);
/* Sets the box of each port that these rows and columns of a group use. */
void ports_find_boxes(const fusion_group *group, const planned_group *planned, extent rows,
                      extent columns, box *boxes);
/* Notes how each port is read, once the group has its tasks. */
void ports_finish(planner *planner, const fusion_group *group, planned_group *planned);
