#include "sched/groups/uneven.h"

#include "base/sparse.h"

bool group_has_outline(const fusion_group *group)
{
    for (size_t i = 0; i < group->step_count; i++)
        if (group->steps[i]->step.outline)
            return true;
    return false;
}

/* The entries of one block of an outline are taken to be spread evenly. */
static double entries_before(const sparse_outline *outline, int64_t row)
{
    int64_t block = min_int(row, outline->rows - 1) / outline->block_rows;
    int64_t first = block * outline->block_rows;
    extent entries = outline->blocks[block].entries;
    return (double)entries.begin + (double)extent_length(entries) * (double)(row - first) /
                                       (double)min_int(outline->block_rows, outline->rows - first);
}

double work_before_row(const fusion_group *group, int64_t row)
{
    double even = (double)row / (double)group->rows, share = even;
    for (size_t i = 0; i < group->step_count; i++) {
        const sparse_outline *outline = group->steps[i]->step.outline;
        if (!outline)
            continue;
        double own = entries_before(outline, row * (outline->rows / group->rows)) /
                     entries_before(outline, outline->rows);
        share += (own - even) * group->steps[i]->work / group->work;
    }
    return share;
}

int64_t row_after_work(const fusion_group *group, extent rows, double share)
{
    while (rows.begin < rows.end) {
        int64_t middle = rows.begin + extent_length(rows) / 2;
        if (work_before_row(group, middle) < share)
            rows.begin = middle + 1;
        else
            rows.end = middle;
    }
    return rows.begin;
}
