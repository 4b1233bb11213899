#include "sched/plan/map_devices.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "codelets/registry/registry.h"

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

void map_steps_to_devices(graph *graph, step_list *list, const weft_options *options,
                          device_set *device_set)
{
    double work = 0;
    for (size_t i = 0; i < list->count; i++)
        work += list->steps[i]->work;
    *device_set = (struct device_set){KIND_BIT(DEVICE_CPU)};
    if (!options->stop_on_nan && (devices_named(options) || work >= INLINE_TIME))
        graph_check(graph, device_set_choose(options, device_set));
    for (size_t i = 0; i < list->count; i++) {
        scheduled_step *scheduled = list->steps[i];
        kind_set kinds = capable_kinds(scheduled, options, device_set);
        scheduled->kinds = kinds & options->prefer ? options->prefer : kinds;
        graph->origin = scheduled->origin;
        if (!scheduled->kinds)
            map_devices_fail(graph, &scheduled->step, device_set->kinds);
    }
    if (device_set->named && kind_in(DEVICE_CPU, device_set->kinds) && !options->prefer) {
        list->calibration_time = fmax(calibration_share * work / options->workers, 5 * GRAIN_TIME);
        list->calibration_count = count_calibration_steps(list, options, device_set);
    }
}

/* The accelerators that may run a group. A speed is in runs of the whole group per nanosecond. */
typedef struct eligible_devices {
    double count, speed, slowest_speed;
    double scratch_bytes, buffer_bytes; /* the most that a task should ask of any of them */
} eligible_devices;

static eligible_devices find_eligible(const fusion_group *group, const weft_options *options,
                                      const device_set *device_set)
{
    int cpu_workers = kind_in(DEVICE_CPU, group->steps[0]->kinds) ? options->workers : 0;
    eligible_devices eligible = {0, 0, INFINITY, INFINITY, DEVICE_TILE_BYTES};
    for (int i = 0; i < device_set->count; i++) {
        const accelerator *member = device_set->members[i];
        if (!kind_in(member->kind, group->steps[0]->kinds))
            continue;
        double speed = 1 / load_time_on(group->load, member, cpu_workers);
        double room = fmin((double)member->memory / 8, (double)member->largest_buffer / 2);
        if (member->is_cpu)
            room = fmin(room, (double)options->memory_limit / 8);
        eligible = (struct eligible_devices){
            eligible.count + 1, eligible.speed + speed, fmin(eligible.slowest_speed, speed),
            fmin(eligible.scratch_bytes, room), fmin(eligible.buffer_bytes, room)};
    }
    return eligible;
}

void map_devices_tiles(fusion_group *group, size_t live_bytes, const weft_options *options,
                       const device_set *device_set)
{
    kind_set kinds = group->steps[0]->kinds;
    if (kinds == KIND_BIT(DEVICE_CPU))
        return;
    eligible_devices eligible = find_eligible(group, options, device_set);
    double cpu_speed = kind_in(DEVICE_CPU, kinds) ? options->workers / fmax(group->work, 1) : 0;
    double speed = eligible.speed + cpu_speed;
    double tasks = (double)divide_up(group->rows, group->tile_rows);
    if (cpu_speed < least_cpu_share * speed) {
        /* A GPU is filled by large tiles alone, and loses more on small ones than cores add. */
        tasks = eligible.count * (1 / speed > 2 * OVERLAP_TIME ? 2 : 1);
        tasks = group->work < eligible.count * GRAIN_TIME ? 1 : tasks;
    } else if (eligible.slowest_speed >= least_share * speed) {
        /* The slowest worker's fair part must be at least one task. */
        double slowest = fmin(eligible.slowest_speed, cpu_speed / options->workers);
        double shares = fmin(2 * speed / slowest, MOST_SHARES + options->workers);
        tasks = fmax(tasks, fmin(shares, group->work / GRAIN_TIME / (double)group->step_count));
    }
    tasks = fmax(tasks, fmax((double)live_bytes / eligible.scratch_bytes,
                             group->demands.largest_bytes / eligible.buffer_bytes));
    group->tile_rows = divide_up(group->rows, (int64_t)fmin(ceil(tasks), (double)group->rows));
    if (options->tile)
        group->tile_rows = min_int(group->tile_rows, options->tile);
    group->block_rows = min_int(group->block_rows, group->tile_rows);
}

bool map_devices_calibration(fusion_group *group, double calibration_time,
                             const weft_options *options, const device_set *device_set)
{
    if (calibration_time <= 0 || group->steps[0]->kinds != device_set->kinds)
        return false;
    double fixed = slowest_time(load_share(group->load, 0), options, device_set);
    double whole = slowest_time(group->load, options, device_set);
    double share = fmax(fmin((calibration_time - fixed) / fmax(whole - fixed, 1), 1), 0);
    int64_t most_rows = (int64_t)(share * (double)group->rows);
    int64_t tiles = divide_up(group->rows, group->tile_rows);
    if (group->rows - (tiles - 1) * group->tile_rows <= most_rows)
        return true;
    /* Only the last tile can be shorter than the others, so they all give up a little to it. */
    int64_t tile_rows = divide_up(group->rows - most_rows, tiles);
    if (whole < group->work || tiles * tile_rows >= group->rows)
        return false;
    group->tile_rows = tile_rows;
    group->block_rows = min_int(group->block_rows, tile_rows);
    return true;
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
    planned->load = group->load;
    planned->signature = digest_of(&group->tile_rows, sizeof group->tile_rows);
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
                    operand_bytes(x) * (x->follows ? 1 : (double)planned->task_count);
        }
    }
}
