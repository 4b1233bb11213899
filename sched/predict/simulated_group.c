#include "sched/predict/simulated_group.h"

#include <math.h>

#include "graph/model/model.h"
#include "sched/groups/groups.h"
#include "sched/plan/ports.h"
#include "sched/predict/delivery.h"
#include "sched/predict/lifetimes.h"
#include "sched/predict/rank_weights.h"
#include "sched/prices/prices.h"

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

    const planned_task *gpu_sample; /* the same among those with calls for a GPU, or NULL */

    /* Of the task that is being added. */
    task_draft draft;
    box_source *sources; /* by port */
} group_walk;

/* What one task takes on a core. */
typedef struct task_cost {
    task_price price;
    double core_bytes;   /* that pass its core's cache, with those from the shared one as fewer */
    double memory_bytes; /* that pass the shared cache too */
    double copy_time;    /* of bringing boxes together in scratch memory */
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

/* A task of any rank. */
typedef struct visited_task {
    cell cell;
    const box *boxes;
    const planned_task *listed; /* or NULL */
} visited_task;

/* Counts a task's arithmetic. Cells must come in order. */
static visited_task visit(group_walk *walk, cell cell, const box *boxes)
{
    const planned_group *group = walk->group;
    walk->simulator->flops += grid_share(&group->grid, cell) * walk->simulator->repeats *
                              (group->load.product_flops + group->load.other_flops);
    return (visited_task){cell, boxes, take_listed(walk, cell)};
}

static task_price price_task(group_walk *walk, visited_task task)
{
    const planned_group *group = walk->group;
    const planned_task *listed = task.listed;
    const box *boxes = task.boxes;
    if (listed)
        return price_of_calls(walk->plan, group, listed, walk->simulator->options,
                              walk->simulator->core, walk->touched);
    double share = grid_share(&group->grid, task.cell) / walk->sample->share;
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
static task_cost cost_task(group_walk *walk, visited_task task)
{
    cell cell = task.cell;
    const box *boxes = task.boxes;
    simulator *simulator = walk->simulator;
    const planned_group *group = walk->group;
    double staying = shared_cache_bytes(simulator) / 2, set_bytes = 0;
    task_cost cost = {price_task(walk, task)};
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

/* The task whose calls stand for this one's on a GPU. */
static const planned_task *gpu_model_of(const group_walk *walk, visited_task task)
{
    return task.listed && task.listed->lists[DEVICE_CUDA].count ? task.listed : walk->gpu_sample;
}

static gpu_price price_on_gpu(const group_walk *walk, visited_task task)
{
    const planned_task *model = gpu_model_of(walk, task);
    return gpu_price_of_calls(&walk->simulator->gpu, &model->lists[DEVICE_CUDA],
                              walk->simulator->options->tf32,
                              grid_share(&walk->group->grid, task.cell) / model->share);
}

/* Where a task runs, as an activity numbers it. StarPU gives one that has no home to the worker
 * that should end it first, transfers included. */
static int device_of(group_walk *walk, visited_task task)
{
    const gpu_model *gpu = &walk->simulator->gpu;
    int home = cell_device(task.cell);
    home = home > 0 && walk->gpu_sample ? 1 + (home - 1) % gpu->peaks.count : home;
    home = task.listed ? task.listed->device : home;
    if (!walk->gpu_sample || home != ANY_DEVICE)
        return walk->gpu_sample && home > 0 ? home : 0;
    int in_turn = 1 + (int)(grid_number(&walk->group->grid, task.cell) % gpu->peaks.count);
    if (!kind_in(DEVICE_CPU, walk->group->kinds))
        return in_turn;
    gpu_price price = price_on_gpu(walk, task);
    double time = price.work + price.overhead;
    for (size_t i = 0; i < walk->group->port_count; i++)
        time += gpu_link_time((double)box_size(task.boxes[i]), gpu->peaks.host_bytes_per_second);
    task_price on_cores = price_task(walk, task);
    return time < on_cores.product_time + on_cores.other_time ? in_turn : 0;
}

/* Has the task wait for its box of a port, or gives it a new tile to write. */
static box_source take_port(group_walk *walk, visited_task task, size_t index)
{
    simulator *simulator = walk->simulator;
    task_draft *draft = &walk->draft;
    delivery *delivery = &walk->deliveries[index];
    simulated_tensor *tensor = delivery->tensor;
    box box = task.boxes[index];
    if (!walk->group->ports[index].is_written)
        return simulator->residency ? delivery_list(delivery, box, draft)
                                    : delivery_await(delivery, box, draft->rank, &draft->chain);
    if (!tensor->is_placed && (!draft->device || tensor->is_result))
        simulated_tensor_hold(simulator, tensor, draft->rank, (double)box_size(box));
    if (tensor->handles) {
        simulated_handle *tile = handle_create(simulator, draft->rank, box);
        tensor->handles[grid_number(&walk->group->grid, task.cell)] = tile;
        task_draft_use(simulator, draft, tile, HANDLE_WRITTEN);
    }
    return (box_source){1};
}

/* Takes the task's ports. Returns the task, priced for the caller alone. */
static activity take_ports(group_walk *walk, visited_task task)
{
    const planned_group *group = walk->group;
    double tiles = 0, new_handles = 0, new_bytes = 0;
    for (size_t i = 0; i < group->port_count; i++) {
        walk->sources[i] = take_port(walk, task, i);
        tiles += (double)walk->sources[i].tiles;
        new_bytes += group->ports[i].is_written ? (double)box_size(task.boxes[i]) : 0;
        new_handles += group->ports[i].is_written && walk->deliveries[i].tensor->is_together;
    }
    return (activity){ACTIVITY_TASK,
                      walk->draft.rank,
                      .priority = group->priority,
                      .is_planned = true,
                      .duration = (float)price_of_task(tiles),
                      .submission = (float)price_of_submission(tiles, new_handles),
                      .new_bytes = (float)new_bytes};
}

static readiness add_on_cores(group_walk *walk, visited_task task, activity added)
{
    simulator *simulator = walk->simulator;
    const task_draft *draft = &walk->draft;
    task_cost cost = cost_task(walk, task);
    for (size_t i = 0; i < walk->group->port_count; i++)
        if (walk->sources[i].is_copied)
            add_scratch_copy(simulator, &cost, task.boxes[i]);
    double time = time_of(simulator, &cost);
    double contenders = fmin(simulator->workers, (double)walk->group->task_count);
    time = contenders > 1 ? fmax(time, contenders * cost.price.locked_time) : time;
    added.duration += (float)time;
    added.memory_bytes = (float)cost.memory_bytes;
    return (readiness){simulator->residency
                           ? residency_add_task(simulator, added, draft->uses, draft->use_count)
                           : simulator_add(simulator, added),
                       lengthened(simulator, draft->chain, time)};
}

static double gpu_scratch_bytes(const group_walk *walk, visited_task task)
{
    double bytes = (double)walk->group->scratch[DEVICE_CUDA].bytes;
    for (size_t i = 0; i < walk->group->port_count; i++)
        bytes += walk->sources[i].is_copied ? (double)box_size(task.boxes[i]) : 0;
    return bytes;
}

/* Follows codelet_assign: a task for which a GPU has no room goes to the cores, or else fails. */
static weft_error *check_room(group_walk *walk, visited_task task)
{
    task_draft *draft = &walk->draft;
    const planned_task *model = gpu_model_of(walk, task);
    double bytes = gpu_scratch_bytes(walk, task);
    for (size_t i = 0; i < model->weight_count; i++)
        bytes += (double)model->weights[i]->bytes;
    bytes += residency_bytes_of(walk->simulator, draft->uses, draft->use_count);
    if (bytes <= walk->simulator->gpu.room)
        return NULL;
    draft->device = 0;
    if (kind_in(DEVICE_CPU, walk->group->kinds))
        return NULL;
    return model_node_context(error_new(WEFT_MEMORY,
                                        "a task needs %s at once, for which no device has room, "
                                        "and the CPU is not among the devices",
                                        bytes_text(bytes).text),
                              walk->simulator->node->node);
}

static readiness add_on_gpu(group_walk *walk, visited_task task, activity added)
{
    simulator *simulator = walk->simulator;
    task_draft *draft = &walk->draft;
    const planned_task *model = gpu_model_of(walk, task);
    gpu_price price = price_on_gpu(walk, task);
    simulator->steps += price.launches * simulator->repeats;
    for (size_t i = 0; i < walk->group->port_count; i++) {
        double bytes = (double)box_size(task.boxes[i]);
        simulator->traffic_bytes += bytes * simulator->repeats;
        if (walk->sources[i].is_copied)
            gpu_price_add_copy(&simulator->gpu, &price, bytes, (double)walk->sources[i].tiles);
    }
    for (size_t i = 0; i < model->weight_count; i++)
        task_draft_use(simulator, draft,
                       residency_weight(simulator, draft->rank, draft->device, model->weights[i]),
                       HANDLE_READ);
    double scratch_bytes = gpu_scratch_bytes(walk, task);
    simulated_handle *scratch =
        scratch_bytes > 0
            ? handle_create(simulator, draft->rank, box_of_bytes(0, (int64_t)scratch_bytes))
            : NULL;
    if (scratch)
        task_draft_use(simulator, draft, scratch, HANDLE_SCRATCH);
    simulator_put_on_gpu(simulator, &added, draft->device, price);
    simulator->work += (price.work + price.overhead) * simulator->repeats;
    readiness written = {residency_add_task(simulator, added, draft->uses, draft->use_count),
                         lengthened(simulator, draft->chain, price.work + price.overhead)};
    handle_free(simulator, scratch);
    return written;
}

static weft_error *add_task(group_walk *walk, visited_task task)
{
    simulator *simulator = walk->simulator;
    const planned_group *group = walk->group;
    task_draft *draft = &walk->draft;
    *draft = (task_draft){cell_owner(task.cell), device_of(walk, task), group->priority,
                          simulator->caller,     draft->uses,           0,
                          draft->use_capacity};
    activity added = take_ports(walk, task);
    weft_error *error = draft->device ? check_room(walk, task) : NULL;
    readiness written = (draft->device ? add_on_gpu : add_on_cores)(walk, task, added);
    handle_free(simulator, draft->own_parts);
    simulator->ranks[draft->rank].tasks += simulator->repeats;
    int64_t number = grid_number(&group->grid, task.cell);
    for (size_t i = 0; i < group->port_count; i++) {
        simulated_tensor *tensor = walk->deliveries[i].tensor;
        if (!group->ports[i].is_written)
            continue;
        tensor->tiles[number] = written;
        if (!tensor->handles || simulator->timeline.has_failed)
            continue;
        tensor->handles[number]->written = written;
        if (tensor->is_result)
            handle_bring_to_host(simulator, tensor->handles[number]);
    }
    return error;
}

/* Follows open_written in sched/exec/port_tiles.c. */
static weft_error *open_written(const group_walk *walk, const port *port, simulated_tensor *tensor)
{
    tiling tiling = port_tiling(walk->group, port);
    bool wants_together = port->is_read_across && !walk->simulator->residency;
    tensor->is_together = tiling_is_flat(&tiling) && !walk->gpu_sample &&
                          (wants_together || tensor->is_placed || tensor->is_target);
    return simulated_tensor_cut(walk->simulator, tensor, &tiling);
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
        TRY(add_task(walk, visit(walk, cell, walk->boxes[count])));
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
        task_cost cost = cost_task(walk, visit(walk, cell, *boxes));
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

/* The largest listed task that has calls for this kind of device, or NULL. */
static const planned_task *largest_task(const planned_group *group, device_kind kind)
{
    const planned_task *largest = NULL;
    for (const planned_task *task = group->tasks; task < group->tasks + group->task_count; task++)
        if (task->lists[kind].count && (!largest || task->share > largest->share))
            largest = task;
    return largest;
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
    walk->sources = arena_alloc(&walk->arena, ports, sizeof(box_source));
    if (!node || !walk->boxes || !walk->reads || !walk->deliveries || !walk->touched ||
        !walk->sources)
        return error_no_memory();
    simulator->node = node;
    node->groups += simulator->repeats;
    for (size_t i = 0; i < ports; i++)
        walk->deliveries[i] =
            (delivery){simulator, walk->tensors[group->ports[i].tensor], walk->reads + i * ranks};
    walk->sample = largest_task(group, DEVICE_CPU);
    walk->sample = walk->sample ? walk->sample : group->tasks;
    walk->gpu_sample = simulator->residency ? largest_task(group, DEVICE_CUDA) : NULL;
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
    kind = simulator->residency ? DEVICE_CPU : kind;
    double scratch = group_scratch_bytes(group, kind, kind == DEVICE_CPU ? simulator->workers : 1);
    simulator->peak_bytes = fmax(simulator->peak_bytes, simulator->live_bytes + scratch);
    bool is_on_callers = group_runs_on_callers(simulator, plan, group, tensors);
    weft_error *error = start_walk(&walk);
    if (!error)
        error = (is_on_callers ? run_on_callers : run_as_tasks)(&walk, scratch);
    for (size_t i = 0; walk.deliveries && i < group->port_count; i++)
        delivery_close(&walk.deliveries[i]);
    memory_free(walk.draft.uses);
    arena_free(&walk.arena);
    if (!error)
        timeline_advance(&simulator->timeline, false);
    return error;
}
