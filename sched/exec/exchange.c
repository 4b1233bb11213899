#include "sched/exec/exchange.h"

#include <stdatomic.h>

#include "sched/exec/task.h"

enum { POLL_INTERVAL = 10000000 /* in nanoseconds */ };

typedef struct exchanger {
    executor *executor;
    port_tiles *source;
    const tile_set *home;
    int priority;
    tile *latest; /* the part that the last hop sent or received */
} exchanger;

/* Makes `latest` the part of this rank's own tile that a hop sends. */
static weft_error *take_part(exchanger *exchanger, const hop *hop)
{
    executor *executor = exchanger->executor;
    tile *whole = tile_set_find(exchanger->source->tensor->tiles, NULL, hop->cell);
    if (!box_compare(whole->box, hop->part)) {
        whole->references++;
        exchanger->latest = whole;
        return NULL;
    }
    TRY(executor_make_room(executor, (size_t)box_size(hop->part)));
    TRY(tile_create(&executor->store, hop->part, NO_NODE, &exchanger->latest));
    return task_submit_tile_copy(executor, whole, exchanger->latest, whole->device);
}

static weft_error *receive_part(exchanger *exchanger, const hop *hop)
{
    executor *executor = exchanger->executor;
    port_tiles *source = exchanger->source;
    if (!exchanger->home || !exchanger->home->memory)
        TRY(executor_make_room(executor, (size_t)box_size(hop->part)));
    TRY(tile_set_make(&executor->store, exchanger->home, hop->part, NO_NODE, &exchanger->latest));
    exchanger->latest->references++;
    return tile_copies_add(&executor->store, &source->copies,
                           grid_number(&source->tensor->tiles->tiling.grid, hop->cell),
                           exchanger->latest);
}

static weft_error *post_hop(void *context, const hop *hop)
{
    exchanger *exchanger = context;
    executor *executor = exchanger->executor;
    bool is_send = hop->from == executor->options->rank;
    if (!exchanger->latest || box_compare(exchanger->latest->box, hop->part)) {
        tile_release(&executor->store, exchanger->latest);
        exchanger->latest = NULL;
        TRY((is_send ? take_part : receive_part)(exchanger, hop));
    }
    transfer transfer = {
        .peer = is_send ? hop->to : hop->from, .is_send = is_send, .priority = exchanger->priority};
    return task_submit_transfer(executor, exchanger->latest, transfer);
}

weft_error *exchange_tiles(executor *executor, port_tiles *source, const reads *reads,
                           const tile_set *home, int priority)
{
    const tile_set *tiles = source->tensor->tiles;
    if (!tiles->is_spread)
        return NULL;
    exchanger exchanger = {executor, source, home, priority};
    weft_error *error = routes_visit(&tiles->tiling, reads, executor->options->rank_count, true,
                                     post_hop, &exchanger);
    tile_release(&executor->store, exchanger.latest);
    return error;
}

weft_error *exchange_gather(executor *executor, port_tiles *source)
{
    tensor *tensor = source->tensor;
    if (!tensor->tiles->is_spread)
        return NULL;
    if (!tensor->data)
        TRY(tensor_allocate(&executor->store, tensor));
    tile_set home = {.memory = tensor->memory, tensor->data, tensor_box(tensor)};
    TRY(exchange_tiles(executor, source, &(reads){0},
                       tiling_is_flat(&tensor->tiles->tiling) ? &home : NULL, 0));
    /* Waits here, since a wait for a handle could not be broken off if another rank failed. */
    executor_drain(executor);
    return NULL;
}

weft_error *exchange_visit_own_tiles(const tensor *tensor, part_visitor *visit, void *context)
{
    for (size_t i = 0; i < tensor->tiles->count; i++) {
        const tile *tile = tensor->tiles->items[i];
        const char *data = NULL;
        TRY(tile_acquire(tile, &data));
        weft_error *error =
            visit(context, (size_t)tile->box.bytes.begin, data, (size_t)box_size(tile->box));
        tile_give_back(tile);
        TRY(error);
    }
    return NULL;
}

void exchange_status(executor *executor, int64_t fingerprint)
{
    if (!executor->options->ranks || executor->has_shared_failure)
        return;
    pthread_mutex_lock(&executor->mutex);
    const weft_error *own = atomic_load(&executor->failure);
    rank_status status = {own ? error_new(weft_error_code(own), "%s", weft_error_text(own)) : NULL,
                          atomic_load(&executor->failed_order), fingerprint,
                          executor->needed_bytes};
    pthread_mutex_unlock(&executor->mutex);
    weft_error *error = ranks_exchange_status(executor->options->ranks, status);
    executor->has_shared_failure = error;
    executor_fail_at(executor, error, -1);
}

void exchange_poll(executor *executor)
{
    if (!executor->options->ranks || executor->has_shared_failure)
        return;
    bool has_failed = atomic_load(&executor->failure);
    if (!has_failed && clock_nanoseconds() < executor->next_poll)
        return;
    executor->next_poll = clock_nanoseconds() + POLL_INTERVAL;
    if (has_failed || ranks_peer_has_failed(executor->options->ranks))
        exchange_status(executor, 0);
}
