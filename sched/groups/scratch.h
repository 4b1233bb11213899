/* Shares a task's scratch memory among the values that never leave it, by liveness. */
#pragma once

#include "sched/grid/grid.h"
#include "sched/groups/groups.h"

/* Whether a buffer is written and last read within the group, and so needs no tensor. */
bool buffer_is_internal(const buffer *buffer, const fusion_group *group);
/* Has an internal value that only a scatter goes on from be written in the scatter's own tensor,
 * which then needs no copy of it. */
void scratch_choose_heirs(const fusion_group *group);
/* How a group's rows and columns lie in a buffer that it writes. The grid is left empty. */
tiling buffer_tiling(const buffer *buffer, const fusion_group *group);
/* Places the internal buffers for blocks of so many rows and columns, and returns the bytes needed.
 * `in_place` (or NULL) says for each step whether its result may replace an operand. */
size_t scratch_place(graph *graph, const fusion_group *group, int64_t rows, int64_t columns,
                     const bool *in_place);
