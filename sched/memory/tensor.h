/* sched/memory/ holds the data of a run. This file has the tensors, tile_set.h and tile.h their
 * tiles, and store.h and small_blocks.h the memory of both. weights.h has the constants that plans
 * share, and resident.h the values that outlive a run. Three files keep to the memory limit:
 * in_flight.h bounds the submitted tasks, spill.h puts data on the disk, and rss_watch.h drops
 * mapped pages.
 *
 * A tensor's elements are in host memory, or in tiles, or both. It changes only while one holder
 * has the sole reference to it and to its memory, so to all others a tensor is written once.
 * Everything here is counted by references, and used by the session's calling thread alone. */
#pragma once

#include "sched/memory/tile_set.h"

/* How deep gradients through loops and computed branches may nest. */
enum { MAX_TAPES = 6 };

typedef struct tensor tensor;

/* A value's id on each tape (sched/interp/tape.h). */
typedef struct tape_ids {
    uint64_t at[MAX_TAPES];
} tape_ids;

/* One reference to a tensor, or nothing if `tensor` is NULL. */
typedef struct value {
    tensor *tensor;
    tape_ids ids;
    sparse_form sparse; /* if it has a pattern, the tensor holds a sparse matrix's entries */
} value;

struct tensor {
    size_t references;
    weft_dtype dtype;
    weft_shape shape;
    size_t bytes;
    char *data; /* in `memory`, or NULL */
    host_memory *memory;
    tile_set *tiles;       /* or NULL */
    bool is_pending;       /* tasks write it, and nobody has waited for them */
    bool is_shape_derived; /* it follows from shapes alone */
    bool is_updated;       /* an update in place has made it (sched/exec/update.h) */
    bool is_sequence;      /* it is a list of `items`, and has only a type */
    value *items;          /* in `item_room`, which may have free places at either end */
    value *item_room;
    size_t item_count, item_capacity;
};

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
/* These two change a sequence that has one reference, in time that goes with the distance to its
 * nearer end. The sequence takes a reference to the new item. */
weft_error *tensor_insert_item(tensor *sequence, size_t place, value item);
void tensor_erase_item(store *store, tensor *sequence, size_t place);
void tensor_release(store *store, tensor *tensor);

static inline box tensor_box(const tensor *tensor)
{
    return box_of_bytes(0, (int64_t)tensor->bytes);
}

/* Has the set's new tiles lie in the tensor's host memory, if that has any. */
void tensor_hold_tiles(const tensor *tensor, tile_set *tiles);
/* Gives a tensor in host memory, which has no tiles, one for all of it. */
weft_error *tensor_make_one_tile(store *store, tensor *tensor);
void tensor_drop_tiles(store *store, tensor *tensor);
/* Waits for the tasks that write a pending tensor, and leaves it in host memory. `copies` has the
 * tiles of other ranks. */
weft_error *tensor_fetch(store *store, tensor *tensor, const tile_copies *copies);

static inline value value_share(value original)
{
    if (original.tensor)
        original.tensor->references++;
    return original;
}

/* Moves the reference out of a value, which keeps its tape ids. */
static inline value value_take(value *holder)
{
    value taken = *holder;
    holder->tensor = NULL;
    return taken;
}

/* Releases values and leaves them empty. */
void values_clear(store *store, value *values, size_t count);
/* An array of empty values, or NULL without memory. */
value *values_create(store *store, size_t count);
/* Releases the values, and frees their array. NULL is allowed. */
void values_free(store *store, value *values, size_t count);
