#include "sched/plan/map_devices.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "codelets/gpu/device.h"

enum {
    MOST_TRIAL_JOBS = 8,
    MOST_SHARES = 32,           /* the tasks that are made for the sake of a slow worker */
    OVERLAP_TIME = 20000000,    /* of a GPU's task, past which hiding its transfers pays */
    DEVICE_TILE_BYTES = 1 << 30 /* StarPU has 32-bit lengths here and there */
};

/* The part of a plan's time that may go to trying a slow device out. */
static const double trial_share = 0.02;
/* Workers that would do less of a cluster than this do not decide its tiles. */
static const double least_share = 0.03;
static const double least_cpu_share = 0.2;

void assign_fail(graph *graph, const step *step, kind_set kinds)
{
    char where[64] = "";
    for (device_kind kind = DEVICE_CPU + 1; kind < DEVICE_KIND_COUNT; kind++)
        if (kind_in(kind, kinds) && !kind_in(DEVICE_CPU, kinds))
            (void)snprintf(where + strlen(where), sizeof where - strlen(where), "%s%s",
                           *where ? " or " : " on ", device_kind_name(kind));
    graph_fail(graph, WEFT_UNSUPPORTED, "no kernel runs %s on %s%s%s",
               primitive_names[step->primitive], weft_dtype_name(step_dtype(step)), where,
               *where ? ", and the CPU is not among the devices" : "");
}

static kind_set capable_kinds(const job *job, const weft_options *options, const fleet *fleet)
{
    /* Only the CPU looks at a watched copy. */
    kind_set kinds = job->nan_check ? fleet->kinds & KIND_BIT(DEVICE_CPU) : fleet->kinds;
    for (int i = 0; i < fleet->count; i++) {
        const accelerator *member = fleet->members[i];
        kernel_limits limits = options->limits;
        limits.device = member->kind;
        if ((step_dtypes(&job->step) & ~member->types) || !kernel_select(&job->step, limits, NULL))
            kinds &= ~KIND_BIT(member->kind);
    }
    return kinds;
}

static double slowest_time(load load, const weft_options *options, const fleet *fleet)
{
    double time = 0;
    for (int i = 0; i < fleet->count; i++)
        time = fmax(time, load_time_on(load, fleet->members[i], options->workers));
    return time;
}

/* A device that looks slow would never get a task, and so never be measured. Where the user has
 * named one, the plan starts with a task that costs little on any worker: the first few jobs, or
 * else a few rows of the first cluster. */
static size_t count_trial_jobs(const job_list *list, const weft_options *options,
                               const fleet *fleet)
{
    double budget = list->trial_time;
    size_t count = 0;
    for (; count < MOST_TRIAL_JOBS && count < (list->count + 1) / 2; count++) {
        const job *job = list->jobs[count];
        budget -= slowest_time(step_load(&job->step), options, fleet);
        if (budget < 0 || job->kinds != fleet->kinds)
            break;
    }
    return count;
}

void assign_jobs(graph *graph, job_list *list, const weft_options *options, fleet *fleet)
{
    double work = 0;
    for (size_t i = 0; i < list->count; i++)
        work += list->jobs[i]->work;
    *fleet = (struct fleet){KIND_BIT(DEVICE_CPU)};
    if (!options->stop_on_nan && (fleet_named(options) || work >= INLINE_TIME))
        graph_check(graph, fleet_choose(options, fleet));
    for (size_t i = 0; i < list->count; i++) {
        job *job = list->jobs[i];
        kind_set kinds = capable_kinds(job, options, fleet);
        job->kinds = kinds & options->prefer ? options->prefer : kinds;
        graph->origin = job->origin;
        if (!job->kinds)
            assign_fail(graph, &job->step, fleet->kinds);
    }
    if (fleet->named && kind_in(DEVICE_CPU, fleet->kinds) && !options->prefer) {
        list->trial_time = fmax(trial_share * work / options->workers, 5 * GRAIN_TIME);
        list->trial_count = count_trial_jobs(list, options, fleet);
    }
}

/* The accelerators that may run a cluster. A speed is how often it could be run in a nanosecond. */
typedef struct crew {
    double count, speed, slowest_speed;
    double scratch_bytes, buffer_bytes; /* the most that a task should ask of any of them */
} crew;

static crew crew_of(const cluster *cluster, load load, const weft_options *options,
                    const fleet *fleet)
{
    int cpu_workers = kind_in(DEVICE_CPU, cluster->jobs[0]->kinds) ? options->workers : 0;
    crew crew = {0, 0, INFINITY, INFINITY, DEVICE_TILE_BYTES};
    for (int i = 0; i < fleet->count; i++) {
        const accelerator *member = fleet->members[i];
        if (!kind_in(member->kind, cluster->jobs[0]->kinds))
            continue;
        double speed = 1 / load_time_on(load, member, cpu_workers);
        double room = fmin((double)member->memory / 8, (double)member->largest_buffer / 2);
        if (member->is_cpu)
            room = fmin(room, (double)options->memory_limit / 8);
        crew = (struct crew){crew.count + 1, crew.speed + speed, fmin(crew.slowest_speed, speed),
                             fmin(crew.scratch_bytes, room), fmin(crew.buffer_bytes, room)};
    }
    return crew;
}

