#include "sched/predict/summary.h"

#include <math.h>

#include "sched/predict/lifetimes.h"
#include "sched/predict/task_walk.h"

/* A chain of tasks, each of which reads what the one before it wrote. */
typedef struct task_chain {
    double time;
    int64_t tasks;
} task_chain;

/* A task that reads more tiles than this is taken to wait for them all. */
enum { MOST_TILES_FOLLOWED = 64 };

/* The longest chains that lead to a tensor. One that no task writes has no tiles. */
typedef struct tensor_chains {
    task_chain *to_tile; /* by grid_number */
    task_chain to_whole;
    tiling tiling;
} tensor_chains;

typedef struct summarizer {
    weft_plan_info *summary;
    const plan *plan;
    const weft_options *options;
    rates core;
    double live_bytes;
    tensor_chains *tensors;
    task_chain critical;
} summarizer;

static task_chain longer(task_chain a, task_chain b)
{
    return a.time > b.time || (a.time == b.time && a.tasks > b.tasks) ? a : b;
}

static task_chain chain_to_box(const tensor_chains *tensor, box read)
{
    task_chain chain = {0};
    int count = 0;
    for (tile_walk walk = {&tensor->tiling, read}; tensor->to_tile && tile_walk_next(&walk);) {
        if (++count > MOST_TILES_FOLLOWED)
            return tensor->to_whole;
        chain = longer(chain, tensor->to_tile[grid_number(&tensor->tiling.grid, walk.cell)]);
    }
    return chain;
}

static void add_task(summarizer *summarizer, const task_walk *task)
{
    weft_plan_info *summary = summarizer->summary;
    const planned_group *group = task->group;
    task_chain chain = {0};
    for (size_t i = 0; i < group->port_count; i++) {
        summary->traffic_bytes += (double)box_size(task->boxes[i]);
        if (!group->ports[i].is_written)
            chain = longer(
                chain, chain_to_box(&summarizer->tensors[group->ports[i].tensor], task->boxes[i]));
    }
    double time = load_time(task->load, summarizer->core);
    summary->tasks++;
    summary->steps += (int64_t)task->load.calls;
    summary->flops += grid_share(&group->grid, task->cell) *
                      (group->load.product_flops + group->load.other_flops);
    summary->work_seconds += time / 1e9;
    chain.time += time / (group->runs_alone ? summarizer->options->workers : 1);
    chain.tasks++;
    summarizer->critical = longer(summarizer->critical, chain);
    for (const port *port = group->ports; port < group->ports + group->port_count; port++) {
        tensor_chains *tensor = &summarizer->tensors[port->tensor];
        if (port->is_written) {
            tensor->to_tile[task->number] = chain;
            tensor->to_whole = longer(tensor->to_whole, chain);
        }
    }
}

static weft_error *add_group(summarizer *summarizer, const planned_group *group)
{
    weft_plan_info *summary = summarizer->summary;
    summary->traffic_bytes += group->constant_traffic;
    device_kind kind = group_first_kind(group);
    double scratch =
        group_scratch_bytes(group, kind, kind == DEVICE_CPU ? summarizer->options->workers : 1);
    summary->peak_bytes = fmax(summary->peak_bytes, summarizer->live_bytes + scratch);
    for (const port *port = group->ports; port < group->ports + group->port_count; port++) {
        tensor_chains *tensor = &summarizer->tensors[port->tensor];
        if (!port->is_written)
            continue;
        tensor->tiling = port_tiling(group, port);
        tensor->to_tile = memory_zeroed((size_t)grid_tile_count(&group->grid), sizeof(task_chain));
        if (!tensor->to_tile)
            return error_no_memory();
    }
    task_walk walk;
    weft_error *error =
        task_walk_start(&walk, summarizer->plan, group, summarizer->options->limits);
    while (!error && task_walk_next(&walk))
        add_task(summarizer, &walk);
    task_walk_end(&walk);
    return error;
}

static weft_error *summarize_event(void *context, lifetime_event event)
{
    summarizer *summarizer = context;
    tensor_chains *tensor = &summarizer->tensors[event.tensor];
    if (event.kind == LIFETIME_BORN) {
        summarizer->live_bytes += (double)plan_tensor_bytes(summarizer->plan, event.tensor);
    } else if (event.kind == LIFETIME_FREED) {
        summarizer->live_bytes -= (double)plan_tensor_bytes(summarizer->plan, event.tensor);
        memory_free(tensor->to_tile);
        tensor->to_tile = NULL;
    }
    return event.kind == LIFETIME_GROUP_RUNS ? add_group(summarizer, event.group) : NULL;
}

weft_error *summary_add(weft_plan_info *summary, const plan *plan, const weft_options *options,
                        rates core, size_t held_bytes)
{
    tensor_chains *tensors = memory_zeroed(plan->tensor_count, sizeof *tensors);
    if (!tensors)
        return error_no_memory();
    summarizer summarizer = {summary, plan, options, core, (double)held_bytes, tensors};
    summary->peak_bytes = fmax(summary->peak_bytes, summarizer.live_bytes);
    weft_error *error = lifetimes_walk(plan, summarize_event, &summarizer);
    summary->stages++;
    summary->critical_path_tasks += summarizer.critical.tasks;
    summary->critical_path_seconds += summarizer.critical.time / 1e9;
    for (size_t i = 0; i < plan->tensor_count; i++)
        memory_free(tensors[i].to_tile);
    memory_free(tensors);
    return error;
}
