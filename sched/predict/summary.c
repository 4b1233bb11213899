#include "sched/predict/summary.h"

#include <math.h>

/* A chain of tasks, each of which reads what the one before it wrote. */
typedef struct task_chain {
    double time;
    int64_t tasks;
} task_chain;

/* The longest chains that lead to a tensor. One that no task writes has no tiles. */
typedef struct tensor_chains {
    const task_chain *to_tile;
    task_chain to_whole;
    int64_t tile_bytes;
} tensor_chains;

typedef struct summarizer {
    weft_plan_info *summary;
    const plan *plan;
    const weft_options *options;
    rates core;
    tensor_chains *tensors;
    task_chain *to_next_task; /* room for the chains that end in the tasks still to come */
    task_chain critical;
} summarizer;

static task_chain longer(task_chain a, task_chain b)
{
    return a.time > b.time || (a.time == b.time && a.tasks > b.tasks) ? a : b;
}

static task_chain chain_to_extent(const summarizer *summarizer, size_t index, extent read)
{
    const tensor_chains *tensor = &summarizer->tensors[index];
    task_chain chain = {0};
    if (!tensor->to_tile || read.begin == read.end)
        return chain;
    if (read.end - read.begin == (int64_t)plan_tensor_bytes(summarizer->plan, index))
        return tensor->to_whole;
    for (int64_t i = read.begin / tensor->tile_bytes; i * tensor->tile_bytes < read.end; i++)
        chain = longer(chain, tensor->to_tile[i]);
    return chain;
}

/* Adds a task to the totals, and returns the longest chain that ends in it. */
static task_chain add_task(const summarizer *summarizer, const planned_group *group, size_t index)
{
    weft_plan_info *summary = summarizer->summary;
    const planned_task *task = &group->tasks[index];
    task_chain chain = {0};
    for (size_t i = 0; i < group->port_count; i++) {
        extent used = task->extents[i];
        summary->traffic_bytes += (double)(used.end - used.begin);
        chain = longer(chain, chain_to_extent(summarizer, group->ports[i].tensor, used));
    }
    load load = planned_task_load(summarizer->plan, group, index, summarizer->options->limits);
    double time = load_time(load, summarizer->core);
    summary->steps += (int64_t)task->lists[group_first_kind(group)].count;
    summary->work_seconds += time / 1e9;
    time /= group->runs_alone ? summarizer->options->workers : 1;
    return (task_chain){chain.time + time, chain.tasks + 1};
}

static void add_group(summarizer *summarizer, const planned_group *group)
{
    weft_plan_info *summary = summarizer->summary;
    summary->tasks += (int64_t)group->task_count;
    summary->flops += group->load.product_flops + group->load.other_flops;
    summary->traffic_bytes += group->constant_traffic;
    task_chain *to_task = summarizer->to_next_task, longest = {0};
    summarizer->to_next_task += group->task_count;
    for (size_t i = 0; i < group->task_count; i++) {
        to_task[i] = add_task(summarizer, group, i);
        longest = longer(longest, to_task[i]);
    }
    for (size_t i = 0; i < group->port_count; i++)
        if (group->ports[i].is_written)
            summarizer->tensors[group->ports[i].tensor] =
                (tensor_chains){to_task, longest, group->tasks[0].extents[i].end};
    summarizer->critical = longer(summarizer->critical, longest);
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
    size_t task_count = 0;
    for (size_t i = 0; i < plan->group_count; i++)
        task_count += plan->groups[i].task_count;
    task_chain *chains = memory_zeroed(task_count, sizeof *chains);
    tensor_chains *tensors = memory_zeroed(plan->tensor_count, sizeof *tensors);
    summarizer summarizer = {summary, plan, options, nominal_core, tensors, chains};
    double live = (double)held_bytes;
    summary->peak_bytes = fmax(summary->peak_bytes, live);
    weft_error *error = chains && tensors ? NULL : error_no_memory();
    for (size_t i = 0; i < plan->group_count && !error; i++) {
        add_group(&summarizer, &plan->groups[i]);
        live = add_memory(summary, plan, &plan->groups[i], options->workers, live);
    }
    summary->stages++;
    summary->critical_path_tasks += summarizer.critical.tasks;
    summary->critical_path_seconds += summarizer.critical.time / 1e9;
    memory_free(tensors);
    memory_free(chains);
    return error;
}
