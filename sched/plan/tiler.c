#include "sched/plan/tiler.h"

#include <math.h>

#include "sched/groups/uneven.h"
#include "sched/layout/narrow.h"
#include "sched/machine/profile.h"
#include "sched/plan/axes.h"
#include "sched/plan/fit.h"
#include "sched/plan/map_devices.h"

enum {
    MOST_BLOCKS = 1 << 14, /* of a group, on one rank */
    TASKS_PER_WORKER = 8,
    /* A tile algorithm's update packs its right factor again for each block. */
    UPDATE_BLOCK_ROWS = 1024,
    /* Tiles with columns repeat work on their operands, so there are fewer and longer ones. */
    COLUMN_TASKS_PER_WORKER = 4,
    COLUMN_GRAIN_TIME = 20 * GRAIN_TIME,
    MOST_EVEN_STRIPES = 256
};

/* Stripes */

/* One axis on its way into a grid. Its tiles go to `ranks` owners, which are `stride` apart. */
typedef struct axis_draft {
    planner *planner;
    int64_t length, unit; /* it is cut at multiples of the unit */
    int ranks, stride, sole_rank;
    int device; /* of the next stripe, as cell_device counts */
    stripe *stripes;
    size_t count, capacity;
    int64_t end;     /* of the stripes so far */
    cutting *shared; /* or NULL: for all equal cuttings, and without stripes until one is made */
} axis_draft;

static int64_t units_of(const axis_draft *axis)
{
    return divide_up(axis->length, axis->unit);
}

/* Adds the stripe that goes on to `end`, unless it is empty. `end` and `tile` count units. */
static void add_stripe(axis_draft *axis, int64_t end, int64_t tile, int owner)
{
    const weft_options *options = axis->planner->options;
    int sole_rank = axis->sole_rank == EVERY_RANK ? options->rank : axis->sole_rank;
    stripe added = {axis->end, tile * axis->unit,
                    .owner = sole_rank == ANY_RANK ? owner : sole_rank, axis->device};
    if (options->tile)
        added.tile = min_int(added.tile, options->tile * axis->unit);
    axis->end = min_int(end * axis->unit, axis->length);
    const stripe *last = axis->count ? &axis->stripes[axis->count - 1] : NULL;
    bool continues = last && last->owner == added.owner && last->device == added.device &&
                     last->tile == added.tile && (added.begin - last->begin) % last->tile == 0;
    if (continues || added.begin == axis->end)
        return;
    graph_reserve(axis->planner->graph, &axis->stripes, &axis->capacity, axis->count + 1,
                  sizeof(stripe));
    axis->stripes[axis->count++] = added;
}

static cutting finish_axis(axis_draft *axis)
{
    if (axis->shared && axis->shared->stripes)
        return *axis->shared;
    int own = axis->planner->options->rank / axis->stride % axis->ranks * axis->stride;
    int64_t tiles = 0, own_tiles = 0;
    graph_reserve(axis->planner->graph, &axis->stripes, &axis->capacity, axis->count + 1,
                  sizeof(stripe));
    axis->stripes[axis->count] = (stripe){axis->length};
    for (stripe *each = axis->stripes; each < axis->stripes + axis->count; each++) {
        int64_t count = divide_up(extent_length(stripe_range(each)), each->tile);
        each->first_tile = tiles;
        each->first_own = own_tiles;
        tiles += count;
        own_tiles += each->owner == own ? count : 0;
    }
    axis->stripes[axis->count].first_tile = tiles;
    cutting made = {planner_keep(axis->planner, axis->stripes, axis->count + 1, sizeof(stripe)),
                    (int)axis->count, own, own_tiles};
    if (axis->shared)
        *axis->shared = made;
    return made;
}

/* The share of an axis that comes before its i-th owner. */
static double share_before(const axis_draft *axis, int i)
{
    bool has_all_ranks = axis->ranks > 1 && axis->ranks == axis->planner->options->rank_count;
    return has_all_ranks ? axis->planner->rank_bounds[i] : (double)i / axis->ranks;
}

