/* The tiler: cuts a fusion group's rows and columns into tiles, and gives each tile its rank and
 * its home device.
 *
 * The ranks take consecutive runs of rows, in proportion to their speeds, so that a part of a batch
 * or of a grid stays on one rank from group to group. Each run is divided in the same way
 * among that rank's devices and cores (sched/groups/division.h), and each share is cut for its own.
 * A group with columns goes on the P x Q ranks and devices that move the least, and one that a tile
 * algorithm has laid out is block-cyclic. A reproducible plan is cut as if for one fixed machine,
 * and only the tiles' owners follow the ranks. */
#pragma once

#include "sched/plan/planner.h"

enum { ANY_RANK = -1, EVERY_RANK = -2 };

/* Works out the ranks' shares. Call it once, before the others. */
void tiler_start(planner *planner);
/* Whether a group would be one task. */
bool tiler_leaves_whole(const planner *planner, const fusion_group *group);
/* Cuts a group for `sole_rank` alone, or to share among the ranks for ANY_RANK, or for each rank to
 * run all of it for EVERY_RANK. What is not worth dividing among a rank's devices goes to
 * `lone_device`, as cell_device counts them. The plan owns the grid's stripes. */
grid tiler_cut(planner *planner, const fusion_group *group, int sole_rank, int lone_device);
/* Cuts a group for this rank, into tiles of this many rows. */
grid tiler_cut_rows(planner *planner, const fusion_group *group, int64_t tile_rows);
/* How many of a tile's rows go through all the steps at once. */
int64_t tiler_block_rows(const planner *planner, const fusion_group *group, cell cell);
