/* The arrays that a session's plans share: folded constants, and weights packed for a kernel.
 * Each goes by a digest of how it is made, and lives while a plan holds it. */
#ifndef WEFT_SCHED_WEIGHTS_H
#define WEFT_SCHED_WEIGHTS_H

#include "base/error.h"
#include "base/table.h"

/* All zeros is empty. */
typedef struct weights {
    table by_key;
    size_t bytes;
} weights;

/* What one plan holds. All zeros is empty. */
typedef struct weight_list {
    struct weight **items;
    size_t count, capacity;
} weight_list;

typedef weft_error *weight_maker(void *data, void *context);

/* Adds the array with this key to `held`, after calling `make` on new memory if there is none. */
weft_error *weights_hold(weights *weights, weight_list *held, digest key, size_t bytes,
                         weight_maker *make, void *context, const void **data);
void weights_release(weights *weights, weight_list *held);

#endif