static int64_t end_of_owner(const axis_draft *axis, int i)
{
    return llround(share_before(axis, i + 1) * (double)units_of(axis));
}

/* Cuts an axis without regard to the ranks. A part's middle decides its owner, and its device if
 * the axis has one, so that groups which are cut differently still agree. */
static void cut_evenly(axis_draft *axis, int64_t parts)
{
    int64_t units = units_of(axis), stripes = min_int(min_int(parts, units), MOST_EVEN_STRIPES);
    int owner = 0;
    bool deals_devices = axis->device > 0 && stripes > axis->ranks;
    for (int64_t i = 0; i < stripes; i++) {
        int64_t begin = units * i / stripes, end = units * (i + 1) / stripes;
        while (share_before(axis, owner + 1) * (double)stripes <= (double)i + 0.5)
            owner++;
        double before = share_before(axis, owner), share = share_before(axis, owner + 1) - before;
        if (deals_devices)
            axis->device = 1 + (int)((((double)i + 0.5) / (double)stripes - before) / share *
                                     axis->planner->division.widest->count);
        add_stripe(axis, end, divide_up(end - begin, divide_up(parts, stripes)),
                   owner * axis->stride);
    }
}

/* Gives each owner its share of an axis, in `parts` tiles if that is an average share. */
static void cut_by_owners(axis_draft *axis, int64_t parts)
{
    for (int i = 0; i < axis->ranks; i++) {
        double share = share_before(axis, i + 1) - share_before(axis, i);
        int64_t end = end_of_owner(axis, i), length = end - divide_up(axis->end, axis->unit);
        int64_t own_parts = max_int(llround(share * axis->ranks * (double)parts), 1);
        add_stripe(axis, end, divide_up(length, own_parts), i * axis->stride);
    }
}

/* Rows alone */

/* The length of each of about `parts` parts. The number of parts is rounded up to a multiple of
 * `multiple`, unless it is 1. It grows by up to half if that divides the rows evenly. */
static int64_t part_length(int64_t rows, double parts, int64_t multiple)
{
    int64_t count = (int64_t)fmin(fmax(parts, 1), (double)rows);
    count = count == 1 ? 1 : divide_up(count, multiple) * multiple;
    for (int64_t even = count; even <= count + count / 2; even += multiple)
        if (rows % even == 0)
            return rows / even;
    return divide_up(rows, count);
}

/* With more calls of each step than this, their overhead would count. */
static double most_calls(const fusion_group *group)
{
    double calls = group->work / (TINY_TIME * (double)group->step_count);
    return group->demands.least_part ? fmin(calls, round(1 / group->demands.least_part)) : calls;
}

/* With more blocks of rows than this, reading the weights again for each would count. */
static double most_passes(const planner *planner, const fusion_group *group)
{
    bool is_cached = group->demands.weight_bytes <= (double)planner->options->core_cache / 2;
    return is_cached ? INFINITY : 1 / group->demands.least_share;
}

static double column_task_count(const fusion_group *group, double work, double workers)
{
    /* A product of few rows waits for memory, whose speed varies, so it wants spare tasks. */
    double fewest = scheduled_has_few_rows(group->steps[0]) ? 2 : 1;
    double each = fmin(fmax(work / workers / COLUMN_GRAIN_TIME, fewest), COLUMN_TASKS_PER_WORKER);
    return fmin(workers * floor(each), 2 * work / GRAIN_TIME);
}

/* How many tasks so many workers want of a share of a group. */
static double task_count(const planner *planner, const fusion_group *group, double share,
                         double workers)
{
    double work = share * group->work;
    double tasks = group->columns ? column_task_count(group, work, workers)
                                  : fmin(fmin(work / GRAIN_TIME, TASKS_PER_WORKER * workers),
                                         share * most_passes(planner, group));
    tasks = fmax(tasks, fmin(workers, 2 * work / INLINE_TIME));
    tasks = fmax(fmin(tasks, share * most_calls(group)),
                 share * group->demands.largest_bytes / TILE_BYTES);
    return fmax(tasks, share * ranks_to_read_on(group->demands, planner->options));
}

