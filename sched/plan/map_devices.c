#include "sched/plan/map_devices.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "codelets/registry/registry.h"
#include "sched/machine/profile.h"
#include "sched/plan/tiler.h"

enum {
    MOST_CALIBRATION_STEPS = 8,
    MOST_SHARES = 32,    /* the tasks that are made for the sake of a slow worker */
    MOST_TILES = 1 << 14 /* along an axis, that are made for a step to fit on a device */
};

/* The part of a plan's time that may go to measuring a slow device. */
static const double calibration_share = 0.02;
/* An accelerator that would do less of a group than this share has no say in its tiles. */
static const double least_share = 0.03;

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

/* The least part of a step that a task would have, and a copy of the step with that part's axes. */
typedef struct least_part {
    scheduled_step scheduled;
    extent rows, columns;
    device_footprint footprint;
} least_part;

static least_part find_part(const planner *planner, const scheduled_step *scheduled, int64_t unit)
{
    const step *step = &scheduled->step;
    int last = step->operands[0].shape.rank - 1;
    int64_t length = last < 0 ? 1 : step->operands[0].shape.dims[last];
    least_part part = {*scheduled};
    if (unit) {
        part.scheduled.columns = length;
        part.scheduled.row_axes = axis_can_be_row(step, last) ? last : step->outer;
        part.columns.end = divide_up(length / unit, MOST_TILES) * unit;
    }
    /* A few elements of a gather read only their columns of a table, but tiles have whole rows. */
    bool has_whole_rows = !unit && step->primitive == PRIMITIVE_GATHER && last > 0;
    part.rows.end =
        max_int(scheduled_rows(&part.scheduled) / MOST_TILES, has_whole_rows ? length : 1);
    part.footprint = step_footprint(&part.scheduled, part.rows, part.columns, (extent){0},
                                    planner->division.cut_bytes);
    return part;
}

static bool is_small_for_devices(const planner *planner, const scheduled_step *scheduled)
{
    double bytes = 0;
    for (int i = 0; i < scheduled->step.operand_count; i++)
        bytes += (double)buffer_bytes(scheduled->buffers[i]);
    return bytes <= planner->division.shared_bytes;
}

/* The part has columns if the step is large with few rows, and columns make it much smaller. */
static least_part least_part_of(const planner *planner, const scheduled_step *scheduled)
{
    const step *step = &scheduled->step;
    least_part of_rows = find_part(planner, scheduled, 0);
    int64_t unit = 0;
    /* A table that can stay on a device need not be cut, since a task reads little of it. */
    bool is_gather = step->primitive == PRIMITIVE_GATHER;
    double bound = is_gather ? planner->division.aim.largest : planner->division.shared_bytes;
    if (of_rows.footprint.total <= bound || (!is_gather && !step_is_product(step)) ||
        scheduled->nan_check || !step_can_have_columns(step, &unit))
        return of_rows;
    least_part of_both = find_part(planner, scheduled, unit);
    return of_both.footprint.total < 0.75 * of_rows.footprint.total ? of_both : of_rows;
}

bool map_devices_need_columns(const planner *planner, const scheduled_step *scheduled)
{
    return scheduled->kinds_anywhere != KIND_BIT(DEVICE_CPU) &&
           !is_small_for_devices(planner, scheduled) &&
           least_part_of(planner, scheduled).scheduled.columns;
}

/* Narrows a step to what decides whether a device can run it: its least part, with packed operands,
 * since the limits of a device and of its kernels hold for tiles. Returns that part's bytes if no
 * device has room for them, and otherwise 0. */
static double narrow_for_devices(const planner *planner, const scheduled_step *scheduled,
                                 narrowed_step *narrowed)
{
    narrowed->step = scheduled->step;
    if (is_small_for_devices(planner, scheduled))
        return 0;
    least_part part = least_part_of(planner, scheduled);
    narrow_step(&part.scheduled, part.rows, part.columns, narrowed);
    for (int i = 0; i < narrowed->step.operand_count; i++)
        operand_pack(&narrowed->operands[i], narrowed->offsets[i],
                     operand_least_box(&narrowed->operands[i], narrowed->offsets[i]));
    return footprint_is_within(part.footprint, planner->division.most) ? 0 : part.footprint.total;
}

/* A table that cannot stay on a device would stream through it whole, for the sake of a few rows.
 */
static bool is_better_on_host(const planner *planner, const scheduled_step *scheduled)
{
    return scheduled->step.primitive == PRIMITIVE_GATHER && scheduled->buffers[1]->constant &&
           operand_bytes(&scheduled->step.operands[1]) > planner->division.most.total;
}

