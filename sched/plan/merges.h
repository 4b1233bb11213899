/* When a rank merges the tiles that a port reads (sched/exec/port_tiles.h), and with how many
 * tasks; and when a task reads a part of a tile (sched/exec/parts.h). The executor and the
 * simulator both go by these rules. */
#pragma once

#include "sched/plan/plan.h"

enum {
    MOST_TILES_READ = 256, /* StarPU's time for a task grows as the square of its buffers */
    FEW_TILES = 16,
    FEW_BYTES = 256 << 10, /* in few tiles, each task copies together for itself */
    TILES_IN_A_MERGE = 64,
    BYTES_IN_A_MERGE = 2 << 20,
    MOST_MERGES = MOST_TILES_READ / 2,
    MOST_PARTS_READ = 16,       /* of one tile, by one task */
    SMALL_TILE_BYTES = 64 << 10 /* travels whole, in about the time of one more launch */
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
    /* Each device fetches what it reads, and no more. */
    bool has_homes = group->task_count && group->tasks->device > 0;
    bool is_shared = port->is_read_widely && !has_homes && count > 1 && !is_together &&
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

/* Whether the whole tiles that a box meets would take too much of a device's room. */
static inline bool tiles_crowd(const tiling *source, box box, size_t room)
{
    int64_t bytes = 0;
    for (tile_walk walk = {source, box}; tile_walk_next(&walk);)
        bytes += box_size(tiling_box(source, walk.cell.row.range, walk.cell.column.range));
    return (size_t)bytes > room / 3;
}

/* A task's read of some of a tile, on a rank that has accelerators. */
typedef struct part_request {
    int64_t tile_bytes, wanted_bytes;
    int writer, reader; /* home devices; an input's is ON_CORES */
    size_t room;        /* on the reader's device */
    bool is_input;      /* the tile is all of a tensor that no task wrote */
    bool is_forced;     /* even a small tile is cut */
    bool is_crowded;    /* see tiles_crowd */
} part_request;

static inline bool part_is_wanted(part_request read)
{
    bool is_thin = 2 * read.wanted_bytes <= read.tile_bytes;
    if (read.is_crowded && is_thin)
        return true;
    if (read.tile_bytes <= SMALL_TILE_BYTES && !read.is_forced)
        return false;
    if (read.writer == read.reader && read.reader != ANY_DEVICE)
        return is_thin && (size_t)read.tile_bytes > read.room / 8;
    return is_thin || read.is_input;
}