static load cluster_load(const cluster *cluster)
{
    load load = {0};
    for (size_t i = 0; i < cluster->job_count; i++)
        load = load_add(load, step_load(&cluster->jobs[i]->step));
    return load;
}

void assign_tiles(cluster *cluster, size_t live_bytes, const weft_options *options,
                  const fleet *fleet)
{
    kind_set kinds = cluster->jobs[0]->kinds;
    if (kinds == KIND_BIT(DEVICE_CPU))
        return;
    double largest_bytes = 0;
    for (size_t i = 0; i < cluster->job_count; i++)
        largest_bytes = fmax(largest_bytes, (double)buffer_bytes(cluster->jobs[i]->buffers[0]));
    crew crew = crew_of(cluster, cluster_load(cluster), options, fleet);
    double cpu_speed = kind_in(DEVICE_CPU, kinds) ? options->workers / fmax(cluster->work, 1) : 0;
    double speed = crew.speed + cpu_speed;
    double tasks = (double)divide_up(cluster->rows, cluster->tile_rows);
    if (cpu_speed < least_cpu_share * speed) {
        /* A GPU is filled by large tiles alone, and loses more on small ones than cores add. */
        tasks = crew.count * (1 / speed > 2 * OVERLAP_TIME ? 2 : 1);
        tasks = cluster->work < crew.count * GRAIN_TIME ? 1 : tasks;
    } else if (crew.slowest_speed >= least_share * speed) {
        /* The slowest worker's fair part must be at least one task. */
        double slowest = fmin(crew.slowest_speed, cpu_speed / options->workers);
        double shares = fmin(2 * speed / slowest, MOST_SHARES + options->workers);
        tasks = fmax(tasks, fmin(shares, cluster->work / GRAIN_TIME / (double)cluster->job_count));
    }
    tasks = fmax(tasks,
                 fmax((double)live_bytes / crew.scratch_bytes, largest_bytes / crew.buffer_bytes));
    cluster->tile_rows =
        divide_up(cluster->rows, (int64_t)fmin(ceil(tasks), (double)cluster->rows));
    if (options->tile)
        cluster->tile_rows = min_int(cluster->tile_rows, options->tile);
    cluster->block_rows = min_int(cluster->block_rows, cluster->tile_rows);
}

bool assign_trial(cluster *cluster, double trial_time, const weft_options *options,
                  const fleet *fleet)
{
    if (trial_time <= 0 || cluster->jobs[0]->kinds != fleet->kinds)
        return false;
    load load = cluster_load(cluster);
    double fixed = slowest_time(load_share(load, 0), options, fleet);
    double whole = slowest_time(load, options, fleet);
    double share = fmax(fmin((trial_time - fixed) / fmax(whole - fixed, 1), 1), 0);
    int64_t most_rows = (int64_t)(share * (double)cluster->rows);
    int64_t tiles = divide_up(cluster->rows, cluster->tile_rows);
    if (cluster->rows - (tiles - 1) * cluster->tile_rows <= most_rows)
        return true;
    /* Only the last tile can be shorter than the others, so they all give up a little to it. */
    int64_t tile_rows = divide_up(cluster->rows - most_rows, tiles);
    if (whole < cluster->work || tiles * tile_rows >= cluster->rows)
        return false;
    cluster->tile_rows = tile_rows;
    cluster->block_rows = min_int(cluster->block_rows, tile_rows);
    return true;
}

static digest add_step(digest key, const step *step)
{
    key = digest_add(key, &step->primitive, sizeof step->primitive);
    if (step->custom.node)
        key = digest_join(key, digest_of_text(step->custom.node->op));
    key = digest_add(key, &step->window, sizeof step->window);
    for (int i = 0; i < step->instruction_count; i++)
        key = digest_add(key, &step->program[i].function, sizeof(scalar_id));
    for (const operand *x = step->operands; x < step->operands + step->operand_count; x++) {
        size_t axes_size = (size_t)x->shape.rank * sizeof(int64_t);
        key = digest_add(key, &x->dtype, sizeof x->dtype);
        key = digest_add(digest_add(key, x->shape.dims, axes_size), x->strides, axes_size);
    }
    return key;
}

void assign_costs(const cluster *cluster, const weft_options *options, planned_cluster *planned)
{
    planned->signature = digest_of(&cluster->tile_rows, sizeof cluster->tile_rows);
    for (size_t j = 0; j < cluster->job_count; j++) {
        const job *job = cluster->jobs[j];
        const step *step = &job->step;
        planned->load = load_add(planned->load, step_load(step));
        const kernel *kernel = kernel_select(step, options->limits, NULL);
        planned->cpu_time += job->work * kernel_slowdown(kernel, options->limits);
        if (planned->kinds != KIND_BIT(DEVICE_CPU))
            planned->signature = add_step(planned->signature, step);
        for (int i = 1; i < step->operand_count; i++) {
            const operand *x = &step->operands[step->primitive == PRIMITIVE_GATHER ? 0 : i];
            if (job->buffers[i]->constant)
                planned->constant_traffic +=
                    operand_bytes(x) * (x->follows ? 1 : (double)planned->piece_count);
        }
    }
}
