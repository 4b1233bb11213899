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

static path extend_paths(path *paths, const planned_cluster *cluster)
{
    const port *end = cluster->ports + cluster->port_count;
    path path = {0};
    for (const port *port = cluster->ports; port < end; port++)
        path = longer(path, paths[port->tensor]);
    path.time += cluster->cpu_time * cluster->pieces[0].share;
    path.tasks++;
    for (const port *port = cluster->ports; port < end; port++)
        if (port->is_written)
            paths[port->tensor] = path;
    return path;
}

static void add_work(weft_plan_info *outline, const planned_cluster *cluster)
{
    device_kind kind = (device_kind)__builtin_ctz(cluster->kinds);
    outline->tasks += (int64_t)cluster->piece_count;
    outline->flops += cluster->load.product_flops + cluster->load.other_flops;
    outline->work_seconds += cluster->cpu_time / 1e9;
    outline->traffic_bytes += cluster->constant_traffic;
    for (const piece *piece = cluster->pieces; piece < cluster->pieces + cluster->piece_count;
         piece++) {
        outline->steps += (int64_t)piece->lists[kind].count;
        for (size_t i = 0; i < cluster->port_count; i++)
            outline->traffic_bytes += (double)(piece->extents[i].end - piece->extents[i].begin);
    }
}

/* Returns what is live after the cluster. The caller keeps the inputs, so they are not freed. */
static double add_memory(weft_plan_info *outline, const plan *plan, const planned_cluster *cluster,
                         int workers, double live)
{
    double freed = 0;
    for (const port *port = cluster->ports; port < cluster->ports + cluster->port_count; port++) {
        const tensor_type *type = &plan->tensors[port->tensor];
        double bytes = (double)shape_bytes(&type->shape, type->dtype);
        live += port->is_written ? bytes : 0;
        freed += port->is_last_use && port->tensor >= plan->input_count ? bytes : 0;
    }
    device_kind kind = (device_kind)__builtin_ctz(cluster->kinds);
    double running = fmin(kind == DEVICE_CPU ? workers : 1, (double)cluster->piece_count);
    double scratch = running * (double)cluster->scratch[kind].bytes;
    outline->peak_bytes = fmax(outline->peak_bytes, live + scratch);
    return live - freed;
}

weft_error *outline_add(weft_plan_info *outline, const plan *plan, const weft_options *options,
                        size_t held_bytes)
{
    path *paths = memory_zeroed(plan->tensor_count, sizeof *paths);
    if (!paths)
        return error_no_memory();
    path critical = {0};
    double live = (double)held_bytes;
    outline->peak_bytes = fmax(outline->peak_bytes, live);
    for (size_t i = 0; i < plan->cluster_count; i++) {
        add_work(outline, &plan->clusters[i]);
        live = add_memory(outline, plan, &plan->clusters[i], options->workers, live);
        critical = longer(critical, extend_paths(paths, &plan->clusters[i]));
    }
    outline->stages++;
    outline->critical_path_tasks += critical.tasks;
    outline->critical_path_seconds += critical.time / 1e9;
    memory_free(paths);
    return NULL;
}
