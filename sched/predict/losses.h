/* The time that workers lose in a simulated run, by the model's node and by cause. The greatest
 * loss is what limits scaling. Where there are GPUs, only their time counts. All zeros is an empty
 * `losses`. */
#pragma once

#include "base/memory.h"
#include "base/table.h"
#include "weft.h"

typedef enum loss_kind {
    LOSS_WAITING,    /* idle, for lack of a task whose operands are computed */
    LOSS_MEMORY,     /* slowed by the other workers' use of the memory */
    LOSS_NETWORK,    /* idle, while the rank sends or receives */
    LOSS_SUBMISSION, /* idle, while the rank's caller submits what could have started */
    LOSS_GPU_LINK,   /* a GPU is idle, while operands or results are copied */
    LOSS_GPU_MEMORY, /* the same, for data that a GPU had no room to keep */
    LOSS_LAUNCHES,   /* a GPU starts kernels and tasks */
    LOSS_CORES,      /* a GPU is idle, while the rank's cores work */
    LOSS_KIND_COUNT
} loss_kind;

typedef struct node_losses {
    const weft_node *node;
    double times[LOSS_KIND_COUNT]; /* in nanoseconds, summed over the workers */
    double groups;                 /* how many of the node's fusion groups have run */
    int64_t most_tasks;            /* in one of those */
    struct node_losses *next;
} node_losses;

typedef struct losses {
    arena arena;
    table by_node;
    node_losses *nodes;
} losses;

/* Returns NULL if there is no memory. */
node_losses *losses_of_node(losses *losses, const weft_node *node);
/* Sets the limit in `info`, for a run that took `time` on so many workers in all. */
void losses_find_limit(const losses *losses, double workers, double time, weft_plan_info *info);
void losses_free(losses *losses);
