#include "sched/plan/map_ranks.h"

#include <math.h>

#include "sched/plan/replicas.h"

enum { ON_EVERY_RANK = -1, ON_MANY_RANKS = -2 };
enum { SMALLEST_JOINED_TILE = 256 << 10, LARGEST_JOINED_TILE = 32 << 20 };

/* On which rank, and when, a step's result is expected to be made. */
typedef struct expected_result {
    int rank;
    double time;
} expected_result;

typedef struct rank_mapper {
    int grid_rows;            /* the ranks form a grid, as square as can be and never wide */
    double *free_times;       /* by rank */
    expected_result *results; /* by step */
} rank_mapper;

void map_ranks_start(planner *planner, const step_list *list)
{
    int count = planner->options->rank_count;
    if (count < 2)
        return;
    rank_mapper *mapper = planner->rank_mapper = graph_alloc(planner->graph, 1, sizeof *mapper);
    mapper->grid_rows = (int)ceil(sqrt(count));
    while (count % mapper->grid_rows)
        mapper->grid_rows++;
    mapper->free_times = graph_alloc(planner->graph, (size_t)count, sizeof(double));
    mapper->results = graph_alloc(planner->graph, list->count, sizeof(expected_result));
}

static int rank_of_placement(const planner *planner, placement placement)
{
    int count = planner->options->rank_count, rows = planner->rank_mapper->grid_rows;
    if (!placement.column || placement.column == COLUMN_CYCLIC)
        return (placement.row - 1) % count;
    return (placement.row - 1) % rows + rows * ((placement.column - 1) % (count / rows));
}

/* A group's placement is that of its heaviest step that has one. */
static placement placement_of(const fusion_group *group)
{
    const scheduled_step *best = group->steps[0];
    for (size_t j = 1; j < group->step_count; j++) {
        const scheduled_step *scheduled = group->steps[j];
        if (scheduled->placement.row && (!best->placement.row || scheduled->work > best->work))
            best = scheduled;
    }
    return best->placement;
}

/* When a group could start on a rank: once the rank is free, and the operands have come. */
static double start_time(const planner *planner, const fusion_group *group, int rank)
{
    const rank_mapper *mapper = planner->rank_mapper;
    double start = mapper->free_times[rank], moving = 0;
    for (size_t j = 0; j < group->step_count; j++)
        for (int i = 1; i < group->steps[j]->step.operand_count; i++) {
            const buffer *source = group->steps[j]->buffers[i];
            if (!source->writer || source->writer->index >= group->steps[0]->index)
                continue;
            expected_result made = mapper->results[source->writer->index];
            start = fmax(start, made.time);
            if (made.rank != rank && made.rank != ON_EVERY_RANK)
                moving += LINK_LATENCY + (double)buffer_bytes(source) / LINK_BYTES_PER_NANOSECOND;
        }
    return start + moving;
}

static int earliest_rank(const planner *planner, const fusion_group *group)
{
    int best = 0;
    double best_time = INFINITY;
    for (int rank = 0; rank < planner->options->rank_count; rank++) {
        double time = start_time(planner, group, rank);
        best = time < best_time ? rank : best;
        best_time = fmin(time, best_time);
    }
    return best;
}

/* A NaN check and a step that wants all the cores run on the caller's thread, of which each rank
 * has its own. A string is a pointer, which means nothing to another process. */
static bool must_run_everywhere(const planner *planner, const planned_group *planned)
{
    bool must = planner->options->stop_on_nan || planned->runs_alone;
    for (size_t i = 0; i < planned->port_count; i++)
        must |= planner->plan->tensors[planned->ports[i].tensor].dtype == WEFT_STRING;
    return must;
}

/* Adds a group's work to its ranks' times, for the sake of later calls of earliest_rank. */
static void expect_results(planner *planner, const fusion_group *group,
                           const planned_group *planned)
{
    rank_mapper *mapper = planner->rank_mapper;
    const planned_task *first = planned->tasks, *end = first + planned->task_count;
    expected_result made = {planned->is_everywhere        ? ON_EVERY_RANK
                            : first->rank == end[-1].rank ? first->rank
                                                          : ON_MANY_RANKS};
    double workers = (double)planner->options->workers / planner->options->rank_count;
    for (const planned_task *task = first; task < end && !planned->is_everywhere; task++) {
        double *free_time = &mapper->free_times[task->rank];
        if (made.rank != ON_MANY_RANKS && task == first && !placement_of(group).row)
            *free_time = start_time(planner, group, task->rank);
        *free_time += group->work * task->share / workers;
        made.time = fmax(made.time, *free_time);
    }
    for (size_t j = 0; j < group->step_count; j++)
        mapper->results[group->steps[j]->index] = made;
}

