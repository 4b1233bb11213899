#include "sched/plan/map_ranks.h"

#include <math.h>

#include "sched/plan/tiler.h"

/* Expected times, by which groups of one task are placed. */
typedef struct rank_mapper {
    double *free_times;  /* by rank, for its groups of one task */
    double spread_time;  /* when the groups that all ranks share have ended */
    double *ready_times; /* by step */
} rank_mapper;

void map_ranks_start(planner *planner, const step_list *list)
{
    int count = planner->options->rank_count;
    tiler_start(planner);
    if (count < 2)
        return;
    rank_mapper *mapper = planner->rank_mapper = graph_alloc(planner->graph, 1, sizeof *mapper);
    mapper->free_times = graph_alloc(planner->graph, (size_t)count, sizeof(double));
    mapper->ready_times = graph_alloc(planner->graph, list->count, sizeof(double));
}

/* Finds the tile that has the first element of an operand, unless every rank has that. */
static bool find_source(const scheduled_step *scheduled, int index, cell *found)
{
    const buffer *source = scheduled->buffers[index];
    if (!source->port || source->group->is_everywhere || source->is_replicated)
        return false;
    tiling tiling = port_tiling(source->group, source->port);
    int64_t byte = scheduled->offsets[index] * (int64_t)weft_dtype_size(source->dtype);
    tile_walk walk = {&tiling, box_of_bytes(byte, byte + 1)};
    bool exists = tile_walk_next(&walk);
    *found = walk.cell;
    return exists;
}

static int source_rank(const scheduled_step *scheduled, int index)
{
    cell source;
    return find_source(scheduled, index, &source) ? cell_owner(source) : EVERY_RANK;
}

/* The device for a group that is not worth dividing: the one that has its largest operand. Groups
 * that follow no other are dealt in turn, so that independent chains run side by side. */
static int lone_device(planner *planner, const fusion_group *group)
{
    if (!division_applies(&planner->division, group->kinds_anywhere))
        return ANY_DEVICE;
    int nearest = ANY_DEVICE;
    double most_bytes = 0;
    for (size_t j = 0; j < group->step_count; j++)
        for (int i = 1; i < group->steps[j]->step.operand_count; i++) {
            double bytes = operand_bytes(&group->steps[j]->step.operands[i]);
            cell source;
            if (bytes > most_bytes && find_source(group->steps[j], i, &source) &&
                cell_device(source) > 0) {
                nearest = cell_device(source);
                most_bytes = bytes;
            }
        }
    if (nearest || group->work < GRAIN_TIME || !tiler_leaves_whole(planner, group))
        return nearest ? nearest : 1;
    return 1 + planner->lone_tasks++ % planner->division.widest->count;
}

/* When a group could start on a rank: once the rank is free, and the operands have come. */
static double start_time(const planner *planner, const fusion_group *group, int rank)
{
    const rank_mapper *mapper = planner->rank_mapper;
    double start = fmax(mapper->free_times[rank], mapper->spread_time), moving = 0;
    for (size_t j = 0; j < group->step_count; j++)
        for (int i = 1; i < group->steps[j]->step.operand_count; i++) {
            const scheduled_step *scheduled = group->steps[j];
            if (!scheduled->buffers[i]->port)
                continue;
            start = fmax(start, mapper->ready_times[scheduled->buffers[i]->writer->index]);
            int from = source_rank(scheduled, i);
            if (from != rank && from != EVERY_RANK)
                moving += LINK_LATENCY +
                          operand_bytes(&scheduled->step.operands[i]) / LINK_BYTES_PER_NANOSECOND;
        }
    return start + moving;
}

/* Chooses between the rank that is free first, and the one that has the largest operand. */
static int earliest_rank(const planner *planner, const fusion_group *group)
{
    const double *free_times = planner->rank_mapper->free_times;
    int idlest = 0, nearest = EVERY_RANK;
    for (int rank = 1; rank < planner->options->rank_count; rank++)
        idlest = free_times[rank] < free_times[idlest] ? rank : idlest;
    double most_bytes = 0;
    for (size_t j = 0; j < group->step_count; j++)
        for (int i = 1; i < group->steps[j]->step.operand_count; i++) {
            double bytes = operand_bytes(&group->steps[j]->step.operands[i]);
            int from = bytes > most_bytes ? source_rank(group->steps[j], i) : EVERY_RANK;
            most_bytes = from == EVERY_RANK ? most_bytes : bytes;
            nearest = from == EVERY_RANK ? nearest : from;
        }
    return nearest != EVERY_RANK &&
                   start_time(planner, group, nearest) <= start_time(planner, group, idlest)
               ? nearest
               : idlest;
}

/* A NaN check and a step that wants all the cores run on the caller's thread, of which each rank
 * has its own. A string is a pointer, which means nothing to another process. */
static bool must_run_everywhere(const planner *planner, const fusion_group *group,
                                const planned_group *planned)
{
    bool must = planner->options->stop_on_nan || planned->runs_alone;
    for (size_t j = 0; j < group->step_count; j++)
        for (int i = 0; i < group->steps[j]->step.operand_count; i++)
            must |= group->steps[j]->buffers[i]->dtype == WEFT_STRING;
    return must;
}

/* Adds a group's work to its ranks' times, for the sake of later calls of earliest_rank. */
static void expect_results(planner *planner, const fusion_group *group, int sole_rank)
{
    rank_mapper *mapper = planner->rank_mapper;
    double *time = sole_rank < 0 ? &mapper->spread_time : &mapper->free_times[sole_rank];
    double workers = (double)planner->options->workers;
    if (sole_rank >= 0)
        *time = start_time(planner, group, sole_rank);
    *time +=
        group->work / (sole_rank == ANY_RANK ? workers : workers / planner->options->rank_count);
    for (size_t j = 0; j < group->step_count; j++)
        mapper->ready_times[group->steps[j]->index] = *time;
}

void map_ranks_group(planner *planner, const fusion_group *group, planned_group *planned)
{
    int sole_rank = ANY_RANK;
    if (planner->rank_mapper) {
        planned->is_everywhere = must_run_everywhere(planner, group, planned);
        sole_rank = planned->is_everywhere               ? EVERY_RANK
                    : tiler_leaves_whole(planner, group) ? earliest_rank(planner, group)
                                                         : ANY_RANK;
        expect_results(planner, group, sole_rank);
    }
    planned->grid = tiler_cut(planner, group, sole_rank, lone_device(planner, group));
}
