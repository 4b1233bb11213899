#include "sched/plan/groups.h"

#include <math.h>

#include "graph/passes/split.h"
#include "sched/plan/tiling.h"

enum {
    MOST_STEPS = 1024, /* in a group */
    MOST_BLOCKS = 1 << 14,
    TASKS_PER_WORKER = 8,
    SMALL_VALUE_RATIO = 16,
    BLOCK_BYTES = 4 << 20, /* of one buffer in a block, where weights ask for large blocks */
    TILE_BYTES = 32 << 20, /* of one buffer in a tile */
    LEAN_BYTES = 256 << 10 /* replaces BLOCK_BYTES and TILE_BYTES in a lean plan */
};

/* The share of a product's time that reading its weights again may take. */
static const double weights_share = 0.08;

static int64_t common_divisor(int64_t a, int64_t b)
{
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Whether a product's input and result are tiny beside the group's largest value, as in a
 * squeeze-and-excitation gate. */
static bool is_on_small_values(demands demands, const scheduled_step *scheduled)
{
    size_t bytes = buffer_bytes(scheduled->buffers[0]) + buffer_bytes(scheduled->buffers[1]);
    return SMALL_VALUE_RATIO * (double)bytes < demands.largest_bytes;
}

static demands add_demands(demands demands, const scheduled_step *scheduled)
{
    demands.largest_bytes =
        fmax(demands.largest_bytes, (double)buffer_bytes(scheduled->buffers[0]));
    if (step_is_product(&scheduled->step) && !scheduled->step.operands[2].follows) {
        double bytes = operand_bytes(&scheduled->step.operands[2]);
        double share = bytes / nominal_core.memory_bytes / (weights_share * scheduled->work);
        /* Such a product's weights matter only where they outweigh a block's values. */
        if (is_on_small_values(demands, scheduled))
            share = fmin(share, bytes / (2 * demands.largest_bytes));
        demands.weight_bytes += bytes;
        demands.least_share = fmax(demands.least_share, fmin(share, 1));
    }
    return demands;
}

/* A slab is a part of a product of few rows, which graph/passes/split.h has cut by columns so that
 * its weights are read once. It is not cut again. */
static bool is_slab(const scheduled_step *scheduled)
{
    const operand *right = &scheduled->step.operands[2];
    return scheduled->step.primitive == PRIMITIVE_MATMUL && tiling_rows(scheduled) <= FEW_ROWS &&
           !right->follows && right->shape.dims[0] * right->shape.dims[1] >= SLAB_ELEMENTS / 2;
}

double scheduled_work(const scheduled_step *scheduled)
{
    load load = step_load(&scheduled->step);
    /* A slab reads its weights once, so they are never in cache. */
    if (is_slab(scheduled))
        load.uncached_bytes = operand_bytes(&scheduled->step.operands[2]);
    return load_work(load);
}

/* The parts that a step could be cut into, if it were a group on its own. */
static int64_t own_rows(const scheduled_step *scheduled, const weft_options *options)
{
    if (options->tile)
        return scheduled->is_tile && scheduled->leading <= options->tile ? 1 : scheduled->leading;
    return scheduled->is_tile || is_slab(scheduled) ? 1 : tiling_rows(scheduled);
}

/* A large concat whose parts lie end to end. On its own it copies nothing, and can stay spread over
 * the ranks: see place_parts in sched/plan/plan.c, and cut_join in sched/plan/map_ranks.c. */
static bool is_join(const scheduled_step *scheduled)
{
    return scheduled->step.primitive == PRIMITIVE_CONCAT && !scheduled->step.outer &&
           scheduled->work > GRAIN_TIME;
}

/* A part of a convolution, or a step that gathers for one: see sched/plan/split_channels.h. */
static bool is_part(const scheduled_step *scheduled)
{
    return scheduled->is_tile && scheduled->step.primitive != PRIMITIVE_MATMUL;
}

/* Whether a step gathers an operand for just one part of a convolution. That part is then the next
 * step, or the one after the copy of its residual. */
static bool gathers_for_one_part(const scheduled_step *scheduled)
{
    const buffer *result = scheduled->buffers[0];
    return !step_is_product(&scheduled->step) && !result->is_output &&
           result->last_step <= scheduled->index + 2;
}

/* Whether a long step had better have a task of its own: others that read the group's results
 * would wait for it, and a tile algorithm's sum would wait as a whole for its latest term. */
static bool would_delay(const fusion_group *group, const scheduled_step *scheduled)
{
    if (scheduled->work < GRAIN_TIME)
        return false;
    bool delays = scheduled->is_tile && group->work >= GRAIN_TIME;
    for (size_t i = 0; i < group->step_count; i++)
        delays |= group->steps[i]->buffers[0]->last_step > scheduled->index;
    return delays;
}

/* Decides whether a step joins the group before it. Returns the rows of both together, or 0. */
static int64_t rows_with(const fusion_group *group, const scheduled_step *scheduled,
                         const weft_options *options)
{
    /* A part shares its task with nothing that others read, or they would wait for it. */
    const scheduled_step *last = group->steps[group->step_count - 1];
    if (is_part(last) || is_part(scheduled))
        return is_part(last) && is_part(scheduled) && gathers_for_one_part(last) ? 1 : 0;
    if (is_join(last) || is_join(scheduled))
        return 0;
    int64_t own = own_rows(scheduled, options);
    int64_t rows = common_divisor(group->rows, own);
    bool is_connected = false;
    for (int i = 1; i < scheduled->step.operand_count; i++) {
        const scheduled_step *writer = scheduled->buffers[i]->writer;
        if (writer && writer->index >= group->steps[0]->index) {
            is_connected = true;
            rows = common_divisor(rows, tiling_alignment(scheduled, i));
        }
    }
    bool loses_nothing = rows == group->rows && rows == own;
    if (group->step_count == MOST_STEPS || (options->tile && scheduled->is_tile))
        return 0;
    if (options->tile)
        return loses_nothing && (rows > 1 || !would_delay(group, scheduled)) ? rows : 0;

    double work = group->work + scheduled->work;
    bool all_tiny =
        scheduled->work < TINY_TIME && group->work < TINY_TIME * (double)group->step_count;
    if (work < INLINE_TIME || (all_tiny && (is_connected || work < GRAIN_TIME)))
        return rows;
    bool keeps_workers_busy = rows % options->workers == 0 || rows >= 4 * (int64_t)options->workers;
    if (!keeps_workers_busy && (!loses_nothing || !is_connected || would_delay(group, scheduled)))
        return 0;
    demands demands = add_demands(group->demands, scheduled);
    /* Ranks must agree on their groups, and only some may be short of memory. */
    bool is_lean = options->is_lean && options->rank_count == 1 && !options->is_reproducible;
    double row_bytes = demands.largest_bytes / (double)rows;
    bool rows_too_large = !loses_nothing && row_bytes > (is_lean ? LEAN_BYTES : TILE_BYTES);
    bool blocks_too_large = demands.least_share * demands.largest_bytes >
                            fmax(is_lean ? LEAN_BYTES : BLOCK_BYTES, row_bytes);
    return rows_too_large || blocks_too_large ? 0 : rows;
}

/* Gives a matrix tile's placement to the steps that lead to it, such as the sum of its updates. */
static void spread_placements(const step_list *list)
{
    for (size_t j = list->count; j-- > 0;) {
        const scheduled_step *reader = list->steps[j];
        for (int i = 1; i < reader->step.operand_count && reader->placement.column; i++) {
            const buffer *source = reader->buffers[i];
            if (source->writer && !source->writer->placement.row && source->last_step == j &&
                buffer_bytes(source) <= buffer_bytes(reader->buffers[0]))
                source->writer->placement = reader->placement;
        }
    }
}

/* Whether steps with these placements may share a group. A step with none may join a matrix tile.
 * A placement with no column is meant to have a rank to itself, so it must be matched exactly. */
static bool placements_agree(placement a, placement b)
{
    bool is_listed = (a.row && !a.column) || (b.row && !b.column);
    return (!is_listed && !(a.row && b.row)) || (a.row == b.row && a.column == b.column);
}

fusion_group *groups_choose(graph *graph, step_list *list, const weft_options *options,
                            size_t *count)
{
    fusion_group *groups = graph_alloc(graph, list->count, sizeof *groups);
    fusion_group *current = NULL;
    placement placement = {0}; /* of the current group */
    *count = 0;
    spread_placements(list);
    for (size_t i = 0; i < list->count; i++) {
        const scheduled_step *scheduled = list->steps[i];
        bool may_join = current && scheduled->kinds == current->steps[0]->kinds &&
                        i != list->calibration_count &&
                        placements_agree(scheduled->placement, placement);
        int64_t rows = may_join ? rows_with(current, scheduled, options) : 0;
        if (!rows) {
            current = &groups[(*count)++];
            current->steps = &list->steps[i];
        }
        placement = rows && !scheduled->placement.row ? placement : scheduled->placement;
        current->rows = rows ? rows : own_rows(scheduled, options);
        current->step_count++;
        current->work += scheduled->work;
        current->load = load_add(current->load, step_load(&scheduled->step));
        current->demands = add_demands(current->demands, scheduled);
    }
    return groups;
}

/* The rows in each of about `parts` parts. The number of parts is rounded up to a multiple of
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

void group_size(fusion_group *group, size_t live_bytes, const weft_options *options)
{
    demands demands = group->demands;
    double cache = (double)options->core_cache / 2;
    double workers = options->workers;
    double most_calls = group->work / (TINY_TIME * (double)group->step_count);
    double most_passes = demands.weight_bytes > cache ? 1 / demands.least_share : INFINITY;

    double tasks = fmin(fmin(group->work / GRAIN_TIME, TASKS_PER_WORKER * workers), most_passes);
    tasks = fmax(tasks, fmin(workers, 2 * group->work / INLINE_TIME));
    tasks = fmax(fmin(tasks, most_calls), demands.largest_bytes / TILE_BYTES);
    group->tile_rows =
        part_length(group->rows, fmin(tasks, MOST_BLOCKS), tasks >= workers ? options->workers : 1);
    if (options->tile)
        group->tile_rows = min_int(group->tile_rows, options->tile);

    double blocks =
        fmin(fmin((double)live_bytes / cache, most_passes), fmin(most_calls, MOST_BLOCKS));
    double tile_share = (double)group->tile_rows / (double)group->rows;
    group->block_rows = part_length(group->tile_rows, round(blocks * tile_share), 1);
}
