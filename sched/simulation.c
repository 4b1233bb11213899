#include "sched/simulation.h"

#include <math.h>
#include <string.h>

#include "sched/cluster.h"

/* In nanoseconds, as every time here is. */
enum { SUBMISSION_TIME = 4000 };
enum { MOST_RANKS = 1 << 16 };

typedef struct played_rank {
    double *free_times; /* by worker */
    double caller_time, sending_time, receiving_time;
    double live_bytes;
} played_rank;

/* A tensor that tasks write. */
typedef struct played_tensor {
    const planned_cluster *writer; /* NULL for one that is whole on every rank */
    int64_t bytes, tile_bytes;
    double *ready_times; /* by tile */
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
    double *peak = &player->simulation->by_rank[rank].peak_bytes;
    player->ranks[rank].live_bytes += bytes;
    *peak = fmax(*peak, player->ranks[rank].live_bytes + scratch_bytes);
}

static double tile_bytes(const played_tensor *tensor, size_t index)
{
    return (double)min_int(tensor->tile_bytes, tensor->bytes - (int64_t)index * tensor->tile_bytes);
}

/* Returns when the tile is on that rank. */
static double bring_tile(player *player, played_tensor *tensor, size_t index, int to)
{
    int from = tensor->writer->pieces[index].rank;
    if (from == to)
        return tensor->ready_times[index];
    float *arrival = &tensor->arrivals[(size_t)to * tensor->writer->piece_count + index];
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
        if (!tensor->arrivals && tensor->writer->pieces[i].rank != to) {
            tensor->arrivals =
                memory_zeroed((size_t)player->count * tensor->writer->piece_count, sizeof(float));
            if (!tensor->arrivals)
                return error_no_memory();
        }
        *time = fmax(*time, bring_tile(player, tensor, (size_t)i, to));
    }
    return NULL;
}

static void drop_copies(player *player, played_tensor *tensor, int rank)
{
    for (size_t i = 0; tensor->arrivals && i < tensor->writer->piece_count; i++) {
        float *arrival = &tensor->arrivals[(size_t)rank * tensor->writer->piece_count + i];
        player->ranks[rank].live_bytes -= *arrival > 0 ? tile_bytes(tensor, i) : 0;
        *arrival = 0;
    }
}

static void drop_tensor(player *player, played_tensor *tensor)
{
    for (int rank = 0; rank < player->count && (tensor->arrivals || tensor->whole_bytes > 0);
         rank++) {
        drop_copies(player, tensor, rank);
        player->ranks[rank].live_bytes -= tensor->whole_bytes;
    }
    for (size_t i = 0; tensor->ready_times && !tensor->is_placed && i < tensor->writer->piece_count;
         i++)
        player->ranks[tensor->writer->pieces[i].rank].live_bytes -= tile_bytes(tensor, i);
    memory_free(tensor->ready_times);
    memory_free(tensor->arrivals);
    *tensor = (played_tensor){0};
}

/* The parts of weights that a piece reads, each once for each rank. */
static weft_error *count_weights(player *player, const planned_cluster *cluster, const piece *piece,
                                 int rank)
{
    simulation *simulation = player->simulation;
    const call_list *list = &piece->lists[__builtin_ctz(cluster->kinds)];
    for (const call *call = list->calls; call < list->calls + list->count; call++)
        for (int i = 0; i < call->variant->step.operand_count; i++) {
            const address *address = &call->addresses[i];
            bool is_table =
                call->variant->step.primitive == PRIMITIVE_GATHER; /* stays in its file */
            if (address->base > BASE_WEIGHT || is_table)
                continue;
            int64_t place[] = {rank, address->offset};
            digest key =
                digest_add(cluster->weights[BASE_WEIGHT - address->base]->key, place, sizeof place);
            if (table_get(&simulation->weights_seen, key))
                continue;
            if (!table_put(&simulation->weights_seen, key, simulation))
                return error_no_memory();
            simulation->by_rank[rank].weight_bytes +=
                operand_bytes(&call->variant->step.operands[i]);
        }
    return NULL;
}

static bool is_solve(const planned_cluster *cluster)
{
    const call_list *list = &cluster->pieces[0].lists[DEVICE_CPU];
    bool has = false;
    for (size_t i = 0; i < list->count && cluster->piece_count == 1; i++)
        has |= list->calls[i].variant->step.primitive == PRIMITIVE_SUBSTITUTE;
    return has;
}

/* The estimate, with its products at the cluster's own speed. A triangular solve is made of small
 * products, and runs at about half of that. */
static double time_of(const player *player, const planned_cluster *cluster)
{
    load rest = cluster->load;
    double wide_share = rest.wide_flops / fmax(rest.product_flops + rest.other_flops, 1);
    double estimate = load_work(rest);
    if (is_solve(cluster))
        rest = (load){rest.product_flops + 2 * rest.other_flops, .bytes = rest.bytes};
    double products =
        1e9 * rest.product_flops * (1 + wide_share) / player->simulation->cluster.flops_per_second;
    rest.wide_flops = wide_share * rest.other_flops;
    rest.product_flops = 0;
    return (products + load_work(rest)) * cluster->cpu_time / fmax(estimate, 1);
}

/* Of the workers that are free in time, the last to be so; or else the first to be free. */
static double *choose_worker(const player *player, const played_rank *rank, double ready_time)
{
    double *best = rank->free_times;
    for (double *other = best; other < rank->free_times + player->simulation->workers; other++)
        if (*best > ready_time ? *other < *best : *other <= ready_time && *other > *best)
            best = other;
    return best;
}

