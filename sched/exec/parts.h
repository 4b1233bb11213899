/* Parts: a task that reads a tile from another memory gets only what it needs of it.
 *
 * A part is a tile of its own. That of a computed tile is copied out by a task where the tile was
 * written, so a halo alone travels. That of an input lies in the caller's memory, or else is copied
 * by the caller: to leave out its gaps, or into pinned memory, from which a GPU can fetch it while
 * it computes. A tile keeps its parts for later readers. sched/plan/merges.h has the rule. */
#pragma once

#include "sched/exec/task.h"
#include "sched/plan/merges.h"

/* The tiles that hold a box. They belong to the tile that they were cut from, unless `is_owned`. */
typedef struct tile_parts {
    tile *items[MOST_PARTS_READ];
    size_t count;
    bool is_owned; /* the caller releases the only item */
} tile_parts;

/* Finds the tiles in which a planned task should read this box of `whole`. */
weft_error *parts_find(const task *reader, const tile_span *span, tile *whole, box wanted,
                       tile_parts *found);
