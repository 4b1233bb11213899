#include "sched/predict/hops.h"

#include <string.h>

#include "base/memory.h"

enum {
    MOST_LISTED = 1 << 19,
    HOPS_BEFORE_SAMPLING = 1 << 14, /* which show whether the exchange may be vast */
    TILES_SAMPLED = 3               /* of each rank */
};

typedef struct hop_finder {
    const tiling *source;
    const reads *reads;
    int rank_count;
    hops *found;
    box packed;    /* the part that was last packed */
    double weight; /* how many tiles the current one stands for */
    double count;
} hop_finder;

static listed_hop count_hop(hop_finder *finder, const hop *hop)
{
    const tiling *source = finder->source;
    listed_hop listed = {grid_number(&source->grid, hop->cell), (double)box_size(hop->part),
                         hop->from, hop->to, hop->from == cell_owner(hop->cell)};
    listed.is_packed =
        listed.is_from_owner &&
        box_compare(hop->part, tiling_box(source, hop->cell.row.range, hop->cell.column.range));
    listed.packs = listed.is_packed && box_compare(hop->part, finder->packed);
    finder->packed = listed.packs ? hop->part : finder->packed;
    rank_traffic *from = &finder->found->by_rank[hop->from], *to = &finder->found->by_rank[hop->to];
    double weight = finder->weight, bytes = weight * listed.bytes;
    from->sends += weight;
    from->sent_bytes += bytes;
    from->packings += listed.packs ? weight : 0;
    from->packed_bytes += listed.packs ? bytes : 0;
    to->receipts += weight;
    to->received_bytes += bytes;
    finder->count += weight;
    return listed;
}

static weft_error *count_sampled_hop(void *context, const hop *hop)
{
    count_hop(context, hop);
    return NULL;
}

static cutting cutting_of(cut cut, stripe *room)
{
    room[0] = (stripe){cut.range.begin, extent_length(cut.range), cut.index, 0, cut.stripe->owner};
    room[1] = (stripe){cut.range.end, 0, cut.index + 1};
    return (cutting){room, 1};
}

static weft_error *count_tile(hop_finder *finder, cell cell)
{
    stripe rows[2], columns[2];
    tiling tile = *finder->source;
    tile.grid.rows = cutting_of(cell.row, rows);
    tile.grid.columns = cutting_of(cell.column, columns);
    return routes_visit(&tile, finder->reads, finder->rank_count, false, count_sampled_hop, finder);
}

/* Counts the hops of some of each rank's tiles, evenly spaced, for all of them. */
static weft_error *count_sample(hop_finder *finder)
{
    const grid *grid = &finder->source->grid;
    int64_t *owned = memory_zeroed(2 * (size_t)finder->rank_count, sizeof *owned);
    if (!owned)
        return error_no_memory();
    int64_t *passed = owned + finder->rank_count;
    for (cell cell = {0}; grid_next(grid, false, &cell);)
        owned[cell_owner(cell)]++;
    weft_error *error = NULL;
    for (cell cell = {0}; !error && grid_next(grid, false, &cell);) {
        int64_t all = owned[cell_owner(cell)], taken = min_int(all, TILES_SAMPLED);
        finder->weight = (double)all / (double)taken;
        if ((passed[cell_owner(cell)]++ * taken + all / 2) % all < taken)
            error = count_tile(finder, cell);
    }
    memory_free(owned);
    return error;
}

/* Ends with ERROR_STOPPED, and the sample's totals, if those show a vast exchange. */
static weft_error *try_sampling(const hop_finder *finder)
{
    size_t ranks = (size_t)finder->rank_count;
    hops sampled = {memory_zeroed(ranks, sizeof(rank_traffic))};
    hop_finder sampler = {finder->source, finder->reads, finder->rank_count, &sampled};
    weft_error *error = sampled.by_rank ? count_sample(&sampler) : error_no_memory();
    if (!error && sampler.count > MOST_LISTED) {
        memcpy(finder->found->by_rank, sampled.by_rank, ranks * sizeof(rank_traffic));
        finder->found->is_unlisted = true;
        error = error_new(ERROR_STOPPED, "the exchange has been sampled");
    }
    hops_free(&sampled);
    return error;
}

static weft_error *list_hop(void *context, const hop *hop)
{
    hop_finder *finder = context;
    hops *found = finder->found;
    listed_hop listed = count_hop(finder, hop);
    found->is_unlisted = found->count == MOST_LISTED;
    if (found->is_unlisted)
        return NULL;
    if (!memory_reserve(&found->items, &found->capacity, found->count + 1, sizeof listed))
        return error_no_memory();
    found->items[found->count++] = listed;
    int64_t tiles = grid_tile_count(&finder->source->grid);
    bool may_be_vast = found->count == HOPS_BEFORE_SAMPLING &&
                       tiles * HOPS_BEFORE_SAMPLING > (listed.number + 1) * MOST_LISTED;
    return may_be_vast ? try_sampling(finder) : NULL;
}

weft_error *hops_find(const tiling *source, const reads *reads, int rank_count, hops *found)
{
    *found = (hops){memory_zeroed((size_t)rank_count, sizeof(rank_traffic))};
    if (!found->by_rank)
        return error_no_memory();
    hop_finder finder = {source, reads, rank_count, found, .weight = 1};
    weft_error *error =
        rank_count > 1 ? routes_visit(source, reads, rank_count, false, list_hop, &finder) : NULL;
    if (weft_error_code(error) != ERROR_STOPPED)
        return error;
    weft_error_free(error);
    return NULL;
}

void hops_free(hops *hops)
{
    memory_free(hops->by_rank);
    memory_free(hops->items);
}
