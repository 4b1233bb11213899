#include "sched/plan/map_devices.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "codelets/registry/registry.h"
#include "sched/machine/profile.h"
#include "sched/plan/tiler.h"

enum {
    MOST_CALIBRATION_STEPS = 8,
    MOST_SHARES = 32,           /* the tasks that are made for the sake of a slow worker */
    DEVICE_TILE_BYTES = 1 << 30 /* StarPU has 32-bit lengths here and there */
};

/* The part of a plan's time that may go to measuring a slow device. */
static const double calibration_share = 0.02;
/* An accelerator, or the CPU's workers together, that would do less of a group than this share has
 * no say in the size of its tiles. */
static const double least_share = 0.03;
static const double least_cpu_share = 0.2;

void map_devices_fail(graph *graph, const step *step, kind_set kinds)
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

static kind_set capable_kinds(const scheduled_step *scheduled, const weft_options *options,
                              const device_set *device_set)
{
    /* Only the CPU can check a result for NaNs. */
    kind_set kinds =
        scheduled->nan_check ? device_set->kinds & KIND_BIT(DEVICE_CPU) : device_set->kinds;
    for (int i = 0; i < device_set->count; i++) {
        const accelerator *member = device_set->members[i];
        kernel_limits limits = options->limits;
        limits.device = member->kind;
        if ((step_dtypes(&scheduled->step) & ~member->types) ||
            (scheduled->step.primitive == PRIMITIVE_CUSTOM && member->has_small_groups) ||
            !kernel_select(&scheduled->step, limits, NULL))
            kinds &= ~KIND_BIT(member->kind);
    }
    return kinds;
}

static double slowest_time(load load, const weft_options *options, const device_set *device_set)
{
    double time = 0;
    for (int i = 0; i < device_set->count; i++)
        time = fmax(time, load_time_on(load, device_set->members[i], options->workers));
    return time;
}

/* A device that looks slow would never get a task, and so never be measured. Where the user has
 * named one, the plan starts with a task that costs little on any worker: the first few steps, or
 * else a few rows of the first group. */
static size_t count_calibration_steps(const step_list *list, const weft_options *options,
                                      const device_set *device_set)
{
    double budget = list->calibration_time;
    size_t count = 0;
    for (; count < MOST_CALIBRATION_STEPS && count < (list->count + 1) / 2; count++) {
        const scheduled_step *scheduled = list->steps[count];
        budget -= slowest_time(step_load(&scheduled->step), options, device_set);
        if (budget < 0 || scheduled->kinds != device_set->kinds)
            break;
    }
    return count;
}

static kind_set chosen_kinds(const scheduled_step *scheduled, const weft_options *options,
                             const device_set *device_set)
{
    kind_set kinds = capable_kinds(scheduled, options, device_set);
    return kinds & options->prefer ? options->prefer : kinds;
}

/* Groups end where the kinds change, and all ranks must end them alike, whatever their devices. */
static void map_steps_to_any_rank(step_list *list, const weft_options *options)
{
    rank_profile any = profile_of_any_rank(options);
    accelerator stand_ins[DEVICE_KIND_COUNT];
    device_set all = {any.kinds};
    for (device_kind kind = DEVICE_CPU + 1; kind < DEVICE_KIND_COUNT; kind++) {
        stand_ins[kind] = (accelerator){kind, .types = any.types};
        if (kind_in(kind, any.kinds))
            all.members[all.count++] = &stand_ins[kind];
    }
    for (size_t i = 0; i < list->count; i++)
        list->steps[i]->kinds_anywhere = chosen_kinds(list->steps[i], options, &all);
}

void map_steps_to_devices(planner *planner, step_list *list)
{
    const weft_options *options = planner->options;
    graph *graph = planner->graph;
    device_set *device_set = &planner->device_set;
    double work = 0;
    for (size_t i = 0; i < list->count; i++)
        work += list->steps[i]->work;
    *device_set = (struct device_set){KIND_BIT(DEVICE_CPU)};
    if (!options->stop_on_nan && (devices_named(options) || work >= INLINE_TIME))
        graph_check(graph, device_set_choose(options, device_set));
    for (size_t i = 0; i < list->count; i++) {
        scheduled_step *scheduled = list->steps[i];
        scheduled->kinds = scheduled->kinds_anywhere = chosen_kinds(scheduled, options, device_set);
        graph->origin = scheduled->origin;
        if (!scheduled->kinds)
            map_devices_fail(graph, &scheduled->step, device_set->kinds);
    }
    if (options->profiles) {
        map_steps_to_any_rank(list, options);
    } else if (device_set->named && kind_in(DEVICE_CPU, device_set->kinds) && !options->prefer) {
        list->calibration_time = fmax(calibration_share * work / options->workers, 5 * GRAIN_TIME);
        list->calibration_count = count_calibration_steps(list, options, device_set);
    }
}

bool map_devices_suit_callers(const planner *planner, const fusion_group *group)
{
    const weft_options *options = planner->options;
    bool suits = kind_in(DEVICE_CPU, group->kinds_anywhere);
    for (int rank = 0; rank < options->rank_count && options->profiles; rank++)
        suits &= kind_in(DEVICE_CPU, options->profiles[rank].kinds);
    return suits;
}

double map_devices_rank_speed(const weft_options *options, int rank)
{
    const load product = {.product_flops = 1};
    rank_profile profile = profile_of_rank(options, rank);
    if (!profile.gpu_count)
        return profile.workers;
    return (kind_in(DEVICE_CPU, profile.kinds) ? profile.workers : 0) +
           profile.gpu_count * load_work(product) / load_time_on(product, &profile.gpu, 0);
}

