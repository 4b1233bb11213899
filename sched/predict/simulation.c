#include "sched/predict/simulation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "sched/memory/in_flight.h"
#include "sched/predict/lifetimes.h"
#include "sched/predict/task_walk.h"
#include "sched/predict/timetable.h"

enum {
    MOST_RANKS = 1 << 16,
    MOST_TILES_FOLLOWED = 256 /* a task that reads more waits for all that its rank receives */
};

typedef struct simulated_rank {
    timetable workers;
    double caller_time, sending_time, receiving_time; /* when each of the three is next free */
    double busy_time;                                 /* of the workers and the caller together */
    const planned_group *weighed_group;               /* the last whose weights it has counted */
    double live_bytes;
    double lingering_bytes; /* released, but still read by tasks in flight */
} simulated_rank;

typedef struct simulated_tensor {
    tiling tiling;
    float *ready_times; /* by tile; NULL unless tasks write it: it is then whole on every rank */
    float *whole_times; /* by rank, once every rank has all of it; or NULL */
    double *held_bytes; /* by rank; NULL until one holds some */
    bool is_placed;     /* it is allocated in one piece, or lies in a concat */
} simulated_tensor;

/* When a part of a tile comes to a rank. */
typedef struct arrival {
    int64_t number;
    double time;
} arrival;

/* What one rank has received for one port. */
typedef struct inbox {
    arrival *arrivals; /* in the order of their numbers */
    size_t count, capacity;
    double bytes, last_time;
    /* The last box that a task of the rank read, and when it was ready. */
    box read;
    double read_time;
} inbox;

/* The state of one plan's simulation. Times are in nanoseconds from its start. */
typedef struct simulator {
    simulation *simulation;
    const plan *plan;
    int rank_count;
    simulated_rank *ranks;
    simulated_tensor *tensors;
    double end_time;
} simulator;

/* One port's tiles on their way to a group's tasks. */
typedef struct delivery {
    simulator *simulator;
    simulated_tensor *tensor;
    inbox *inboxes; /* by rank */
} delivery;

/* `scratch_bytes` count towards the peak now, but are not held afterwards. */
static void hold(simulator *simulator, int rank, double bytes, double scratch_bytes)
{
    simulated_rank *holder = &simulator->ranks[rank];
    double *peak = &simulator->simulation->by_rank[rank].peak_bytes;
    holder->live_bytes += bytes;
    *peak = fmax(*peak, holder->live_bytes + holder->lingering_bytes + scratch_bytes);
}

static void release(simulator *simulator, int rank, double bytes)
{
    simulated_rank *holder = &simulator->ranks[rank];
    in_flight_bounds bounds =
        in_flight_bounds_for((size_t)simulator->simulation->workers, simulator->rank_count > 1,
                             (size_t)simulator->simulation->by_rank[rank].peak_bytes);
    holder->live_bytes -= bytes;
    holder->lingering_bytes = fmin(holder->lingering_bytes + bytes, (double)bounds.bytes);
}

static weft_error *hold_in(simulator *simulator, simulated_tensor *tensor, int rank, double bytes)
{
    if (!tensor->held_bytes)
        tensor->held_bytes = memory_zeroed((size_t)simulator->rank_count, sizeof(double));
    if (!tensor->held_bytes)
        return error_no_memory();
    tensor->held_bytes[rank] += bytes;
    hold(simulator, rank, bytes, 0);
    return NULL;
}

static void drop_tensor(simulator *simulator, simulated_tensor *tensor)
{
    for (int rank = 0; rank < simulator->rank_count && tensor->held_bytes; rank++)
        release(simulator, rank, tensor->held_bytes[rank]);
    memory_free(tensor->ready_times);
    memory_free(tensor->whole_times);
    memory_free(tensor->held_bytes);
    *tensor = (simulated_tensor){0};
}

