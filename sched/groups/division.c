#include "sched/groups/division.h"

#include <math.h>

#include "sched/groups/groups.h"
#include "sched/machine/profile.h"

enum {
    /* A device holds the task that runs, the next one and some that are prefetched. Each has whole
     * tiles, copies of boxes that cross them, and its kernels' workspace. */
    TASKS_IN_ROOM = 6,
    LARGEST_TILE_BYTES = 1 << 30,     /* with two bytes or more, its elements are well below 2^30 */
    LARGEST_SHARED_BYTES = 512 << 20, /* of what all of a group's tasks read; they wait for it */
    SHARED_CONSTANT_BYTES = 1 << 20,  /* of a larger one, each of several devices gets its part */
    LARGE_COUNT = 1 << 17,            /* no rewrite cuts a node of fewer elements */
    LEAST_PLANNED_WORKERS = 4,        /* with these, tile algorithms look ahead of their panels */
    UNBOUNDED_TILE = 4096,
    TILE_MULTIPLE = 64,
    ROUND_TRIP_TIME = 100000, /* of a small task on a device, with its transfers */
    NODE_BYTES_PER_NANOSECOND = 200
};

/* A device with less than this share of the devices' speed takes no rows. */
static const double least_device_share = 0.03;
/* Nothing relieves the cores of their rows, so they count at half of the nominal speed, and take a
 * share only if it is this large. */
static const double caution = 2, least_cores_share = 0.1;
/* The cores take the whole plan if they need less than this much of the devices' time. */
static const double cores_advantage = 0.7;

/* Devices */

static device_set devices_of(const weft_options *options, const device_set *own, int rank)
{
    if (!options->profiles)
        return *own;
    const rank_profile *profile = &options->profiles[rank];
    device_set devices = {profile->kinds, .count = profile->gpu_count};
    for (int i = 0; i < devices.count; i++)
        devices.members[i] = &profile->gpu;
    return devices;
}

/* The cores that compete with a rank's accelerators, or 0 if they get only what those refuse. */
static int rival_cores(const weft_options *options, const device_set *devices, int rank)
{
    bool compete = kind_in(DEVICE_CPU, devices->kinds) && !options->prefer;
    if (!compete)
        return 0;
    return options->is_reproducible ? options->workers : profile_of_rank(options, rank).workers;
}

/* A device that shares the host's memory says too little of its speed to be given a fixed share. */
static bool may_divide(const accelerator *device, int rivals, const weft_options *options)
{
    return (!options->prefer || kind_in(device->kind, options->prefer)) &&
           (!rivals || options->grid_seed || !(device->is_cpu || device->is_integrated));
}

static double busy_time(load load, const accelerator *device)
{
    load.calls = 0;
    return fmax(load_time_on(load, device, 0), 1);
}

static double launch_time(double calls, const accelerator *device)
{
    return load_time_on((load){.calls = calls}, device, 0);
}

/* Divides a load among the devices by their speeds. Returns the time that they take together. */
static double share_by_speed(rank_division *own, const device_set *devices, load load, int rivals,
                             const weft_options *options)
{
    double speeds[MAX_ACCELERATORS] = {0}, total = 0;
    for (int i = 0; i < devices->count; i++)
        if (may_divide(devices->members[i], rivals, options))
            total += speeds[i] = 1 / busy_time(load, devices->members[i]);
    for (int i = 0; i < devices->count; i++)
        if (speeds[i] > least_device_share * total) {
            own->members[own->count] = i;
            own->bounds[own->count + 1] = own->bounds[own->count] + speeds[i];
            own->count++;
        }
    if (!own->count)
        return INFINITY;
    own->first = devices->members[own->members[0]];
    double speed = own->bounds[own->count];
    for (int i = 1; i <= own->count; i++)
        own->bounds[i] /= speed;
    return 1 / speed;
}

division division_start(const weft_options *options, const device_set *own)
{
    division division = {{INFINITY, LARGEST_TILE_BYTES}, {INFINITY, INFINITY}};
    for (int rank = 0; rank < (options->profiles ? options->rank_count : 1); rank++) {
        device_set devices = devices_of(options, own, rank);
        for (int i = 0; i < devices.count; i++) {
            const accelerator *member = devices.members[i];
            double room = (double)accelerator_room(member), buffer = (double)member->largest_buffer;
            double wanted = member->is_cpu ? fmin(room, (double)options->memory_limit) : room;
            division.aim.total = fmin(division.aim.total, wanted / TASKS_IN_ROOM);
            division.aim.largest = fmin(division.aim.largest, buffer / 4);
            division.most.total = fmin(division.most.total, 0.75 * room);
            division.most.largest = fmin(division.most.largest, buffer);
        }
    }
    if (isinf(division.aim.total))
        return (struct division){0};
    division.aim.largest = fmin(division.aim.largest, division.aim.total);
    division.shared_bytes =
        fmin(fmin(division.aim.total, division.aim.largest) / 2, LARGEST_SHARED_BYTES);
    division.cut_bytes = division.shared_bytes / 4;
    return division;
}

