/* Chooses the axes along which each step is cut, among those that sched/layout/narrow.h allows.
 *
 * Rows are the usual choice. A product also gets columns where its rows alone would have each task
 * read all of a large matrix for little work, or where its weights are sharded over the ranks. A
 * product or a gather also gets them where its matrix or its table is too large for a device. */
#pragma once

#include "sched/groups/columns.h"
#include "sched/plan/planner.h"

enum { COLUMN_MULTIPLE = 64 /* a whole number of any kernel's panels, for a tile's width */ };

void steps_choose_rows(const planner *planner, const step_list *list);
/* Needs the steps' kinds of device. A step with columns whose result needs rows is followed by a
 * copy. */
void steps_choose_columns(planner *planner, step_list *list);
