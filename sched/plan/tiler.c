#include "sched/plan/tiler.h"

#include <math.h>

#include "sched/layout/narrow.h"
#include "sched/machine/profile.h"
#include "sched/plan/axes.h"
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
    stripe *stripes;
    size_t count, capacity;
    int64_t end; /* of the stripes so far */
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
                    .owner = sole_rank == ANY_RANK ? owner : sole_rank};
    if (options->tile)
        added.tile = min_int(added.tile, options->tile * axis->unit);
    axis->end = min_int(end * axis->unit, axis->length);
    const stripe *last = axis->count ? &axis->stripes[axis->count - 1] : NULL;
    bool continues = last && last->owner == added.owner && last->tile == added.tile &&
                     (added.begin - last->begin) % last->tile == 0;
    if (continues || added.begin == axis->end)
        return;
    graph_reserve(axis->planner->graph, &axis->stripes, &axis->capacity, axis->count + 1,
                  sizeof(stripe));
    axis->stripes[axis->count++] = added;
}

static cutting finish_axis(axis_draft *axis)
{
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
    return (cutting){planner_keep(axis->planner, axis->stripes, axis->count + 1, sizeof(stripe)),
                     (int)axis->count, own, own_tiles};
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

/* Cuts an axis without regard to the ranks. A part's middle decides its owner, so that groups which
 * are cut differently still agree. */
static void cut_evenly(axis_draft *axis, int64_t parts)
{
    int64_t units = units_of(axis), stripes = min_int(min_int(parts, units), MOST_EVEN_STRIPES);
    int owner = 0;
    for (int64_t i = 0; i < stripes; i++) {
        int64_t begin = units * i / stripes, end = units * (i + 1) / stripes;
        while (share_before(axis, owner + 1) * (double)stripes <= (double)i + 0.5)
            owner++;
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

/* The rows in a tile, if `rows` of the group's go to so many workers and to a rank's devices. */
static int64_t tile_rows(const planner *planner, const fusion_group *group, int64_t rows,
                         int workers, int rank)
{
    double share = (double)rows / (double)group->rows;
    double tasks = fmin(task_count(planner, group, share, workers), MOST_BLOCKS);
    int64_t length = part_length(rows, tasks, tasks >= workers ? workers : 1);
    int64_t count = divide_up(rows, length);
    int64_t wanted = map_devices_task_count(planner, group, share, count, rank);
    return wanted == count ? length : divide_up(rows, min_int(wanted, rows));
}

static int workers_of(const planner *planner, int rank)
{
    return profile_of_rank(planner->options, rank).workers;
}

/* Gives each rank its share of the rows, or of each field's, in tiles for its own workers. */
static void cut_by_ranks(axis_draft *axis, const fusion_group *group)
{
    const planner *planner = axis->planner;
    int64_t fields = max_int(group->fields, 1), rows = group->rows / fields;
    for (int64_t first = 0; first < group->rows; first += rows)
        for (int rank = 0; rank < axis->ranks; rank++) {
            int64_t end = first + llround(share_before(axis, rank + 1) * (double)rows);
            int64_t own = max_int(end - axis->end, 1);
            int64_t tile = tile_rows(planner, group, own * fields, workers_of(planner, rank), rank);
            add_stripe(axis, end, fields == 1 ? tile : divide_up(own, divide_up(own, tile)), rank);
        }
}

static void cut_rows(axis_draft *axis, const fusion_group *group)
{
    const planner *planner = axis->planner;
    const weft_options *options = planner->options;
    int64_t rows = group->rows;
    int sole_rank = axis->ranks == 1 || axis->sole_rank == EVERY_RANK ? 0 : axis->sole_rank;
    double tasks = task_count(planner, group, 1, options->workers);
    if (options->is_reproducible) {
        int64_t tile = tile_rows(planner, group, rows, options->workers, 0);
        cut_evenly(axis, divide_up(rows, options->tile ? min_int(tile, options->tile) : tile));
    } else if (sole_rank != ANY_RANK) {
        add_stripe(axis, rows,
                   tile_rows(planner, group, rows, workers_of(planner, sole_rank), sole_rank), 0);
    } else if (tasks < axis->ranks && !options->tile && !group->fields) {
        cut_evenly(axis, max_int((int64_t)tasks, 1));
    } else {
        cut_by_ranks(axis, group);
    }
}

/* Rows and columns */

typedef struct split {
    int64_t rows, columns;
} split;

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

static void cut_product(axis_draft *rows, axis_draft *columns, const fusion_group *group)
{
    const planner *planner = rows->planner;
    const weft_options *options = planner->options;
    int64_t shards =
        scheduled_is_sharded(planner->graph, group->steps[0]) ? planner->graph->settings.shards : 1;
    if (columns->unit == 1 && !options->tile && columns->length >= shards * COLUMN_MULTIPLE)
        columns->unit = COLUMN_MULTIPLE;
    split ranks = ranks_for_product(rows, columns, group);
    arrange_ranks(rows, columns, ranks);
    product_cost cost = cost_of(rows, columns, group, nominal_core.memory_bytes);
    double tasks = task_count(planner, group, 1, options->workers);
    bool is_even = options->is_reproducible || (tasks < options->rank_count && shards == 1);
    double share = is_even ? 1 : 1.0 / options->rank_count;
    int64_t workers = max_int(llround(share * options->workers), 1);
    int64_t count = max_int((int64_t)task_count(planner, group, share, (double)workers), 1);
    count = count > workers ? divide_up(count, workers) * workers : count;
    count = map_devices_task_count(planner, group, share, count, 0);
    split tiles = !is_even     ? best_split(largest_part(cost, ranks), count, false)
                  : shards > 1 ? (split){divide_up(count, shards), shards}
                               : best_split(cost, count, false);
    (is_even ? cut_evenly : cut_by_owners)(rows, tiles.rows);
    (is_even ? cut_evenly : cut_by_owners)(columns, tiles.columns);
}

/* Block-cyclic grids */

static void cut_cyclically(axis_draft *axis, int64_t first, int64_t tile, int64_t run)
{
    for (int64_t i = first / tile; axis->end < axis->length; i++)
        add_stripe(axis, (i + 1) * tile - first, tile, (int)(i / run % axis->ranks) * axis->stride);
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
    cut_cyclically(rows, layout.first_row / height, max_int(layout.tile_rows / height, 1),
                   max_int(layout.run, 1));
    cut_cyclically(columns, layout.first_column, layout.tile_columns, 1);
    grid->is_lower = layout.is_lower && group->columns && group->rows > 1 && height == 1;
    grid->diagonal = layout.first_row - layout.first_column;
}

/* Random grids, for tests */

enum { MOST_RANDOM_STRIPES = 4, MOST_RANDOM_TILES = 3 };

static void cut_randomly(axis_draft *axis, size_t *draws)
{
    const planner *planner = axis->planner;
    int64_t units = units_of(axis);
    for (int64_t left = 1 + planner_draw(planner, ++*draws, MOST_RANDOM_STRIPES), begin = 0;
         begin < units; left--) {
        int64_t length = units - begin;
        length = left == 1 ? length : 1 + planner_draw(planner, ++*draws, length);
        int64_t tiles = 1 + planner_draw(planner, ++*draws, MOST_RANDOM_TILES);
        int owner = (int)planner_draw(planner, ++*draws, axis->ranks);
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
    cut_randomly(rows, &draws);
    cut_randomly(columns, &draws);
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
    return task_count(planner, group, 1, options->workers) < 2 &&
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

grid tiler_cut(planner *planner, const fusion_group *group, int sole_rank)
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
        cut_product(&rows, &columns, group);
    } else {
        cut_rows(&rows, group);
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