/* The graph's settings */

static const node *largest_computed(const graph *graph)
{
    const node *largest = NULL;
    for (size_t i = 0; i < graph->node_count; i++) {
        const node *x = graph->nodes[i];
        largest = !x->constant && (!largest || node_count(x) > node_count(largest)) ? x : largest;
    }
    return largest;
}

/* How many of a rank's devices there are to cut products of this type for, or 0 if its cores are
 * the quicker. */
static int leading_devices(const weft_options *options, const device_set *own, int rank,
                           weft_dtype dtype)
{
    const double flops = 1e12;
    load product = {flops, .wide_flops = weft_dtype_size(dtype) > sizeof(float) ? flops : 0};
    device_set devices = devices_of(options, own, rank);
    int rivals = rival_cores(options, &devices, rank);
    rank_division divided = {0};
    double time = share_by_speed(&divided, &devices, product, rivals, options);
    return !rivals || rivals * cores_advantage * time < caution * load_work(product) ? divided.count
                                                                                     : 0;
}

void division_prepare_graph(graph *graph, const function *function, const weft_options *options)
{
    graph_settings *settings = &graph->settings;
    settings->devices = 0;
    const node *largest = settings->has_accelerators ? largest_computed(function->graph) : NULL;
    if (!largest || options->stop_on_nan ||
        (!devices_named(options) && node_count(largest) < LARGE_COUNT))
        return;
    device_set own;
    graph_check(graph, device_set_open(options, &own));
    int fewest = MAX_ACCELERATORS;
    for (int rank = 0; rank < options->rank_count; rank++)
        fewest = (int)min_int(fewest, leading_devices(options, &own, rank, largest->dtype));
    if (!fewest)
        return;
    division bounds = division_start(options, &own);
    settings->devices = options->is_reproducible ? options->workers : fewest * options->rank_count;
    settings->has_cuda =
        kind_in(DEVICE_CUDA, options->profiles ? profile_of_any_rank(options).kinds : own.kinds);
    settings->shared_bytes = (size_t)bounds.shared_bytes;
    settings->workers = (int)max_int(settings->devices, LEAST_PLANNED_WORKERS);
    settings->ranks *= fewest;
    /* An update has three tiles and a result. */
    double side = sqrt(bounds.aim.total / 4 / sizeof(double));
    if (!settings->tile && side < UNBOUNDED_TILE)
        settings->tile = max_int((int64_t)side / TILE_MULTIPLE, 1) * TILE_MULTIPLE;
}

/* The accelerators' shares */

/* The sums over the steps that an accelerator may run. */
typedef struct totals {
    load load;
    double port_bytes;   /* of the function's inputs and outputs */
    double shared_bytes; /* of computed operands that every row reads */
    double weight_bytes;
    double largest_bytes;
    bool has_tile_algorithm;
} totals;

/* With --tf32, tensor cores take float32 products too. */
static load device_load(load load, const weft_options *options)
{
    if (options->tf32)
        load.half_flops = fmax(load.half_flops, (load.product_flops - load.wide_flops) / 2);
    return load;
}

/* Returns how many of these bytes are new. A device keeps what it fetches, however often that is
 * read. */
static double count_as_shared(buffer *buffer, double bytes)
{
    bytes = fmin(bytes, (double)buffer_bytes(buffer) - buffer->shared_bytes);
    buffer->shared_bytes += bytes;
    return bytes;
}

static void add_to_totals(totals *totals, const scheduled_step *scheduled)
{
    totals->load = load_add(totals->load, step_load(&scheduled->step));
    totals->has_tile_algorithm |= scheduled->cyclic.tile_rows > 0;
    for (int i = 0; i < scheduled->step.operand_count; i++) {
        buffer *buffer = scheduled->buffers[i];
        const operand *operand = &scheduled->step.operands[i];
        double bytes = operand_bytes(operand);
        totals->largest_bytes = fmax(totals->largest_bytes, (double)buffer_bytes(buffer));
        if (buffer->constant)
            totals->weight_bytes += bytes;
        else if (i && !operand->follows && step_is_product(&scheduled->step))
            totals->shared_bytes += count_as_shared(buffer, bytes);
    }
}

