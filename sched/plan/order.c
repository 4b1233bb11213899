/* The order of a function's jobs. It is the model's own, with three exceptions. */
#include "sched/plan/groups.h"
#include "sched/plan/tiling.h"

enum { LARGE_BYTES = 1 << 20, GROWTH = 16, LONGEST_DELAY = 16 };

typedef struct ordering {
    scheduled_step **ordered;
    size_t count;
    bool *is_placed;
    /* For a job that waits for its first reader, the length of its chain of such jobs; else 0. */
    int *delay;
} ordering;

/* A tiny job that waits for nothing large, such as a loop's counter, goes first: there it cuts no
 * cluster in two, and the caller can run it without waiting for a task. */
static bool is_early(const ordering *ordering, const scheduled_step *scheduled)
{
    bool early = scheduled->work < TINY_TIME;
    for (int i = 1; i < scheduled->step.operand_count; i++)
        early &= !scheduled->buffers[i]->writer ||
                 ordering->is_placed[scheduled->buffers[i]->writer->index];
    return early;
}

static int delay_before(const ordering *ordering, const buffer *source)
{
    return source->writer ? ordering->delay[source->writer->index] : 0;
}

/* A large value that is made from small ones waits for its first reader, whose cluster it can then
 * join. So it takes no memory between a forward pass and the backward one. */
static bool expands(const ordering *ordering, const scheduled_step *scheduled)
{
    size_t bytes = buffer_bytes(scheduled->buffers[0]);
    for (int i = 1; i < scheduled->step.operand_count; i++)
        if (!delay_before(ordering, scheduled->buffers[i]) &&
            GROWTH * buffer_bytes(scheduled->buffers[i]) > bytes)
            return false;
    return bytes >= LARGE_BYTES && !scheduled->buffers[0]->is_output;
}

/* So does the little that is left to do after a large sum. Otherwise it would part the sums that
 * read the same values, and those would have to be stored whole. */
static bool trails(const ordering *ordering, const scheduled_step *scheduled)
{
    bool follows_sum = false;
    for (int i = 1; i < scheduled->step.operand_count; i++) {
        const struct scheduled_step *writer = scheduled->buffers[i]->writer;
        if (buffer_bytes(scheduled->buffers[i]) >= LARGE_BYTES / GROWTH)
            return false;
        follows_sum |= delay_before(ordering, scheduled->buffers[i]) ||
                       (writer && writer->step.primitive == PRIMITIVE_REDUCE &&
                        tiling_rows(writer) > tiling_rows(scheduled));
    }
    return follows_sum && scheduled->work < TASK_OVERHEAD;
}

static int delay_of(const ordering *ordering, const scheduled_step *scheduled)
{
    int delay = 1;
    for (int i = 1; i < scheduled->step.operand_count; i++)
        delay = (int)max_int(delay, delay_before(ordering, scheduled->buffers[i]) + 1);
    return delay <= LONGEST_DELAY && (expands(ordering, scheduled) || trails(ordering, scheduled))
               ? delay
               : 0;
}

/* It goes no deeper than LONGEST_DELAY. NOLINTNEXTLINE(misc-no-recursion) */
static void place(ordering *ordering, scheduled_step *scheduled)
{
    if (!scheduled || ordering->is_placed[scheduled->index])
        return;
    ordering->is_placed[scheduled->index] = true;
    for (int i = 1; i < scheduled->step.operand_count; i++)
        place(ordering, scheduled->buffers[i]->writer);
    ordering->ordered[ordering->count++] = scheduled;
}

void steps_order(graph *graph, step_list *list)
{
    ordering ordering = {graph_alloc(graph, list->count, sizeof(scheduled_step *)), 0,
                         graph_alloc(graph, list->count, sizeof(bool)),
                         graph_alloc(graph, list->count, sizeof(int))};
    /* The first node to make a NaN is the first in the model's order. */
    bool may_move = !graph->settings.checks_nan;
    for (size_t i = 0; i < list->count; i++) {
        scheduled_step *scheduled = list->steps[i];
        scheduled->work = scheduled_work(scheduled);
        if (may_move && is_early(&ordering, scheduled))
            place(&ordering, scheduled);
        else if (may_move)
            ordering.delay[i] = delay_of(&ordering, scheduled);
    }
    for (size_t i = 0; i < list->count; i++)
        if (!ordering.delay[i])
            place(&ordering, list->steps[i]);
    for (size_t i = 0; i < list->count; i++)
        if (list->steps[i]->buffers[0]->is_output)
            place(&ordering, list->steps[i]);
    list->steps = ordering.ordered;
    list->count = ordering.count;
    for (size_t i = 0; i < list->count; i++) {
        list->steps[i]->index = i;
        for (int j = 0; j < list->steps[i]->step.operand_count; j++)
            list->steps[i]->buffers[j]->last_step = i;
    }
}
