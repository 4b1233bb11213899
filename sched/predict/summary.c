#include "sched/predict/summary.h"

#include <math.h>

/* The longest chain of tasks that leads to a tensor. */
typedef struct path {
    double time;
    int64_t tasks;
} path;

static path longer(path a, path b)
{
    return a.time >= b.time ? a : b;
}

static path extend_paths(path *paths, const planned_group *group)
{
    const port *end = group->ports + group->port_count;
    path path = {0};
    for (const port *port = group->ports; port < end; port++)
        path = longer(path, paths[port->tensor]);
    path.time += group->cpu_time * group->tasks[0].share;
    path.tasks++;
    for (const port *port = group->ports; port < end; port++)
        if (port->is_written)
            paths[port->tensor] = path;
    return path;
}

static void add_work(weft_plan_info *summary, const planned_group *group)
{
    device_kind kind = (device_kind)__builtin_ctz(group->kinds);
    summary->tasks += (int64_t)group->task_count;
    summary->flops += group->load.product_flops + group->load.other_flops;
    summary->work_seconds += group->cpu_time / 1e9;
    summary->traffic_bytes += group->constant_traffic;
    for (const planned_task *planned_task = group->tasks;
         planned_task < group->tasks + group->task_count; planned_task++) {
        summary->steps += (int64_t)planned_task->lists[kind].count;
        for (size_t i = 0; i < group->port_count; i++)
            summary->traffic_bytes +=
                (double)(planned_task->extents[i].end - planned_task->extents[i].begin);
    }
}

/* Returns what is live after the cluster. The caller keeps the inputs, so they are not freed. */
static double add_memory(weft_plan_info *summary, const plan *plan, const planned_group *group,
                         int workers, double live)
{
    double freed = 0;
    for (const port *port = group->ports; port < group->ports + group->port_count; port++) {
        const tensor_type *type = &plan->tensors[port->tensor];
        double bytes = (double)shape_bytes(&type->shape, type->dtype);
        live += port->is_written ? bytes : 0;
        freed += port->is_last_use && port->tensor >= plan->input_count ? bytes : 0;
    }
    device_kind kind = (device_kind)__builtin_ctz(group->kinds);
    double running = fmin(kind == DEVICE_CPU ? workers : 1, (double)group->task_count);
    double scratch = running * (double)group->scratch[kind].bytes;
    summary->peak_bytes = fmax(summary->peak_bytes, live + scratch);
    return live - freed;
}

weft_error *summary_add(weft_plan_info *summary, const plan *plan, const weft_options *options,
                        size_t held_bytes)
{
    path *paths = memory_zeroed(plan->tensor_count, sizeof *paths);
    if (!paths)
        return error_no_memory();
    path critical = {0};
    double live = (double)held_bytes;
    summary->peak_bytes = fmax(summary->peak_bytes, live);
    for (size_t i = 0; i < plan->group_count; i++) {
        add_work(summary, &plan->groups[i]);
        live = add_memory(summary, plan, &plan->groups[i], options->workers, live);
        critical = longer(critical, extend_paths(paths, &plan->groups[i]));
    }
    summary->stages++;
    summary->critical_path_tasks += critical.tasks;
    summary->critical_path_seconds += critical.time / 1e9;
    memory_free(paths);
    return NULL;
}
