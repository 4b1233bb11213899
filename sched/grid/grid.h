/* sched/grid/ is the geometry of tiles, which the planner, the executor and the simulator share.
 * box.h has the parts of an array, this file the grids that cut one into tiles and give each an
 * owner, and routes.h the messages that bring a rank what it reads.
 *
 * A grid cuts rows and columns. Along each axis it lists stripes, never single tiles, so its size
 * goes with the number of ranks. A grid belongs to one rank's plan, and numbers that rank's tiles.
 * Nothing here owns memory. */
#pragma once

#include "sched/grid/box.h"

/* Consecutive tiles along an axis that have one owner. All but the last are `tile` long. */
typedef struct stripe {
    int64_t begin, tile;
    int64_t first_tile; /* the index of its first tile along the axis */
    int64_t first_own;  /* in one of this rank's stripes, the same among this rank's tiles */
    int owner;          /* a tile's rank is the sum of its two stripes' owners */
    int device;         /* see cell_device */
} stripe;

/* How one axis is cut. After the stripes comes one more, with no tiles, where the axis ends. */
typedef struct cutting {
    const stripe *stripes;
    int count;
    int own;           /* the owner of this rank's stripes */
    int64_t own_count; /* of the tiles in those */
} cutting;

/* An axis of length 1, in one tile. */
extern const cutting uncut;

typedef struct grid {
    cutting rows, columns;
    /* A lower grid has only the tiles with some column up to `diagonal` + their last row. */
    bool is_lower;
    int64_t diagonal;
} grid;

/* One tile's place along an axis. Past the last tile, `range` is empty. */
typedef struct cut {
    const stripe *stripe;
    int64_t index;
    extent range;
} cut;

/* One tile of a grid. */
typedef struct cell {
    cut row, column;
} cell;

cut stripe_first_cut(const stripe *stripe);
/* The tile that holds a position, or the first one for a position before the axis. */
cut cutting_find(const cutting *cutting, int64_t position);
cut cut_next(cut cut);

static inline extent stripe_range(const stripe *stripe)
{
    return (extent){stripe[0].begin, stripe[1].begin};
}

static inline extent cutting_range(const cutting *cutting)
{
    return (extent){cutting->stripes[0].begin, cutting->stripes[cutting->count].begin};
}

static inline int64_t cutting_tile_count(const cutting *cutting)
{
    return cutting->stripes[cutting->count].first_tile;
}

/* These two count the tiles that a lower grid lacks as well. */
static inline int64_t grid_tile_count(const grid *grid)
{
    return cutting_tile_count(&grid->rows) * cutting_tile_count(&grid->columns);
}

static inline size_t grid_own_count(const grid *grid)
{
    return (size_t)(grid->rows.own_count * grid->columns.own_count);
}

static inline int cell_owner(cell cell)
{
    return cell.row.stripe->owner + cell.column.stripe->owner;
}

/* A tile's home among the devices that divide its rank's work, from 1; or else, as in a planned
 * task, 0 or less. */
static inline int cell_device(cell cell)
{
    int device = cell.row.stripe->device;
    return device > 0 ? device + cell.column.stripe->device : device;
}

static inline bool grid_is_own(const grid *grid, cell cell)
{
    return cell_owner(cell) == grid->rows.own + grid->columns.own;
}

static inline bool grid_has(const grid *grid, cell cell)
{
    return !grid->is_lower || cell.column.range.begin < cell.row.range.end + grid->diagonal;
}

/* A tile's share of the grid's area. */
double grid_share(const grid *grid, cell cell);

/* A tile's number among all tiles, row by row. */
static inline int64_t grid_number(const grid *grid, cell cell)
{
    return cell.row.index * cutting_tile_count(&grid->columns) + cell.column.index;
}

/* The number of one of this rank's tiles among those. */
size_t grid_own_number(const grid *grid, cell cell);

/* Steps through a grid's tiles row by row, or through this rank's alone. `*cell` starts as zeros.
 * Returns false after the last. */
bool grid_next(const grid *grid, bool is_own_only, cell *cell);

/* A grid on an array. */
typedef struct tiling {
    grid grid;
    int64_t row_bytes;           /* of one of the grid's rows */
    int64_t column_bytes, pitch; /* the pitch is 0 if the columns are not cut */
} tiling;

box tiling_box(const tiling *tiling, extent rows, extent columns);
/* Whether the tiles are ranges of bytes that cover the array. */
bool tiling_is_flat(const tiling *tiling);

/* A walk through the tiles that a box meets, row by row. It starts with the first two fields. */
typedef struct tile_walk {
    const tiling *tiling;
    box box;
    cell cell;
} tile_walk;

bool tile_walk_next(tile_walk *walk);
/* How many tiles a box meets, or `most` if that is less. */
int64_t tiling_count_met(const tiling *tiling, box box, int64_t most);