bool map_ranks_group(planner *planner, const fusion_group *group, planned_group *planned)
{
    if (!planner->rank_mapper)
        return true;
    placement placement = placement_of(group);
    int count = planner->options->rank_count;
    int sole = placement.row              ? rank_of_placement(planner, placement)
               : planned->task_count == 1 ? earliest_rank(planner, group)
                                          : ON_MANY_RANKS;
    planned->is_everywhere = must_run_everywhere(planner, planned);
    /* A task's middle row decides, so that groups which are cut differently still agree. */
    double before = 0;
    for (planned_task *task = planned->tasks; task < planned->tasks + planned->task_count; task++) {
        task->rank = sole != ON_MANY_RANKS ? sole : (int)((before + task->share / 2) * count);
        planned->own_share += task->rank == planner->options->rank ? task->share : 0;
        before += task->share;
    }
    expect_results(planner, group, planned);
    return planned->is_everywhere || planned->own_share > 0;
}

/* Whether a group is a large concat whose parts lie end to end. As one task it would bring them all
 * to one rank, so it becomes a join: many tasks, each on the rank that has its bytes. */
static bool is_join(const plan *plan, const fusion_group *group, const planned_group *planned)
{
    const step *step = &group->steps[0]->step;
    bool is = group->step_count == 1 && step->primitive == PRIMITIVE_CONCAT && !step->outer &&
              planned->port_count == (size_t)step->operand_count && !planned->is_everywhere &&
              group->work > INLINE_TIME && kind_in(DEVICE_CPU, planned->kinds) && !plan->is_small;
    for (int i = 1; i < step->operand_count && is; i++) {
        const operand *part = &step->operands[i];
        is = operand_is_dense(part) &&
             shape_bytes(&part->shape, part->dtype) == buffer_bytes(group->steps[0]->buffers[i]);
    }
    return is;
}

/* The group that writes a tensor, and the size of its tiles. An input has zeros. */
typedef struct tile_source {
    const planned_group *group;
    int64_t tile_bytes;
} tile_source;

static int64_t bytes_of(const plan *plan, const port *port)
{
    return (int64_t)plan_tensor_bytes(plan, port->tensor);
}

/* Sets the extents that a task of a join reads, and gives it the rank that has its first byte. */
static void find_parts(const plan *plan, const planned_group *join, const tile_source *sources,
                       planned_task *task)
{
    extent own = task->extents[0];
    int64_t start = 0;
    for (size_t i = 1; i < join->port_count; start += bytes_of(plan, &join->ports[i++])) {
        extent part = {max_int(own.begin - start, 0),
                       min_int(own.end - start, bytes_of(plan, &join->ports[i]))};
        const tile_source *source = &sources[join->ports[i].tensor];
        task->extents[i] = part.begin < part.end ? part : (extent){0};
        if (part.begin >= part.end || own.begin < start || !source->tile_bytes)
            continue;
        task->rank = source->group->tasks[part.begin / source->tile_bytes].rank;
        int64_t tile_end =
            min_int(part.begin + source->tile_bytes, bytes_of(plan, &join->ports[i]));
        if (part.begin % source->tile_bytes == 0 && own.end - start == tile_end)
            task->whole_port = (int)i;
    }
}

/* Cuts a join into tiles like those of its largest part, so that many need no copy. */
static void cut_join(planner *planner, planned_group *join, const tile_source *sources)
{
    const plan *plan = planner->plan;
    const port *largest = &join->ports[1];
    for (const port *port = largest; port < join->ports + join->port_count; port++)
        largest = bytes_of(plan, port) > bytes_of(plan, largest) ? port : largest;
    int64_t total = bytes_of(plan, &join->ports[0]);
    int64_t tile = sources[largest->tensor].tile_bytes;
    tile = tile && tile <= LARGEST_JOINED_TILE ? tile * divide_up(SMALLEST_JOINED_TILE, tile)
                                               : LARGEST_JOINED_TILE;
    join->task_count = (size_t)divide_up(total, tile);
    join->tasks = planner_keep(planner, NULL, join->task_count, sizeof(planned_task));
    join->own_share = 0;
    for (size_t p = 0; p < join->task_count; p++) {
        extent own = {(int64_t)p * tile, min_int((int64_t)(p + 1) * tile, total)};
        planned_task *task = &join->tasks[p];
        task->extents = planner_keep(planner, NULL, join->port_count, sizeof(extent));
        task->extents[0] = own;
        task->share = (double)(own.end - own.begin) / (double)total;
        task->rank = (int)(p * (size_t)planner->options->rank_count / join->task_count);
        find_parts(plan, join, sources, task);
        join->own_share += task->rank == planner->options->rank ? task->share : 0;
    }
    join->is_join = true;
    join->is_small = join->is_calibration = false;
    join->kinds = KIND_BIT(DEVICE_CPU);
    join->weight_count = 0;
}

void map_ranks_finish(planner *planner, const fusion_group *groups)
{
    if (!planner->rank_mapper)
        return;
    plan *plan = planner->plan;
    tile_source *sources = graph_alloc(planner->graph, plan->tensor_count, sizeof *sources);
    for (size_t g = 0; g < plan->group_count; g++) {
        planned_group *planned = &plan->groups[g];
        if (is_join(plan, &groups[g], planned))
            cut_join(planner, planned, sources);
        for (size_t i = 0; i < planned->port_count; i++)
            if (planned->ports[i].is_written)
                sources[planned->ports[i].tensor] =
                    (tile_source){planned, planned->tasks[0].extents[i].end};
    }

    replicas_plan(planner);
}
