/* Which of a machine's GPUs each of its ranks takes. This only decides, and every rank decides
 * alike from the views of all.
 *
 * Each rank that sees a GPU gets one, and each GPU that is seen gets a rank. The numbers are as
 * even as the views allow: ranks share a GPU only if there are too few, and take several only if
 * there are more. Within that, a rank gets the GPUs that are near its cores, and otherwise those at
 * its own place in the order of their addresses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_SEEN_GPUS = 16 };

/* The GPUs that one rank sees, which a launcher may have limited. */
typedef struct gpu_view {
    int count;
    uint64_t addresses[MAX_SEEN_GPUS]; /* which name a GPU alike in every process */
    bool is_far[MAX_SEEN_GPUS];        /* from all of the rank's cores */
    /* The result: 0 for a GPU that this rank does not take, or else the ranks that take it. */
    int sharers[MAX_SEEN_GPUS];
} gpu_view;

/* Fills in the `sharers` of each view. False if memory runs out. */
bool gpu_shares_choose(gpu_view *views, int rank_count);
