/* sched/memory/ holds the data of a run. This file has the tensors, and the store that accounts for
 * their memory. weights.h has the constants that plans share. Three files keep to the memory limit:
 * in_flight.h bounds the submitted tasks, spill.h puts data on the disk, and rss_watch.h drops
 * mapped pages.
 *
 * A tensor's elements are in host memory, or in tiles, or both. Each tile is a StarPU handle: over
 * a part of the host memory where there is some, and otherwise over memory of StarPU's, which the
 * store reuses by size class. Near the limit, new memory comes from the spill, if there is one. A
 * tensor is written once. Everything here is counted by references, and used by the session's
 * calling thread alone. */
#pragma once

#include "base/error.h"
#include "base/shape.h"
#include "sched/memory/spill.h"

/* MAX_TAPES is how deep gradients through loops and computed branches may nest. */
enum { MAX_TAPES = 6, SIZE_CLASSES = 8 * 64 };

typedef struct host_memory host_memory;
typedef struct tensor tensor;

typedef struct tile {
    struct _starpu_data_state *handle; /* NOLINT(bugprone-reserved-identifier): StarPU's name */
    size_t references;
    size_t capacity;
    size_t length;     /* of its handle */
    host_memory *home; /* the host memory that it lies in; NULL for memory of StarPU's */
    struct tile *next; /* among the spare ones */
    bool is_unwritten; /* its task has not finished; under the mutex of the executor */
} tile;

typedef struct store {
    size_t limit;
    size_t live_bytes, peak_bytes;
    size_t reserved_bytes; /* of the limit, for weights and scratch memory */
    bool is_confined;      /* the limit is below the machine's memory */
    bool is_capped;        /* see memory_is_capped */
    bool is_roomy;         /* the plan being run needs little of the limit */
    spill spill;
    bool has_devices; /* so a tile's latest contents may be away from its home */
    bool has_ranks;   /* so a handle has its tile's exact length, as its copy elsewhere does */
    size_t spare_bytes;
    tile *spare[SIZE_CLASSES];
    host_memory *spare_memory[SIZE_CLASSES];
} store;

/* A value's id on each tape (sched/interp/tape.h). */
typedef struct tape_ids {
    uint64_t at[MAX_TAPES];
} tape_ids;

/* One reference to a tensor, or nothing if `tensor` is NULL. */
typedef struct value {
    tensor *tensor;
    tape_ids ids;
} value;

struct tensor {
    size_t references;
    weft_dtype dtype;
    weft_shape shape;
    size_t bytes;
    char *data; /* in `memory`, or NULL */
    host_memory *memory;
    tile **tiles; /* all but the last hold `tile_bytes` */
    size_t tile_count, tile_bytes;
    struct spread *spread; /* which ranks have the tiles (sched/exec/exchange.h), or NULL */
    bool is_pending;       /* tasks write it, and nobody has waited for them */
    bool is_shape_derived; /* it follows from shapes alone */
    bool is_sequence;      /* it is a list of `items`, and has only a type */
    value *items;
    size_t item_count;
};

/* Whether tensors can have this much more, in memory or in the spill. */
bool store_has_room(const store *store, size_t bytes);
/* Fails where store_has_room is false, with a message that gives the figures. */
weft_error *store_check(const store *store, size_t bytes);
/* Whether a tensor or a tile goes to the spill, when `used` of the limit is taken. */
bool store_spills(const store *store, double used, size_t bytes);
/* The bytes that are counted for one allocation: its size, rounded up to a size class. */
size_t store_rounded(size_t bytes);
/* The most that is counted for a tensor, whether it is held whole or in tiles. */
size_t store_footprint(size_t bytes, size_t tile_bytes);
/* These two count memory that is allocated elsewhere against the limit. */
void store_count(store *store, size_t bytes);
void store_discount(store *store, size_t bytes);
/* Frees the tiles and the host memory that were kept for reuse. */
void store_drop_spares(store *store);

/* A tensor with no elements anywhere yet. */
weft_error *tensor_create(store *store, weft_dtype dtype, const weft_shape *shape,
                          tensor **created);
weft_error *tensor_allocate(store *store, tensor *tensor);
/* A tensor in host memory: a copy of `data`, or uninitialised for NULL. */
weft_error *tensor_from(store *store, weft_dtype dtype, const weft_shape *shape, const void *data,
                        tensor **created);
/* A tensor over memory that outlives it. */
weft_error *tensor_borrow(store *store, const weft_tensor *source, tensor **created);
weft_error *tensor_filled(store *store, weft_dtype dtype, const weft_shape *shape, double element,
                          tensor **created);
/* Gives a new tensor a part of the host memory of `whole`. */
void tensor_place(tensor *part, const tensor *whole, size_t offset);
/* Gives one index of the first axis, in the host memory of `whole`. A row past the end, which only
 * a dry run asks for, has no elements. */
weft_error *tensor_row(store *store, tensor *whole, int64_t index, tensor **created);
/* Takes a reference to each item. */
weft_error *tensor_sequence(store *store, weft_dtype dtype, const value *items, size_t count,
                            tensor **created);
void tensor_release(store *store, tensor *tensor);

/* Makes room for the tiles, which `tensor_add_tile` then makes one by one. */
weft_error *tensor_cut(tensor *tensor, size_t tile_bytes);
weft_error *tensor_add_tile(store *store, tensor *tensor, size_t index);
size_t tensor_bytes_in_tile(const tensor *tensor, size_t index);
void tensor_drop_tiles(store *store, tensor *tensor);
/* Waits for the tasks that write the tensor, and leaves it in host memory. */
weft_error *tensor_fetch(store *store, tensor *tensor);
void tile_release(store *store, tile *tile);

static inline value value_share(value original)
{
    if (original.tensor)
        original.tensor->references++;
    return original;
}

/* Releases values and leaves them empty. */
void values_clear(store *store, value *values, size_t count);
