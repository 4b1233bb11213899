#include "sched/predict/simulated_group.h"

#include <math.h>

#include "sched/plan/groups.h"
#include "sched/plan/ports.h"
#include "sched/predict/delivery.h"
#include "sched/predict/lifetimes.h"
#include "sched/predict/prices.h"
#include "sched/predict/rank_weights.h"

/* The cache that a rank's cores share: so much for each, but no less than the second figure. */
enum { SHARED_CACHE_BYTES = 3 << 19, LEAST_SHARED_CACHE_BYTES = 24 << 20 };

/* The time of a byte from that cache, over that of one from memory. */
static const double shared_cache_cost = 0.55;

typedef struct group_walk {
    simulator *simulator;
    const plan *plan;
    const planned_group *group;
    simulated_tensor *const *tensors;
    arena arena;
    const box **boxes;    /* of each task */
    rank_reads *reads;    /* by port, and then by rank */
    delivery *deliveries; /* by port */
    const planned_task *next_listed;

    /* Of the largest listed task, which stands for those that are not. */
    const planned_task *sample;
    task_price sample_price;
    double *sample_touched, *touched; /* by port */
} group_walk;

/* What one task takes. */
typedef struct task_cost {
    task_price price;
    double core_bytes;   /* that pass its core's cache, with those from the shared one as fewer */
    double memory_bytes; /* that pass the shared cache too */
    double copy_time;    /* of bringing boxes together in scratch memory */
    double new_bytes, tiles, new_handles;
} task_cost;

/* Follows runs_inline in sched/exec/executor.c. */
bool group_runs_on_callers(const simulator *simulator, const plan *plan, const planned_group *group,
                           simulated_tensor *const *tensors)
{
    const weft_options *options = simulator->options;
    if (group->runs_alone || group->is_everywhere)
        return true;
    if (options->stop_on_nan || options->tile || options->grid_seed)
        return options->stop_on_nan;
    bool is_ready = group->is_small;
    for (size_t i = 0; i < group->port_count && is_ready && !plan->is_small; i++) {
        const simulated_tensor *tensor = tensors[group->ports[i].tensor];
        is_ready = !tensor || !simulated_tensor_is_pending(tensor);
    }
    return is_ready;
}

/* Returns the plan's task for a cell, or NULL. Cells must come in order. */
static const planned_task *take_listed(group_walk *walk, cell cell)
{
    const planned_group *group = walk->group;
    bool is_listed =
        walk->next_listed < group->tasks + group->task_count &&
        grid_number(&group->grid, walk->next_listed->cell) == grid_number(&group->grid, cell);
    return is_listed ? walk->next_listed++ : NULL;
}

/* Finds every task's boxes, and what each rank reads by each port. */
static weft_error *find_boxes(group_walk *walk)
{
    const planned_group *group = walk->group;
    size_t rank_count = (size_t)walk->simulator->rank_count;
    walk->next_listed = group->tasks;
    const box **next = walk->boxes;
    for (cell cell = {0}; grid_next(&group->grid, false, &cell); next++) {
        const planned_task *listed = take_listed(walk, cell);
        box *boxes =
            listed ? listed->boxes : arena_alloc(&walk->arena, group->port_count, sizeof(box));
        if (!boxes)
            return error_no_memory();
        if (!listed)
            ports_find_boxes(group->source, group, cell.row.range, cell.column.range, boxes);
        *next = boxes;
        for (size_t i = 0; i < group->port_count; i++) {
            rank_reads *reads = &walk->reads[i * rank_count + (size_t)cell_owner(cell)];
            int64_t size = box_size(boxes[i]);
            reads->window = box_join(reads->window, boxes[i], group->ports[i].pitch);
            reads->widest = size > box_size(reads->widest) ? boxes[i] : reads->widest;
            reads->bytes += (double)size;
        }
    }
    walk->next_listed = group->tasks;
    return NULL;
}

