#include "sched/exec/residence.h"

#include "sched/exec/task.h"

static int worker_of(const resident *resident)
{
    return starpu_worker_get_by_devid(STARPU_CUDA_WORKER, resident->gpu);
}

/* The home device that has a caller's memory, or NO_WORKER_CLASS. StarPU must be running. */
static int device_of(const executor *executor, const resident *resident)
{
    int worker = worker_of(resident);
    return worker < 0 ? NO_WORKER_CLASS : executor->workspaces[worker].worker_class;
}

/* A tile over a flat box of a caller's memory on a GPU. */
static weft_error *tile_on_gpu(executor *executor, const resident *resident, box box,
                               tile **created)
{
    TRY(executor_enter(executor));
    int device = device_of(executor, resident);
    if (device == NO_WORKER_CLASS)
        return error_new(WEFT_INVALID, "it is on CUDA device %d, which the session does not use",
                         resident->gpu);
    TRY(tile_create_on((int)starpu_worker_get_memory_node(worker_of(resident)),
                       resident->data + box.bytes.begin, box, created));
    (*created)->device = device;
    return NULL;
}

weft_error *residence_feed(executor *executor, const resident *resident, tensor **created)
{
    store *store = &executor->store;
    if (!resident->is_callers || !shape_count(&resident->shape))
        return resident_lend(store, resident, created);
    TRY(tensor_create(store, resident->dtype, &resident->shape, created));
    tensor *fed = *created;
    fed->is_pending = true;
    TRY(tile_set_create_even(tensor_box(fed), 1, &fed->tiles));
    return tile_on_gpu(executor, resident, tensor_box(fed), &fed->tiles->items[0]);
}

static weft_error *copy_to_caller(executor *executor, tensor *result, const resident *target)
{
    if (!result->bytes)
        return NULL;
    const tile_set *tiles = result->tiles;
    if (!tiles || !tiling_is_flat(&tiles->tiling) || tiles->tiling.grid.is_lower) {
        TRY(executor_enter(executor));
        TRY(executor_fetch(executor, result));
        tensor_drop_tiles(&executor->store, result);
        TRY(tensor_make_one_tile(&executor->store, result));
    }
    for (size_t i = 0; i < result->tiles->count; i++) {
        tile *source = result->tiles->items[i], *copy = NULL;
        TRY(tile_on_gpu(executor, target, source->box, &copy));
        int device = device_of(executor, target);
        weft_error *error = task_submit_tile_copy(executor, source, copy, device);
        tile_release(&executor->store, copy);
        TRY(error);
    }
    return NULL;
}

weft_error *residence_keep(executor *executor, tensor *result, resident **kept)
{
    if (*kept)
        return copy_to_caller(executor, result, *kept);
    if (resident_can_take(&executor->store, result))
        return resident_take(&executor->store, result, kept);
    TRY(executor_fetch(executor, result));
    return resident_copy(&(weft_tensor){result->dtype, result->shape, result->data}, kept);
}
