/* Sizes a group's tiles for accelerators: small enough to fit on each, and to let transfers overlap
 * with work. The tiler (sched/plan/tiler.h) first cuts for the workers, and then asks here. */
#pragma once

#include "sched/plan/planner.h"

/* A number of parts along each axis, or a size in the axes' units. */
typedef struct split {
    int64_t rows, columns;
} split;

/* What a tile of this size needs on a device. Its columns count `unit` each. */
device_footprint tile_footprint(const planner *planner, const fusion_group *group, split size,
                                int64_t unit);
/* Halves a tile, along the axis that saves the most, at least `halvings` times and until it fits on
 * every accelerator. It stops early where the rest is what any tile would need. */
split fit_tile(const planner *planner, const fusion_group *group, split size, int64_t unit,
               int halvings);
/* How often to halve a device's share of a group, so that the function's inputs and outputs travel
 * while the device works. */
int halvings_to_overlap(const fusion_group *group, double share, const accelerator *device);
