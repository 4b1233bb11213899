#include "sched/predict/summary.h"

#include <math.h>

#include "sched/predict/lifetimes.h"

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
    double live_bytes;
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
    device_kind kind = group_first_kind(group);
    double scratch =
        group_scratch_bytes(group, kind, kind == DEVICE_CPU ? summarizer->options->workers : 1);
    summary->peak_bytes = fmax(summary->peak_bytes, summarizer->live_bytes + scratch);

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

static weft_error *summarize_event(void *context, lifetime_event event)
{
    summarizer *summarizer = context;
    if (event.kind == LIFETIME_BORN)
        summarizer->live_bytes += (double)plan_tensor_bytes(summarizer->plan, event.tensor);
    else if (event.kind == LIFETIME_GROUP_RUNS)
        add_group(summarizer, event.group);
    else if (event.kind == LIFETIME_FREED)
        summarizer->live_bytes -= (double)plan_tensor_bytes(summarizer->plan, event.tensor);
    return NULL;
}

weft_error *summary_add(weft_plan_info *summary, const plan *plan, const weft_options *options,
                        rates core, size_t held_bytes)
{
    size_t task_count = 0;
    for (size_t i = 0; i < plan->group_count; i++)
        task_count += plan->groups[i].task_count;
    task_chain *chains = memory_zeroed(task_count, sizeof *chains);
    tensor_chains *tensors = memory_zeroed(plan->tensor_count, sizeof *tensors);
    summarizer summarizer = {summary, plan, options, core, (double)held_bytes, tensors, chains};
    summary->peak_bytes = fmax(summary->peak_bytes, summarizer.live_bytes);
    weft_error *error =
        chains && tensors ? lifetimes_walk(plan, summarize_event, &summarizer) : error_no_memory();
    summary->stages++;
    summary->critical_path_tasks += summarizer.critical.tasks;
    summary->critical_path_seconds += summarizer.critical.time / 1e9;
    memory_free(tensors);
    memory_free(chains);
    return error;
}