/* The rows in a tile, if `rows` of the group's go to so many workers, in at most `most` tasks. */
static int64_t cores_tile_rows(const planner *planner, const fusion_group *group, int64_t rows,
                               int workers, int most)
{
    double share = (double)rows / (double)group->rows;
    double tasks = fmax(fmin(task_count(planner, group, share, workers), most),
                        fmin(share * group->demands.largest_bytes / TILE_BYTES, MOST_BLOCKS));
    return part_length(rows, tasks, tasks >= workers ? workers : 1);
}

/* The same for tasks with no home, which an accelerator may take too. */
static int64_t tile_rows(const planner *planner, const fusion_group *group, int64_t rows,
                         int workers)
{
    int64_t length = cores_tile_rows(planner, group, rows, workers, MOST_BLOCKS);
    int64_t count = divide_up(rows, length), wanted = map_devices_task_count(planner, group, count);
    length = wanted == count ? length : divide_up(rows, min_int(wanted, rows));
    return fit_tile(planner, group, (split){length, 1}, 1, 0).rows;
}

static int workers_of(const planner *planner, int rank)
{
    return profile_of_rank(planner->options, rank).workers;
}

/* The rows that are one of the plan's common parts. Where all groups are cut between those, a task
 * reads just one tile of the group before, and makes one call for each step. */
static int64_t rows_in_part(const planner *planner, const fusion_group *group)
{
    int64_t parts = planner->division.parts;
    return group->fields || group->rows % parts ? 1 : group->rows / parts;
}

/* Rounds a place along the rows to a multiple of `unit`, if that changes a share of `length`
 * little.
 */
static int64_t snapped(double place, int64_t unit, double length)
{
    int64_t whole = llround(place / (double)unit) * unit;
    return 16 * fabs((double)whole - place) <= length ? whole : llround(place);
}

static void add_device_rows(axis_draft *axis, const fusion_group *group, int64_t end, int rank,
                            int device)
{
    const planner *planner = axis->planner;
    int64_t rows = end - axis->end, unit = rows_in_part(planner, group);
    if (rows <= 0)
        return;
    int halvings = halvings_to_overlap(group, (double)rows / (double)group->rows,
                                       planner->division.ranks[rank].first);
    int64_t tile = fit_tile(planner, group, (split){rows, 1}, 1, halvings).rows;
    axis->device = device;
    add_stripe(axis, end, tile >= 2 * unit ? divide_up(tile, unit) * unit : tile, rank);
}

/* Divides a rank's rows, up to `end`, among its devices and its cores. */
static void cut_by_devices(axis_draft *axis, const fusion_group *group, int64_t end, int rank,
                           int lone_device)
{
    const planner *planner = axis->planner;
    const rank_division *own = &planner->division.ranks[rank];
    int64_t begin = axis->end, unit = rows_in_part(planner, group);
    double share = (double)((end - begin) * max_int(group->fields, 1)) / (double)group->rows;
    if (!planner->options->tile &&
        share * division_worth(&planner->division, group) < own->count + (own->cores_share > 0)) {
        add_device_rows(axis, group, end, rank, 1 + (lone_device - 1) % own->count);
        return;
    }
    double length = (1 - own->cores_share) * (double)(end - begin);
    for (int i = 1; i <= own->count; i++) {
        int64_t last = snapped((double)begin + own->bounds[i] * length, unit, length / own->count);
        add_device_rows(axis, group,
                        i < own->count || own->cores_share > 0 ? min_int(last, end) : end, rank, i);
    }
    int workers = workers_of(planner, rank);
    axis->device = ON_CORES;
    if (axis->end < end)
        add_stripe(axis, end,
                   cores_tile_rows(planner, group, end - axis->end, workers,
                                   CORES_TASKS_PER_WORKER * workers),
                   rank);
}

