/* Chooses the axes along which each step is cut, among those that sched/layout/narrow.h allows.
 *
 * Rows are the usual choice. A product also gets columns where its rows alone would have each task
 * read all of a large matrix for little work, or where its weights are sharded over the ranks. A
 * product or a gather also gets them where its matrix or its table is too large for a device. */
#pragma once

#include "sched/plan/planner.h"

enum { COLUMN_MULTIPLE = 64 /* a whole number of any kernel's panels, for a tile's width */ };

void steps_choose_rows(const planner *planner, const step_list *list);
/* Needs the steps' kinds of device. A step with columns whose result needs rows is followed by a
 * copy. */
void steps_choose_columns(planner *planner, step_list *list);
/* Whether a buffer must be tiled by rows, and not by so many columns. An output must, so that any
 * plan can read it. So must a buffer that ranks read across at a stride of several rows, since a
 * box of it could have only the pitch of one, and would hold far more than is read. */
bool buffer_needs_rows(const buffer *buffer, int64_t columns);
/* Gives a step so many columns, if it can have them. */
bool scheduled_take_columns(scheduled_step *scheduled, int64_t columns);
/* Takes a step's columns away if an operand that it needs packed is itself cut with another pitch.
 * The steps before it must have their final columns. */
void scheduled_check_columns(scheduled_step *scheduled);

/* Kernels need some operands dense. Where a step has columns, such an operand is read as a box of
 * exactly its own elements. This is that box's pitch, or 0 for any other operand. */
int64_t operand_exact_pitch(const scheduled_step *scheduled, int index);
/* Whether a step is a product that reads a large matrix for each of only a few rows. */
bool scheduled_has_few_rows(const scheduled_step *scheduled);
/* Whether a step is a product whose weights are too large for each rank to hold them all. */
bool scheduled_is_sharded(const graph *graph, const scheduled_step *scheduled);