static int by_number(const void *left, const void *right)
{
    const arrival *a = left, *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

/* When a rank has a tile, or the part of it that it reads. */
static double time_of_tile(const delivery *delivery, cell cell, int rank)
{
    const inbox *inbox = &delivery->inboxes[rank];
    arrival wanted = {grid_number(&delivery->tensor->tiling.grid, cell)};
    const arrival *found =
        cell_owner(cell) == rank || !inbox->count
            ? NULL
            : bsearch(&wanted, inbox->arrivals, inbox->count, sizeof wanted, by_number);
    return found ? found->time : delivery->tensor->ready_times[wanted.number];
}

static weft_error *simulate_hop(void *context, const hop *hop)
{
    const delivery *delivery = context;
    simulator *simulator = delivery->simulator;
    const weft_cluster *cluster = &simulator->simulation->cluster;
    simulated_rank *sender = &simulator->ranks[hop->from], *receiver = &simulator->ranks[hop->to];
    double bytes = (double)box_size(hop->part), duration = 1e9 * bytes / cluster->bytes_per_second;
    sender->caller_time += SUBMISSION_OVERHEAD;
    receiver->caller_time += SUBMISSION_OVERHEAD;
    /* The sender and the receiver are each charged the duration alone, and not the wait for the
     * tile. Otherwise a late tile would hold up all that are posted after it. */
    sender->sending_time += duration;
    receiver->receiving_time += duration;
    double end = fmax(time_of_tile(delivery, hop->cell, hop->from) + duration,
                      fmax(sender->sending_time, receiver->receiving_time));
    simulator->simulation->by_rank[hop->from].sent_bytes += bytes;
    simulator->simulation->by_rank[hop->to].received_bytes += bytes;
    hold(simulator, hop->to, bytes, 0);

    inbox *inbox = &delivery->inboxes[hop->to];
    if (!memory_reserve(&inbox->arrivals, &inbox->capacity, inbox->count + 1, sizeof(arrival)))
        return error_no_memory();
    arrival arrival = {grid_number(&delivery->tensor->tiling.grid, hop->cell),
                       end + 1e9 * cluster->latency_seconds};
    inbox->arrivals[inbox->count++] = arrival;
    inbox->bytes += bytes;
    inbox->last_time = fmax(inbox->last_time, arrival.time);
    return NULL;
}

/* Every rank keeps a tensor that all of them have read whole. */
static weft_error *keep_whole(delivery *delivery)
{
    simulator *simulator = delivery->simulator;
    simulated_tensor *tensor = delivery->tensor;
    tensor->whole_times = memory_zeroed((size_t)simulator->rank_count, sizeof(float));
    if (!tensor->whole_times)
        return error_no_memory();
    double written = 0;
    for (int64_t i = 0; i < grid_tile_count(&tensor->tiling.grid); i++)
        written = fmax(written, tensor->ready_times[i]);
    for (int rank = 0; rank < simulator->rank_count; rank++) {
        inbox *inbox = &delivery->inboxes[rank];
        tensor->whole_times[rank] = (float)fmax(written, inbox->last_time);
        simulator->ranks[rank].live_bytes -= inbox->bytes;
        TRY(hold_in(simulator, tensor, rank, inbox->bytes));
        inbox->bytes = 0;
    }
    return NULL;
}

static weft_error *deliver(delivery *delivery, reads reads)
{
    int count = delivery->simulator->rank_count;
    if (!delivery->tensor->ready_times || delivery->tensor->whole_times)
        return NULL;
    delivery->inboxes = memory_zeroed((size_t)count, sizeof(inbox));
    if (!delivery->inboxes)
        return error_no_memory();
    if (count > 1)
        TRY(routes_visit(&delivery->tensor->tiling, &reads, count, false, simulate_hop, delivery));
    return reads.grid ? NULL : keep_whole(delivery);
}

static void end_delivery(delivery *delivery)
{
    for (int rank = 0; delivery->inboxes && rank < delivery->simulator->rank_count; rank++) {
        release(delivery->simulator, rank, delivery->inboxes[rank].bytes);
        memory_free(delivery->inboxes[rank].arrivals);
    }
    memory_free(delivery->inboxes);
}

/* When a rank has all of a box. */
static double time_of_box(const delivery *delivery, box read, int rank)
{
    const simulated_tensor *tensor = delivery->tensor;
    if (tensor->whole_times || !tensor->ready_times)
        return tensor->whole_times ? tensor->whole_times[rank] : 0;
    inbox *inbox = &delivery->inboxes[rank];
    if (!box_compare(read, inbox->read))
        return inbox->read_time;
    double time = 0;
    int count = 0;
    for (tile_walk walk = {&tensor->tiling, read}; tile_walk_next(&walk);) {
        time = fmax(time, time_of_tile(delivery, walk.cell, rank));
        if (++count > MOST_TILES_FOLLOWED && inbox->count) {
            time = fmax(time, inbox->last_time);
            break;
        }
    }
    inbox->read = read;
    return inbox->read_time = time;
}

/* Each rank holds a weight once, however many calls read it. */
static weft_error *count_weight(simulation *simulation, int rank, digest key, double bytes)
{
    key = digest_add(key, &rank, sizeof rank);
    if (table_get(&simulation->weights_seen, key))
        return NULL;
    simulation->by_rank[rank].weight_bytes += bytes;
    return table_put(&simulation->weights_seen, key, simulation) ? NULL : error_no_memory();
}

/* A task that stands for a rank's tasks, which have so many times its rows and its columns. */
typedef struct stand_in {
    const planned_task *task;
    int rank;
    double rows, columns;
} stand_in;

/* Counts the packed weights that a task reads, and the parts that it reads of plain ones. */
static weft_error *count_weights(simulator *simulator, const planned_group *group, stand_in reader)
{
    const call_list *list = &reader.task->lists[DEVICE_CPU];
    for (const call *call = list->calls; call < list->calls + list->count; call++) {
        const prepared_step *prepared = call->prepared_step;
        for (size_t i = 0; i < prepared->held_count; i++) {
            const weight *packed = simulator->plan->held.items[prepared->first_held + i];
            TRY(count_weight(simulator->simulation, reader.rank, packed->key,
                             (double)packed->bytes * reader.columns));
        }
        /* The table of a gather stays in its file, and is not counted. */
        for (int i = 0; i < prepared->step.operand_count; i++) {
            const address *address = &call->addresses[i];
            const operand *operand = &prepared->step.operands[i];
            if (address->base > BASE_WEIGHT || prepared->step.primitive == PRIMITIVE_GATHER)
                continue;
            digest key = digest_add(group->weights[BASE_WEIGHT - address->base]->key,
                                    &address->offset, sizeof address->offset);
            double rows = operand->follows && operand->strides[0] ? reader.rows : 1;
            TRY(count_weight(simulator->simulation, reader.rank, key,
                             operand_bytes(operand) * rows * reader.columns));
        }
    }
    return NULL;
}

static double owned_length(const cutting *cutting, int owner)
{
    int64_t length = 0;
    for (const stripe *stripe = cutting->stripes; stripe->tile; stripe++)
        length += stripe->owner == owner ? extent_length(stripe_range(stripe)) : 0;
    return (double)length;
}

/* Counts a rank's weights for a group, given the cell of one of its tasks. */
static weft_error *count_rank_weights(simulator *simulator, const planned_group *group, cell cell)
{
    int rank = cell_owner(cell);
    bool is_listed = false;
    for (const planned_task *task = group->tasks; task < group->tasks + group->task_count; task++)
        if (task->rank == rank && !rank) {
            is_listed = true;
            TRY(count_weights(simulator, group, (stand_in){task, rank, 1, 1}));
        }
    if (is_listed)
        return NULL;
    struct cell sample = group->tasks->cell;
    double rows = owned_length(&group->grid.rows, cell.row.stripe->owner);
    double columns = owned_length(&group->grid.columns, cell.column.stripe->owner);
    return count_weights(simulator, group,
                         (stand_in){group->tasks, rank,
                                    rows / (double)extent_length(sample.row.range),
                                    columns / (double)extent_length(sample.column.range)});
}

static weft_error *simulate_task(simulator *simulator, const task_walk *task,
                                 const delivery *deliveries)
{
    const planned_group *group = task->group;
    int owner = cell_owner(task->cell);
    simulated_rank *rank = &simulator->ranks[owner];
    double start = rank->caller_time += SUBMISSION_OVERHEAD;
    for (size_t i = 0; i < group->port_count; i++)
        if (!group->ports[i].is_written)
            start = fmax(start, time_of_box(&deliveries[i], task->boxes[i], owner));
        else if (!deliveries[i].tensor->is_placed)
            TRY(hold_in(simulator, deliveries[i].tensor, owner, (double)box_size(task->boxes[i])));
    hold(simulator, owner, 0,
         group_scratch_bytes(group, DEVICE_CPU, simulator->simulation->workers));
    if (rank->weighed_group != group)
        TRY(count_rank_weights(simulator, group, task->cell));
    rank->weighed_group = group;

    double duration = TASK_OVERHEAD + load_time(task->load, simulator->simulation->core);
    double end = timetable_book(&rank->workers, start, duration);
    rank->busy_time += duration;
    simulator->end_time = fmax(simulator->end_time, end);
    simulator->simulation->by_rank[owner].tasks++;
    for (size_t i = 0; i < group->port_count; i++)
        if (group->ports[i].is_written)
            deliveries[i].tensor->ready_times[task->number] = (float)end;
    return NULL;
}

static weft_error *simulate_as_tasks(simulator *simulator, task_walk *walk, delivery *deliveries)
{
    const planned_group *group = walk->group;
    for (size_t i = 0; i < group->port_count; i++) {
        const port *port = &group->ports[i];
        simulated_tensor *tensor = deliveries[i].tensor;
        if (!port->is_written) {
            TRY(deliver(&deliveries[i], port_reads(group, port)));
            continue;
        }
        tensor->tiling = port_tiling(group, port);
        tensor->ready_times = memory_zeroed((size_t)grid_tile_count(&group->grid), sizeof(float));
        if (!tensor->ready_times)
            return error_no_memory();
    }
    while (task_walk_next(walk))
        TRY(simulate_task(simulator, walk, deliveries));
    return NULL;
}

static weft_error *simulate_on_callers(simulator *simulator, task_walk *walk, delivery *deliveries)
{
    const planned_group *group = walk->group;
    double duration = 0;
    while (task_walk_next(walk))
        duration += load_time(walk->load, simulator->simulation->core);
    for (size_t i = 0; i < group->port_count; i++)
        TRY(deliver(&deliveries[i], (reads){0}));
    for (int rank = 0; rank < simulator->rank_count; rank++) {
        double *time = &simulator->ranks[rank].caller_time;
        for (size_t i = 0; i < group->port_count; i++)
            *time = fmax(*time, time_of_box(&deliveries[i], (box){0}, rank));
        simulator->ranks[rank].busy_time += duration;
        *time += duration / (group->runs_alone ? simulator->simulation->workers : 1);
        simulator->end_time = fmax(simulator->end_time, *time);
        TRY(count_weights(simulator, group, (stand_in){group->tasks, rank, 1, 1}));
    }
    return NULL;
}

/* Follows runs_inline in sched/exec/executor.c. */
static bool runs_on_caller(const simulator *simulator, const planned_group *group)
{
    bool is_ready = group->is_small;
    for (size_t i = 0; i < group->port_count && is_ready; i++)
        is_ready = !simulator->tensors[group->ports[i].tensor].ready_times;
    return is_ready || group->runs_alone || group->is_everywhere;
}

static weft_error *simulate_group(simulator *simulator, const planned_group *group)
{
    delivery *deliveries = memory_zeroed(group->port_count, sizeof *deliveries);
    if (!deliveries)
        return error_no_memory();
    for (size_t i = 0; i < group->port_count; i++)
        deliveries[i] = (delivery){simulator, &simulator->tensors[group->ports[i].tensor]};
    task_walk walk;
    weft_error *error =
        task_walk_start(&walk, simulator->plan, group, simulator->simulation->limits);
    if (!error)
        error = (runs_on_caller(simulator, group) ? simulate_on_callers : simulate_as_tasks)(
            simulator, &walk, deliveries);
    task_walk_end(&walk);
    for (size_t i = 0; i < group->port_count; i++)
        end_delivery(&deliveries[i]);
    memory_free(deliveries);
    return error;
}

/* Every rank holds all of what the caller writes, and of a concat that its parts are written into.
 * Any other tensor takes its memory tile by tile, in simulate_task. */
static weft_error *allocate_whole(simulator *simulator, lifetime_event birth)
{
    simulated_tensor *tensor = &simulator->tensors[birth.tensor];
    if (birth.tensor == birth.group->ports[birth.port].tensor &&
        !runs_on_caller(simulator, birth.group))
        return NULL;
    tensor->is_placed = true;
    for (int rank = 0; rank < simulator->rank_count; rank++)
        TRY(hold_in(simulator, tensor, rank,
                    (double)plan_tensor_bytes(simulator->plan, birth.tensor)));
    return NULL;
}

static weft_error *simulate_event(void *context, lifetime_event event)
{
    simulator *simulator = context;
    if (event.kind == LIFETIME_BORN)
        return allocate_whole(simulator, event);
    if (event.kind == LIFETIME_FREED)
        drop_tensor(simulator, &simulator->tensors[event.tensor]);
    return event.kind == LIFETIME_GROUP_RUNS ? simulate_group(simulator, event.group) : NULL;
}

static weft_error *simulate(simulator *simulator, double *free_times, double held_share)
{
    const plan *plan = simulator->plan;
    for (int rank = 0; rank < simulator->rank_count;
         rank++, free_times += simulator->simulation->workers) {
        simulator->ranks[rank].workers = (timetable){simulator->simulation->workers, free_times};
        hold(simulator, rank, held_share, 0);
    }
    for (size_t i = 0; i < plan->tensor_count; i++)
        simulator->tensors[i].is_placed = plan->tensors[i].whole;
    TRY(lifetimes_walk(plan, simulate_event, simulator));
    for (int rank = 0; rank < simulator->rank_count; rank++) {
        double busy_time = simulator->ranks[rank].busy_time;
        simulator->simulation->by_rank[rank].busy_seconds += busy_time / 1e9;
        /* The caller has no core of its own: what it runs takes the workers' time. */
        simulator->end_time = fmax(simulator->end_time, busy_time / simulator->simulation->workers);
    }
    simulator->simulation->seconds += simulator->end_time / 1e9;
    return NULL;
}

weft_error *simulation_start(simulation *simulation, const weft_cluster *cluster,
                             weft_options *options, weft_rank_forecast *forecasts)
{
    if (cluster->ranks < 1 || cluster->ranks > MOST_RANKS || !(cluster->flops_per_second > 0) ||
        !(cluster->bytes_per_second > 0) || !(cluster->latency_seconds >= 0))
        return error_new(WEFT_INVALID, "a cluster needs from 1 to %d ranks, and speeds above 0",
                         MOST_RANKS);
    options->workers = options->asked_workers ? options->asked_workers : options->workers;
    options->rank_count = cluster->ranks;
    options->rank = 0;
    options->devices = KIND_BIT(DEVICE_CPU);
    options->prefer = 0;
    memset(forecasts, 0, (size_t)cluster->ranks * sizeof *forecasts);
    *simulation = (struct simulation){*cluster, options->workers, options->limits,
                                      core_rates(cluster->flops_per_second / 1e9), forecasts};
    return NULL;
}

weft_error *simulation_add(simulation *simulation, const plan *plan, size_t held_bytes)
{
    int count = simulation->cluster.ranks;
    /* The tensors that precede the first stage are the inputs, which stay in their files. */
    if (!simulation->stage_count++)
        simulation->input_bytes = held_bytes;
    double held = fmax((double)held_bytes - (double)simulation->input_bytes, 0);
    simulator simulator = {simulation, plan, count,
                           memory_zeroed((size_t)count, sizeof(simulated_rank)),
                           memory_zeroed(plan->tensor_count, sizeof(simulated_tensor))};
    double *free_times = memory_zeroed((size_t)count * (size_t)simulation->workers, sizeof(double));
    bool is_allocated = simulator.ranks && simulator.tensors && free_times;
    weft_error *error =
        is_allocated ? simulate(&simulator, free_times, held / count) : error_no_memory();
    for (size_t i = 0; is_allocated && i < plan->tensor_count; i++)
        drop_tensor(&simulator, &simulator.tensors[i]);
    memory_free(free_times);
    memory_free(simulator.tensors);
    memory_free(simulator.ranks);
    return error;
}

double simulation_end(simulation *simulation)
{
    for (int rank = 0; rank < simulation->cluster.ranks; rank++)
        simulation->by_rank[rank].peak_bytes += simulation->by_rank[rank].weight_bytes;
    table_free(&simulation->weights_seen);
    return simulation->seconds;
}