/* Adds tiles up to `end`. One that has several times the mean tile's work is cut by work. */
static void add_even_work(axis_draft *axis, const fusion_group *group, int64_t end, int64_t tile,
                          int rank)
{
    double mean = (double)tile / (double)group->rows;
    for (int64_t begin = axis->end; begin < end && group_has_outline(group); begin += tile) {
        extent rows = {begin, min_int(begin + tile, end)};
        double before = work_before_row(group, begin);
        double work = work_before_row(group, rows.end) - before;
        int64_t parts = (int64_t)(work / mean);
        if (parts < 2)
            continue;
        add_stripe(axis, begin, tile, rank);
        for (int64_t i = 1; i <= parts; i++)
            add_stripe(axis,
                       i < parts
                           ? row_after_work(group, rows, before + work * (double)i / (double)parts)
                           : rows.end,
                       tile, rank);
    }
    add_stripe(axis, end, tile, rank);
}

/* Cuts a rank's rows, up to `end`. It has as many in each of so many fields. */
static void cut_for_rank(axis_draft *axis, const fusion_group *group, int64_t end, int64_t fields,
                         int rank, int lone_device)
{
    const planner *planner = axis->planner;
    if (lone_device && planner->division.ranks[rank].count) {
        cut_by_devices(axis, group, end, rank, lone_device);
        return;
    }
    int64_t own = max_int(end - axis->end, 1);
    int64_t tile = tile_rows(planner, group, own * fields, workers_of(planner, rank));
    axis->device = ANY_DEVICE;
    add_even_work(axis, group, end, fields == 1 ? tile : divide_up(own, divide_up(own, tile)),
                  rank);
}

/* Gives each rank its share of the rows, or of each field's. */
static void cut_by_ranks(axis_draft *axis, const fusion_group *group, int lone_device)
{
    int64_t fields = max_int(group->fields, 1), rows = group->rows / fields;
    int64_t unit = lone_device ? rows_in_part(axis->planner, group) : 1;
    for (int64_t first = 0; first < group->rows; first += rows)
        for (int rank = 0; rank < axis->ranks; rank++) {
            int64_t end = snapped(share_before(axis, rank + 1) * (double)rows, unit,
                                  (double)rows / axis->ranks);
            cut_for_rank(axis, group, first + end, fields, rank, lone_device);
        }
}

/* Into how many tasks, on any ranks, a group is worth cutting. */
static double worth(const planner *planner, const fusion_group *group)
{
    double tasks = task_count(planner, group, 1, planner->options->workers);
    const division *division = &planner->division;
    if (!division_applies(division, group->kinds_anywhere))
        return tasks;
    return fmax(division->is_on_all_ranks ? 1 : tasks, division_worth(division, group));
}

static void cut_rows(axis_draft *axis, const fusion_group *group, int lone_device)
{
    const planner *planner = axis->planner;
    const weft_options *options = planner->options;
    int64_t rows = group->rows;
    int sole_rank = axis->sole_rank == EVERY_RANK ? 0 : axis->sole_rank;
    double tasks = worth(planner, group);
    axis->device = lone_device;
    if (options->is_reproducible) {
        split size = {part_length(rows, fmin(tasks, options->workers), 1), 1};
        int64_t tile = division_rules(&planner->division, group->kinds_anywhere)
                           ? fit_tile(planner, group, size, 1, 0).rows
                           : tile_rows(planner, group, rows, options->workers);
        cut_evenly(axis, divide_up(rows, options->tile ? min_int(tile, options->tile) : tile));
    } else if (sole_rank != ANY_RANK) {
        cut_for_rank(axis, group, rows, 1, sole_rank, lone_device);
    } else if (axis->ranks > 1 && tasks < axis->ranks && !options->tile && !group->fields) {
        int64_t most = fit_tile(planner, group, (split){rows, 1}, 1, 0).rows;
        cut_evenly(axis, max_int((int64_t)tasks, divide_up(rows, most)));
    } else {
        cut_by_ranks(axis, group, lone_device);
    }
}

/* Rows and columns */

/* A product, or a rank's part of one. The times are those of fetching each operand whole. */
typedef struct product_cost {
    split size; /* in units */
    double work, left_time, right_time;
    double matrices; /* in the right operand, each of which only some rows read */
} product_cost;

