/* What it takes to cut a step by columns as well as by rows. sched/plan/axes.h chooses the steps.
 */
#pragma once

#include "sched/layout/narrow.h"

enum { FEW_ROWS = 32, SMALL_MATRIX_BYTES = 512 << 10 };

/* A line is all of the result's last axis, at one place on the others. */
static inline int64_t scheduled_line_length(const scheduled_step *scheduled)
{
    const weft_shape *shape = &scheduled->step.operands[0].shape;
    return shape->dims[shape->rank - 1];
}

static inline int64_t scheduled_line_count(const scheduled_step *scheduled)
{
    return shape_count(&scheduled->step.operands[0].shape) / scheduled_line_length(scheduled);
}

/* The bytes of the matrix, or of the filters, that each row of a product reads. */
double product_matrix_bytes(const step *product);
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
