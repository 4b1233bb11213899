#include "sched/predict/lifetimes.h"

#include <math.h>

static weft_error *walk_group(const plan *plan, const planned_group *group, bool *is_born,
                              lifetime_visitor *visit, void *context)
{
    for (size_t i = 0; i < group->port_count; i++) {
        size_t tensor = group->ports[i].tensor, whole = plan->tensors[tensor].whole;
        size_t holder = whole ? whole - 1 : tensor;
        if (!group->ports[i].is_written) {
            TRY(visit(context, (lifetime_event){LIFETIME_READ, group, i, tensor}));
        } else if (!is_born[holder]) {
            is_born[holder] = true;
            TRY(visit(context, (lifetime_event){LIFETIME_BORN, group, i, holder}));
        }
    }
    TRY(visit(context, (lifetime_event){LIFETIME_GROUP_RUNS, group}));
    for (size_t i = 0; i < group->port_count; i++) {
        const port *port = &group->ports[i];
        if (port->is_last_use && is_born[port->tensor])
            TRY(visit(context, (lifetime_event){LIFETIME_FREED, group, i, port->tensor}));
        else if (!port->is_written)
            TRY(visit(context, (lifetime_event){LIFETIME_COPIES_DROPPED, group, i, port->tensor}));
    }
    return NULL;
}

weft_error *lifetimes_walk(const plan *plan, lifetime_visitor *visit, void *context)
{
    bool *is_born = memory_zeroed(plan->tensor_count, sizeof *is_born);
    weft_error *error = is_born ? NULL : error_no_memory();
    for (size_t i = 0; i < plan->group_count && !error; i++)
        error = walk_group(plan, &plan->groups[i], is_born, visit, context);
    memory_free(is_born);
    return error;
}

double group_scratch_bytes(const planned_group *group, device_kind kind, int workers)
{
    double bytes = (double)group->scratch[kind].bytes;
    /* A box with gaps is packed in scratch memory. */
    for (const port *port = group->ports; port < group->ports + group->port_count; port++)
        bytes += !port->is_written && port->widest.pitch ? (double)box_size(port->widest) : 0;
    size_t tasks = kind == DEVICE_CPU ? group->cpu_task_count : group->task_count;
    return fmin(workers, (double)tasks) * bytes;
}