static product_cost cost_of(const axis_draft *rows, const axis_draft *columns,
                            const fusion_group *group, double bytes_per_nanosecond)
{
    const operand *operands = group->steps[0]->step.operands, *right = &operands[2];
    /* Weights never travel: a rank reads them from its own memory. */
    double right_rate = group->steps[0]->buffers[2]->constant
                            ? fmax(bytes_per_nanosecond, nominal_core.memory_bytes)
                            : bytes_per_nanosecond;
    return (product_cost){{units_of(rows), units_of(columns)},
                          group->work,
                          operand_bytes(&operands[1]) / bytes_per_nanosecond,
                          operand_bytes(right) / right_rate,
                          (double)shape_span(&right->shape, 0, right->follows)};
}

/* The largest of the parts that a split makes. */
static product_cost largest_part(product_cost whole, split split)
{
    struct split size = {divide_up(whole.size.rows, split.rows),
                         divide_up(whole.size.columns, split.columns)};
    double row_share = (double)size.rows / (double)whole.size.rows;
    double column_share = (double)size.columns / (double)whole.size.columns;
    double matrices = fmax(whole.matrices * row_share, 1);
    return (product_cost){size, whole.work * row_share * column_share, whole.left_time * row_share,
                          whole.right_time * column_share * matrices / whole.matrices, matrices};
}

/* The split into `parts`, or nearly so unless `is_exact`, whose largest part takes the least. */
static split best_split(product_cost whole, int64_t parts, bool is_exact)
{
    split best = {parts, 1};
    double best_time = INFINITY;
    for (int64_t rows = parts; rows > 0; rows--) {
        split split = {rows, parts / rows};
        product_cost part = largest_part(whole, split);
        double time = part.work + part.left_time + part.right_time;
        if (time < best_time && (!is_exact || parts % rows == 0)) {
            best = split;
            best_time = time;
        }
    }
    return best;
}

static void arrange_ranks(axis_draft *rows, axis_draft *columns, split ranks)
{
    rows->stride = 1;
    rows->ranks = columns->stride = (int)ranks.rows;
    columns->ranks = (int)ranks.columns;
}

static split ranks_for_product(const axis_draft *rows, const axis_draft *columns,
                               const fusion_group *group)
{
    const planner *planner = rows->planner;
    int64_t count = planner->options->rank_count;
    if (scheduled_is_sharded(planner->graph, group->steps[0]))
        return (split){1, count};
    product_cost cost = cost_of(rows, columns, group, LINK_BYTES_PER_NANOSECOND);
    cost.work /= workers_of(planner, 0);
    split best = best_split(cost, count, true);
    /* Only along one axis can each rank have a share of its own. */
    if (planner->has_unequal_ranks)
        return best.rows >= best.columns ? (split){count, 1} : (split){1, count};
    return best;
}

/* Gives each owner its share of an axis, in equal parts for `count` of its devices. Those are
 * `stride` apart, from `first` on. */
static void cut_by_owners_and_devices(axis_draft *axis, int64_t count, int first, int64_t stride,
                                      int64_t tile)
{
    for (int i = 0; i < axis->ranks; i++) {
        int64_t begin = divide_up(axis->end, axis->unit), length = end_of_owner(axis, i) - begin;
        for (int64_t j = 0; j < count; j++) {
            axis->device = first + (int)(j * stride);
            add_stripe(axis, begin + length * (j + 1) / count, tile, i * axis->stride);
        }
    }
}

/* Divides each rank's `part` among p x q of its devices, so that each needs the least. */
static void cut_product_by_devices(axis_draft *rows, axis_draft *columns, const fusion_group *group,
                                   split part, int lone_device)
{
    const planner *planner = rows->planner;
    const division *division = &planner->division;
    int64_t count = division->widest->count;
    if (!planner->options->tile && division_worth(division, group) < division->place_count)
        count = 1;
    split best = {count, 1}, size = part;
    double least = INFINITY;
    for (int64_t high = count; high > 0; high--) {
        split own = {divide_up(part.rows, high), divide_up(part.columns, count / high)};
        double bytes = tile_footprint(planner, group, own, columns->unit).total;
        if (count % high == 0 && bytes < least) {
            best = (split){high, count / high};
            size = own;
            least = bytes;
        }
    }
    double share = 1.0 / (double)(count * planner->options->rank_count);
    split tile = fit_tile(planner, group, size, columns->unit,
                          halvings_to_overlap(group, share, division->widest->first));
    cut_by_owners_and_devices(rows, best.rows, count > 1 ? 1 : lone_device, best.columns,
                              tile.rows);
    cut_by_owners_and_devices(columns, best.columns, 0, 1, tile.columns);
}

