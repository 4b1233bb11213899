#include "sched/predict/losses.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "graph/model/model.h"

/* A run whose workers lose less than this share of their time has no limit to speak of. */
static const double least_lost_share = 0.1;

node_losses *losses_of_node(losses *losses, const weft_node *node)
{
    uintptr_t address = (uintptr_t)node;
    digest key = digest_of(&address, sizeof address);
    node_losses *found = table_get(&losses->by_node, key);
    if (found)
        return found;
    found = arena_alloc(&losses->arena, 1, sizeof *found);
    if (!found || !table_put(&losses->by_node, key, found))
        return NULL;
    *found = (node_losses){node, .next = losses->nodes};
    return losses->nodes = found;
}

static weft_limit limit_of(const node_losses *node, loss_kind kind, double workers)
{
    static const weft_limit limits[] = {
        [LOSS_WAITING] = WEFT_LIMIT_CRITICAL_PATH, [LOSS_MEMORY] = WEFT_LIMIT_MEMORY,
        [LOSS_NETWORK] = WEFT_LIMIT_NETWORK,       [LOSS_SUBMISSION] = WEFT_LIMIT_SUBMISSION,
        [LOSS_GPU_LINK] = WEFT_LIMIT_GPU_LINK,     [LOSS_GPU_MEMORY] = WEFT_LIMIT_GPU_MEMORY,
        [LOSS_LAUNCHES] = WEFT_LIMIT_LAUNCHES,     [LOSS_CORES] = WEFT_LIMIT_CORES};
    /* Workers wait either because the node has no task for them, or because its tasks come in
     * turn. */
    bool has_few = node->groups <= 1 || node->groups * (double)node->most_tasks < workers;
    return kind == LOSS_WAITING && has_few ? WEFT_LIMIT_FEW_TASKS : limits[kind];
}

/* Exporters' names differ at their ends, so a long one loses its start, at a whole character. */
static void copy_end(char *room, size_t size, const char *name)
{
    size_t length = strlen(name);
    const char *start = name + (length < size ? 0 : length - size + sizeof "...");
    while (start > name && (*start & 0xC0) == 0x80)
        start++;
    (void)snprintf(room, size, "%s%s", start > name ? "..." : "", start);
}

void losses_find_limit(const losses *losses, double workers, double time, weft_plan_info *info)
{
    double totals[LOSS_KIND_COUNT] = {0}, total = 0;
    loss_kind worst_kind = LOSS_WAITING;
    for (loss_kind kind = 0; kind < LOSS_KIND_COUNT; kind++) {
        for (const node_losses *node = losses->nodes; node; node = node->next)
            totals[kind] += node->times[kind];
        total += totals[kind];
        worst_kind = totals[kind] > totals[worst_kind] ? kind : worst_kind;
    }
    const node_losses *worst = NULL;
    for (const node_losses *node = losses->nodes; node; node = node->next)
        if (node->node && (!worst || node->times[worst_kind] >= worst->times[worst_kind]))
            worst = node;
    if (!worst || total <= least_lost_share * workers * time)
        return;
    info->limit = limit_of(worst, worst_kind, workers);
    copy_end(info->limit_node, sizeof info->limit_node, model_node_name(worst->node));
    copy_end(info->limit_op, sizeof info->limit_op, worst->node->op);
    info->limit_share = fmin(worst->times[worst_kind] / (workers * time), 1);
}

void losses_free(losses *losses)
{
    table_free(&losses->by_node);
    arena_free(&losses->arena);
}
