/* The store, which accounts for a session's memory and reuses it by size class: host memory, and
 * the memory of tiles (tile.h). Near the limit, new memory comes from the spill, if there is one.
 * Host memory is counted by references. */
#pragma once

#include "base/error.h"
#include "base/shape.h"
#include "sched/memory/small_blocks.h"
#include "sched/memory/spill.h"

enum {
    SIZE_CLASSES = 8 * 64,
    REUSED_BYTES = 128 << 10 /* from this size on host memory is reused, to save its page faults */
};

typedef struct host_memory host_memory;

typedef struct tile tile;

typedef struct store {
    size_t limit;
    size_t live_bytes, peak_bytes;
    size_t reserved_bytes; /* of the limit, for weights and scratch memory */
    bool is_capped;        /* see memory_is_capped */
    bool is_roomy;         /* the plan being run needs little of the limit */
    spill spill;
    bool has_devices; /* so a tile's latest contents may be away from its home */
    bool has_cuda;    /* among those devices */
    bool has_ranks;   /* so a handle has its tile's exact length, as its copy elsewhere does */
    size_t spare_bytes;
    size_t freed_bytes; /* of spares, since malloc last gave pages back to the system */
    tile *spare[SIZE_CLASSES];
    host_memory *spare_memory[SIZE_CLASSES];
    tile *scratch[SIZE_CLASSES]; /* see tile_for_scratch */
    small_blocks blocks;         /* which are not counted */
} store;

/* Whether inputs and outputs go through pinned copies, so that their transfers overlap with work.
 */
static inline bool store_pins(const store *store)
{
    return store->has_cuda && store->is_roomy && !store->is_capped;
}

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
/* Lets GPUs copy to and from the memory while they compute, unless it is small or spilled, or the
 * system refuses. It stays so when it is reused. The workers must be awake. */
void host_memory_pin(host_memory *memory);
/* Stands for memory that outlives it. */
weft_error *host_memory_borrow(store *store, host_memory **created);
/* Takes one more reference. */
host_memory *host_memory_share(host_memory *memory);
/* Whether it is the store's, and has no references but so many that the caller knows of. */
bool host_memory_is_held_by(const host_memory *memory, size_t holders);
char *host_memory_data(host_memory *memory);
void host_memory_release(store *store, host_memory *memory);

/* For tile.c alone. */
/* The list of dead tiles that lay in this memory, whose handles the next user can have; or NULL if
 * the memory is not reused. */
tile **host_memory_idle_tiles(host_memory *memory);
/* Returns the size class, of which each power of two has eight, and rounds `*bytes` up to it. */
size_t size_class(size_t *bytes);
/* The bytes that are counted for one allocation: its size, rounded up to a size class. */
size_t size_rounded(size_t bytes);
/* The largest class whose spares will do for this one. Where memory is plentiful that is eight
 * times as large, so values that shrink from step to step still find a spare. */
size_t store_largest_class(const store *store, size_t class);
/* Counts new memory, and frees the spares that would take the total well past its peak. */
void store_grow(store *store, size_t bytes);
bool store_spills_now(const store *store, size_t bytes);