/* A multiple of COLUMN_MULTIPLE suits the kernels, unless so many are too large for a device. */
static int64_t column_unit(const axis_draft *columns, const fusion_group *group, int64_t shards)
{
    const planner *planner = columns->planner;
    if (columns->unit > 1 || planner->options->tile || columns->length < shards * COLUMN_MULTIPLE)
        return columns->unit;
    bool fits = group->kinds_anywhere == KIND_BIT(DEVICE_CPU) ||
                footprint_is_within(tile_footprint(planner, group, (split){1, 1}, COLUMN_MULTIPLE),
                                    planner->division.aim);
    return fits ? COLUMN_MULTIPLE : 1;
}

static void cut_product(axis_draft *rows, axis_draft *columns, const fusion_group *group,
                        int lone_device)
{
    const planner *planner = rows->planner;
    const weft_options *options = planner->options;
    int64_t shards =
        scheduled_is_sharded(planner->graph, group->steps[0]) ? planner->graph->settings.shards : 1;
    columns->unit = column_unit(columns, group, shards);
    split ranks = ranks_for_product(rows, columns, group);
    arrange_ranks(rows, columns, ranks);
    product_cost cost = cost_of(rows, columns, group, nominal_core.memory_bytes);
    if (lone_device && planner->division.is_on_all_ranks && !options->is_reproducible) {
        cut_product_by_devices(rows, columns, group, largest_part(cost, ranks).size, lone_device);
        return;
    }
    double tasks = task_count(planner, group, 1, options->workers);
    bool is_even = options->is_reproducible || (tasks < options->rank_count && shards == 1);
    double share = is_even ? 1 : 1.0 / options->rank_count;
    int64_t workers = max_int(llround(share * options->workers), 1);
    int64_t count = max_int((int64_t)task_count(planner, group, share, (double)workers), 1);
    count = count > workers ? divide_up(count, workers) * workers : count;
    count = map_devices_task_count(planner, group, count);
    split tiles = !is_even     ? best_split(largest_part(cost, ranks), count, false)
                  : shards > 1 ? (split){divide_up(count, shards), shards}
                               : best_split(cost, count, false);
    product_cost part = is_even ? cost : largest_part(cost, ranks);
    split size = largest_part(part, tiles).size;
    split fitting = fit_tile(planner, group, size, columns->unit, 0);
    tiles.rows *= divide_up(size.rows, fitting.rows);
    tiles.columns *= divide_up(size.columns, fitting.columns);
    rows->device = planner->division.is_on_all_ranks ? lone_device : ANY_DEVICE;
    (is_even ? cut_evenly : cut_by_owners)(rows, tiles.rows);
    (is_even ? cut_evenly : cut_by_owners)(columns, tiles.columns);
}

/* Block-cyclic grids */

/* The devices that each rank has along an axis. They are `stride` apart, from `first` on. */
typedef struct axis_devices {
    int count, first, stride;
} axis_devices;

/* Returns whether an equal cutting has been begun before, and links the axis to that one. */
static bool share_cutting(axis_draft *axis, int64_t first, int64_t tile, int64_t run,
                          axis_devices devices)
{
    planner *planner = axis->planner;
    int64_t period = tile * run * axis->ranks * devices.count;
    int64_t words[] = {axis->length, axis->unit, axis->ranks,   axis->stride,  first % period,
                       tile,         run,        devices.count, devices.first, devices.stride};
    digest key = digest_of(words, sizeof words);
    axis->shared = table_get(&planner->cuttings, key);
    if (axis->shared)
        return true;
    axis->shared = graph_alloc(planner->graph, 1, sizeof(cutting));
    graph_require(planner->graph, table_put(&planner->cuttings, key, axis->shared));
    return false;
}

