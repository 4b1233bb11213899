#include "sched/plan/replicas.h"

#include <string.h>

#include "sched/memory/tensor.h"

/* A rank keeps a copy of another's tile for as long as it has a use for it, and holds a tensor
 * whole only if it will read it widely. */
static void mark_ports(planner *planner)
{
    plan *plan = planner->plan;
    size_t count = (size_t)planner->options->rank_count;
    bool *is_read_later = graph_alloc(planner->graph, plan->tensor_count, count);
    bool *is_needed_whole = graph_alloc(planner->graph, plan->tensor_count, sizeof(bool));
    for (planned_group *planned = plan->groups + plan->group_count; planned-- > plan->groups;)
        for (port *port = planned->ports; port < planned->ports + planned->port_count; port++) {
            const planned_task *end = planned->tasks + planned->task_count;
            bool *later = &is_read_later[port->tensor * count];
            port->is_read_across = port->is_written && is_needed_whole[port->tensor];
            is_needed_whole[port->tensor] |= port->is_read_widely && planned->own_share > 0;
            port->drops_copies = !port->is_written;
            for (const planned_task *task = planned->tasks; task < end; task++)
                port->drops_copies &= !later[task->rank];
            for (const planned_task *task = planned->tasks; task < end; task++)
                later[task->rank] = true;
        }
}

/* A tensor that the plan writes. */
typedef struct spread_tensor {
    const planned_group *writer;
    const port *port;
    bool *is_here; /* by tile: this rank has a copy */
} spread_tensor;

/* Marks the tiles of an extent as here, and returns the bytes of those that had to be sent. */
static size_t receive(const planner *planner, const spread_tensor *tensor, extent read)
{
    const planned_task *tasks = tensor->writer->tasks;
    int64_t tile_bytes = tasks[0].extents[tensor->port - tensor->writer->ports].end;
    size_t count = 0;
    for (int64_t i = read.begin / tile_bytes; i * tile_bytes < read.end; i++) {
        count += !tensor->is_here[i] && tasks[i].rank != planner->options->rank;
        tensor->is_here[i] = true;
    }
    return count * store_rounded((size_t)tile_bytes);
}

static void count_received(const planner *planner, const planned_group *reader, size_t index,
                           const spread_tensor *tensor)
{
    port *port = &reader->ports[index];
    if (!tensor->writer || tensor->port->is_read_across || tensor->writer->is_everywhere)
        return;
    if (reader->is_everywhere) {
        port->received_bytes = store_rounded(plan_tensor_bytes(planner->plan, port->tensor));
        return;
    }
    extent last = {0};
    for (const planned_task *task = reader->tasks; task < reader->tasks + reader->task_count;
         task++) {
        extent read = task->extents[index];
        if (task->rank != planner->options->rank || read.begin == read.end ||
            (read.begin >= last.begin && read.end <= last.end))
            continue;
        port->received_bytes += receive(planner, tensor, last = read);
    }
    if (port->drops_copies && reader->own_share > 0)
        memset(tensor->is_here, 0, tensor->writer->task_count);
}

void replicas_plan(planner *planner)
{
    mark_ports(planner);
    plan *plan = planner->plan;
    spread_tensor *tensors = graph_alloc(planner->graph, plan->tensor_count, sizeof *tensors);
    for (const planned_group *group = plan->groups; group < plan->groups + plan->group_count;
         group++)
        for (size_t i = 0; i < group->port_count; i++) {
            const port *port = &group->ports[i];
            if (port->is_written)
                tensors[port->tensor] = (spread_tensor){
                    group, port, graph_alloc(planner->graph, group->task_count, sizeof(bool))};
            else
                count_received(planner, group, i, &tensors[port->tensor]);
        }
}