static task_price price_task(group_walk *walk, cell cell, const box *boxes)
{
    const planned_group *group = walk->group;
    const planned_task *listed = take_listed(walk, cell);
    if (listed)
        return price_of_calls(walk->plan, group, listed, walk->simulator->options,
                              walk->simulator->core, walk->touched);
    double share = grid_share(&group->grid, cell) / walk->sample->share;
    for (size_t i = 0; i < group->port_count; i++)
        walk->touched[i] = box_is_empty(walk->sample->boxes[i]) ? (double)box_size(boxes[i])
                                                                : share * walk->sample_touched[i];
    task_price price = walk->sample_price;
    price.product_time *= share;
    price.other_time *= share;
    price.locked_time *= share;
    price.weight_bytes *= share;
    return price;
}

static double shared_cache_bytes(const simulator *simulator)
{
    return fmax((double)SHARED_CACHE_BYTES * simulator->workers, LEAST_SHARED_CACHE_BYTES);
}

/* Charges for bytes that lie in a working set of this size. Of those that are in no cache, other
 * tasks have just fetched all but the share `first`. */
static void add_bytes(const simulator *simulator, task_cost *cost, double bytes, double set_bytes,
                      double first)
{
    double fetched = set_bytes > shared_cache_bytes(simulator) ? bytes * first : 0;
    cost->memory_bytes += fetched;
    if (set_bytes > (double)simulator->options->core_cache)
        cost->core_bytes += fetched + shared_cache_cost * (bytes - fetched);
}

/* A group's tensors are found in a cache if a rank's part of them all fits it, and weights never
 * are. What several of a rank's tasks read comes from memory once, if it can stay for them. */
static task_cost cost_task(group_walk *walk, cell cell, const box *boxes)
{
    simulator *simulator = walk->simulator;
    const planned_group *group = walk->group;
    double staying = shared_cache_bytes(simulator) / 2, set_bytes = 0;
    task_cost cost = {price_task(walk, cell, boxes)};
    double sharers =
        cost.price.most_weight_bytes <= staying ? (double)group->grid.rows.own_count : 1;
    add_bytes(simulator, &cost, cost.price.weight_bytes, INFINITY, 1 / fmax(sharers, 1));
    for (size_t i = 0; i < group->port_count; i++) {
        const rank_reads *reads = &walk->deliveries[i].reads[cell_owner(cell)];
        double share = walk->touched[i] / fmax((double)box_size(boxes[i]), 1);
        set_bytes += fmin((double)box_size(reads->window), reads->bytes * fmin(share, 1));
    }
    for (size_t i = 0; i < group->port_count; i++) {
        const rank_reads *reads = &walk->deliveries[i].reads[cell_owner(cell)];
        double size = (double)box_size(boxes[i]), bytes = fmin(walk->touched[i], size);
        double first = (double)box_size(reads->window) / fmax(reads->bytes, 1);
        simulator->traffic_bytes += bytes * simulator->repeats;
        add_bytes(simulator, &cost, bytes, set_bytes, size <= staying ? fmin(first, 1) : 1);
    }
    simulator->steps += cost.price.calls * simulator->repeats;
    simulator->flops += grid_share(&group->grid, cell) * simulator->repeats *
                        (group->load.product_flops + group->load.other_flops);
    return cost;
}

/* A box that is copied to scratch memory is written there, and read again. */
static void add_scratch_copy(const simulator *simulator, task_cost *cost, box read)
{
    double bytes = (double)box_size(read);
    bool fits = bytes <= (double)simulator->options->core_cache;
    task_cost copy = {{.other_time = 2 * bytes / simulator->core.cache_bytes}};
    add_bytes(simulator, &copy, 2 * bytes, fits ? 0 : bytes * simulator->workers, 1);
    cost->copy_time += price_with_memory(copy.price, copy.core_bytes, simulator->core);
    cost->memory_bytes += copy.memory_bytes;
}

static double time_of(simulator *simulator, const task_cost *cost)
{
    double time =
        cost->copy_time + price_with_memory(cost->price, cost->core_bytes, simulator->core);
    simulator->work += time * simulator->repeats;
    return time;
}

