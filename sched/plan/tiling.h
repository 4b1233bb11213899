/* The tiling rule of every primitive, which follows from its operands' strides.
 *
 * A step's outer axes, flattened, are its rows. Any range of rows is a few boxes, and writes one
 * contiguous range of the result. So a tile is a range of a buffer, and survives any reshape. */
#pragma once

#include "sched/layout/view.h"

/* A step, narrowed to a box: one range along each of its outer axes. */
typedef struct box {
    step step;
    operand operands[MAX_OPERANDS];
    int64_t offsets[MAX_OPERANDS]; /* in each operand's buffer */
} box;

int64_t tiling_rows(const scheduled_step *scheduled);
/* The largest box that starts at row `begin` and ends by `end`. Returns the row after it. */
int64_t tiling_box(const scheduled_step *scheduled, int64_t begin, int64_t end, box *box);
/* The largest n such that each n-th part of the step's rows reads only the same n-th part of the
 * operand's buffer. The same then holds for every divisor of n. */
int64_t tiling_alignment(const scheduled_step *scheduled, int index);