static totals totals_of(const step_list *list, size_t input_count)
{
    totals totals = {0};
    for (size_t i = 0; i < list->count; i++) {
        const scheduled_step *scheduled = list->steps[i];
        if (scheduled->kinds_anywhere == KIND_BIT(DEVICE_CPU))
            continue;
        add_to_totals(&totals, scheduled);
        if (scheduled->buffers[0]->is_output)
            totals.port_bytes += (double)buffer_bytes(scheduled->buffers[0]);
    }
    for (size_t i = 0; i < input_count; i++)
        totals.port_bytes += list->inputs[i] ? (double)buffer_bytes(list->inputs[i]) : 0;
    return totals;
}

static totals rank_totals(totals whole, const weft_options *options)
{
    whole.load = device_load(load_share(whole.load, 1.0 / options->rank_count), options);
    whole.port_bytes /= options->rank_count;
    return whole;
}

static double memory_time(double bytes, double workers)
{
    return bytes / fmin(workers * nominal_core.memory_bytes, NODE_BYTES_PER_NANOSECOND);
}

/* The time on the cores alone. One thread submits their tasks, so little work uses few of them. */
static double cores_time(totals totals, double workers)
{
    double work = caution * load_work(totals.load);
    double submission = totals.load.calls / 2 * SUBMISSION_OVERHEAD;
    workers = fmax(fmin(workers, sqrt(work / submission)), 1);
    return fmax(work / workers, caution * memory_time(totals.port_bytes, workers)) +
           workers * submission;
}

/* Whether several devices end sooner than the first alone. They have more links to the host as
 * well, unless all of them need the same data. */
static bool gains_from_all(const rank_division *own, totals totals, double time)
{
    double room = (double)accelerator_room(own->first);
    if (fmax(totals.weight_bytes, totals.port_bytes + totals.largest_bytes) > room / 2)
        return true;
    double linked = 16 * totals.shared_bytes < totals.port_bytes ? totals.port_bytes : 0;
    double gain = time / own->bounds[1] - time + linked / BUS_BYTES_PER_NANOSECOND;
    return gain > totals.shared_bytes / BUS_BYTES_PER_NANOSECOND + ROUND_TRIP_TIME +
                      2 * launch_time(totals.load.calls, own->first);
}

static rank_division divide_rank(const graph *graph, totals totals, const weft_options *options,
                                 const device_set *devices, int rivals)
{
    rank_division own = {0};
    double time = share_by_speed(&own, devices, totals.load, rivals, options);
    if (!own.count || options->grid_seed)
        return own;
    if (own.count > 1 && !options->tile && !gains_from_all(&own, totals, time)) {
        time /= own.bounds[1];
        own.count = 1;
        own.bounds[1] = 1;
    }
    double room = (double)accelerator_room(own.first) * own.count;
    double moved = (graph->settings.is_whole_model ? totals.port_bytes : 0) +
                   (totals.weight_bytes > room ? totals.weight_bytes : 0);
    time += moved / own.count / BUS_BYTES_PER_NANOSECOND + ROUND_TRIP_TIME +
            launch_time(totals.load.calls, own.first);
    bool is_cut_for_cores = totals.has_tile_algorithm && !graph->settings.devices;
    if (rivals && (is_cut_for_cores || cores_time(totals, rivals) < cores_advantage * time))
        return (rank_division){0};
    return own;
}

/* A profile lists only the accelerators that are like its first. */
static void find_own_members(rank_division *divided, const device_set *own)
{
    for (int i = 0, found = 0; i < own->count && found < divided->count; i++)
        if (own->members[i]->is_cpu == divided->first->is_cpu)
            divided->members[found++] = i;
}

