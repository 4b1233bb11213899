#include "sched/plan/run_calls.h"

#include <math.h>
#include <string.h>

static weft_error *look_for_nan(const prepared_step *prepared, const void *data)
{
    static const char *const meanings[] = {
        [NAN_CHECK_VALUE] = "its result holds a NaN",
        [NAN_CHECK_GRADIENT] = "its gradient holds a NaN",
        [NAN_CHECK_TIES] =
            "its gradient is not defined here: two of its values are equal up to "
            "rounding, or a singular value is 0, and the result depends on their vectors"};
    const operand *result = &prepared->step.operands[0];
    for (int64_t i = 0, count = shape_count(&result->shape); i < count; i++)
        if (isnan(element_real(result->dtype, data, i)))
            return error_new(WEFT_NUMERIC, "%s", meanings[prepared->nan_check]);
    return NULL;
}

weft_error *planned_task_run(const planned_group *group, const planned_task *task,
                             char *const *bases, char *scratch, double *call_times)
{
    const call_list *list = &task->lists[DEVICE_CPU];
    char *kernel_scratch = scratch + group->scratch[DEVICE_CPU].block_bytes;
    void *data[MAX_OPERANDS] = {0};
    for (const call *call = list->calls; call < list->calls + list->count; call++) {
        double start = call_times ? clock_nanoseconds() : 0;
        const prepared_step *prepared = call->prepared_step;
        for (int i = 0; i < prepared->step.operand_count; i++) {
            const address *address = &call->addresses[i];
            data[i] = address->base == BASE_CONSTANT  ? (void *)address->constant
                      : address->base == BASE_SCRATCH ? scratch + address->offset
                                                      : bases[address->base] + address->offset;
        }
        weft_error *error =
            kernel_run(prepared->kernel,
                       &(kernel_call){&prepared->step, data, prepared->state, kernel_scratch});
        if (!error && prepared->nan_check)
            error = look_for_nan(prepared, data[0]);
        if (error)
            return model_node_context(error, prepared->origin);
        if (call_times)
            *call_times++ = clock_nanoseconds() - start;
    }
    return NULL;
}

static size_t packed_bytes(box box)
{
    return box.pitch ? memory_round_up((size_t)box_size(box)) : 0;
}

size_t group_run_scratch_bytes(const planned_group *group)
{
    size_t most = 0;
    for (const planned_task *task = group->tasks; task < group->tasks + group->task_count; task++) {
        size_t bytes = 0;
        for (size_t i = 0; i < group->port_count; i++)
            bytes += packed_bytes(task->boxes[i]);
        most = bytes > most ? bytes : most;
    }
    return group->scratch[DEVICE_CPU].bytes + most;
}

weft_error *group_run(const planned_group *group, char **bases, char *scratch,
                      task_wrapper *wrapper, void *context)
{
    char **packed = bases + group->port_count;
    for (size_t i = 0; i < group->port_count && group->grid.is_lower; i++)
        if (group->ports[i].is_written)
            memset(bases[i], 0,
                   (size_t)(cutting_range(&group->grid.rows).end * group->ports[i].row_bytes));
    for (const planned_task *task = group->tasks; task < group->tasks + group->task_count; task++) {
        char *room = scratch + group->scratch[DEVICE_CPU].bytes;
        const box *boxes = task->boxes;
        for (size_t i = 0; i < group->port_count; room += packed_bytes(boxes[i++])) {
            packed[i] = boxes[i].pitch ? room : bases[i] + boxes[i].bytes.begin;
            if (boxes[i].pitch && !group->ports[i].is_written)
                box_copy(box_of_bytes(0, boxes[i].bytes.end), bases[i], boxes[i], room);
        }
        TRY(wrapper ? wrapper(context, group, task, packed, scratch)
                    : planned_task_run(group, task, packed, scratch, NULL));
        for (size_t i = 0; i < group->port_count; i++)
            if (boxes[i].pitch && group->ports[i].is_written)
                box_copy(boxes[i], packed[i], box_of_bytes(0, boxes[i].bytes.end), bases[i]);
    }
    return NULL;
}
