/* Tiles. A tile is a StarPU handle for one packed box of a tensor, and is counted by references.
 *
 * It lies in a tensor's memory, or else in memory of its own, which the store reuses. With
 * accelerators StarPU allocates that memory, on whichever devices need the tile. */
#pragma once

#include "sched/grid/box.h"
#include "sched/machine/affinity.h"
#include "sched/memory/store.h"

/* A task's home device is one of these, or else 1 + an index in its rank's device set. */
enum {
    ANY_DEVICE = 0, /* StarPU chooses among the workers that can run it, by measured times */
    ON_CORES = -1   /* it is among the CPU workers' own share, and has calls for the CPU alone */
};

struct tile {
    struct _starpu_data_state *handle; /* NOLINT(bugprone-reserved-identifier): StarPU's name */
    size_t references;
    box box;
    host_memory *home; /* the host memory that it lies in, or NULL */
    const char *data;  /* where in `home` */
    char *input;       /* its bytes in `home`, if they were there before any task ran; or NULL */
    void *memory;      /* its own; NULL where StarPU allocates that */
    size_t capacity;   /* of its own memory, as the store counts it; or 0 */
    size_t length;     /* of its handle; without ranks it may be more than the box's size */
    int node;          /* the NUMA node of its memory; NO_NODE until that is known */
    int device;        /* the home device of its writer; for a part, of its first reader */
    tile *parts;       /* that were cut from it (sched/exec/parts.h) */
    size_t part_count;
    tile *next;           /* among the spare or idle ones, or among another's parts */
    _Atomic int writers;  /* the tasks that write it and have not finished */
    bool is_borrowed;     /* the handle is another tile's */
    bool is_written_back; /* its memory outlives it, and gets its latest contents at its end */
};

/* A tile with memory of its own: new memory, or else memory of this NUMA node. For NO_NODE any
 * will do. */
weft_error *tile_create(store *store, box box, int node, tile **created);
/* A tile at the start of a new `home`, which is pinned if store_pins says so. */
weft_error *tile_create_on_host(store *store, box box, tile **created);
/* A tile at `data`, which is in `home`. It takes a reference of its own to that. */
weft_error *tile_create_in(host_memory *home, char *data, box box, tile **created);
/* A tile at `data`, which is on one of StarPU's memory nodes and outlives it. */
weft_error *tile_create_on(int memory_node, char *data, box box, tile **created);
/* A tile with the handle of `lender`, which must outlive it. */
weft_error *tile_borrow(const tile *lender, tile **created);
/* Makes the borrower the handle's owner, outside any store, and the lender its borrower. */
void tile_hand_over(store *store, tile *lender, tile *borrower);
/* The store's own tile of at least this size, for tasks to use as STARPU_SCRATCH. Each device has
 * memory of its own for it, which StarPU frees when it needs room. */
weft_error *tile_for_scratch(store *store, size_t bytes, tile **found);
/* Takes over the reference to a part, until `whole` ends. */
void tile_keep_part(tile *whole, tile *part);
/* NULL is allowed. */
void tile_release(store *store, tile *tile);
/* Frees a spare tile. */
void tile_free(tile *tile);

/* Has the tile sent to host memory as soon as its submitted writer is done. */
void tile_send_home(const tile *tile);
/* Waits for the tile's writer, and lends its bytes in host memory until tile_give_back. */
weft_error *tile_acquire(const tile *tile, const char **data);
void tile_give_back(const tile *tile);
