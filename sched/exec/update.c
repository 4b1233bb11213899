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
    if (!host_memory_is_sole(table->memory))
        executor_drain(executor);
    return host_memory_is_sole(table->memory);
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
