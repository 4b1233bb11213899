/* Gives every piece of a plan its rank. Each rank does this alone, and all reach the same answer.
 *
 * A cluster with a site goes where that says, which is 2-D block-cyclic for a tile algorithm. The
 * pieces of any other are dealt out in runs, so that a part of the batch stays on one rank from
 * cluster to cluster. A cluster of one piece goes where it could start first. */
#include <math.h>

#include "sched/plan/planner.h"

enum { ON_EVERY_RANK = -1, ON_MANY_RANKS = -2 };
enum { SMALLEST_JOINED_TILE = 256 << 10, LARGEST_JOINED_TILE = 32 << 20 };

/* A usual network, in nanoseconds and bytes. They need only weigh a move against a wait. */
static const double move_latency = 50000;
static const double move_rate = 2;

/* Where and when a job's result should be there. */
typedef struct forecast {
    int rank;
    double time;
} forecast;

struct dealer {
    int grid_rows;       /* the ranks form a grid, which is as square as can be and never wide */
    double *free_times;  /* by rank */
    forecast *forecasts; /* by job */
};

void deal_start(planner *planner, const job_list *list)
{
    int count = planner->options->rank_count;
    if (count < 2)
        return;
    dealer *dealer = planner->dealer = graph_alloc(planner->graph, 1, sizeof *dealer);
    dealer->grid_rows = (int)ceil(sqrt(count));
    while (count % dealer->grid_rows)
        dealer->grid_rows++;
    dealer->free_times = graph_alloc(planner->graph, (size_t)count, sizeof(double));
    dealer->forecasts = graph_alloc(planner->graph, list->count, sizeof(forecast));
}

static int rank_of_site(const planner *planner, site site)
{
    int count = planner->options->rank_count, rows = planner->dealer->grid_rows;
    if (!site.column || site.column == COLUMN_CYCLIC)
        return (site.row - 1) % count;
    return (site.row - 1) % rows + rows * ((site.column - 1) % (count / rows));
}

/* That of its heaviest job which has one. */
static site site_of(const cluster *cluster)
{
    const job *best = cluster->jobs[0];
    for (size_t j = 1; j < cluster->job_count; j++) {
        const job *job = cluster->jobs[j];
        if (job->site.row && (!best->site.row || job->work > best->work))
            best = job;
    }
    return best->site;
}

/* When the cluster could start on a rank. */
static double start_time(const planner *planner, const cluster *cluster, int rank)
{
    const dealer *dealer = planner->dealer;
    double start = dealer->free_times[rank], moving = 0;
    for (size_t j = 0; j < cluster->job_count; j++)
        for (int i = 1; i < cluster->jobs[j]->step.operand_count; i++) {
            const buffer *source = cluster->jobs[j]->buffers[i];
            if (!source->writer || source->writer->index >= cluster->jobs[0]->index)
                continue;
            forecast made = dealer->forecasts[source->writer->index];
            start = fmax(start, made.time);
            if (made.rank != rank && made.rank != ON_EVERY_RANK)
                moving += move_latency + (double)buffer_bytes(source) / move_rate;
        }
    return start + moving;
}

static int earliest_rank(const planner *planner, const cluster *cluster)
{
    int best = 0;
    double best_time = INFINITY;
    for (int rank = 0; rank < planner->options->rank_count; rank++) {
        double time = start_time(planner, cluster, rank);
        best = time < best_time ? rank : best;
        best_time = fmin(time, best_time);
    }
    return best;
}

/* A string is a pointer, which means nothing to another process. */
static bool must_run_everywhere(const planner *planner, const cluster *cluster,
                                const planned_cluster *planned)
{
    bool must = planner->options->stop_on_nan;
    for (size_t j = 0; j < cluster->job_count; j++)
        must |= step_wants_all_cores(&cluster->jobs[j]->step);
    for (size_t i = 0; i < planned->port_count; i++)
        must |= planner->plan->tensors[planned->ports[i].tensor].dtype == WEFT_STRING;
    return must;
}

static void add_forecast(planner *planner, const cluster *cluster, const planned_cluster *planned)
{
    dealer *dealer = planner->dealer;
    const piece *first = planned->pieces, *end = first + planned->piece_count;
    forecast made = {planned->is_everywhere        ? ON_EVERY_RANK
                     : first->rank == end[-1].rank ? first->rank
                                                   : ON_MANY_RANKS};
    double workers = (double)planner->options->workers / planner->options->rank_count;
    for (const piece *piece = first; piece < end && !planned->is_everywhere; piece++) {
        double *free_time = &dealer->free_times[piece->rank];
        if (made.rank != ON_MANY_RANKS && piece == first && !site_of(cluster).row)
            *free_time = start_time(planner, cluster, piece->rank);
        *free_time += cluster->work * piece->share / workers;
        made.time = fmax(made.time, *free_time);
    }
    for (size_t j = 0; j < cluster->job_count; j++)
        dealer->forecasts[cluster->jobs[j]->index] = made;
}

