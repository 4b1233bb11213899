#include "sched/plan/overwrite.h"

enum {
    LEAST_BYTES = 16 << 10, /* a smaller result takes warm memory anyway */
    MOST_PORTS = 64         /* of a group that is searched */
};

/* The bytes of its port's box that an operand of a call spans. */
static extent bytes_used(const call *call, int index)
{
    const operand *operand = &call->prepared_step->step.operands[index];
    int64_t size = (int64_t)weft_dtype_size(operand->dtype), offset = call->addresses[index].offset;
    extent used = operand_extent(operand, 0, 0);
    return (extent){offset + used.begin * size, offset + used.end * size};
}

/* Whether a task has read each part of port `old` before it writes that part of port `result`, or
 * reads it in a call that works in place. */
static bool reads_before_writing(const planned_task *task, ptrdiff_t old, ptrdiff_t result)
{
    const call_list *list = &task->lists[DEVICE_CPU];
    int64_t written_end = 0;
    for (const call *call = list->calls; call < list->calls + list->count; call++) {
        const prepared_step *prepared = call->prepared_step;
        extent written = call->addresses[0].base == result ? bytes_used(call, 0) : (extent){0};
        for (int i = 1; i < prepared->step.operand_count; i++) {
            if (call->addresses[i].base != old)
                continue;
            extent read = bytes_used(call, i);
            bool is_in_place = prepared->kernel->in_place && read.begin == written.begin &&
                               step_may_overwrite(&prepared->step, i);
            if (read.begin < written_end || (extents_overlap(read, written) && !is_in_place))
                return false;
        }
        written_end = max_int(written_end, written.end);
    }
    return true;
}

static bool can_overwrite(const plan *plan, const planned_group *group, size_t old, size_t result)
{
    const port *ports = group->ports;
    if (plan_tensor_bytes(plan, ports[old].tensor) != plan_tensor_bytes(plan, ports[result].tensor))
        return false;
    for (size_t i = 0; i < group->port_count; i++)
        if (ports[i].overwritten == 1 + old || (i != old && ports[i].tensor == ports[old].tensor))
            return false;
    for (const planned_task *task = group->tasks; task < group->tasks + group->task_count; task++)
        if (task->boxes[result].pitch || box_compare(task->boxes[old], task->boxes[result]) ||
            !reads_before_writing(task, (ptrdiff_t)old, (ptrdiff_t)result))
            return false;
    return true;
}

static void find_in_group(const plan *plan, planned_group *group, size_t input_count)
{
    for (size_t result = 0; result < group->port_count; result++) {
        port *written = &group->ports[result];
        if (!written->is_written || plan->tensors[written->tensor].whole ||
            plan_tensor_bytes(plan, written->tensor) < LEAST_BYTES)
            continue;
        for (size_t old = 0; old < group->port_count && !written->overwritten; old++)
            if (group->ports[old].tensor < input_count && group->ports[old].is_last_use &&
                can_overwrite(plan, group, old, result))
                written->overwritten = 1 + old;
    }
}

void plan_find_overwrites(plan *plan, size_t input_count)
{
    for (planned_group *group = plan->groups; group < plan->groups + plan->group_count; group++)
        if (group->port_count <= MOST_PORTS && !group->grid.is_lower)
            find_in_group(plan, group, input_count);
}