/* Such a cutting has a stripe for each tile, and a tile algorithm asks for each one many times. So
 * it is shared, where it is for all ranks. */
static void cut_cyclically(axis_draft *axis, bool is_for_all, int64_t first, int64_t tile,
                           int64_t run, axis_devices devices)
{
    if (is_for_all && share_cutting(axis, first, tile, run, devices))
        return;
    for (int64_t i = first / tile; axis->end < axis->length; i++) {
        int place = (int)(i / run % ((int64_t)axis->ranks * devices.count));
        axis->device = devices.first + place % devices.count * devices.stride;
        add_stripe(axis, (i + 1) * tile - first, tile, place / devices.count * axis->stride);
    }
}

static void cut_cyclic(axis_draft *rows, axis_draft *columns, const fusion_group *group, grid *grid)
{
    const scheduled_step *first = group->steps[0];
    cyclic_layout layout = first->cyclic;
    /* A row of the group may be several of the node's, as in a batch of matrices. */
    int64_t height = max_int(
        shape_count(&first->step.operands[0].shape) / first->cyclic_columns / group->rows, 1);
    int count = rows->planner->options->rank_count, high = rank_grid_rows(layout.ranks, count);
    /* Ranks count along the rows, so a grid of one row keeps a tile in its column of any other. */
    rows->ranks = high;
    rows->stride = columns->ranks = count / high;
    const division *division = &rows->planner->division;
    bool has_homes = division_rules(division, group->kinds_anywhere);
    /* A step on the CPU keeps to the ranks of the devices' grid. */
    int devices = division->is_on_all_ranks ? division->widest->count : 1;
    int devices_high = rank_grid_rows(layout.ranks, devices), wide = devices / devices_high;
    bool is_for_all = rows->sole_rank == ANY_RANK;
    cut_cyclically(rows, is_for_all, layout.first_row / height,
                   max_int(layout.tile_rows / height, 1), max_int(layout.run, 1),
                   (axis_devices){devices_high, has_homes, has_homes ? wide : 0});
    cut_cyclically(columns, is_for_all, layout.first_column, layout.tile_columns, 1,
                   (axis_devices){wide, 0, has_homes});
    grid->is_lower = layout.is_lower && group->columns && group->rows > 1 && height == 1;
    grid->diagonal = layout.first_row - layout.first_column;
}

/* Random grids, for tests */

enum { MOST_RANDOM_STRIPES = 4, MOST_RANDOM_TILES = 3 };

/* The devices are drawn from `lowest` to `highest`. */
static void cut_randomly(axis_draft *axis, size_t *draws, int lowest, int highest)
{
    const planner *planner = axis->planner;
    int64_t units = units_of(axis);
    for (int64_t left = 1 + planner_draw(planner, ++*draws, MOST_RANDOM_STRIPES), begin = 0;
         begin < units; left--) {
        int64_t length = units - begin;
        length = left == 1 ? length : 1 + planner_draw(planner, ++*draws, length);
        int64_t tiles = 1 + planner_draw(planner, ++*draws, MOST_RANDOM_TILES);
        int owner = (int)planner_draw(planner, ++*draws, axis->ranks);
        if (highest)
            axis->device = lowest + (int)planner_draw(planner, ++*draws, highest + 1 - lowest);
        add_stripe(axis, begin += length, divide_up(length, tiles), owner * axis->stride);
    }
}

static void cut_at_random(axis_draft *rows, axis_draft *columns, const fusion_group *group)
{
    size_t draws = (group->steps[0]->index + 1) << 32;
    int count = rows->planner->options->rank_count;
    int64_t across = group->columns ? 1 + planner_draw(rows->planner, draws, count) : 1;
    across = count % across ? 1 : across;
    arrange_ranks(rows, columns, (split){count / across, across});
    const division *division = &rows->planner->division;
    int devices = division_applies(division, group->kinds_anywhere) ? division->widest->count : 0;
    cut_randomly(rows, &draws, ON_CORES, devices);
    cut_randomly(columns, &draws, 0, devices);
}