/* The accelerators that may run a group. A speed is in runs of the whole group per nanosecond. */
typedef struct eligible_devices {
    double count, speed, slowest_speed;
    double scratch_bytes, buffer_bytes; /* the most that a task should ask of any of them */
} eligible_devices;

static eligible_devices find_eligible(load load, kind_set kinds, int workers,
                                      const weft_options *options, const device_set *device_set)
{
    eligible_devices eligible = {0, 0, INFINITY, INFINITY, DEVICE_TILE_BYTES};
    for (int i = 0; i < device_set->count; i++) {
        const accelerator *member = device_set->members[i];
        if (!kind_in(member->kind, kinds))
            continue;
        double speed = 1 / load_time_on(load, member, kind_in(DEVICE_CPU, kinds) ? workers : 0);
        double room = fmin((double)member->memory / 8, (double)member->largest_buffer / 2);
        if (member->is_cpu)
            room = fmin(room, (double)options->memory_limit / 8);
        eligible = (struct eligible_devices){
            eligible.count + 1, eligible.speed + speed, fmin(eligible.slowest_speed, speed),
            fmin(eligible.scratch_bytes, room), fmin(eligible.buffer_bytes, room)};
    }
    return eligible;
}

static int64_t task_count_on(const device_set *device_set, int workers, const fusion_group *group,
                             double share, double tasks, const weft_options *options)
{
    kind_set kinds = group->kinds_anywhere & device_set->kinds;
    double work = share * group->work;
    eligible_devices eligible =
        find_eligible(load_share(group->load, share), kinds, workers, options, device_set);
    if (eligible.count == 0)
        return (int64_t)tasks;
    double cpu_speed = kind_in(DEVICE_CPU, kinds) ? workers / fmax(work, 1) : 0;
    double speed = eligible.speed + cpu_speed;
    if (cpu_speed < least_cpu_share * speed) {
        /* A GPU is filled by large tiles alone, and loses more on small ones than cores add. */
        tasks = eligible.count * (1 / speed > 2 * OVERLAP_TIME ? 2 : 1);
        tasks = work < eligible.count * GRAIN_TIME ? 1 : tasks;
    } else if (eligible.slowest_speed >= least_share * speed) {
        /* The slowest worker's fair part must be at least one task. */
        double slowest = fmin(eligible.slowest_speed, cpu_speed / workers);
        double shares = fmin(2 * speed / slowest, MOST_SHARES + workers);
        tasks = fmax(tasks, fmin(shares, work / GRAIN_TIME / (double)group->step_count));
    }
    return (int64_t)ceil(
        fmax(tasks, share * fmax((double)group->live_bytes / eligible.scratch_bytes,
                                 group->demands.largest_bytes / eligible.buffer_bytes)));
}

int64_t map_devices_task_count(const planner *planner, const fusion_group *group, double share,
                               int64_t count, int rank)
{
    const weft_options *options = planner->options;
    if (!options->profiles)
        return task_count_on(&planner->device_set, options->workers, group, share, (double)count,
                             options);
    const rank_profile *profile = &options->profiles[rank];
    device_set gpus = {profile->kinds, .count = profile->gpu_count};
    for (int i = 0; i < gpus.count; i++)
        gpus.members[i] = &profile->gpu;
    return task_count_on(&gpus, profile->workers, group, share, (double)count, options);
}

void map_devices_calibration(planner *planner, const fusion_group *group, double calibration_time,
                             planned_group *planned)
{
    const device_set *device_set = &planner->device_set;
    if (calibration_time <= 0 || group->kinds != device_set->kinds || group->columns)
        return;
    double fixed = slowest_time(load_share(group->load, 0), planner->options, device_set);
    double whole = slowest_time(group->load, planner->options, device_set);
    double share = fmax(fmin((calibration_time - fixed) / fmax(whole - fixed, 1), 1), 0);
    int64_t most_rows = (int64_t)(share * (double)group->rows);
    int64_t tiles = grid_tile_count(&planned->grid);
    cut last = cutting_find(&planned->grid.rows, group->rows - 1);
    planned->is_calibration = extent_length(last.range) <= most_rows;
    /* Only the last tile can be shorter than the others, so they all give up a little to it. */
    int64_t tile_rows = divide_up(group->rows - most_rows, tiles);
    if (planned->is_calibration || whole < group->work || tiles * tile_rows >= group->rows)
        return;
    planned->grid = tiler_cut_rows(planner, group, tile_rows);
    planned->is_calibration = true;
}

/* Adds to a signature all that decides a step's speed. */
static digest add_to_signature(digest key, const step *step)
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

void map_devices_costs(const fusion_group *group, const weft_options *options,
                       planned_group *planned)
{
    const grid *grid = &planned->grid;
    int64_t tile[] = {grid->rows.stripes->tile, grid->columns.stripes->tile};
    planned->load = group->load;
    planned->signature = digest_of(tile, sizeof tile);
    for (size_t j = 0; j < group->step_count; j++) {
        const scheduled_step *scheduled = group->steps[j];
        const step *step = &scheduled->step;
        const kernel *kernel = kernel_select(step, options->limits, NULL);
        planned->cpu_time += scheduled->work * kernel_slowdown(kernel, options->limits);
        if (planned->kinds != KIND_BIT(DEVICE_CPU))
            planned->signature = add_to_signature(planned->signature, step);
        for (int i = 1; i < step->operand_count; i++) {
            const operand *x = &step->operands[step->primitive == PRIMITIVE_GATHER ? 0 : i];
            if (scheduled->buffers[i]->constant)
                planned->constant_traffic +=
                    operand_bytes(x) * (x->follows ? 1 : (double)cutting_tile_count(&grid->rows));
        }
    }
}