static weft_error *play_piece(player *player, const planned_cluster *cluster, size_t index,
                              double *ready_time)
{
    const piece *piece = &cluster->pieces[index];
    played_rank *rank = &player->ranks[piece->rank];
    weft_rank_forecast *forecast = &player->simulation->by_rank[piece->rank];
    bool follows = index && piece[-1].rank == piece->rank;
    double start = rank->caller_time += SUBMISSION_TIME, written = 0;
    *ready_time = follows ? *ready_time : 0;
    for (size_t i = 0; i < cluster->port_count; i++) {
        played_tensor *tensor = &player->tensors[cluster->ports[i].tensor];
        if (cluster->ports[i].is_written)
            written += tensor->is_placed ? 0 : tile_bytes(tensor, index);
        else if (!cluster->ports[i].is_read_widely)
            TRY(bring(player, tensor, piece->extents[i], piece->rank, &start));
        else if (!follows ||
                 !extent_adds_no_tile(piece->extents[i], piece[-1].extents[i], tensor->tile_bytes))
            TRY(bring(player, tensor, piece->extents[i], piece->rank, ready_time));
    }
    double running = fmin(player->simulation->workers, (double)cluster->piece_count);
    hold(player, piece->rank, written, running * (double)cluster->scratch[DEVICE_CPU].bytes);
    TRY(follows ? NULL : count_weights(player, cluster, piece, piece->rank));

    start = fmax(start, *ready_time);
    double duration = TASK_TIME + time_of(player, cluster) * piece->share;
    double *worker = choose_worker(player, rank, start);
    *worker = fmax(*worker, start) + duration;
    player->end_time = fmax(player->end_time, *worker);
    forecast->tasks++;
    forecast->busy_seconds += duration / 1e9;
    for (const port *port = cluster->ports; port < cluster->ports + cluster->port_count; port++)
        if (port->is_written)
            player->tensors[port->tensor].ready_times[index] = *worker;
    return NULL;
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

static weft_error *play_as_tasks(player *player, const planned_cluster *cluster)
{
    for (size_t i = 0; i < cluster->port_count; i++) {
        played_tensor *tensor = &player->tensors[cluster->ports[i].tensor];
        if (!cluster->ports[i].is_written)
            continue;
        place_in_whole(player, cluster->ports[i].tensor);
        tensor->writer = cluster;
        tensor->tile_bytes = cluster->pieces[0].extents[i].end;
        tensor->ready_times = memory_zeroed(cluster->piece_count, sizeof(double));
        if (!tensor->ready_times)
            return error_no_memory();
    }
    double ready_time = 0; /* of what is read widely, on the current piece's rank */
    for (size_t i = 0; i < cluster->piece_count; i++)
        TRY(play_piece(player, cluster, i, &ready_time));
    for (const port *port = cluster->ports; port < cluster->ports + cluster->port_count; port++)
        for (size_t i = 0; i < cluster->piece_count && port->drops_copies; i++)
            if (!i || cluster->pieces[i].rank != cluster->pieces[i - 1].rank)
                drop_copies(player, &player->tensors[port->tensor], cluster->pieces[i].rank);
    return NULL;
}

static weft_error *play_on_caller(player *player, const planned_cluster *cluster, int rank)
{
    double *time = &player->ranks[rank].caller_time;
    for (const port *port = cluster->ports; port < cluster->ports + cluster->port_count; port++) {
        played_tensor *tensor = &player->tensors[port->tensor];
        TRY(bring(player, tensor, (extent){0, tensor->bytes}, rank, time));
        if (port->is_written && !tensor->is_placed)
            hold(player, rank, tensor->whole_bytes = (double)tensor->bytes, 0);
    }
    double duration = time_of(player, cluster);
    *time += duration / (cluster->runs_alone ? player->simulation->workers : 1);
    player->simulation->by_rank[rank].busy_seconds += duration / 1e9;
    player->end_time = fmax(player->end_time, *time);
    return count_weights(player, cluster, cluster->pieces, rank);
}

static weft_error *play_cluster(player *player, const planned_cluster *cluster)
{
    const port *end = cluster->ports + cluster->port_count;
    bool is_inline = cluster->is_small;
    for (const port *port = cluster->ports; port < end; port++)
        is_inline &= !player->tensors[port->tensor].writer;
    is_inline |= cluster->runs_alone || cluster->is_everywhere;
    for (int rank = 0; rank < player->count && is_inline; rank++)
        TRY(play_on_caller(player, cluster, rank));
    TRY(is_inline ? NULL : play_as_tasks(player, cluster));
    for (const port *port = cluster->ports; port < end; port++)
        if (port->is_last_use)
            drop_tensor(player, &player->tensors[port->tensor]);
    return NULL;
}

static weft_error *play(player *player, double *free_times, double held_share)
{
    const plan *plan = player->plan;
    for (int rank = 0; rank < player->count; rank++, free_times += player->simulation->workers) {
        player->ranks[rank].free_times = free_times;
        hold(player, rank, held_share, 0);
    }
    for (size_t i = 0; i < plan->tensor_count; i++)
        player->tensors[i].bytes =
            (int64_t)shape_bytes(&plan->tensors[i].shape, plan->tensors[i].dtype);
    for (size_t i = 0; i < plan->cluster_count; i++)
        TRY(play_cluster(player, &plan->clusters[i]));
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
    *simulation = (struct simulation){*cluster, options->workers, forecasts};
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
    weft_error *error = is_allocated ? play(&player, free_times, held / count) : error_no_memory();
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
