/* An output has its memory from the start, so making it early costs none, and frees what it reads.
 * That is how a weight's update follows its gradient, in the same cluster, and does not wait for
 * the end of the backward pass. */
#include "sched/plan/groups.h"

enum { SMALL_BYTES = 4096 };

/* The hoisted jobs that follow one job which stays, in their order. */
typedef struct chain {
    job *first, *last;
} chain;

/* The maps whose results are outputs or small, and lead to other such maps alone. */
static bool *find_hoisted(graph *graph, const job_list *list)
{
    bool *is_hoisted = graph_alloc(graph, list->count, sizeof(bool));
    bool *must_stay = graph_alloc(graph, list->count, sizeof(bool));
    for (size_t i = list->count; i-- > 0;) {
        const job *job = list->jobs[i];
        is_hoisted[i] = !must_stay[i] && job->step.primitive == PRIMITIVE_MAP &&
                        (job->buffers[0]->is_output || buffer_bytes(job->buffers[0]) < SMALL_BYTES);
        for (int j = 1; j < job->step.operand_count && !is_hoisted[i]; j++)
            if (job->buffers[j]->writer)
                must_stay[job->buffers[j]->writer->index] = true;
    }
    return is_hoisted;
}

void jobs_hoist_outputs(graph *graph, job_list *list)
{
    /* The first node to make a NaN is the first in the model's order. */
    if (graph->settings.checks_nan)
        return;
    const bool *is_hoisted = find_hoisted(graph, list);
    /* Chain i + 1 starts with job i, if that stays. Chain 0 comes before them all. */
    chain *chains = graph_alloc(graph, list->count + 1, sizeof *chains);
    size_t *chain_of = graph_alloc(graph, list->count, sizeof *chain_of);
    job **next = graph_alloc(graph, list->count, sizeof(job *));
    for (size_t i = 0; i < list->count; i++) {
        job *job = list->jobs[i];
        chain_of[i] = is_hoisted[i] ? 0 : i + 1;
        for (int j = 1; j < job->step.operand_count; j++)
            if (job->buffers[j]->writer && chain_of[job->buffers[j]->writer->index] > chain_of[i])
                chain_of[i] = chain_of[job->buffers[j]->writer->index];
        chain *chain = &chains[chain_of[i]];
        *(chain->last ? &next[chain->last->index] : &chain->first) = job;
        chain->last = job;
    }
    size_t count = 0;
    for (size_t i = 0; i <= list->count; i++)
        for (job *job = chains[i].first; job; job = next[job->index])
            list->jobs[count++] = job;
    for (size_t i = 0; i < count; i++)
        list->jobs[i]->index = i;
}
