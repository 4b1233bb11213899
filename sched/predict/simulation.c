#include "sched/predict/simulation.h"

#include <math.h>
#include <string.h>

#include "sched/memory/in_flight.h"
#include "sched/predict/lifetimes.h"
#include "sched/predict/timetable.h"

enum { MOST_RANKS = 1 << 16 };

typedef struct simulated_rank {
    timetable workers;
    double caller_time, sending_time, receiving_time; /* when each of the three is next free */
    double busy_time;                                 /* of the workers and the caller together */
    double live_bytes;
    double lingering_bytes; /* released, but still read by tasks in flight */
} simulated_rank;

typedef struct simulated_tensor {
    const planned_group *writer; /* NULL unless tasks write it: it is then whole on every rank */
    int64_t bytes, tile_bytes;
    double *ready_times; /* by tile; negative once a join has taken the tile over */
    float *arrivals;     /* by rank and then tile, 0 for no copy; NULL until there is one */
    double whole_bytes;  /* that each rank holds, if it was allocated in one piece */
    bool is_placed;      /* its tiles lie in its own `whole_bytes`, or in a concat's */
} simulated_tensor;

/* The state of one plan's simulation. Times are in nanoseconds from its start. */
typedef struct simulator {
    simulation *simulation;
    const plan *plan;
    int rank_count;
    simulated_rank *ranks;
    simulated_tensor *tensors;
    double end_time;
} simulator;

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

static double tile_bytes(const simulated_tensor *tensor, size_t index)
{
    return (double)min_int(tensor->tile_bytes, tensor->bytes - (int64_t)index * tensor->tile_bytes);
}

/* Sends a tile to the rank `to`, unless it is there, and returns the time of its arrival. */
static double bring_tile(simulator *simulator, simulated_tensor *tensor, size_t index, int to)
{
    int from = tensor->writer->tasks[index].rank;
    if (from == to)
        return tensor->ready_times[index];
    float *arrival = &tensor->arrivals[(size_t)to * tensor->writer->task_count + index];
    if (*arrival > 0)
        return *arrival;
    const weft_cluster *cluster = &simulator->simulation->cluster;
    simulated_rank *sender = &simulator->ranks[from], *receiver = &simulator->ranks[to];
    double bytes = tile_bytes(tensor, index), duration = 1e9 * bytes / cluster->bytes_per_second;
    /* The sender and the receiver are each charged the duration alone, and not the wait for the
     * tile. Otherwise a late tile would hold up all that are posted after it. */
    sender->sending_time += duration;
    receiver->receiving_time += duration;
    double end = fmax(tensor->ready_times[index] + duration,
                      fmax(sender->sending_time, receiver->receiving_time));
    simulator->simulation->by_rank[from].sent_bytes += bytes;
    simulator->simulation->by_rank[to].received_bytes += bytes;
    hold(simulator, to, bytes, 0);
    return *arrival = (float)(end + 1e9 * cluster->latency_seconds);
}

/* Brings an extent's tiles to the rank `to`, and raises `*time` to when the last arrives. */
static weft_error *bring(simulator *simulator, simulated_tensor *tensor, extent read, int to,
                         double *time)
{
    if (!tensor->writer || read.begin == read.end)
        return NULL;
    for (int64_t i = read.begin / tensor->tile_bytes; i * tensor->tile_bytes < read.end; i++) {
        if (!tensor->arrivals && tensor->writer->tasks[i].rank != to) {
            tensor->arrivals = memory_zeroed(
                (size_t)simulator->rank_count * tensor->writer->task_count, sizeof(float));
            if (!tensor->arrivals)
                return error_no_memory();
        }
        *time = fmax(*time, bring_tile(simulator, tensor, (size_t)i, to));
    }
    return NULL;
}

static void drop_copies(simulator *simulator, simulated_tensor *tensor, int rank)
{
    for (size_t i = 0; tensor->arrivals && i < tensor->writer->task_count; i++) {
        float *arrival = &tensor->arrivals[(size_t)rank * tensor->writer->task_count + i];
        release(simulator, rank, *arrival > 0 ? tile_bytes(tensor, i) : 0);
        *arrival = 0;
    }
}

static void drop_readers_copies(simulator *simulator, simulated_tensor *tensor,
                                const planned_group *reader)
{
    for (size_t i = 0; i < reader->task_count; i++)
        if (!i || reader->tasks[i].rank != reader->tasks[i - 1].rank)
            drop_copies(simulator, tensor, reader->tasks[i].rank);
}

