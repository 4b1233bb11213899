/* The order of a function's jobs. It is the model's own, with three exceptions. */
#include "sched/plan/groups.h"
#include "sched/plan/tiling.h"

enum { LARGE_BYTES = 1 << 20, GROWTH = 16, LONGEST_DELAY = 16 };

typedef struct ordering {
    job **ordered;
    size_t count;
    bool *is_placed;
    /* For a job that waits for its first reader, the length of its chain of such jobs; else 0. */
    int *delay;
} ordering;

/* A tiny job that waits for nothing large, such as a loop's counter, goes first: there it cuts no
 * cluster in two, and the caller can run it without waiting for a task. */
static bool is_early(const ordering *ordering, const job *job)
{
    bool early = job->work < TINY_TIME;
    for (int i = 1; i < job->step.operand_count; i++)
        early &= !job->buffers[i]->writer || ordering->is_placed[job->buffers[i]->writer->index];
    return early;
}

static int delay_before(const ordering *ordering, const buffer *source)
{
    return source->writer ? ordering->delay[source->writer->index] : 0;
}

/* A large value that is made from small ones waits for its first reader, whose cluster it can then
 * join. So it takes no memory between a forward pass and the backward one. */
static bool expands(const ordering *ordering, const job *job)
{
    size_t bytes = buffer_bytes(job->buffers[0]);
    for (int i = 1; i < job->step.operand_count; i++)
        if (!delay_before(ordering, job->buffers[i]) &&
            GROWTH * buffer_bytes(job->buffers[i]) > bytes)
            return false;
    return bytes >= LARGE_BYTES && !job->buffers[0]->is_output;
}

/* So does the little that is left to do after a large sum. Otherwise it would part the sums that
 * read the same values, and those would have to be stored whole. */
static bool trails(const ordering *ordering, const job *job)
{
    bool follows_sum = false;
    for (int i = 1; i < job->step.operand_count; i++) {
        const struct job *writer = job->buffers[i]->writer;
        if (buffer_bytes(job->buffers[i]) >= LARGE_BYTES / GROWTH)
            return false;
        follows_sum |= delay_before(ordering, job->buffers[i]) ||
                       (writer && writer->step.primitive == PRIMITIVE_REDUCE &&
                        tiling_rows(writer) > tiling_rows(job));
    }
    return follows_sum && job->work < TASK_TIME;
}

static int delay_of(const ordering *ordering, const job *job)
{
    int delay = 1;
    for (int i = 1; i < job->step.operand_count; i++)
        delay = (int)max_int(delay, delay_before(ordering, job->buffers[i]) + 1);
    return delay <= LONGEST_DELAY && (expands(ordering, job) || trails(ordering, job)) ? delay : 0;
}

/* It goes no deeper than LONGEST_DELAY. NOLINTNEXTLINE(misc-no-recursion) */
static void place(ordering *ordering, job *job)
{
    if (!job || ordering->is_placed[job->index])
        return;
    ordering->is_placed[job->index] = true;
    for (int i = 1; i < job->step.operand_count; i++)
        place(ordering, job->buffers[i]->writer);
    ordering->ordered[ordering->count++] = job;
}

void jobs_order(graph *graph, job_list *list)
{
    ordering ordering = {graph_alloc(graph, list->count, sizeof(job *)), 0,
                         graph_alloc(graph, list->count, sizeof(bool)),
                         graph_alloc(graph, list->count, sizeof(int))};
    /* The first node to make a NaN is the first in the model's order. */
    bool may_move = !graph->settings.checks_nan;
    for (size_t i = 0; i < list->count; i++) {
        job *job = list->jobs[i];
        job->work = job_work(job);
        if (may_move && is_early(&ordering, job))
            place(&ordering, job);
        else if (may_move)
            ordering.delay[i] = delay_of(&ordering, job);
    }
    for (size_t i = 0; i < list->count; i++)
        if (!ordering.delay[i])
            place(&ordering, list->jobs[i]);
    for (size_t i = 0; i < list->count; i++)
        if (list->jobs[i]->buffers[0]->is_output)
            place(&ordering, list->jobs[i]);
    list->jobs = ordering.ordered;
    list->count = ordering.count;
    for (size_t i = 0; i < list->count; i++) {
        list->jobs[i]->index = i;
        for (int j = 0; j < list->jobs[i]->step.operand_count; j++)
            list->jobs[i]->buffers[j]->last_job = i;
    }
}