static task_chain lengthened(simulator *simulator, task_chain chain, double time)
{
    chain = (task_chain){chain.time + time, chain.tasks + 1};
    simulator->critical = chain_longer(simulator->critical, chain);
    return chain;
}

static void add_task(group_walk *walk, cell cell, const box *boxes)
{
    simulator *simulator = walk->simulator;
    const planned_group *group = walk->group;
    int rank = cell_owner(cell);
    task_cost cost = cost_task(walk, cell, boxes);
    task_chain chain = simulator->caller;
    for (size_t i = 0; i < group->port_count; i++) {
        delivery *delivery = &walk->deliveries[i];
        box_source source = {1};
        if (!group->ports[i].is_written)
            source = delivery_await(delivery, boxes[i], rank, &chain);
        else if (!delivery->tensor->is_placed)
            simulated_tensor_hold(simulator, delivery->tensor, rank, (double)box_size(boxes[i]));
        cost.new_bytes += group->ports[i].is_written ? (double)box_size(boxes[i]) : 0;
        cost.new_handles += group->ports[i].is_written && delivery->tensor->is_together;
        cost.tiles += (double)source.tiles;
        if (source.is_copied)
            add_scratch_copy(simulator, &cost, boxes[i]);
    }
    double time = time_of(simulator, &cost);
    double contenders = fmin(simulator->workers, (double)group->task_count);
    time = contenders > 1 ? fmax(time, contenders * cost.price.locked_time) : time;
    activity task = {ACTIVITY_TASK,
                     rank,
                     .priority = group->priority,
                     .is_planned = true,
                     .duration = (float)(time + price_of_task(cost.tiles)),
                     .submission = (float)price_of_submission(cost.tiles, cost.new_handles),
                     .memory_bytes = (float)cost.memory_bytes,
                     .new_bytes = (float)cost.new_bytes};
    readiness written = {simulator_add(simulator, task), lengthened(simulator, chain, time)};
    simulator->ranks[rank].tasks += simulator->repeats;
    for (size_t i = 0; i < group->port_count; i++)
        if (group->ports[i].is_written)
            walk->deliveries[i].tensor->tiles[grid_number(&group->grid, cell)] = written;
}

/* Follows open_written in sched/exec/port_tiles.c. */
static weft_error *open_written(const group_walk *walk, const port *port, simulated_tensor *tensor)
{
    tiling tiling = port_tiling(walk->group, port);
    tensor->is_together =
        tiling_is_flat(&tiling) && (port->is_read_across || tensor->is_placed || tensor->is_target);
    return simulated_tensor_cut(tensor, &tiling);
}

static weft_error *run_as_tasks(group_walk *walk, double scratch_bytes)
{
    simulator *simulator = walk->simulator;
    const planned_group *group = walk->group;
    for (size_t i = 0; i < group->port_count; i++)
        TRY(group->ports[i].is_written
                ? open_written(walk, &group->ports[i], walk->deliveries[i].tensor)
                : delivery_open(&walk->deliveries[i], group, &group->ports[i]));
    bool *has_task = arena_alloc(&walk->arena, (size_t)simulator->rank_count, sizeof(bool));
    if (!has_task)
        return error_no_memory();
    int64_t count = 0;
    for (cell cell = {0}; grid_next(&group->grid, false, &cell); count++) {
        int rank = cell_owner(cell);
        if (!has_task[rank])
            TRY(rank_weights_count(simulator, walk->plan, group, rank, cell, false));
        has_task[rank] = true;
        add_task(walk, cell, walk->boxes[count]);
        simulator_hold(simulator, rank, 0, scratch_bytes);
    }
    simulator->node->most_tasks = max_int(simulator->node->most_tasks, count);
    return NULL;
}

