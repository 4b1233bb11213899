#include "sched/groups/order.h"

#include "sched/groups/groups.h"
#include "sched/layout/narrow.h"

enum { SMALL_BYTES = 4096, LARGE_BYTES = 1 << 20, GROWTH = 16, LONGEST_DELAY = 16 };

/* A step that stays in its place, and then the hoisted steps that follow it. */
typedef struct chain {
    scheduled_step *first, *last;
} chain;

/* Marks the maps whose results are outputs or small, and are read only by other such maps. */
static bool *find_hoisted(graph *graph, const step_list *list)
{
    bool *is_hoisted = graph_alloc(graph, list->count, sizeof(bool));
    bool *must_stay = graph_alloc(graph, list->count, sizeof(bool));
    for (size_t i = list->count; i-- > 0;) {
        const scheduled_step *scheduled = list->steps[i];
        is_hoisted[i] =
            !must_stay[i] && scheduled->step.program &&
            (scheduled->buffers[0]->is_output || buffer_bytes(scheduled->buffers[0]) < SMALL_BYTES);
        for (int j = 1; j < scheduled->step.operand_count && !is_hoisted[i]; j++)
            if (scheduled->buffers[j]->writer)
                must_stay[scheduled->buffers[j]->writer->index] = true;
    }
    return is_hoisted;
}

void steps_hoist_outputs(graph *graph, step_list *list)
{
    if (graph->settings.checks_nan)
        return;
    const bool *is_hoisted = find_hoisted(graph, list);
    /* Chain i + 1 starts with step i, if that stays. Chain 0 comes before them all. */
    chain *chains = graph_alloc(graph, list->count + 1, sizeof *chains);
    size_t *chain_of = graph_alloc(graph, list->count, sizeof *chain_of);
    scheduled_step **next = graph_alloc(graph, list->count, sizeof(scheduled_step *));
    for (size_t i = 0; i < list->count; i++) {
        scheduled_step *scheduled = list->steps[i];
        chain_of[i] = is_hoisted[i] ? 0 : i + 1;
        for (int j = 1; j < scheduled->step.operand_count; j++)
            if (scheduled->buffers[j]->writer &&
                chain_of[scheduled->buffers[j]->writer->index] > chain_of[i])
                chain_of[i] = chain_of[scheduled->buffers[j]->writer->index];
        chain *chain = &chains[chain_of[i]];
        *(chain->last ? &next[chain->last->index] : &chain->first) = scheduled;
        chain->last = scheduled;
    }
    size_t count = 0;
    for (size_t i = 0; i <= list->count; i++)
        for (scheduled_step *scheduled = chains[i].first; scheduled;
             scheduled = next[scheduled->index])
            list->steps[count++] = scheduled;
}

typedef struct ordering {
    scheduled_step **ordered;
    size_t count;
    bool *is_appended;
    /* For a step that waits for its first reader, the length of its chain of such steps; else 0. */
    int *delay;
} ordering;

/* A tiny step that waits for nothing large, such as a loop's counter, goes first: there it cuts no
 * group in two, and the caller can run it without waiting for a task. */
static bool is_early(const ordering *ordering, const scheduled_step *scheduled)
{
    bool early = scheduled->work < TINY_TIME;
    for (int i = 1; i < scheduled->step.operand_count; i++)
        early &= !scheduled->buffers[i]->writer ||
                 ordering->is_appended[scheduled->buffers[i]->writer->index];
    return early;
}

static int delay_before(const ordering *ordering, const buffer *source)
{
    return source->writer ? ordering->delay[source->writer->index] : 0;
}

/* A large value that is made from small ones waits for its first reader, whose group it can then
 * join. So it takes no memory between a forward pass and the backward one. */