/* The whole */

void tiler_start(planner *planner)
{
    int count = planner->options->rank_count;
    double *bounds = graph_alloc(planner->graph, (size_t)count + 1, sizeof(double));
    for (int rank = 0; rank < count; rank++) {
        double speed = map_devices_rank_speed(planner->options, rank);
        bounds[rank + 1] = bounds[rank] + speed;
        planner->has_unequal_ranks |= speed != bounds[1];
    }
    for (int rank = 1; rank <= count; rank++)
        bounds[rank] /= bounds[count];
    planner->rank_bounds = bounds;
}

bool tiler_leaves_whole(const planner *planner, const fusion_group *group)
{
    const weft_options *options = planner->options;
    if (options->grid_seed || group->steps[0]->cyclic.tile_rows ||
        (group->columns && scheduled_is_sharded(planner->graph, group->steps[0])))
        return false;
    if (group->rows == 1 && !group->columns)
        return true;
    return worth(planner, group) < 2 &&
           (!options->tile || max_int(group->rows, group->columns) <= options->tile);
}

static axis_draft rows_of_group(planner *planner, const fusion_group *group, int sole_rank)
{
    return (axis_draft){planner, group->rows, 1, planner->options->rank_count, 1, sole_rank};
}

grid tiler_cut_rows(planner *planner, const fusion_group *group, int64_t tile_rows)
{
    axis_draft rows = rows_of_group(planner, group, planner->options->rank);
    add_stripe(&rows, group->rows, tile_rows, 0);
    return (grid){finish_axis(&rows), uncut};
}

grid tiler_cut(planner *planner, const fusion_group *group, int sole_rank, int lone_device)
{
    const scheduled_step *first = group->steps[0];
    axis_draft rows = rows_of_group(planner, group, sole_rank);
    axis_draft columns = {planner, max_int(group->columns, 1), 1, 1, 1, ANY_RANK};
    grid grid = {0};
    if (group->columns)
        step_can_have_columns(&first->step, &columns.unit);
    if (first->cyclic.tile_rows) {
        cut_cyclic(&rows, &columns, group, &grid);
    } else if (planner->options->grid_seed) {
        cut_at_random(&rows, &columns, group);
    } else if (group->columns) {
        cut_product(&rows, &columns, group, lone_device);
    } else {
        cut_rows(&rows, group, sole_rank == EVERY_RANK ? ANY_DEVICE : lone_device);
        return (struct grid){finish_axis(&rows), uncut};
    }
    if (sole_rank != ANY_RANK) {
        arrange_ranks(&rows, &columns, (split){planner->options->rank_count, 1});
        for (size_t i = 0; i < columns.count; i++)
            columns.stripes[i].owner = 0;
    }
    grid.rows = finish_axis(&rows);
    grid.columns = finish_axis(&columns);
    return grid;
}

int64_t tiler_block_rows(const planner *planner, const fusion_group *group, cell cell)
{
    int64_t rows = min_int(cell.row.stripe->tile, group->rows);
    /* The tiles of a reproducible plan are the same on any ranks, but its stripes are not. */
    if (planner->options->is_reproducible)
        rows = extent_length(cell.row.range);
    if (group->steps[0]->cyclic.tile_rows && group->load.product_flops > 0)
        return part_length(rows, ceil((double)rows / UPDATE_BLOCK_ROWS), 1);
    double column_share =
        (double)extent_length(cell.column.range) / (double)max_int(group->columns, 1);
    double cache = (double)planner->options->core_cache / 2;
    double blocks = fmin(column_share * fmin((double)group->live_bytes / cache, most_calls(group)),
                         most_passes(planner, group));
    int ranks = planner->options->is_reproducible ? 1 : planner->options->rank_count;
    blocks = fmin(blocks, (double)MOST_BLOCKS * ranks);
    return part_length(rows, round(blocks * (double)rows / (double)group->rows), 1);
}
