/* Residents: values that outlive their run without coming to the host.
 *
 * A resident is the tiles that a run wrote, wherever they are; or host memory, if the result was
 * there anyway; or a caller's memory on a CUDA device. It never changes, and runs only borrow its
 * tiles, so any sessions may read it at once. */
#pragma once

#include "sched/memory/tensor.h"

typedef struct resident {
    weft_dtype dtype;
    weft_shape shape;
    tile_set *tiles; /* with these it holds a reference to the engine */
    char *data;      /* otherwise */
    bool is_callers; /* `data` is the caller's, and on a GPU */
    int gpu;         /* CUDA's number for that GPU */
} resident;

/* Whether resident_take can have the tensor's tiles: they are all this rank's, in memory of their
 * own that may be a device's. */
bool resident_can_take(const store *store, const tensor *tensor);
/* Takes over the tiles' memory. The tensor goes on borrowing it, so it must be released first. */
weft_error *resident_take(store *store, tensor *tensor, resident **created);
/* A copy of elements in host memory. */
weft_error *resident_copy(const weft_tensor *elements, resident **created);
/* Stands for the caller's elements on a CUDA device. */
weft_error *resident_on_cuda(const weft_tensor *elements, resident **created);
/* A tensor for one run, over a resident that is not the caller's. */
weft_error *resident_lend(store *store, const resident *resident, tensor **created);
/* Copies a resident that is not the caller's into host memory. */
weft_error *resident_read(const resident *resident, void *elements);
/* Whether both stand for a caller's memory, and share some of it. */
bool residents_overlap(const resident *a, const resident *b);
/* NULL is allowed. */
void resident_free(resident *resident);
