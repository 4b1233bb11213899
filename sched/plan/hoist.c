/* An output has its memory from the start, so making it early costs none, and frees what it reads.
 * That is how a weight's update follows its gradient, in the same cluster, and does not wait for
 * the end of the backward pass. */
#include "sched/plan/groups.h"

enum { SMALL_BYTES = 4096 };

/* The hoisted jobs that follow one job which stays, in their order. */
typedef struct chain {
    scheduled_step *first, *last;
} chain;

/* The maps whose results are outputs or small, and lead to other such maps alone. */
static bool *find_hoisted(graph *graph, const step_list *list)
{
    bool *is_hoisted = graph_alloc(graph, list->count, sizeof(bool));
    bool *must_stay = graph_alloc(graph, list->count, sizeof(bool));
    for (size_t i = list->count; i-- > 0;) {
        const scheduled_step *scheduled = list->steps[i];
        is_hoisted[i] =
            !must_stay[i] && scheduled->step.primitive == PRIMITIVE_MAP &&
            (scheduled->buffers[0]->is_output || buffer_bytes(scheduled->buffers[0]) < SMALL_BYTES);
        for (int j = 1; j < scheduled->step.operand_count && !is_hoisted[i]; j++)
            if (scheduled->buffers[j]->writer)
                must_stay[scheduled->buffers[j]->writer->index] = true;
    }
    return is_hoisted;
}

void steps_hoist_outputs(graph *graph, step_list *list)
{
    /* The first node to make a NaN is the first in the model's order. */
    if (graph->settings.checks_nan)
        return;
    const bool *is_hoisted = find_hoisted(graph, list);
    /* Chain i + 1 starts with job i, if that stays. Chain 0 comes before them all. */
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
    for (size_t i = 0; i < count; i++)
        list->steps[i]->index = i;
}
