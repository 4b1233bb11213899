/* Overlapped blocks. Where a step of a fusion group reads a halo of an earlier one's result, each
 * block computes that halo for itself. So a block can go through several steps of a stencil while
 * it is in the cache, at the price of computing the rows near its edges twice. */
#pragma once

#include "sched/layout/narrow.h"

enum { MOST_OVERLAPPED_STEPS = 64 };

/* Consecutive steps of a list. Row r is the r-th of `rows` equal parts of each. */
typedef struct step_run {
    scheduled_step *const *steps;
    size_t count;
    int64_t rows;
} step_run;

/* The place in the run of the step that writes an operand, or -1. */
static inline ptrdiff_t run_writer(step_run run, const buffer *buffer)
{
    size_t first = run.steps[0]->index;
    return buffer->writer && buffer->writer->index >= first
               ? (ptrdiff_t)(buffer->writer->index - first)
               : -1;
}

/* Gives each step the rows that it computes for a block, and returns the range that holds them all.
 */
extent overlap_rows(step_run run, extent block, extent *rows);
/* The work that each block repeats, as a share of the whole run's. It is an estimate, from the
 * first, the middle and the last row. */
double overlap_share(step_run run);
/* Marks the steps that may compute more than a block's own rows. */
void overlap_mark(step_run run, bool *is_overlapped);
