/* The arrays that a session's plans share: folded constants, and weights packed for a kernel. Each
 * is found by a digest of how it is made, and lives while a plan holds it. Its copies on
 * accelerators, which StarPU makes when a task there first reads it, live as long. */
#pragma once

#include <pthread.h>

#include "base/error.h"
#include "base/table.h"
#include "sched/engine/parallel.h"
#include "sched/memory/spill.h"

typedef struct weight {
    digest key;
    size_t holders;
    size_t bytes;
    void *data;
    bool is_borrowed;
    spill_block spilled;
    struct _starpu_data_state *handle; /* NULL until a task needs one */
} weight;

/* All zeros is empty. */
typedef struct weights {
    pthread_mutex_t lock; /* runs that overlap hold it while they make or free a plan */
    table by_key;
    _Atomic size_t bytes;          /* that it owns, in memory */
    _Atomic size_t borrowed_bytes; /* that lie in files */
    spill spill;                   /* with a folder, it takes what would pass `memory_bytes` */
    size_t memory_bytes;           /* their share of the limit, for the plan being made */
    const weft_options *options;   /* whose workers help to make them; NULL for no help */
    bool holds_engine;             /* for that help, until the last weight goes */
    struct weights *outer;         /* for a constant's own plan: the weights whose help it shares */
} weights;

/* What one plan holds. All zeros is empty. */
typedef struct weight_list {
    weight **items;
    size_t count, capacity;
} weight_list;

typedef weft_error *weight_maker(void *data, void *context);

/* New memory that is filled in parts, which lie in it roughly in order. */
typedef struct weight_parts {
    void *data;
    size_t bytes;
    int64_t count;
    part_function *fill;
    void *context;
} weight_parts;

/* Whether the array with this key is there already, or would fit in `memory_bytes`. */
bool weights_have_room(const weights *weights, digest key, size_t bytes);
/* Adds the array with this key to `held`, after calling `make` on new memory if there is none. */
weft_error *weights_hold(weights *weights, weight_list *held, digest key, size_t bytes,
                         weight_maker *make, void *context, const void **data);
/* For a weight_maker: fills the parts, on the workers too if that pays. It may start them. */
weft_error *weights_fill(weights *weights, weight_parts parts);
/* As weights_hold, for an array that outlives the session and so needs no copy. */
weft_error *weights_borrow(weights *weights, weight_list *held, digest key, size_t bytes,
                           const void *data);
/* No task may be using the weights, and if one has used them the engine must still be running. */
void weights_release(weights *weights, weight_list *held);
/* The weight's StarPU handle, made at first use. Call it between engine_enter and engine_leave. */
struct _starpu_data_state *weight_handle(weight *weight);
