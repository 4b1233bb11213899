#include "sched/predict/simulation.h"

#include <math.h>
#include <string.h>

#include "sched/memory/in_flight.h"
#include "sched/predict/timetable.h"

enum { MOST_RANKS = 1 << 16 };

typedef struct played_rank {
    timetable workers;
    double caller_time, sending_time, receiving_time; /* when each of the three is next free */
    double busy_time;                                 /* of the workers and the caller together */
    double live_bytes;
    double lingering_bytes; /* let go of, but still read by tasks in flight */
} played_rank;

/* A tensor that tasks write. */
typedef struct played_tensor {
    const planned_group *writer; /* NULL for one that is whole on every rank */
    int64_t bytes, tile_bytes;
    double *ready_times; /* by tile; negative once a join has taken it over */
    float *arrivals;     /* by rank and then tile, 0 for no copy; NULL until there is one */
    double whole_bytes;  /* that each rank holds of one that is not spread */
    bool is_placed;      /* its tiles lie in `whole_bytes`, its own or another's */
} played_tensor;

typedef struct player {
    simulation *simulation;
    const plan *plan;
    int count;
    played_rank *ranks;
    played_tensor *tensors;
    double end_time;
} player;

static void hold(player *player, int rank, double bytes, double scratch_bytes)
{
    played_rank *holder = &player->ranks[rank];
    double *peak = &player->simulation->by_rank[rank].peak_bytes;
    holder->live_bytes += bytes;
    *peak = fmax(*peak, holder->live_bytes + holder->lingering_bytes + scratch_bytes);
}

static void release(player *player, int rank, double bytes)
{
    played_rank *holder = &player->ranks[rank];
    task_window window = window_for((size_t)player->simulation->workers, player->count > 1,
                                    (size_t)player->simulation->by_rank[rank].peak_bytes);
    holder->live_bytes -= bytes;
    holder->lingering_bytes = fmin(holder->lingering_bytes + bytes, (double)window.bytes);
}

static double tile_bytes(const played_tensor *tensor, size_t index)
{
    return (double)min_int(tensor->tile_bytes, tensor->bytes - (int64_t)index * tensor->tile_bytes);
}

/* Returns when the tile is on that rank. */
static double bring_tile(player *player, played_tensor *tensor, size_t index, int to)
{
    int from = tensor->writer->tasks[index].rank;
    if (from == to)
        return tensor->ready_times[index];
    float *arrival = &tensor->arrivals[(size_t)to * tensor->writer->task_count + index];
    if (*arrival > 0)
        return *arrival;
    const weft_cluster *cluster = &player->simulation->cluster;
    played_rank *sender = &player->ranks[from], *receiver = &player->ranks[to];
    double bytes = tile_bytes(tensor, index), duration = 1e9 * bytes / cluster->bytes_per_second;
    /* Each end is booked apart, or a late tile would hold up all that are posted after it. */
    sender->sending_time += duration;
    receiver->receiving_time += duration;
    double end = fmax(tensor->ready_times[index] + duration,
                      fmax(sender->sending_time, receiver->receiving_time));
    player->simulation->by_rank[from].sent_bytes += bytes;
    player->simulation->by_rank[to].received_bytes += bytes;
    hold(player, to, bytes, 0);
    return *arrival = (float)(end + 1e9 * cluster->latency_seconds);
}

/* Raises `*time` to when the extent is on that rank. */
static weft_error *bring(player *player, played_tensor *tensor, extent read, int to, double *time)
{
    if (!tensor->writer || read.begin == read.end)
        return NULL;
    for (int64_t i = read.begin / tensor->tile_bytes; i * tensor->tile_bytes < read.end; i++) {
        if (!tensor->arrivals && tensor->writer->tasks[i].rank != to) {
            tensor->arrivals =
                memory_zeroed((size_t)player->count * tensor->writer->task_count, sizeof(float));
            if (!tensor->arrivals)
                return error_no_memory();
        }
        *time = fmax(*time, bring_tile(player, tensor, (size_t)i, to));
    }
    return NULL;
}

static void drop_copies(player *player, played_tensor *tensor, int rank)
{
    for (size_t i = 0; tensor->arrivals && i < tensor->writer->task_count; i++) {
        float *arrival = &tensor->arrivals[(size_t)rank * tensor->writer->task_count + i];
        release(player, rank, *arrival > 0 ? tile_bytes(tensor, i) : 0);
        *arrival = 0;
    }
}

