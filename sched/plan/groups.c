#include "sched/plan/groups.h"

#include <math.h>

#include "sched/plan/cost.h"
#include "sched/plan/tiling.h"

enum {
    MOST_JOBS = 1024,
    MOST_BLOCKS = 1 << 14,
    TASKS_PER_WORKER = 8,
    SUMMARY_RATIO = 16,
    BLOCK_BYTES = 4 << 20, /* of one buffer in a block, where weights ask for large blocks */
    TILE_BYTES = 32 << 20,
    LEAN_BYTES = 256 << 10 /* stands for both of those in a lean plan */
};

/* What one core reads from memory in a nanosecond. */
static const double memory_bytes_rate = 10;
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

/* What the jobs of a cluster ask of a block, as shares of all its rows. */
typedef struct demands {
    double weight_bytes;
    double least_share; /* below which reading weights again would dominate */
    double largest_bytes;
} demands;

/* Whether a product works on summaries of the cluster's large values, as a channel gate does. */
static bool is_on_summaries(demands demands, const job *job)
{
    size_t bytes = buffer_bytes(job->buffers[0]) + buffer_bytes(job->buffers[1]);
    return SUMMARY_RATIO * (double)bytes < demands.largest_bytes;
}

static demands add_demands(demands demands, const job *job)
{
    demands.largest_bytes = fmax(demands.largest_bytes, (double)buffer_bytes(job->buffers[0]));
    if (step_is_product(&job->step) && !job->step.operands[2].follows) {
        double bytes = operand_bytes(&job->step.operands[2]);
        double share = bytes / memory_bytes_rate / (weights_share * job->work);
        /* Its weights matter only where they outweigh the values that a block carries. */
        if (is_on_summaries(demands, job))
            share = fmin(share, bytes / (2 * demands.largest_bytes));
        demands.weight_bytes += bytes;
        demands.least_share = fmax(demands.least_share, fmin(share, 1));
    }
    return demands;
}

/* A product of few rows has been cut by columns already, so that its weights are read once. */
static bool is_panel(const job *job)
{
    const operand *right = &job->step.operands[2];
    return job->step.primitive == PRIMITIVE_MATMUL && tiling_rows(job) <= FEW_ROWS &&
           !right->follows && right->shape.dims[0] * right->shape.dims[1] >= PANEL_ELEMENTS / 2;
}

double job_work(const job *job)
{
    double work = load_work(step_load(&job->step));
    /* A panel's weights come from memory, not from the cache that other estimates assume. */
    if (is_panel(job))
        work = fmax(work, operand_bytes(&job->step.operands[2]) / memory_bytes_rate);
    return work;
}

static int64_t own_rows(const job *job, const weft_options *options)
{
    if (options->tile)
        return job->is_tile && job->leading <= options->tile ? 1 : job->leading;
    return job->is_tile || is_panel(job) ? 1 : tiling_rows(job);
}

/* A large concat whose parts lie end to end. On its own it copies nothing, and can stay spread over
 * the ranks: see place_parts and deal.c. */
static bool is_join(const job *job)
{
    return job->step.primitive == PRIMITIVE_CONCAT && !job->step.outer && job->work > GRAIN_TIME;
}

/* A part of a convolution, or a job that gathers its operands: see channels.h. */
static bool is_part(const job *job)
{
    return job->is_tile && job->step.primitive != PRIMITIVE_MATMUL;
}

/* The part then comes next, or after the copy of its residual. */
static bool gathers_for_one_part(const job *job)
{
    const buffer *result = job->buffers[0];
    return !step_is_product(&job->step) && !result->is_output && result->last_job <= job->index + 2;
}

/* Whether a long job had better have a task of its own: others that read the cluster's results
 * would wait for it, and a tile algorithm's sum would wait as a whole for its latest term. */
static bool would_delay(const cluster *cluster, const job *job)
{
    if (job->work < GRAIN_TIME)
        return false;
    bool delays = job->is_tile && cluster->work >= GRAIN_TIME;
    for (size_t i = 0; i < cluster->job_count; i++)
        delays |= cluster->jobs[i]->buffers[0]->last_job > job->index;
    return delays;
}

