#include "sched/exec/exchange.h"

#include <limits.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "sched/exec/task.h"

enum { POLL_INTERVAL = 10000000 /* in nanoseconds */ };

/* Which ranks have a tensor's tiles. It is one allocation, freed with the tiles. */
struct spread {
    unsigned char *copies; /* a bit for each tile and rank; known to that rank and the owner */
    int owners[];
};

weft_error *exchange_place(executor *executor, const planned_group *group, tensor *tensor)
{
    if (!executor->options->ranks)
        return NULL;
    size_t count = tensor->tile_count;
    size_t bits = count * (size_t)executor->options->rank_count;
    struct spread *spread =
        memory_zeroed(1, sizeof *spread + count * sizeof(int) + bits / CHAR_BIT + 1);
    if (!spread)
        return error_no_memory();
    spread->copies = (unsigned char *)(spread->owners + count);
    for (size_t i = 0; i < count; i++)
        spread->owners[i] = group->tasks[i].rank;
    tensor->spread = spread;
    return NULL;
}

/* Records whether a rank has a copy of a tile, and returns whether the record changed. */
static bool set_copy(const executor *executor, const tensor *tensor, size_t index, int rank,
                     bool has)
{
    size_t bit = index * (size_t)executor->options->rank_count + (size_t)rank;
    unsigned char *byte = &tensor->spread->copies[bit / CHAR_BIT];
    bool changes = (*byte >> bit % CHAR_BIT & 1) != has;
    *byte ^= (unsigned char)(changes << bit % CHAR_BIT);
    return changes;
}

static weft_error *transfer_tile(executor *executor, tensor *tensor, size_t index, int to,
                                 int priority)
{
    int own = executor->options->rank, from = tensor->spread->owners[index];
    if (from == to || (own != from && own != to) || !set_copy(executor, tensor, index, to, true))
        return NULL;
    transfer transfer = {
        .peer = own == to ? from : to, .is_send = own == from, .priority = priority};
    return task_submit_transfer(executor, tensor, index, transfer);
}

weft_error *exchange_inputs(executor *executor, const planned_group *group,
                            const planned_task *planned, tensor *const *tensors)
{
    for (size_t i = 0; i < group->port_count && executor->options->ranks; i++) {
        tensor *tensor = tensors[group->ports[i].tensor];
        extent read = planned->extents[i];
        if (group->ports[i].is_written || !tensor->spread)
            continue;
        /* Skips the tiles that the task before has brought to this rank, which are often all of
         * them. */
        if (planned > group->tasks && planned[-1].rank == planned->rank &&
            extent_adds_no_tile(read, planned[-1].extents[i], (int64_t)tensor->tile_bytes))
            continue;
        for (size_t index = (size_t)read.begin / tensor->tile_bytes;
             index * tensor->tile_bytes < (size_t)read.end; index++)
            TRY(transfer_tile(executor, tensor, index, planned->rank, group->priority));
    }
    return NULL;
}

static void drop_copies_on(executor *executor, tensor *tensor, int rank)
{
    for (size_t i = 0; i < tensor->tile_count; i++)
        if (set_copy(executor, tensor, i, rank, false) && rank == executor->options->rank) {
            tile_release(&executor->store, tensor->tiles[i]);
            tensor->tiles[i] = NULL;
        }
}

void exchange_drop_copies(executor *executor, const planned_group *group, tensor *const *tensors)
{
    for (const port *port = group->ports; port < group->ports + group->port_count; port++) {
        tensor *tensor = tensors[port->tensor];
        if (!port->drops_copies || port->is_last_use || !tensor->spread)
            continue;
        for (size_t i = 0; i < group->task_count; i++)
            if (!i || group->tasks[i].rank != group->tasks[i - 1].rank)
                drop_copies_on(executor, tensor, group->tasks[i].rank);
    }
}

weft_error *exchange_gather(executor *executor, tensor *tensor)
{
    if (!tensor->spread)
        return NULL;
    if (!tensor->data)
        TRY(tensor_allocate(&executor->store, tensor));
    int own = executor->options->rank;
    for (size_t i = 0; i < tensor->tile_count; i++) {
        TRY(transfer_tile(executor, tensor, i, own, 0));
        for (int to = 0; to < executor->options->rank_count && tensor->spread->owners[i] == own;
             to++)
            TRY(transfer_tile(executor, tensor, i, to, 0));
    }
    /* Waits here, since a wait for a handle could not be broken off if another rank failed. */
    executor_drain(executor);
    return NULL;
}

weft_error *exchange_visit_own_tiles(const executor *executor, const tensor *tensor,
                                     part_visitor *visit, void *context)
{
    for (size_t i = 0; i < tensor->tile_count; i++) {
        if (tensor->spread->owners[i] != executor->options->rank)
            continue;
        starpu_data_handle_t handle = tensor->tiles[i]->handle;
        if (starpu_data_acquire(handle, STARPU_R))
            return error_new(WEFT_SYSTEM, "StarPU could not fetch a tile");
        weft_error *error =
            visit(context, i * tensor->tile_bytes, starpu_data_get_local_ptr(handle),
                  tensor_bytes_in_tile(tensor, i));
        starpu_data_release(handle);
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
