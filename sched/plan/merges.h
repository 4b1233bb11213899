/* When a rank merges the tiles that a port reads (sched/exec/port_tiles.h), and with how many
 * tasks. The executor and the simulator both go by these rules. */
#pragma once

#include "sched/plan/plan.h"

enum {
    MOST_TILES_READ = 256, /* StarPU's time for a task grows as the square of its buffers */
    FEW_TILES = 16,
    FEW_BYTES = 256 << 10, /* in few tiles, each task copies together for itself */
    TILES_IN_A_MERGE = 64,
    BYTES_IN_A_MERGE = 2 << 20,
    MOST_MERGES = MOST_TILES_READ / 2
};

/* Whether boxes of so many bytes in all overlap enough to share one copy of their window. */
static inline bool boxes_overlap_widely(double bytes, box window, box widest)
{
    return bytes > 1.9 * (double)box_size(window) && box_is_piece_of(widest, window);
}

/* `is_together` says that the port's window lies in one piece of memory already. */
static inline bool merge_is_wanted(const tiling *source, const planned_group *group,
                                   const port *port, bool is_together, int rank_count)
{
    int64_t count = tiling_count_met(source, port->widest, MOST_TILES_READ + 1);
    bool is_shared = port->is_read_widely && count > 1 && !is_together &&
                     group->grid.rows.count <= rank_count &&
                     (count > FEW_TILES || box_size(port->widest) > FEW_BYTES);
    return count > MOST_TILES_READ || is_shared;
}

static inline int64_t merge_task_count(const tiling *source, box window, int workers)
{
    int64_t count = tiling_count_met(source, window, (int64_t)MOST_MERGES * TILES_IN_A_MERGE);
    int64_t tasks = max_int(divide_up(count, TILES_IN_A_MERGE),
                            min_int(box_size(window) / BYTES_IN_A_MERGE, workers));
    return clamp_int(tasks, 1, MOST_MERGES);
}
