#include "sched/exec/port_tiles.h"

#include "sched/exec/exchange.h"
#include "sched/exec/task.h"
#include "sched/plan/merges.h"

static weft_error *open_written(executor *executor, const planned_group *group, const port *port,
                                tensor *tensor)
{
    store *store = &executor->store;
    tiling tiling = port_tiling(group, port);
    if (tensor->is_pending) /* it has taken over an operand's tiles */
        return NULL;
    TRY(tile_set_create(&tiling, &tensor->tiles));
    tensor->tiles->is_spread = executor->options->ranks;
    tensor->is_pending = true;
    tensor->tiles->is_staged =
        tensor->data && store_pins(store) && group->kinds != KIND_BIT(DEVICE_CPU);
    if (!tiling_is_flat(&tiling) || tensor->tiles->is_staged)
        return NULL;
    /* Tiles that lie end to end in host memory can be read across without a copy. */
    bool lie_together = port->is_read_across && !tensor->data && !store->has_devices &&
                        port->own_bytes && port->own_bytes == (size_t)box_size(port->window);
    if (lie_together && port->own_bytes < tensor->bytes)
        return tile_set_allocate(store, tensor->tiles, port->window);
    if (lie_together)
        TRY(tensor_allocate(store, tensor));
    tensor_hold_tiles(tensor, tensor->tiles);
    return NULL;
}

static bool wants_merge(const executor *executor, const planned_group *group, const port *port,
                        const tile_set *tiles)
{
    bool is_together = tiles->memory && box_is_piece_of(port->window, tiles->held);
    return (tiles->is_spread && port->is_read_whole) ||
           merge_is_wanted(&tiles->tiling, group, port, is_together, executor->options->rank_count);
}

/* Makes the set that a merge will fill. In host memory its tiles lie end to end, so there can be
 * several. On an accelerator they would not. */
static weft_error *create_merged(executor *executor, port_tiles *source, box window)
{
    store *store = &executor->store;
    tensor *tensor = source->tensor;
    int64_t parts = store->has_devices
                        ? 1
                        : merge_task_count(&tensor->tiles->tiling, window, executor->cpu_count);
    TRY(tile_set_create_even(window, parts, &source->merged));
    bool is_in_tensor = !store->has_devices && !box_compare(window, tensor_box(tensor)) &&
                        tiling_is_flat(&tensor->tiles->tiling) &&
                        (tensor->data || tensor->tiles->is_spread || parts > 1);
    if (!is_in_tensor || !tensor->data)
        TRY(executor_make_room(executor, (size_t)box_size(window)));
    if (!is_in_tensor)
        return parts > 1 ? tile_set_allocate(store, source->merged, window) : NULL;
    TRY(tensor->data ? NULL : tensor_allocate(store, tensor));
    tensor_hold_tiles(tensor, source->merged);
    return NULL;
}

static weft_error *merge(executor *executor, port_tiles *source, int priority)
{
    tile_set *merged = source->merged;
    struct port_tiles unmerged = {source->tensor, source->copies};
    size_t index = 0;
    for (cell cell = {0}; grid_next(&merged->tiling.grid, true, &cell); index++) {
        box box = tiling_box(&merged->tiling, cell.row.range, cell.column.range);
        if (box_is_empty(box))
            continue;
        TRY(tile_set_make(&executor->store, merged, box, NO_NODE, &merged->items[index]));
        TRY(task_submit_copy(executor, &unmerged, merged->items[index], priority));
    }
    tile_copies_free(&executor->store, &source->copies);
    return NULL;
}

static weft_error *open_read(executor *executor, const planned_group *group, const port *port,
                             port_tiles *source)
{
    tensor *tensor = source->tensor;
    if (!tensor->tiles)
        return tensor_make_one_tile(&executor->store, tensor);
    bool is_spread = tensor->tiles->is_spread;
    bool is_whole = is_spread ? port->is_read_whole
                              : tensor->data || !box_compare(port->window, tensor_box(tensor));
    if (wants_merge(executor, group, port, tensor->tiles))
        TRY(create_merged(executor, source, is_whole ? tensor_box(tensor) : port->window));
    reads reads = port_reads(group, port);
    const tile_set *home = tiling_is_flat(&tensor->tiles->tiling) ? source->merged : NULL;
    TRY(exchange_tiles(executor, source, &reads, home, group->priority));
    if (!source->merged)
        return NULL;
    TRY(merge(executor, source, group->priority));
    /* A merge of the whole tensor serves its later readers too. */
    if (is_whole) {
        tensor_drop_tiles(&executor->store, tensor);
        tensor->tiles = source->merged;
        source->merged = NULL;
    }
    return NULL;
}

weft_error *port_tiles_open(executor *executor, const planned_group *group, const port *port,
                            tensor *tensor, port_tiles *source)
{
    *source = (struct port_tiles){tensor};
    return port->is_written ? open_written(executor, group, port, tensor)
                            : open_read(executor, group, port, source);
}

void port_tiles_close(executor *executor, port_tiles *source)
{
    tile_copies_free(&executor->store, &source->copies);
    tile_set_free(&executor->store, source->merged);
}