static bool is_expansion(const ordering *ordering, const scheduled_step *scheduled)
{
    size_t bytes = buffer_bytes(scheduled->buffers[0]);
    for (int i = 1; i < scheduled->step.operand_count; i++)
        if (!delay_before(ordering, scheduled->buffers[i]) &&
            GROWTH * buffer_bytes(scheduled->buffers[i]) > bytes)
            return false;
    return bytes >= LARGE_BYTES && !scheduled->buffers[0]->is_output;
}

/* The little that is left to do after a large sum also waits for its first reader. Otherwise it
 * would come between sums that read the same values, and those would have to be stored whole. */
static bool is_tail_of_sum(const ordering *ordering, const scheduled_step *scheduled)
{
    bool follows_sum = false;
    for (int i = 1; i < scheduled->step.operand_count; i++) {
        const scheduled_step *writer = scheduled->buffers[i]->writer;
        if (buffer_bytes(scheduled->buffers[i]) >= LARGE_BYTES / GROWTH)
            return false;
        follows_sum |= delay_before(ordering, scheduled->buffers[i]) ||
                       (writer && writer->step.primitive == PRIMITIVE_REDUCE &&
                        scheduled_rows(writer) > scheduled_rows(scheduled));
    }
    return follows_sum && scheduled->work < TASK_OVERHEAD;
}

static int delay_of(const ordering *ordering, const scheduled_step *scheduled)
{
    int delay = 1;
    for (int i = 1; i < scheduled->step.operand_count; i++)
        delay = (int)max_int(delay, delay_before(ordering, scheduled->buffers[i]) + 1);
    /* A tile algorithm has chosen its order. */
    return delay <= LONGEST_DELAY && !scheduled->cyclic.tile_rows &&
                   (is_expansion(ordering, scheduled) || is_tail_of_sum(ordering, scheduled))
               ? delay
               : 0;
}

/* The terms of sums are in their order already, and what they read must not come between them. */
static void keep_in_place(const ordering *ordering, const scheduled_step *terms)
{
    for (int i = 0; i < terms->step.operand_count; i++)
        if (terms->buffers[i]->writer)
            ordering->delay[terms->buffers[i]->writer->index] = 0;
}

/* Appends a step, after the delayed steps that it reads.
 * The recursion is no deeper than LONGEST_DELAY. NOLINTNEXTLINE(misc-no-recursion) */
static void append(ordering *ordering, scheduled_step *scheduled)
{
    if (!scheduled || ordering->is_appended[scheduled->index])
        return;
    ordering->is_appended[scheduled->index] = true;
    for (int i = 1; i < scheduled->step.operand_count; i++)
        append(ordering, scheduled->buffers[i]->writer);
    ordering->ordered[ordering->count++] = scheduled;
}

void steps_order(graph *graph, step_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        list->steps[i]->index = i;
    ordering ordering = {graph_alloc(graph, list->count, sizeof(scheduled_step *)), 0,
                         graph_alloc(graph, list->count, sizeof(bool)),
                         graph_alloc(graph, list->count, sizeof(int))};
    bool may_move = !graph->settings.checks_nan;
    for (size_t i = 0; i < list->count; i++) {
        scheduled_step *scheduled = list->steps[i];
        scheduled->work = scheduled_work(scheduled);
        if (may_move && is_early(&ordering, scheduled))
            append(&ordering, scheduled);
        else if (may_move)
            ordering.delay[i] = delay_of(&ordering, scheduled);
        if (scheduled->computation)
            keep_in_place(&ordering, scheduled);
    }
    for (size_t i = 0; i < list->count; i++)
        if (!ordering.delay[i])
            append(&ordering, list->steps[i]);
    for (size_t i = 0; i < list->count; i++)
        if (list->steps[i]->buffers[0]->is_output)
            append(&ordering, list->steps[i]);
    list->steps = ordering.ordered;
    list->count = ordering.count;
    steps_number(list);
}

void steps_number(const step_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        list->steps[i]->index = i;
        for (int j = 0; j < list->steps[i]->step.operand_count; j++)
            list->steps[i]->buffers[j]->last_step = i;
    }
}
