/* The table of each primitive's axes: which can be cut, and what a part of the result then reads.
 *
 * An axis is parallel (the operands that follow it are cut alike), windowed (with a halo), shifted
 * (a concat's, an embed's or a piecewise step's), indexed (a scatter's), or whole. A step's rows
 * are its first `row_axes` axes, flattened, and its columns, if it has any, are its result's last
 * axis. */
#pragma once

#include "sched/layout/view.h"

/* A step, narrowed to one range along each axis of its result. It may have lost operands. */
typedef struct narrowed_step {
    step step;
    operand operands[MAX_OPERANDS];
    buffer *buffers[MAX_OPERANDS];
    int64_t offsets[MAX_OPERANDS];             /* in each operand's buffer */
    int sources[MAX_OPERANDS];                 /* each operand's index in the whole step */
    int64_t start[MAX_RANK], stride[MAX_RANK]; /* an embed's */
    extent patches[(MAX_OPERANDS + MAX_INSTRUCTIONS) * MAX_RANK];
    int64_t first_column;
} narrowed_step;

/* Whether an axis of a step's result can be among its rows, given that those before it can. */
bool axis_can_be_row(const step *step, int axis);
/* Whether the last axis can be its columns. They must then be cut at multiples of `*unit`. */
bool step_can_have_columns(const step *step, int64_t *unit);

/* The length of a step's `patches`. */
static inline size_t patch_range_count(const step *step)
{
    size_t values = (size_t)step->operand_count + (size_t)step->instruction_count;
    return step->patches ? values * (size_t)step->operands[0].shape.rank : 0;
}

static inline int64_t scheduled_rows(const scheduled_step *scheduled)
{
    return shape_span(&scheduled->step.operands[0].shape, 0, scheduled->row_axes);
}

/* Narrows a step to these columns, if it has any, and to as many of these rows, from the first on,
 * as make one range along each axis. Returns the row after those. */
int64_t narrow_step(const scheduled_step *scheduled, extent rows, extent columns,
                    narrowed_step *narrowed);
/* The largest n such that each n-th part of the step's rows reads only the same n-th part of the
 * operand's buffer. The same then holds for every divisor of n. */
int64_t operand_alignment(const scheduled_step *scheduled, int index);
