/* The order of a function's jobs. It is the model's own, with two exceptions. */
#include "sched/cluster.h"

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

/* A large value that is made from small ones waits for its first reader, whose cluster it can then
 * join. So it takes no memory between a forward pass and the backward one. */
static int delay_of(const ordering *ordering, const job *job)
{
    size_t bytes = buffer_bytes(job->buffers[0]);
    int delay = 1;
    for (int i = 1; i < job->step.operand_count; i++) {
        const buffer *source = job->buffers[i];
        int before = source->writer ? ordering->delay[source->writer->index] : 0;
        if (!before && GROWTH * buffer_bytes(source) > bytes)
            return 0;
        delay = before >= delay ? before + 1 : delay;
    }
    return bytes >= LARGE_BYTES && delay <= LONGEST_DELAY ? delay : 0;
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
    bool may_move = !graph->settings.watch_nan;
    for (size_t i = 0; i < list->count; i++) {
        job *job = list->jobs[i];
        job->work = job_work(job);
        if (may_move && is_early(&ordering, job))
            place(&ordering, job);
        else if (may_move)
            ordering.delay[i] = delay_of(&ordering, job);
    }
    for (size_t i = 0; i < list->count; i++)
        if (!ordering.delay[i] || list->jobs[i]->buffers[0]->is_output)
            place(&ordering, list->jobs[i]);
    list->jobs = ordering.ordered;
    list->count = ordering.count;
    for (size_t i = 0; i < list->count; i++) {
        list->jobs[i]->index = i;
        for (int j = 0; j < list->jobs[i]->step.operand_count; j++)
            list->jobs[i]->buffers[j]->last_job = i;
    }
}
