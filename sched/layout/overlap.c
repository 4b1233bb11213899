#include "sched/layout/overlap.h"

#include <math.h>

/* Widens the rows of the steps whose results a narrowed step reads. */
static void add_reads(step_run run, const narrowed_step *narrowed, extent *rows)
{
    for (int i = 1; i < narrowed->step.operand_count; i++) {
        ptrdiff_t writer = run_writer(run, narrowed->buffers[i]);
        if (writer < 0)
            continue;
        int64_t row_length = shape_count(&narrowed->buffers[i]->shape) / run.rows;
        extent read = operand_extent(&narrowed->operands[i], 0, narrowed->offsets[i]);
        rows[writer] = extent_join(
            rows[writer], (extent){read.begin / row_length, divide_up(read.end, row_length)});
    }
}

extent overlap_rows(step_run run, extent block, extent *rows)
{
    extent all = block;
    for (size_t j = 0; j < run.count; j++)
        rows[j] = block;
    for (size_t j = run.count; j-- > 0;) {
        int64_t scale = scheduled_rows(run.steps[j]) / run.rows;
        all = extent_join(all, rows[j]);
        for (extent left = {rows[j].begin * scale, rows[j].end * scale};
             j && left.begin < left.end;) {
            narrowed_step narrowed;
            left.begin = narrow_step(run.steps[j], left, (extent){0, 1}, &narrowed);
            add_reads(run, &narrowed, rows);
        }
    }
    return all;
}

double overlap_share(step_run run)
{
    double most = 0;
    for (int64_t sample = 0; sample <= 2; sample++) {
        int64_t row = (run.rows - 1) * sample / 2;
        extent rows[MOST_OVERLAPPED_STEPS];
        overlap_rows(run, (extent){row, row + 1}, rows);
        double repeated = 0, whole = 0;
        for (size_t j = 0; j < run.count; j++) {
            repeated += run.steps[j]->work * (double)(extent_length(rows[j]) - 1);
            whole += run.steps[j]->work * (double)run.rows;
        }
        most = fmax(most, repeated / whole);
    }
    return most;
}

void overlap_mark(step_run run, bool *is_overlapped)
{
    for (size_t j = 0; j < run.count; j++)
        is_overlapped[j] = false;
    for (size_t j = run.count; j-- > 0;)
        for (int i = 1; i < run.steps[j]->step.operand_count; i++) {
            ptrdiff_t writer = run_writer(run, run.steps[j]->buffers[i]);
            if (writer >= 0)
                is_overlapped[writer] |=
                    is_overlapped[j] || operand_alignment(run.steps[j], i) % run.rows;
        }
}