static kind_set capable_kinds(const planner *planner, const scheduled_step *scheduled,
                              const device_set *device_set)
{
    const weft_options *options = planner->options;
    kind_set cpu = device_set->kinds & KIND_BIT(DEVICE_CPU);
    narrowed_step least;
    /* Only the CPU can check a result for NaNs. */
    if (!device_set->count || scheduled->nan_check ||
        (cpu && is_better_on_host(planner, scheduled)) ||
        narrow_for_devices(planner, scheduled, &least) > 0)
        return cpu;
    kind_set kinds = device_set->kinds;
    for (int i = 0; i < device_set->count; i++) {
        const accelerator *member = device_set->members[i];
        kernel_limits limits = options->limits;
        limits.device = member->kind;
        if ((step_dtypes(&scheduled->step) & ~member->types) ||
            (scheduled->step.primitive == PRIMITIVE_CUSTOM && member->has_small_groups) ||
            !kernel_select(&least.step, limits, NULL))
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

static kind_set chosen_kinds(const planner *planner, const scheduled_step *scheduled,
                             const device_set *device_set)
{
    kind_set kinds = capable_kinds(planner, scheduled, device_set);
    return kinds & planner->options->prefer ? planner->options->prefer : kinds;
}

/* Groups end where the kinds change, and all ranks must end them alike, whatever their devices. */
static kind_set kinds_on_any_rank(const planner *planner, const scheduled_step *scheduled)
{
    accelerator stand_ins[DEVICE_KIND_COUNT];
    device_set all = {planner->any_kinds};
    for (device_kind kind = DEVICE_CPU + 1; kind < DEVICE_KIND_COUNT; kind++)
        if (kind_in(kind, all.kinds)) {
            stand_ins[kind] = (accelerator){kind, .types = planner->any_types};
            all.members[all.count++] = &stand_ins[kind];
        }
    return chosen_kinds(planner, scheduled, &all);
}

void map_step_to_devices(planner *planner, scheduled_step *scheduled)
{
    scheduled->kinds = chosen_kinds(planner, scheduled, &planner->device_set);
    scheduled->kinds_anywhere =
        planner->options->profiles ? kinds_on_any_rank(planner, scheduled) : scheduled->kinds;
    if (scheduled->kinds)
        return;
    planner->graph->origin = scheduled->origin;
    narrowed_step least;
    double bytes = narrow_for_devices(planner, scheduled, &least);
    if (bytes > 0)
        graph_fail(planner->graph, WEFT_MEMORY,
                   "its smallest task needs %s at once, for which a device has no room, and the "
                   "CPU is not among the devices",
                   bytes_text(bytes).text);
    map_devices_fail(planner->graph, &scheduled->step, planner->device_set.kinds);
}

static double total_work(const step_list *list)
{
    double work = 0;
    for (size_t i = 0; i < list->count; i++)
        work += scheduled_work(list->steps[i]);
    return work;
}

void map_steps_to_devices(planner *planner, step_list *list)
{
    const weft_options *options = planner->options;
    device_set *device_set = &planner->device_set;
    division *division = &planner->division;
    *device_set = (struct device_set){KIND_BIT(DEVICE_CPU)};
    if (!options->stop_on_nan && (devices_named(options) || total_work(list) >= INLINE_TIME))
        graph_check(planner->graph, device_set_open(options, device_set));
    rank_profile any = profile_of_any_rank(options);
    planner->any_kinds = any.kinds;
    planner->any_types = any.types;
    *division = division_start(options, device_set);
    for (size_t i = 0; i < list->count; i++)
        map_step_to_devices(planner, list->steps[i]);
    division_choose(division, planner->graph, list, planner->original->input_count, options,
                    device_set);
    planner->packs_boxes |= division->is_tight || division->place_count > 1;
}

void map_devices_choose_calibration(const planner *planner, step_list *list)
{
    const weft_options *options = planner->options;
    const device_set *device_set = &planner->device_set;
    if (options->profiles || planner->division.ranks || !device_set->named ||
        !kind_in(DEVICE_CPU, device_set->kinds) || options->prefer)
        return;
    list->calibration_time =
        fmax(calibration_share * total_work(list) / options->workers, 5 * GRAIN_TIME);
    list->calibration_count = count_calibration_steps(list, options, device_set);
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
    if (!profile.gpu_count || profile.gpu.is_cpu)
        return profile.workers;
    return (kind_in(DEVICE_CPU, profile.kinds) ? profile.workers : 0) +
           profile.gpu_count * load_work(product) / load_time_on(product, &profile.gpu, 0);
}

/* StarPU shares the tasks out by measured times, so the slowest worker's fair part must be at least
 * one of them. A speed is in runs of the whole group per nanosecond. */
int64_t map_devices_task_count(const planner *planner, const fusion_group *group, int64_t count)
{
    const device_set *device_set = &planner->device_set;
    int workers = planner->options->workers;
    double speed = workers / fmax(group->work, 1), slowest = INFINITY;
    bool is_fixed = planner->options->profiles || planner->options->is_reproducible;
    for (int i = 0; i < device_set->count && !is_fixed; i++) {
        if (!kind_in(device_set->members[i]->kind, group->kinds))
            continue;
        double own = 1 / load_time_on(group->load, device_set->members[i], workers);
        speed += own;
        slowest = fmin(slowest, own);
    }
    if (isinf(slowest) || slowest < least_share * speed)
        return count;
    double shares =
        fmin(2 * speed / fmin(slowest, 1 / fmax(group->work, 1)), MOST_SHARES + workers);
    return max_int(
        count, (int64_t)ceil(fmin(shares, group->work / GRAIN_TIME / (double)group->step_count)));
}

int map_devices_home(const planner *planner, const fusion_group *group, cell cell)
{
    int device = cell_device(cell);
    if (device == ON_CORES)
        return kind_in(DEVICE_CPU, group->kinds) ? ON_CORES : ANY_DEVICE;
    const rank_division *own = device ? &planner->division.ranks[cell_owner(cell)] : NULL;
    return own && own->count ? 1 + own->members[(device - 1) % own->count] : ANY_DEVICE;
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
