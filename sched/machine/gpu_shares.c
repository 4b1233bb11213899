#include "sched/machine/gpu_shares.h"

#include <stdlib.h>

#include "base/memory.h"

typedef struct gpu {
    uint64_t address;
    int takers;
} gpu;

typedef struct division {
    gpu_view *views;
    int rank_count, gpu_count;
    gpu *gpus; /* in the order of their addresses */
} division;

/* A rank, and a GPU of its view. The pair with the least costs, in their order, is joined next. */
typedef struct pair {
    int rank, seen;
    int costs[4];
} pair;

static int compare_gpus(const void *first, const void *second)
{
    const gpu *a = first, *b = second;
    return (a->address > b->address) - (a->address < b->address);
}

static gpu *gpu_at(const division *division, uint64_t address)
{
    return bsearch(&(gpu){address}, division->gpus, division->gpu_count, sizeof(gpu), compare_gpus);
}

static void list_gpus(division *division)
{
    for (gpu_view *view = division->views; view < division->views + division->rank_count; view++)
        for (int i = 0; i < view->count; i++) {
            view->sharers[i] = 0;
            if (gpu_at(division, view->addresses[i]))
                continue;
            division->gpus[division->gpu_count++] = (gpu){view->addresses[i]};
            qsort(division->gpus, division->gpu_count, sizeof(gpu), compare_gpus);
        }
}

static int count_taken(const gpu_view *view)
{
    int count = 0;
    for (int i = 0; i < view->count; i++)
        count += view->sharers[i] > 0;
    return count;
}

static bool costs_less(const pair *a, const pair *b)
{
    size_t i = 0;
    while (i + 1 < COUNT_OF(a->costs) && a->costs[i] == b->costs[i])
        i++;
    return a->costs[i] < b->costs[i];
}

/* Joins a rank that has no GPU to one, or with `serves_gpus` a GPU that has no rank to one. Returns
 * false if none is left. */
static bool join_best_pair(const division *division, bool serves_gpus)
{
    pair best = {.rank = -1};
    for (int rank = 0; rank < division->rank_count; rank++) {
        const gpu_view *view = &division->views[rank];
        int taken = count_taken(view);
        for (int seen = 0; seen < view->count; seen++) {
            const gpu *gpu = gpu_at(division, view->addresses[seen]);
            int place = (int)(gpu - division->gpus);
            int distance =
                abs((2 * place + 1) * division->rank_count - (2 * rank + 1) * division->gpu_count);
            /* A rank with few choices goes first, before another takes them. */
            pair next = {
                rank, seen, {taken + gpu->takers, view->count, view->is_far[seen], distance}};
            if (!(serves_gpus ? gpu->takers : taken) && (best.rank < 0 || costs_less(&next, &best)))
                best = next;
        }
    }
    if (best.rank < 0)
        return false;
    gpu_view *view = &division->views[best.rank];
    view->sharers[best.seen] = 1;
    gpu_at(division, view->addresses[best.seen])->takers++;
    return true;
}

bool gpu_shares_choose(gpu_view *views, int rank_count)
{
    division division = {views, rank_count,
                         .gpus = memory_zeroed((size_t)rank_count * MAX_SEEN_GPUS, sizeof(gpu))};
    if (!division.gpus)
        return false;
    list_gpus(&division);
    while (join_best_pair(&division, false) || join_best_pair(&division, true))
        continue;
    for (gpu_view *view = views; view < views + rank_count; view++)
        for (int i = 0; i < view->count; i++)
            view->sharers[i] *= gpu_at(&division, view->addresses[i])->takers;
    memory_free(division.gpus);
    return true;
}
