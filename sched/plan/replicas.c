/* The copies that a rank holds of other ranks' tiles: for how long, and what memory they take. */
#include <string.h>

#include "sched/memory/tensor.h"
#include "sched/plan/planner.h"

/* A rank keeps a copy of another's tile for as long as it has a use for it, and holds a tensor
 * whole only if it will read it widely. */
static void mark_ports(planner *planner)
{
    plan *plan = planner->plan;
    size_t count = (size_t)planner->options->rank_count;
    bool *is_read_later = graph_alloc(planner->graph, plan->tensor_count, count);
    bool *is_needed_whole = graph_alloc(planner->graph, plan->tensor_count, sizeof(bool));
    for (planned_cluster *planned = plan->clusters + plan->cluster_count;
         planned-- > plan->clusters;)
        for (port *port = planned->ports; port < planned->ports + planned->port_count; port++) {
            const piece *end = planned->pieces + planned->piece_count;
            bool *later = &is_read_later[port->tensor * count];
            port->is_read_across = port->is_written && is_needed_whole[port->tensor];
            is_needed_whole[port->tensor] |= port->is_read_widely && planned->own_share > 0;
            port->drops_copies = !port->is_written;
            for (const piece *piece = planned->pieces; piece < end; piece++)
                port->drops_copies &= !later[piece->rank];
            for (const piece *piece = planned->pieces; piece < end; piece++)
                later[piece->rank] = true;
        }
}

/* A tensor that the plan writes. */
typedef struct spread_tensor {
    const planned_cluster *writer;
    const port *port;
    bool *is_here; /* by tile: this rank has a copy */
} spread_tensor;

static size_t receive(const planner *planner, const spread_tensor *tensor, extent read)
{
    const piece *pieces = tensor->writer->pieces;
    int64_t tile_bytes = pieces[0].extents[tensor->port - tensor->writer->ports].end;
    size_t count = 0;
    for (int64_t i = read.begin / tile_bytes; i * tile_bytes < read.end; i++) {
        count += !tensor->is_here[i] && pieces[i].rank != planner->options->rank;
        tensor->is_here[i] = true;
    }
    return count * store_rounded((size_t)tile_bytes);
}

static void count_received(const planner *planner, const planned_cluster *reader, size_t index,
                           const spread_tensor *tensor)
{
    port *port = &reader->ports[index];
    if (!tensor->writer || tensor->port->is_read_across || tensor->writer->is_everywhere)
        return;
    if (reader->is_everywhere) {
        const tensor_type *type = &planner->plan->tensors[port->tensor];
        port->received_bytes = store_rounded(shape_bytes(&type->shape, type->dtype));
        return;
    }
    extent last = {0};
    for (const piece *piece = reader->pieces; piece < reader->pieces + reader->piece_count;
         piece++) {
        extent read = piece->extents[index];
        if (piece->rank != planner->options->rank || read.begin == read.end ||
            (read.begin >= last.begin && read.end <= last.end))
            continue;
        port->received_bytes += receive(planner, tensor, last = read);
    }
    if (port->drops_copies && reader->own_share > 0)
        memset(tensor->is_here, 0, tensor->writer->piece_count);
}

void copies_plan(planner *planner)
{
    mark_ports(planner);
    plan *plan = planner->plan;
    spread_tensor *tensors = graph_alloc(planner->graph, plan->tensor_count, sizeof *tensors);
    for (const planned_cluster *cluster = plan->clusters;
         cluster < plan->clusters + plan->cluster_count; cluster++)
        for (size_t i = 0; i < cluster->port_count; i++) {
            const port *port = &cluster->ports[i];
            if (port->is_written)
                tensors[port->tensor] = (spread_tensor){
                    cluster, port, graph_alloc(planner->graph, cluster->piece_count, sizeof(bool))};
            else
                count_received(planner, cluster, i, &tensors[port->tensor]);
        }
}
