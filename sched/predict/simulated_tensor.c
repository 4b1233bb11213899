#include "sched/predict/simulated_tensor.h"

#include <math.h>
#include <string.h>

weft_error *simulated_tensor_create(const simulator *simulator, double bytes,
                                    simulated_tensor **created)
{
    *created = memory_zeroed(1, sizeof **created + (size_t)simulator->rank_count * sizeof(double));
    if (!*created)
        return error_no_memory();
    **created =
        (simulated_tensor){1, bytes, 1, simulator->repeats, .held_bytes = (double *)(*created + 1)};
    return NULL;
}

void simulated_tensor_release(simulator *simulator, simulated_tensor *tensor)
{
    if (!tensor || --tensor->references)
        return;
    simulator->live_bytes -= tensor->live_bytes;
    for (int rank = 0; rank < simulator->rank_count; rank++)
        if (tensor->held_bytes[rank] > 0)
            simulator_release(simulator, rank, tensor->held_bytes[rank]);
    simulated_tensor_drop_tiles(simulator, tensor);
    handles_free(simulator, &tensor->wholes);
    memory_free(tensor);
}

void simulated_tensor_hold(simulator *simulator, simulated_tensor *tensor, int rank, double bytes)
{
    tensor->held_bytes[rank] += bytes;
    simulator_hold(simulator, rank, bytes, 0);
}

static void count_live(simulator *simulator, simulated_tensor *tensor, double bytes)
{
    tensor->live_bytes += bytes;
    simulator->live_bytes += bytes;
    simulator->peak_bytes = fmax(simulator->peak_bytes, simulator->live_bytes);
}

void simulated_tensor_allocate(simulator *simulator, simulated_tensor *tensor, bool is_whole)
{
    count_live(simulator, tensor, tensor->bytes);
    tensor->is_placed |= is_whole;
    for (int rank = 0; rank < simulator->rank_count && is_whole; rank++)
        simulated_tensor_hold(simulator, tensor, rank, tensor->bytes);
}

void simulated_tensor_keep_repeats(simulator *simulator, simulated_tensor *tensor)
{
    double more = tensor->repeats / tensor->copies - 1;
    tensor->copies = tensor->repeats;
    count_live(simulator, tensor, more * tensor->live_bytes);
    for (int rank = 0; rank < simulator->rank_count; rank++)
        simulated_tensor_hold(simulator, tensor, rank, more * tensor->held_bytes[rank]);
}

/* Points a cutting to a copy of its stripes, and returns the end of that. */
static stripe *copy_stripes(cutting *cutting, stripe *room)
{
    size_t count = (size_t)cutting->count + 1;
    cutting->stripes = memcpy(room, cutting->stripes, count * sizeof *room);
    return room + count;
}

weft_error *simulated_tensor_cut(const simulator *simulator, simulated_tensor *tensor,
                                 const tiling *tiling)
{
    const grid *grid = &tiling->grid;
    size_t count = (size_t)grid_tile_count(grid);
    size_t stripes = (size_t)grid->rows.count + (size_t)grid->columns.count + 2;
    tensor->tiles = memory_zeroed(1, count * sizeof(readiness) + stripes * sizeof(stripe));
    if (!tensor->tiles)
        return error_no_memory();
    tensor->tiling = *tiling;
    copy_stripes(&tensor->tiling.grid.columns,
                 copy_stripes(&tensor->tiling.grid.rows, (stripe *)(tensor->tiles + count)));
    if (!simulator->residency)
        return NULL;
    tensor->handles = memory_zeroed(count, sizeof(simulated_handle *));
    return tensor->handles ? NULL : error_no_memory();
}

void simulated_tensor_drop_tiles(simulator *simulator, simulated_tensor *tensor)
{
    for (int64_t i = 0; tensor->handles && i < grid_tile_count(&tensor->tiling.grid); i++)
        handle_free(simulator, tensor->handles[i]);
    memory_free(tensor->handles);
    tensor->handles = NULL;
    memory_free(tensor->tiles);
    memory_free(tensor->merged);
    tensor->tiles = tensor->merged = NULL;
}

activity_id simulated_tensor_host_tile(simulator *simulator, const simulated_tensor *tensor,
                                       int64_t number)
{
    return tensor->handles ? handle_bring_to_host(simulator, tensor->handles[number])
                           : tensor->tiles[number].activity;
}