/* The cluster's rows if the job should join it, or else 0. */
static int64_t rows_with(const cluster *cluster, demands demands, const job *job,
                         const weft_options *options)
{
    /* A part shares its task with nothing that others read, or they would wait for it. */
    const struct job *last = cluster->jobs[cluster->job_count - 1];
    if (is_part(last) || is_part(job))
        return is_part(last) && is_part(job) && gathers_for_one_part(last);
    if (is_join(last) || is_join(job))
        return 0;
    int64_t own = own_rows(job, options);
    int64_t rows = common_divisor(cluster->rows, own);
    bool is_connected = false;
    for (int i = 1; i < job->step.operand_count; i++) {
        const struct job *writer = job->buffers[i]->writer;
        if (writer && writer->index >= cluster->jobs[0]->index) {
            is_connected = true;
            rows = common_divisor(rows, tiling_alignment(job, i));
        }
    }
    bool loses_nothing = rows == cluster->rows && rows == own;
    if (cluster->job_count == MOST_JOBS || (options->tile && job->is_tile))
        return 0;
    if (options->tile)
        return loses_nothing && (rows > 1 || !would_delay(cluster, job)) ? rows : 0;

    double work = cluster->work + job->work;
    bool all_tiny = job->work < TINY_TIME && cluster->work < TINY_TIME * (double)cluster->job_count;
    if (work < INLINE_TIME || (all_tiny && (is_connected || work < GRAIN_TIME)))
        return rows;
    bool keeps_workers_busy = rows % options->workers == 0 || rows >= 4 * (int64_t)options->workers;
    if (!keeps_workers_busy && (!loses_nothing || !is_connected || would_delay(cluster, job)))
        return 0;
    demands = add_demands(demands, job);
    /* Ranks must agree on their clusters, and only some may be short of memory. */
    bool is_lean = options->is_lean && options->rank_count == 1 && !options->is_reproducible;
    double row_bytes = demands.largest_bytes / (double)rows;
    bool rows_too_large = !loses_nothing && row_bytes > (is_lean ? LEAN_BYTES : TILE_BYTES);
    bool blocks_too_large = demands.least_share * demands.largest_bytes >
                            fmax(is_lean ? LEAN_BYTES : BLOCK_BYTES, row_bytes);
    return rows_too_large || blocks_too_large ? 0 : rows;
}

/* What leads to a tile, such as the sum of its updates, belongs with it. */
static void spread_sites(const job_list *list)
{
    for (size_t j = list->count; j-- > 0;) {
        const job *reader = list->jobs[j];
        for (int i = 1; i < reader->step.operand_count && reader->site.column; i++) {
            const buffer *source = reader->buffers[i];
            if (source->writer && !source->writer->site.row && source->last_job == j &&
                buffer_bytes(source) <= buffer_bytes(reader->buffers[0]))
                source->writer->site = reader->site;
        }
    }
}

/* One of a list was made to have a rank to itself. */
static bool sites_agree(site a, site b)
{
    bool is_listed = (a.row && !a.column) || (b.row && !b.column);
    return (!is_listed && !(a.row && b.row)) || (a.row == b.row && a.column == b.column);
}

cluster *clusters_choose(graph *graph, job_list *list, const weft_options *options, size_t *count)
{
    cluster *clusters = graph_alloc(graph, list->count, sizeof *clusters);
    cluster *current = NULL;
    demands demands = {0};
    site site = {0}; /* of the current cluster */
    *count = 0;
    spread_sites(list);
    for (size_t i = 0; i < list->count; i++) {
        const job *job = list->jobs[i];
        bool may_join = current && job->kinds == current->jobs[0]->kinds &&
                        i != list->trial_count && sites_agree(job->site, site);
        int64_t rows = may_join ? rows_with(current, demands, job, options) : 0;
        if (!rows) {
            current = &clusters[(*count)++];
            current->jobs = &list->jobs[i];
            demands = (struct demands){0};
        }
        site = rows && !job->site.row ? site : job->site;
        current->rows = rows ? rows : own_rows(job, options);
        current->job_count++;
        current->work += job->work;
        demands = add_demands(demands, job);
    }
    return clusters;
}

/* The length of about `parts` equal parts; of a few more, if that many divide the rows evenly. */
static int64_t part_length(int64_t rows, double parts, int64_t multiple)
{
    int64_t count = (int64_t)fmin(fmax(parts, 1), (double)rows);
    count = count == 1 ? 1 : divide_up(count, multiple) * multiple;
    for (int64_t even = count; even <= count + count / 2; even += multiple)
        if (rows % even == 0)
            return rows / even;
    return divide_up(rows, count);
}

void cluster_size(cluster *cluster, size_t live_bytes, const weft_options *options)
{
    demands demands = {0};
    for (size_t i = 0; i < cluster->job_count; i++)
        demands = add_demands(demands, cluster->jobs[i]);
    double cache = (double)options->core_cache / 2;
    double workers = options->workers;
    double most_calls = cluster->work / (TINY_TIME * (double)cluster->job_count);
    double most_passes = demands.weight_bytes > cache ? 1 / demands.least_share : INFINITY;

    double tasks = fmin(fmin(cluster->work / GRAIN_TIME, TASKS_PER_WORKER * workers), most_passes);
    tasks = fmax(tasks, fmin(workers, 2 * cluster->work / INLINE_TIME));
    tasks = fmax(fmin(tasks, most_calls), demands.largest_bytes / TILE_BYTES);
    cluster->tile_rows = part_length(cluster->rows, fmin(tasks, MOST_BLOCKS),
                                     tasks >= workers ? options->workers : 1);
    if (options->tile)
        cluster->tile_rows = min_int(cluster->tile_rows, options->tile);

    double blocks =
        fmin(fmin((double)live_bytes / cache, most_passes), fmin(most_calls, MOST_BLOCKS));
    double tile_share = (double)cluster->tile_rows / (double)cluster->rows;
    cluster->block_rows = part_length(cluster->tile_rows, round(blocks * tile_share), 1);
}
