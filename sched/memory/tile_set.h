/* The tiles that a rank has of a tensor: its own, by their place in a grid, and copies of parts of
 * other ranks' tiles. A set keeps its own copy of the grid, so it may outlive the plan. */
#pragma once

#include "sched/grid/grid.h"
#include "sched/memory/tile.h"

typedef struct tile_set {
    tiling tiling;
    bool is_spread; /* other ranks have the tiles that are not this one's */
    bool is_staged; /* each tile has host memory of its own, on its way to the caller's */
    /* Host memory that holds one box, packed, or NULL. A tile that is a piece of it lies there. */
    host_memory *memory;
    char *data;
    box held;
    size_t count;
    tile *items[]; /* by grid_own_number; NULL until a task that writes it is submitted */
} tile_set;

/* A set with no tiles yet. */
weft_error *tile_set_create(const tiling *tiling, tile_set **created);
/* The same, for a box that is cut into at most so many runs of bytes, all of them this rank's. */
weft_error *tile_set_create_even(box whole, int64_t parts, tile_set **created);
/* NULL is allowed. */
void tile_set_free(store *store, tile_set *tiles);

/* Takes a reference to `memory`, in which `held` lies at `data`. */
void tile_set_place(tile_set *tiles, host_memory *memory, char *data, box held);
/* Gives the set host memory of its own for a box. */
weft_error *tile_set_allocate(store *store, tile_set *tiles, box held);
/* Makes a tile for the caller, in the set's memory if it can lie there, and otherwise by
 * tile_create. `tiles` may be NULL. */
weft_error *tile_set_make(store *store, const tile_set *tiles, box box, int node, tile **created);

typedef struct tile_copy {
    int64_t number; /* of the tile that it is a part of, by grid_number */
    tile *tile;
} tile_copy;

/* Starts as zeros. Copies are added in the order of their numbers. */
typedef struct tile_copies {
    tile_copy *items;
    size_t count, capacity;
} tile_copies;

/* Takes over the reference to the tile, even if it fails. */
weft_error *tile_copies_add(store *store, tile_copies *copies, int64_t number, tile *tile);
void tile_copies_free(store *store, tile_copies *copies);
/* The tile of a cell, or the copy of its part, or NULL if this rank has neither. `copies` may be
 * NULL. */
tile *tile_set_find(const tile_set *tiles, const tile_copies *copies, cell cell);
/* Waits for the set's tiles and for the copies, which may be NULL, and copies them all into the
 * host memory of their tensor. */
weft_error *tile_set_read(const tile_set *tiles, const tile_copies *copies, char *data,
                          size_t bytes);