static weft_error *run_on_callers(group_walk *walk, double scratch_bytes)
{
    simulator *simulator = walk->simulator;
    const planned_group *group = walk->group;
    for (size_t i = 0; i < group->port_count; i++)
        TRY(delivery_to_callers(simulator, walk->deliveries[i].tensor));
    double time = 0;
    const box **boxes = walk->boxes;
    for (cell cell = {0}; grid_next(&group->grid, false, &cell); boxes++) {
        task_cost cost = cost_task(walk, cell, *boxes);
        for (size_t i = 0; i < group->port_count; i++)
            if ((*boxes)[i].pitch)
                add_scratch_copy(simulator, &cost, (*boxes)[i]);
        time += time_of(simulator, &cost);
    }
    time /= group->runs_alone ? price_threads_speedup(simulator->workers) : 1;
    simulator->caller = lengthened(simulator, simulator->caller, time);
    simulator->node->most_tasks = max_int(simulator->node->most_tasks, 1);
    for (int rank = 0; rank < simulator->rank_count; rank++) {
        simulator_add(simulator,
                      (activity){ACTIVITY_CALLER, rank, .duration = (float)time,
                                 .drains = group->runs_alone, .uses_workers = group->runs_alone});
        simulator_hold(simulator, rank, 0, scratch_bytes);
        TRY(rank_weights_count(simulator, walk->plan, group, rank, (cell){0}, true));
    }
    return NULL;
}

/* A group counts as the node of its heaviest step. */
static const weft_node *node_of(const planned_group *group)
{
    const fusion_group *source = group->source;
    const scheduled_step *heaviest = source->steps[0];
    for (size_t j = 1; j < source->step_count; j++)
        heaviest = source->steps[j]->work > heaviest->work ? source->steps[j] : heaviest;
    return heaviest->origin;
}

static weft_error *start_walk(group_walk *walk)
{
    simulator *simulator = walk->simulator;
    const planned_group *group = walk->group;
    size_t ports = group->port_count, ranks = (size_t)simulator->rank_count;
    node_losses *node = losses_of_node(&simulator->losses, node_of(group));
    walk->boxes = arena_alloc(&walk->arena, (size_t)grid_tile_count(&group->grid), sizeof(box *));
    walk->reads = arena_alloc(&walk->arena, ports * ranks, sizeof(rank_reads));
    walk->deliveries = arena_alloc(&walk->arena, ports, sizeof(delivery));
    walk->touched = arena_alloc(&walk->arena, 2 * ports, sizeof(double));
    if (!node || !walk->boxes || !walk->reads || !walk->deliveries || !walk->touched)
        return error_no_memory();
    simulator->node = node;
    node->groups += simulator->repeats;
    for (size_t i = 0; i < ports; i++)
        walk->deliveries[i] =
            (delivery){simulator, walk->tensors[group->ports[i].tensor], walk->reads + i * ranks};
    walk->sample = group->tasks;
    for (const planned_task *task = group->tasks; task < group->tasks + group->task_count; task++)
        walk->sample = task->share > walk->sample->share ? task : walk->sample;
    walk->sample_touched = walk->touched + ports;
    walk->sample_price = price_of_calls(walk->plan, group, walk->sample, simulator->options,
                                        simulator->core, walk->sample_touched);
    return find_boxes(walk);
}

weft_error *group_simulate(simulator *simulator, const plan *plan, const planned_group *group,
                           simulated_tensor *const *tensors)
{
    group_walk walk = {simulator, plan, group, tensors};
    device_kind kind = group_first_kind(group);
    double scratch = group_scratch_bytes(group, kind, kind == DEVICE_CPU ? simulator->workers : 1);
    simulator->peak_bytes = fmax(simulator->peak_bytes, simulator->live_bytes + scratch);
    bool is_on_callers = group_runs_on_callers(simulator, plan, group, tensors);
    weft_error *error = start_walk(&walk);
    if (!error)
        error = (is_on_callers ? run_on_callers : run_as_tasks)(&walk, scratch);
    for (size_t i = 0; walk.deliveries && i < group->port_count; i++)
        delivery_close(&walk.deliveries[i]);
    arena_free(&walk.arena);
    if (!error)
        timeline_advance(&simulator->timeline, false);
    return error;
}