static void drop_tensor(simulator *simulator, simulated_tensor *tensor)
{
    for (int rank = 0;
         rank < simulator->rank_count && (tensor->arrivals || tensor->whole_bytes > 0); rank++) {
        drop_copies(simulator, tensor, rank);
        release(simulator, rank, tensor->whole_bytes);
    }
    for (size_t i = 0; tensor->ready_times && !tensor->is_placed && i < tensor->writer->task_count;
         i++)
        if (tensor->ready_times[i] >= 0)
            release(simulator, tensor->writer->tasks[i].rank, tile_bytes(tensor, i));
    memory_free(tensor->ready_times);
    memory_free(tensor->arrivals);
    *tensor = (simulated_tensor){0};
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

/* Counts the packed weights that a task reads, and the parts that it reads of plain ones. */
static weft_error *count_weights(simulator *simulator, const planned_group *group,
                                 const planned_task *task, int rank)
{
    const call_list *list = &task->lists[DEVICE_CPU];
    for (const call *call = list->calls; call < list->calls + list->count; call++) {
        const prepared_step *prepared = call->prepared_step;
        for (size_t i = 0; i < prepared->held_count; i++) {
            const weight *packed = simulator->plan->held.items[prepared->first_held + i];
            TRY(count_weight(simulator->simulation, rank, packed->key, (double)packed->bytes));
        }
        /* The table of a gather stays in its file, and is not counted. */
        for (int i = 0; i < prepared->step.operand_count; i++) {
            const address *address = &call->addresses[i];
            if (address->base > BASE_WEIGHT || prepared->step.primitive == PRIMITIVE_GATHER)
                continue;
            digest key = digest_add(group->weights[BASE_WEIGHT - address->base]->key,
                                    &address->offset, sizeof address->offset);
            TRY(count_weight(simulator->simulation, rank, key,
                             operand_bytes(&prepared->step.operands[i])));
        }
    }
    return NULL;
}

/* Charges a rank with one of a group's tasks, and returns how long that takes. */
static double charge(simulator *simulator, const planned_group *group, size_t index, int rank,
                     double overhead)
{
    const simulation *simulation = simulator->simulation;
    load load = planned_task_load(simulator->plan, group, index, simulation->limits);
    double duration = overhead + load_time(load, simulation->core);
    simulator->ranks[rank].busy_time += duration;
    return duration;
}

/* `*ready_time` passes from task to task, so that widely read tiles are brought once for a rank. */
static weft_error *simulate_task(simulator *simulator, const planned_group *group, size_t index,
                                 double *ready_time)
{
    const planned_task *task = &group->tasks[index];
    simulated_rank *rank = &simulator->ranks[task->rank];
    bool follows = index && task[-1].rank == task->rank;
    double start = rank->caller_time += SUBMISSION_OVERHEAD, written = 0;
    *ready_time = follows ? *ready_time : 0;
    for (size_t i = 0; i < group->port_count; i++) {
        simulated_tensor *tensor = &simulator->tensors[group->ports[i].tensor];
        if (group->ports[i].is_written)
            written += tensor->is_placed ? 0 : tile_bytes(tensor, index);
        else if (!group->ports[i].is_read_widely)
            TRY(bring(simulator, tensor, task->extents[i], task->rank, &start));
        else if (!follows ||
                 !extent_adds_no_tile(task->extents[i], task[-1].extents[i], tensor->tile_bytes))
            TRY(bring(simulator, tensor, task->extents[i], task->rank, ready_time));
    }
    hold(simulator, task->rank, written,
         group_scratch_bytes(group, DEVICE_CPU, simulator->simulation->workers));
    TRY(count_weights(simulator, group, task, task->rank));

    start = fmax(start, *ready_time);
    double duration = charge(simulator, group, index, task->rank, TASK_OVERHEAD);
    double end = timetable_book(&rank->workers, start, duration);
    simulator->end_time = fmax(simulator->end_time, end);
    simulator->simulation->by_rank[task->rank].tasks++;
    for (const port *port = group->ports; port < group->ports + group->port_count; port++)
        if (port->is_written)
            simulator->tensors[port->tensor].ready_times[index] = end;
    return NULL;
}

/* Follows share_tile in sched/exec/task.c: a join passes a whole tile of a part on, with no task.
 * If the part has later readers, the tile is counted in both tensors until they are done. */
static bool share_tile(simulator *simulator, const planned_group *join, size_t index)
{
    const planned_task *task = &join->tasks[index];
    const port *port = &join->ports[task->whole_port];
    simulated_tensor *part = &simulator->tensors[port->tensor];
    simulated_tensor *result = &simulator->tensors[join->ports[0].tensor];
    if (!task->whole_port || !part->writer)
        return false;
    double *ready_time =
        &part->ready_times[task->extents[task->whole_port].begin / part->tile_bytes];
    result->ready_times[index] = *ready_time;
    if (port->is_last_use)
        *ready_time = -1;
    else
        hold(simulator, task->rank, tile_bytes(result, index), 0);
    return true;
}

static weft_error *simulate_as_tasks(simulator *simulator, const planned_group *group)
{
    for (size_t i = 0; i < group->port_count; i++) {
        simulated_tensor *tensor = &simulator->tensors[group->ports[i].tensor];
        if (!group->ports[i].is_written)
            continue;
        tensor->writer = group;
        tensor->tile_bytes = group->tasks[0].extents[i].end;
        tensor->ready_times = memory_zeroed(group->task_count, sizeof(double));
        if (!tensor->ready_times)
            return error_no_memory();
    }
    double ready_time = 0; /* when the widely read ports are on the current task's rank */
    for (size_t i = 0; i < group->task_count; i++)
        if (!share_tile(simulator, group, i))
            TRY(simulate_task(simulator, group, i, &ready_time));
    return NULL;
}

static weft_error *simulate_on_caller(simulator *simulator, const planned_group *group, int rank)
{
    double *time = &simulator->ranks[rank].caller_time;
    for (const port *port = group->ports; port < group->ports + group->port_count; port++) {
        simulated_tensor *tensor = &simulator->tensors[port->tensor];
        TRY(bring(simulator, tensor, (extent){0, tensor->bytes}, rank, time));
    }
    double duration = 0;
    for (size_t i = 0; i < group->task_count; i++)
        duration += charge(simulator, group, i, rank, 0);
    *time += duration / (group->runs_alone ? simulator->simulation->workers : 1);
    simulator->end_time = fmax(simulator->end_time, *time);
    return count_weights(simulator, group, group->tasks, rank);
}

/* Follows runs_inline in sched/exec/executor.c. */
static bool runs_on_caller(const simulator *simulator, const planned_group *group)
{
    bool is_ready = group->is_small;
    for (size_t i = 0; i < group->port_count && is_ready; i++)
        is_ready = !simulator->tensors[group->ports[i].tensor].writer;
    return is_ready || group->runs_alone || group->is_everywhere;
}

static weft_error *simulate_group(simulator *simulator, const planned_group *group)
{
    if (!runs_on_caller(simulator, group))
        return simulate_as_tasks(simulator, group);
    for (int rank = 0; rank < simulator->rank_count; rank++)
        TRY(simulate_on_caller(simulator, group, rank));
    return NULL;
}

/* Every rank holds all of what the caller writes, and of a concat that its parts are written into.
 * Any other tensor takes its memory tile by tile, in simulate_task. */
static void allocate_whole(simulator *simulator, lifetime_event birth)
{
    simulated_tensor *tensor = &simulator->tensors[birth.tensor];
    if (birth.tensor == birth.group->ports[birth.port].tensor &&
        !runs_on_caller(simulator, birth.group))
        return;
    tensor->is_placed = true;
    tensor->whole_bytes = (double)tensor->bytes;
    for (int rank = 0; rank < simulator->rank_count; rank++)
        hold(simulator, rank, tensor->whole_bytes, 0);
}

static weft_error *simulate_event(void *context, lifetime_event event)
{
    simulator *simulator = context;
    const planned_group *group = event.group;
    simulated_tensor *tensor = &simulator->tensors[event.tensor];
    if (event.kind == LIFETIME_BORN)
        allocate_whole(simulator, event);
    else if (event.kind == LIFETIME_FREED)
        drop_tensor(simulator, tensor);
    else if (event.kind == LIFETIME_COPIES_DROPPED)
        drop_readers_copies(simulator, tensor, group);
    return event.kind == LIFETIME_GROUP_RUNS ? simulate_group(simulator, group) : NULL;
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
        simulator->tensors[i] = (simulated_tensor){.bytes = (int64_t)plan_tensor_bytes(plan, i),
                                                   .is_placed = plan->tensors[i].whole};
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
