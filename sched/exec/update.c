#include "sched/exec/update.h"

#include "codelets/registry/registry.h"

static operand operand_for(const node *x, int follows)
{
    bool is_broadcast = x->kind == NODE_BROADCAST;
    operand operand = {x->dtype, follows, .shape = is_broadcast ? x->inputs[0]->shape : x->shape};
    operand_make_dense(&operand);
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (operand.shape.dims[axis] < x->shape.dims[axis])
            operand.strides[axis] = 0;
    operand.shape = x->shape;
    return operand;
}

static weft_error *choose_kernel(prepared_update *update, kernel_limits limits)
{
    prepared_step *prepared = &update->prepared;
    limits.device = DEVICE_CPU;
    for (const kernel *kernel = NULL; (kernel = kernel_select(&prepared->step, limits, kernel));) {
        kernel_setup setup = {limits};
        TRY(kernel->prepare ? kernel->prepare(&prepared->step, &setup) : NULL);
        if (setup.declined)
            continue;
        prepared->kernel = kernel;
        prepared->state = setup.state;
        update->group.scratch[DEVICE_CPU].bytes = setup.scratch_bytes;
        return NULL;
    }
    return error_new(WEFT_UNSUPPORTED, "no kernel can scatter elements of type %s",
                     weft_dtype_name(step_dtype(&prepared->step)));
}

weft_error *update_prepare(prepared_update *update, const node *scatter, kernel_limits limits)
{
    int axis = node_axis(scatter);
    for (int i = 0; i < (int)COUNT_OF(update->operands); i++) {
        update->operands[i] = operand_for(i < 2 ? scatter : scatter->inputs[i - 1], axis);
        update->addresses[i].base = i;
    }
    update->prepared = (prepared_step){{PRIMITIVE_SCATTER, axis, COUNT_OF(update->operands),
                                        update->operands, .combine = node_function(scatter)},
                                       .origin = scatter->origin};
    update->call = (call){&update->prepared, update->addresses};
    update->task.lists[DEVICE_CPU] = (call_list){&update->call, 1};
    update->group.load.bytes =
        operand_bytes(&update->operands[2]) + 2 * (double)node_bytes(scatter->inputs[2]);
    return model_node_context(choose_kernel(update, limits), scatter->origin);
}

void update_release(prepared_update *update)
{
    const kernel *kernel = update->prepared.kernel;
    if (kernel && kernel->release)
        kernel->release(update->prepared.state);
}

static bool may_write_over(executor *executor, tensor *table)
{
    if (table->references > 1)
        return false;
    /* A tile holds the memory that it lies in, and a task holds its tiles until it is retired. */
    tensor_drop_tiles(&executor->store, table);
    if (!host_memory_is_held_by(table->memory, 1))
        executor_drain(executor);
    return host_memory_is_held_by(table->memory, 1);
}

static weft_error *replace_by_copy(executor *executor, tensor **table)
{
    tensor *old = *table, *copy = NULL;
    TRY(executor_make_room(executor, old->bytes));
    TRY(tensor_from(&executor->store, old->dtype, &old->shape, old->data, &copy));
    executor->bytes_touched += 2 * (double)old->bytes;
    tensor_release(&executor->store, old);
    *table = copy;
    return NULL;
}

weft_error *update_run(executor *executor, const prepared_update *update, tensor **table,
                       tensor *index, tensor *updates)
{
    TRY(executor_fetch(executor, *table));
    TRY(executor_fetch(executor, index));
    TRY(executor_fetch(executor, updates));
    if (!may_write_over(executor, *table))
        TRY(model_node_context(replace_by_copy(executor, table), update->prepared.origin));
    TRY(workspace_reserve(&executor->own, 0, update->group.scratch[DEVICE_CPU].bytes));
    (*table)->is_updated = true;
    executor->bytes_touched += update->group.load.bytes;
    char *bases[] = {(*table)->data, (*table)->data, index->data, updates->data};
    return executor_run_own(executor, &update->group, &update->task, bases);
}

/* Whether a pending tensor has just the tiles that the group writes, and its memory is reached by
 * no other handles. StarPU then has each writer wait for the earlier readers of its tile. */
static bool has_tiles_for(const tensor *old, const planned_group *group, size_t port)
{
    const tile_set *tiles = old->tiles;
    if (tiles->count != group->task_count || (old->memory && old->memory != tiles->memory) ||
        (group->ports[port].is_read_across && !tiles->memory))
        return false;
    for (const planned_task *task = group->tasks; task < group->tasks + group->task_count; task++) {
        const tile *tile = tiles->items[grid_own_number(&group->grid, task->cell)];
        if (!tile || tile->is_borrowed || box_compare(tile->box, task->boxes[port]) ||
            (tiles->memory && tile->home != tiles->memory))
            return false;
    }
    return !tiles->memory ||
           host_memory_is_held_by(tiles->memory, tiles->count + 1 + (old->memory != NULL));
}

static weft_error *take_tiles(tensor *result, const tensor *old, const tiling *tiling)
{
    const tile_set *tiles = old->tiles;
    TRY(tile_set_create(tiling, &result->tiles));
    if (old->memory)
        tensor_place(result, old, 0);
    if (tiles->memory)
        tile_set_place(result->tiles, tiles->memory, tiles->data, tiles->held);
    for (size_t i = 0; i < tiles->count; i++)
        (result->tiles->items[i] = tiles->items[i])->references++;
    result->is_pending = true;
    return NULL;
}

weft_error *update_take_memory(executor *executor, const planned_group *group,
                               tensor *const *tensors, bool runs_inline)
{
    for (size_t i = 0; i < group->port_count; i++) {
        const port *port = &group->ports[i];
        if (!port->overwritten)
            continue;
        tensor *result = tensors[port->tensor];
        tensor *old = tensors[group->ports[port->overwritten - 1].tensor];
        if (old->references > 1 || result->data || executor->store.has_devices)
            continue;
        TRY(runs_inline ? executor_fetch(executor, old) : NULL);
        if (!old->is_pending && host_memory_is_held_by(old->memory, 1)) {
            tensor_place(result, old, 0);
        } else if (old->is_pending && has_tiles_for(old, group, i)) {
            tiling tiling = port_tiling(group, port);
            TRY(take_tiles(result, old, &tiling));
        }
    }
    return NULL;
}