static void drop_tensor(player *player, played_tensor *tensor)
{
    for (int rank = 0; rank < player->count && (tensor->arrivals || tensor->whole_bytes > 0);
         rank++) {
        drop_copies(player, tensor, rank);
        release(player, rank, tensor->whole_bytes);
    }
    for (size_t i = 0; tensor->ready_times && !tensor->is_placed && i < tensor->writer->task_count;
         i++)
        if (tensor->ready_times[i] >= 0)
            release(player, tensor->writer->tasks[i].rank, tile_bytes(tensor, i));
    memory_free(tensor->ready_times);
    memory_free(tensor->arrivals);
    *tensor = (played_tensor){0};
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

/* The packed weights that a piece reads, and the parts of plain ones. */
static weft_error *count_weights(player *player, const planned_group *group,
                                 const planned_task *planned_task, int rank)
{
    const call_list *list = &planned_task->lists[DEVICE_CPU];
    for (const call *call = list->calls; call < list->calls + list->count; call++) {
        const prepared_step *prepared_step = call->prepared_step;
        for (size_t i = 0; i < prepared_step->held_count; i++) {
            const weight *packed = player->plan->held.items[prepared_step->first_held + i];
            TRY(count_weight(player->simulation, rank, packed->key, (double)packed->bytes));
        }
        /* A table stays in its file. */
        for (int i = 0; i < prepared_step->step.operand_count; i++) {
            const address *address = &call->addresses[i];
            if (address->base > BASE_WEIGHT || prepared_step->step.primitive == PRIMITIVE_GATHER)
                continue;
            digest key = digest_add(group->weights[BASE_WEIGHT - address->base]->key,
                                    &address->offset, sizeof address->offset);
            TRY(count_weight(player->simulation, rank, key,
                             operand_bytes(&prepared_step->step.operands[i])));
        }
    }
    return NULL;
}

/* Charges a rank with one of a group's tasks, and returns how long that takes. */
static double charge(player *player, const planned_group *group, size_t index, int rank,
                     double overhead)
{
    const simulation *simulation = player->simulation;
    load load = planned_task_load(player->plan, group, index, simulation->limits);
    double duration = overhead + load_time(load, simulation->core);
    player->ranks[rank].busy_time += duration;
    return duration;
}

static weft_error *simulate_task(player *player, const planned_group *group, size_t index,
                                 double *ready_time)
{
    const planned_task *planned_task = &group->tasks[index];
    played_rank *rank = &player->ranks[planned_task->rank];
    bool follows = index && planned_task[-1].rank == planned_task->rank;
    double start = rank->caller_time += SUBMISSION_OVERHEAD, written = 0;
    *ready_time = follows ? *ready_time : 0;
    for (size_t i = 0; i < group->port_count; i++) {
        played_tensor *tensor = &player->tensors[group->ports[i].tensor];
        if (group->ports[i].is_written)
            written += tensor->is_placed ? 0 : tile_bytes(tensor, index);
        else if (!group->ports[i].is_read_widely)
            TRY(bring(player, tensor, planned_task->extents[i], planned_task->rank, &start));
        else if (!follows || !extent_adds_no_tile(planned_task->extents[i],
                                                  planned_task[-1].extents[i], tensor->tile_bytes))
            TRY(bring(player, tensor, planned_task->extents[i], planned_task->rank, ready_time));
    }
    double running = fmin(player->simulation->workers, (double)group->task_count);
    hold(player, planned_task->rank, written, running * (double)group->scratch[DEVICE_CPU].bytes);
    TRY(count_weights(player, group, planned_task, planned_task->rank));

    start = fmax(start, *ready_time);
    double duration = charge(player, group, index, planned_task->rank, TASK_OVERHEAD);
    double end = timetable_book(&rank->workers, start, duration);
    player->end_time = fmax(player->end_time, end);
    player->simulation->by_rank[planned_task->rank].tasks++;
    for (const port *port = group->ports; port < group->ports + group->port_count; port++)
        if (port->is_written)
            player->tensors[port->tensor].ready_times[index] = end;
    return NULL;
}

/* As share_tile in task.c. A tile that is read again is counted twice until then. */
static bool share_tile(player *player, const planned_group *join, size_t index)
{
    const planned_task *planned_task = &join->tasks[index];
    const port *port = &join->ports[planned_task->whole_port];
    played_tensor *part = &player->tensors[port->tensor];
    played_tensor *result = &player->tensors[join->ports[0].tensor];
    if (!planned_task->whole_port || !part->writer)
        return false;
    double *ready_time = &part->ready_times[planned_task->extents[planned_task->whole_port].begin /
                                            part->tile_bytes];
    result->ready_times[index] = *ready_time;
    if (port->is_last_use)
        *ready_time = -1;
    else
        hold(player, planned_task->rank, tile_bytes(result, index), 0);
    return true;
}

/* Only a lone rank has the parts of a concat in its result. */
static void place_in_whole(player *player, size_t index)
{
    size_t whole_index = player->plan->tensors[index].whole;
    if (!whole_index)
        return;
    played_tensor *whole = &player->tensors[whole_index - 1];
    if (!whole->is_placed)
        hold(player, 0, whole->whole_bytes = (double)whole->bytes, 0);
    whole->is_placed = player->tensors[index].is_placed = true;
}

static weft_error *simulate_as_tasks(player *player, const planned_group *group)
{
    for (size_t i = 0; i < group->port_count; i++) {
        played_tensor *tensor = &player->tensors[group->ports[i].tensor];
        if (!group->ports[i].is_written)
            continue;
        place_in_whole(player, group->ports[i].tensor);
        tensor->writer = group;
        tensor->tile_bytes = group->tasks[0].extents[i].end;
        tensor->ready_times = memory_zeroed(group->task_count, sizeof(double));
        if (!tensor->ready_times)
            return error_no_memory();
    }
    double ready_time = 0; /* of what is read widely, on the current piece's rank */
    for (size_t i = 0; i < group->task_count; i++)
        if (!share_tile(player, group, i))
            TRY(simulate_task(player, group, i, &ready_time));
    for (const port *port = group->ports; port < group->ports + group->port_count; port++)
        for (size_t i = 0; i < group->task_count && port->drops_copies; i++)
            if (!i || group->tasks[i].rank != group->tasks[i - 1].rank)
                drop_copies(player, &player->tensors[port->tensor], group->tasks[i].rank);
    return NULL;
}

static weft_error *simulate_on_caller(player *player, const planned_group *group, int rank)
{
    double *time = &player->ranks[rank].caller_time;
    for (const port *port = group->ports; port < group->ports + group->port_count; port++) {
        played_tensor *tensor = &player->tensors[port->tensor];
        TRY(bring(player, tensor, (extent){0, tensor->bytes}, rank, time));
        if (port->is_written && !tensor->is_placed)
            hold(player, rank, tensor->whole_bytes = (double)tensor->bytes, 0);
    }
    double duration = 0;
    for (size_t i = 0; i < group->task_count; i++)
        duration += charge(player, group, i, rank, 0);
    *time += duration / (group->runs_alone ? player->simulation->workers : 1);
    player->end_time = fmax(player->end_time, *time);
    return count_weights(player, group, group->tasks, rank);
}

static weft_error *simulate_group(player *player, const planned_group *group)
{
    const port *end = group->ports + group->port_count;
    bool is_inline = group->is_small;
    for (const port *port = group->ports; port < end; port++)
        is_inline &= !player->tensors[port->tensor].writer;
    is_inline |= group->runs_alone || group->is_everywhere;
    for (int rank = 0; rank < player->count && is_inline; rank++)
        TRY(simulate_on_caller(player, group, rank));
    TRY(is_inline ? NULL : simulate_as_tasks(player, group));
    for (const port *port = group->ports; port < end; port++)
        if (port->is_last_use)
            drop_tensor(player, &player->tensors[port->tensor]);
    return NULL;
}

static weft_error *simulate(player *player, double *free_times, double held_share)
{
    const plan *plan = player->plan;
    for (int rank = 0; rank < player->count; rank++, free_times += player->simulation->workers) {
        player->ranks[rank].workers = (timetable){player->simulation->workers, free_times};
        hold(player, rank, held_share, 0);
    }
    for (size_t i = 0; i < plan->tensor_count; i++)
        player->tensors[i].bytes =
            (int64_t)shape_bytes(&plan->tensors[i].shape, plan->tensors[i].dtype);
    for (size_t i = 0; i < plan->group_count; i++)
        TRY(simulate_group(player, &plan->groups[i]));
    for (int rank = 0; rank < player->count; rank++) {
        double busy_time = player->ranks[rank].busy_time;
        player->simulation->by_rank[rank].busy_seconds += busy_time / 1e9;
        /* The caller has no core of its own: what it runs takes the workers' time. */
        player->end_time = fmax(player->end_time, busy_time / player->simulation->workers);
    }
    player->simulation->seconds += player->end_time / 1e9;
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
    /* What the first stage finds is the inputs, which stay in their files. */
    if (!simulation->stage_count++)
        simulation->input_bytes = held_bytes;
    double held = fmax((double)held_bytes - (double)simulation->input_bytes, 0);
    player player = {simulation, plan, count, memory_zeroed((size_t)count, sizeof(played_rank)),
                     memory_zeroed(plan->tensor_count, sizeof(played_tensor))};
    double *free_times = memory_zeroed((size_t)count * (size_t)simulation->workers, sizeof(double));
    bool is_allocated = player.ranks && player.tensors && free_times;
    weft_error *error =
        is_allocated ? simulate(&player, free_times, held / count) : error_no_memory();
    for (size_t i = 0; is_allocated && i < plan->tensor_count; i++)
        drop_tensor(&player, &player.tensors[i]);
    memory_free(free_times);
    memory_free(player.tensors);
    memory_free(player.ranks);
    return error;
}

double simulation_end(simulation *simulation)
{
    for (int rank = 0; rank < simulation->cluster.ranks; rank++)
        simulation->by_rank[rank].peak_bytes += simulation->by_rank[rank].weight_bytes;
    table_free(&simulation->weights_seen);
    return simulation->seconds;
}
