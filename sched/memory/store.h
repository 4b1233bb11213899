/* The store, which accounts for a session's memory and reuses it: host memory, and tiles.
 *
 * A tile is a StarPU handle for one packed box of a tensor. It lies in a tensor's host memory, or
 * else in memory of its own, which the store reuses by size class. Near the limit, new memory comes
 * from the spill, if there is one. Both are counted by references. */
#pragma once

#include "base/error.h"
#include "sched/grid/box.h"
#include "sched/machine/affinity.h"
#include "sched/memory/spill.h"

enum { SIZE_CLASSES = 8 * 64 };

typedef struct host_memory host_memory;

typedef struct tile {
    struct _starpu_data_state *handle; /* NOLINT(bugprone-reserved-identifier): StarPU's name */
    size_t references;
    box box;
    host_memory *home; /* the host memory that it lies in, or NULL if it has memory of its own */
    void *memory;      /* its own; NULL where StarPU allocates that */
    size_t capacity;   /* of its own memory */
    size_t length;     /* of its handle. On one rank's CPU alone it may be another box's. */
    int node;          /* the NUMA node of its memory; NO_NODE until that is known */
    struct tile *next; /* among the spare ones */
    bool is_unwritten; /* its task has not finished; under the mutex of the executor */
} tile;

typedef struct store {
    size_t limit;
    size_t live_bytes, peak_bytes;
    size_t reserved_bytes; /* of the limit, for weights and scratch memory */
    bool is_capped;        /* see memory_is_capped */
    bool is_roomy;         /* the plan being run needs little of the limit */
    spill spill;
    bool has_devices; /* so a tile's latest contents may be away from its home */
    bool has_ranks;   /* so a handle has its tile's exact length, as its copy elsewhere does */
    size_t spare_bytes;
    tile *spare[SIZE_CLASSES];
    host_memory *spare_memory[SIZE_CLASSES];
} store;

/* Whether tensors can have this much more, in memory or in the spill. */
bool store_has_room(const store *store, size_t bytes);
/* Fails where store_has_room is false, with a message that gives the figures. */
weft_error *store_check(const store *store, size_t bytes);
/* Whether a tensor or a tile goes to the spill, when `used` of the limit is taken. */
bool store_spills(const store *store, double used, size_t bytes);
/* The most that is counted for elements, whether they are held whole or in tiles. */
size_t store_footprint(size_t bytes, size_t tile_bytes);
/* These two count memory that is allocated elsewhere against the limit. */
void store_count(store *store, size_t bytes);
void store_discount(store *store, size_t bytes);
/* Frees the tiles and the host memory that were kept for reuse. */
void store_drop_spares(store *store);

weft_error *host_memory_create(store *store, size_t bytes, host_memory **created);
/* Stands for memory that outlives it. */
weft_error *host_memory_borrow(host_memory **created);
/* Takes one more reference. */
host_memory *host_memory_share(host_memory *memory);
char *host_memory_data(host_memory *memory);
void host_memory_release(store *store, host_memory *memory);

/* A tile with memory of its own: new memory, or else memory of this NUMA node. For NO_NODE any
 * will do. */
weft_error *tile_create(store *store, box box, int node, tile **created);
/* A tile at `data`, which is in `home`. It takes a reference of its own to that. */
weft_error *tile_create_in(host_memory *home, char *data, box box, tile **created);
void tile_release(store *store, tile *tile);
/* Waits for the tile's writer, and lends its bytes in host memory until tile_give_back. */
weft_error *tile_acquire(const tile *tile, const char **data);
void tile_give_back(const tile *tile);
