/* The messages of one exchange between all the ranks (sched/grid/routes.h): each rank's totals, and
 * a list of them all unless there are too many. The totals of a vast exchange, in which every tile
 * goes to many ranks, come from a few tiles of each rank. */
#pragma once

#include "sched/grid/routes.h"

typedef struct listed_hop {
    int64_t number; /* of the tile */
    double bytes;
    int from, to;
    bool is_from_owner;
    bool is_packed; /* it sends a copy of a part of the tile */
    bool packs;     /* it is the first to send that copy */
} listed_hop;

typedef struct rank_traffic {
    double sends, receipts, packings;
    double sent_bytes, received_bytes, packed_bytes;
} rank_traffic;

typedef struct hops {
    rank_traffic *by_rank;
    listed_hop *items; /* in the order of their posting */
    size_t count, capacity;
    bool is_unlisted; /* there are too many for `items` */
} hops;

/* `found` must be freed even if this fails. */
weft_error *hops_find(const tiling *source, const reads *reads, int rank_count, hops *found);
void hops_free(hops *hops);