void division_choose(division *division, graph *graph, const step_list *list, size_t input_count,
                     const weft_options *options, const device_set *own)
{
    totals totals = rank_totals(totals_of(list, input_count), options);
    if (!totals.load.calls)
        return;
    rank_division *ranks = graph_alloc(graph, (size_t)options->rank_count, sizeof *ranks);
    const rank_division *widest = ranks;
    bool is_on_all = true;
    int places = 0;
    for (int rank = 0; rank < options->rank_count; rank++) {
        device_set devices = devices_of(options, own, rank);
        ranks[rank] =
            divide_rank(graph, totals, options, &devices, rival_cores(options, &devices, rank));
        widest = ranks[rank].count > widest->count ? &ranks[rank] : widest;
        is_on_all &= ranks[rank].count > 0;
        places += (int)max_int(ranks[rank].count, 1);
    }
    division->is_tight = totals.largest_bytes > division->shared_bytes;
    if (!widest->count)
        return;
    if (options->profiles)
        find_own_members(&ranks[options->rank], own);
    division->ranks = ranks;
    division->widest = widest;
    division->is_on_all_ranks = is_on_all;
    division->place_count = options->is_reproducible ? options->workers : places;
    division->has_shared_operands = totals.shared_bytes > SHARED_CONSTANT_BYTES;
    if (widest->count == 1 || options->is_reproducible)
        return;
    division->cut_bytes = fmin(division->cut_bytes, SHARED_CONSTANT_BYTES);
    division->shards_weights = 2 * totals.weight_bytes > (double)accelerator_room(widest->first);
}

double division_worth(const division *division, const fusion_group *group)
{
    const accelerator *device = division->widest->first;
    double bytes = fmax(group->demands.divided_bytes, group->demands.largest_bytes);
    if (group->columns && division->shards_weights)
        bytes = fmax(bytes, group->demands.weight_bytes);
    return fmax(bytes / LOCAL_BYTES,
                busy_time(group->load, device) / (2 * launch_time(group->load.calls, device)));
}

/* The cores' shares */

static int64_t common_parts(const fusion_group *groups, size_t count)
{
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, groups[i].demands.largest_bytes);
    int64_t parts = 0;
    for (const fusion_group *group = groups; group < groups + count; group++) {
        if (16 * group->demands.largest_bytes < largest || group->fields || group->rows == 1)
            continue;
        parts = common_divisor(parts, group->rows);
        for (size_t j = 0; j < group->step_count; j++)
            if (group->steps[j]->leading > 1)
                parts = common_divisor(parts, group->steps[j]->leading);
    }
    return max_int(parts, 1);
}

/* The time in which so many workers take a share of each group's rows, a whole row at a time. */
static double time_of_share(const fusion_group *groups, size_t count, double share, double workers)
{
    double time = 0;
    for (const fusion_group *group = groups; group < groups + count; group++) {
        if (group->kinds_anywhere == KIND_BIT(DEVICE_CPU))
            continue;
        const demands *demands = &group->demands;
        double rows = (double)group->rows, rounds = ceil(share * rows / workers);
        double tasks = fmin(share * rows, CORES_TASKS_PER_WORKER * workers);
        double busy = rounds * group->work / rows + memory_time(demands->weight_bytes, 1);
        double bytes = share * (demands->divided_bytes + demands->largest_bytes);
        time += caution * fmax(busy, memory_time(bytes, workers)) + tasks * TASK_OVERHEAD;
    }
    return time;
}

/* The largest share of a rank's rows, in whole parts, with which its cores end no later than its
 * devices. `time` is what those take for all the rows. */
static double cores_share(const division *division, const fusion_group *groups, size_t count,
                          double time, int workers, int rank_count)
{
    int64_t parts = division->parts / rank_count, low = 0, high = parts;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        double share = (double)middle / (double)parts;
        bool is_in_time =
            time_of_share(groups, count, share / rank_count, workers) <= (1 - share) * time;
        *(is_in_time ? &low : &high) = middle;
    }
    return low && (double)low >= least_cores_share * (double)parts ? (double)low / (double)parts
                                                                   : 0;
}

void division_finish(division *division, const fusion_group *groups, size_t count,
                     const weft_options *options, const device_set *own)
{
    if (!division->ranks)
        return;
    division->parts = common_parts(groups, count);
    /* The cores would have to fetch what every row reads, such as weights that are being trained.
     */
    bool may_share = !division->has_shared_operands && !options->is_reproducible;
    load load = {0};
    for (const fusion_group *group = groups; group < groups + count; group++)
        if (group->kinds_anywhere != KIND_BIT(DEVICE_CPU)) {
            load = load_add(load, group->load);
            may_share &= kind_in(DEVICE_CPU, group->kinds_anywhere) && !group->columns &&
                         !group->steps[0]->cyclic.tile_rows;
        }
    load = device_load(load_share(load, 1.0 / options->rank_count), options);
    for (int rank = 0; rank < options->rank_count && may_share; rank++) {
        rank_division *divided = &division->ranks[rank];
        device_set devices = devices_of(options, own, rank);
        int rivals = rival_cores(options, &devices, rank);
        if (divided->count && rivals)
            divided->cores_share = cores_share(division, groups, count,
                                               busy_time(load, divided->first) * divided->bounds[1],
                                               rivals, options->rank_count);
    }
}