bool deal_cluster(planner *planner, const cluster *cluster, planned_cluster *planned)
{
    if (!planner->dealer)
        return true;
    site site = site_of(cluster);
    int count = planner->options->rank_count;
    int sole = site.row                    ? rank_of_site(planner, site)
               : planned->piece_count == 1 ? earliest_rank(planner, cluster)
                                           : ON_MANY_RANKS;
    planned->is_everywhere = must_run_everywhere(planner, cluster, planned);
    /* By its middle row, so that clusters which are cut differently still agree. */
    double before = 0;
    for (piece *piece = planned->pieces; piece < planned->pieces + planned->piece_count; piece++) {
        piece->rank = sole != ON_MANY_RANKS ? sole : (int)((before + piece->share / 2) * count);
        planned->own_share += piece->rank == planner->options->rank ? piece->share : 0;
        before += piece->share;
    }
    add_forecast(planner, cluster, planned);
    return planned->is_everywhere || planned->own_share > 0;
}

/* A concat whose parts lie end to end is one piece, which would bring them all to one rank. */
static bool is_join(const plan *plan, const cluster *cluster, const planned_cluster *planned)
{
    const step *step = &cluster->jobs[0]->step;
    bool is = cluster->job_count == 1 && step->primitive == PRIMITIVE_CONCAT && !step->outer &&
              planned->port_count == (size_t)step->operand_count && !planned->is_everywhere &&
              cluster->work > INLINE_TIME && kind_in(DEVICE_CPU, planned->kinds) && !plan->is_small;
    for (int i = 1; i < step->operand_count && is; i++) {
        const operand *part = &step->operands[i];
        is = operand_is_dense(part) &&
             shape_bytes(&part->shape, part->dtype) == buffer_bytes(cluster->jobs[0]->buffers[i]);
    }
    return is;
}

/* Where a tensor is written: nowhere, for an input. */
typedef struct source {
    const planned_cluster *cluster;
    int64_t tile_bytes;
} source;

static int64_t bytes_of(const plan *plan, const port *port)
{
    const tensor_type *type = &plan->tensors[port->tensor];
    return (int64_t)shape_bytes(&type->shape, type->dtype);
}

/* Finds what a piece of a join reads, and puts it where its first byte is. */
static void find_parts(const plan *plan, const planned_cluster *join, const source *sources,
                       piece *piece)
{
    extent own = piece->extents[0];
    int64_t start = 0;
    for (size_t i = 1; i < join->port_count; start += bytes_of(plan, &join->ports[i++])) {
        extent part = {max_int(own.begin - start, 0),
                       min_int(own.end - start, bytes_of(plan, &join->ports[i]))};
        const source *source = &sources[join->ports[i].tensor];
        piece->extents[i] = part.begin < part.end ? part : (extent){0};
        if (part.begin >= part.end || own.begin < start || !source->tile_bytes)
            continue;
        piece->rank = source->cluster->pieces[part.begin / source->tile_bytes].rank;
        int64_t tile_end =
            min_int(part.begin + source->tile_bytes, bytes_of(plan, &join->ports[i]));
        if (part.begin % source->tile_bytes == 0 && own.end - start == tile_end)
            piece->whole_port = (int)i;
    }
}

/* Cuts a join as its largest part is cut. */
static void cut_join(planner *planner, planned_cluster *join, const source *sources)
{
    const plan *plan = planner->plan;
    const port *largest = &join->ports[1];
    for (const port *port = largest; port < join->ports + join->port_count; port++)
        largest = bytes_of(plan, port) > bytes_of(plan, largest) ? port : largest;
    int64_t total = bytes_of(plan, &join->ports[0]);
    int64_t tile = sources[largest->tensor].tile_bytes;
    tile = tile && tile <= LARGEST_JOINED_TILE ? tile * divide_up(SMALLEST_JOINED_TILE, tile)
                                               : LARGEST_JOINED_TILE;
    join->piece_count = (size_t)divide_up(total, tile);
    join->pieces = planner_keep(planner, NULL, join->piece_count, sizeof(piece));
    join->own_share = 0;
    for (size_t p = 0; p < join->piece_count; p++) {
        extent own = {(int64_t)p * tile, min_int((int64_t)(p + 1) * tile, total)};
        piece *piece = &join->pieces[p];
        piece->extents = planner_keep(planner, NULL, join->port_count, sizeof(extent));
        piece->extents[0] = own;
        piece->share = (double)(own.end - own.begin) / (double)total;
        piece->rank = (int)(p * (size_t)planner->options->rank_count / join->piece_count);
        find_parts(plan, join, sources, piece);
        join->own_share += piece->rank == planner->options->rank ? piece->share : 0;
    }
    join->is_join = true;
    join->is_small = join->is_trial = false;
    join->kinds = KIND_BIT(DEVICE_CPU);
    join->weight_count = 0;
}

static void cut_joins(planner *planner, const cluster *clusters)
{
    plan *plan = planner->plan;
    source *sources = graph_alloc(planner->graph, plan->tensor_count, sizeof *sources);
    for (size_t c = 0; c < plan->cluster_count; c++) {
        planned_cluster *planned = &plan->clusters[c];
        if (is_join(plan, &clusters[c], planned))
            cut_join(planner, planned, sources);
        for (size_t i = 0; i < planned->port_count; i++)
            if (planned->ports[i].is_written)
                sources[planned->ports[i].tensor] =
                    (source){planned, planned->pieces[0].extents[i].end};
    }
}

void deal_finish(planner *planner, const cluster *clusters)
{
    if (!planner->dealer)
        return;
    cut_joins(planner, clusters);
    copies_plan(planner);
}
