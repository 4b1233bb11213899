#include "sched/predict/delivery.h"

#include <math.h>
#include <stdlib.h>

#include "sched/plan/merges.h"
#include "sched/predict/prices.h"

enum {
    MOST_HOPS = 1 << 19, /* an exchange of more is simulated by each rank's totals */
    FEWEST_JOINED = 4    /* a box of so many tiles is remembered, for the rank's next task */
};

/* A part of a tile that comes to a rank. */
typedef struct arrival {
    int64_t number;
    activity_id activity;
} arrival;

typedef struct inbox {
    double sends, receipts, packings;
    double sent_bytes, received_bytes, packed_bytes;
    arrival *arrivals; /* in the order of their numbers */
    size_t count, capacity;
    activity_id everything; /* brings all the parts, where they are not listed */

    bool is_merged;
    box read; /* the last box of several tiles that a task read */
    box_source source;
    readiness ready; /* of the merge, or of that box */
} inbox;

typedef struct listed_hop {
    int64_t number;
    double bytes;
    int from, to;
    bool is_from_owner;
    bool is_packed, packs; /* it sends a copy of a part of the tile; it is the first to do so */
} listed_hop;

typedef struct hop_list {
    const delivery *delivery;
    listed_hop *items; /* the first MOST_HOPS */
    size_t count, capacity;
    box packed;
} hop_list;

static weft_error *list_hop(void *context, const hop *hop)
{
    hop_list *list = context;
    const tiling *tiling = &list->delivery->tensor->tiling;
    listed_hop listed = {grid_number(&tiling->grid, hop->cell), (double)box_size(hop->part),
                         hop->from, hop->to, hop->from == cell_owner(hop->cell)};
    listed.is_packed =
        listed.is_from_owner &&
        box_compare(hop->part, tiling_box(tiling, hop->cell.row.range, hop->cell.column.range));
    listed.packs = listed.is_packed && box_compare(hop->part, list->packed);
    list->packed = listed.packs ? hop->part : list->packed;
    inbox *from = &list->delivery->inboxes[hop->from], *to = &list->delivery->inboxes[hop->to];
    from->sends++;
    from->sent_bytes += listed.bytes;
    from->packings += listed.packs;
    from->packed_bytes += listed.packs ? listed.bytes : 0;
    to->receipts++;
    to->received_bytes += listed.bytes;
    if (++list->count > MOST_HOPS)
        return NULL;
    if (!memory_reserve(&list->items, &list->capacity, list->count, sizeof listed))
        return error_no_memory();
    list->items[list->count - 1] = listed;
    return NULL;
}

static weft_error *add_hops(const hop_list *list, int priority)
{
    simulator *simulator = list->delivery->simulator;
    activity_id packing = 0;
    for (const listed_hop *hop = list->items; hop < list->items + list->count; hop++) {
        inbox *from = &list->delivery->inboxes[hop->from], *to = &list->delivery->inboxes[hop->to];
        activity_id source = hop->is_from_owner
                                 ? list->delivery->tensor->tiles[hop->number].activity
                                 : from->arrivals[from->count - 1].activity;
        if (hop->packs) {
            timeline_await(&simulator->timeline, source);
            packing = simulator_add_copy(simulator, hop->from, TOP_PRIORITY, hop->bytes, 1, 1);
        }
        timeline_await(&simulator->timeline, hop->is_packed ? packing : source);
        activity transfer = {ACTIVITY_TRANSFER,
                             hop->from,
                             hop->to,
                             priority,
                             (float)(MESSAGE_TIME + hop->bytes / simulator->link_rate),
                             POSTING_TIME,
                             .new_bytes = (float)hop->bytes};
        activity_id id = simulator_add(simulator, transfer);
        if (!memory_reserve(&to->arrivals, &to->capacity, to->count + 1, sizeof(arrival)))
            return error_no_memory();
        to->arrivals[to->count++] = (arrival){hop->number, id};
    }
    return NULL;
}

/* Once all the tiles are written, each rank packs its parts, and then takes as long as the busier
 * of its two directions. */
static void add_totals(const delivery *delivery)
{
    simulator *simulator = delivery->simulator;
    timeline *timeline = &simulator->timeline;
    for (int64_t i = 0; i < grid_tile_count(&delivery->tensor->tiling.grid); i++)
        timeline_await(timeline, delivery->tensor->tiles[i].activity);
    activity_id written = timeline_join(timeline, 0);
    for (int rank = 0; rank < simulator->rank_count; rank++) {
        inbox *box = &delivery->inboxes[rank];
        int tasks = (int)fmin(box->packings, simulator->workers);
        activity_id packing = written;
        for (int i = 0; i < tasks; i++) {
            timeline_await(timeline, written);
            packing = simulator_add_copy(simulator, rank, TOP_PRIORITY, box->packed_bytes / tasks,
                                         box->packings / tasks, box->packings / tasks);
        }
        timeline_await(timeline, packing);
        double time =
            fmax(box->sends * MESSAGE_TIME + box->sent_bytes / simulator->link_rate,
                 box->receipts * MESSAGE_TIME + box->received_bytes / simulator->link_rate);
        double posting = (box->sends + box->receipts) * POSTING_TIME;
        /* Messages travel while later ones are posted. */
        box->everything =
            simulator_add(simulator, (activity){ACTIVITY_TRANSFER, rank, rank, 0,
                                                (float)fmax(time - posting, 0), (float)posting});
    }
}

static weft_error *exchange(delivery *delivery, reads reads, int priority)
{
    simulator *simulator = delivery->simulator;
    delivery->inboxes = memory_zeroed((size_t)simulator->rank_count, sizeof(inbox));
    if (!delivery->inboxes)
        return error_no_memory();
    if (simulator->rank_count == 1)
        return NULL;
    hop_list list = {delivery};
    weft_error *error = routes_visit(&delivery->tensor->tiling, &reads, simulator->rank_count,
                                     false, list_hop, &list);
    if (!error && list.count > MOST_HOPS)
        add_totals(delivery);
    else if (!error && list.count)
        error = add_hops(&list, priority);
    memory_free(list.items);
    for (int rank = 0; rank < simulator->rank_count && list.count; rank++) {
        const inbox *box = &delivery->inboxes[rank];
        simulator->ranks[rank].sent_bytes += box->sent_bytes * simulator->repeats;
        simulator->ranks[rank].received_bytes += box->received_bytes * simulator->repeats;
        simulator_hold(simulator, rank, box->received_bytes, 0);
    }
    return error;
}

static int by_number(const void *left, const void *right)
{
    const arrival *a = left, *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

/* What a box on one rank is made of. */
typedef struct box_parts {
    int64_t count;
    double own_bytes;
    bool is_received, is_in_one_piece;
    task_chain chain;
} box_parts;

/* Has the next activity wait for the tiles that a box meets. */
static box_parts await_tiles(const delivery *delivery, box read, int rank)
{
    const simulated_tensor *tensor = delivery->tensor;
    const inbox *inbox = &delivery->inboxes[rank];
    box_parts parts = {0};
    for (tile_walk walk = {&tensor->tiling, read}; tile_walk_next(&walk); parts.count++) {
        arrival wanted = {grid_number(&tensor->tiling.grid, walk.cell)};
        readiness ready = tensor->tiles[wanted.number];
        box tile = tiling_box(&tensor->tiling, walk.cell.row.range, walk.cell.column.range);
        if (cell_owner(walk.cell) == rank) {
            parts.own_bytes += (double)box_size(box_meet(tile, read));
        } else {
            const arrival *found = inbox->count ? bsearch(&wanted, inbox->arrivals, inbox->count,
                                                          sizeof wanted, by_number)
                                                : NULL;
            ready.activity = found ? found->activity : 0;
            tile = delivery->reads ? box_meet(tile, delivery->reads[rank].window) : tile;
            parts.is_received = true;
        }
        parts.is_in_one_piece = !parts.count && box_is_piece_of(read, tile);
        simulator_await(delivery->simulator, ready, &parts.chain);
    }
    timeline_await(&delivery->simulator->timeline, parts.is_received ? inbox->everything : 0);
    return parts;
}

/* Received parts of a flat tiling land in their place, and so do tiles that lie in the tensor. */
static double merged_bytes(const delivery *delivery, box part, box_parts parts, bool is_whole)
{
    const simulated_tensor *tensor = delivery->tensor;
    if (!tiling_is_flat(&tensor->tiling))
        return (double)box_size(part);
    return is_whole && tensor->is_together && delivery->simulator->rank_count == 1
               ? 0
               : parts.own_bytes;
}

static void merge(const delivery *delivery, int rank, box window, int priority)
{
    simulator *simulator = delivery->simulator;
    inbox *inbox = &delivery->inboxes[rank];
    int64_t count = merge_task_count(&delivery->tensor->tiling, window, simulator->workers);
    int64_t unit = window.pitch ? window.pitch : MEMORY_ALIGNMENT;
    int64_t length = divide_up(extent_length(window.bytes), count * unit) * unit;
    activity_id copies[MOST_MERGES];
    int copy_count = 0;
    for (int64_t begin = window.bytes.begin; begin < window.bytes.end; begin += length) {
        box part = box_meet(window, box_of_bytes(begin, begin + length));
        box_parts parts = await_tiles(delivery, part, rank);
        double bytes = merged_bytes(delivery, part, parts,
                                    (double)box_size(window) == delivery->tensor->bytes);
        inbox->ready.chain = chain_longer(inbox->ready.chain, parts.chain);
        copies[copy_count++] =
            simulator_add_copy(simulator, rank, priority, bytes, (double)parts.count, 1);
        simulator_hold(simulator, rank, bytes, 0);
        inbox->received_bytes += bytes;
    }
    for (int i = 0; i < copy_count; i++)
        timeline_await(&simulator->timeline, copies[i]);
    inbox->ready.activity = timeline_join(&simulator->timeline, 0);
    inbox->source.tiles = copy_count;
    inbox->is_merged = true;
}

/* Every rank keeps all of the tensor, in place of its own tiles and the copies. */
static void keep_whole(const delivery *delivery)
{
    simulator *simulator = delivery->simulator;
    simulated_tensor *tensor = delivery->tensor;
    for (int rank = 0; rank < simulator->rank_count; rank++) {
        simulator->ranks[rank].live_bytes -= delivery->inboxes[rank].received_bytes;
        delivery->inboxes[rank].received_bytes = 0;
        if (!tensor->is_placed)
            simulated_tensor_hold(simulator, tensor, rank,
                                  fmax(tensor->bytes - tensor->held_bytes[rank], 0));
    }
    simulated_tensor_drop_tiles(tensor);
}

/* Follows open_read in sched/exec/port_tiles.c. */
weft_error *delivery_open(delivery *delivery, const planned_group *group, const port *port)
{
    simulated_tensor *tensor = delivery->tensor;
    int count = delivery->simulator->rank_count;
    if (!tensor->tiles)
        return NULL;
    TRY(exchange(delivery, port_reads(group, port), group->priority));
    box whole = box_of_bytes(0, (int64_t)tensor->bytes);
    bool is_whole =
        count > 1 ? port->is_read_whole : tensor->is_together || !box_compare(port->window, whole);
    for (int rank = 0; rank < count; rank++) {
        const rank_reads *reads = &delivery->reads[rank];
        if (reads->bytes == 0 && !port->is_read_whole)
            continue;
        struct port own = {.window = reads->window, .widest = reads->widest};
        own.is_read_widely = boxes_overlap_widely(reads->bytes, reads->window, reads->widest);
        bool is_together = tensor->is_together && delivery->inboxes[rank].receipts == 0;
        if (port->is_read_whole ||
            merge_is_wanted(&tensor->tiling, group, &own, is_together, count))
            merge(delivery, rank, is_whole ? whole : reads->window, group->priority);
    }
    if (!is_whole || !delivery->inboxes->is_merged)
        return NULL;
    keep_whole(delivery);
    tensor->merged = memory_zeroed((size_t)count, sizeof(readiness));
    for (int rank = 0; rank < count && tensor->merged; rank++)
        tensor->merged[rank] = delivery->inboxes[rank].ready;
    return tensor->merged ? NULL : error_no_memory();
}

box_source delivery_await(delivery *delivery, box read, int rank, task_chain *chain)
{
    simulator *simulator = delivery->simulator;
    const simulated_tensor *tensor = delivery->tensor;
    if (box_is_empty(read))
        return (box_source){0};
    if (!tensor->tiles) {
        if (tensor->merged)
            simulator_await(simulator, tensor->merged[rank], chain);
        return (box_source){1, read.pitch};
    }
    inbox *inbox = &delivery->inboxes[rank];
    if (inbox->is_merged) {
        inbox->source.is_copied = !box_is_piece_of(read, delivery->reads[rank].window);
    } else if (box_compare(read, inbox->read)) {
        size_t mark = simulator->timeline.awaited_count;
        box_parts parts = await_tiles(delivery, read, rank);
        bool is_together = tensor->is_together && !read.pitch && !parts.is_received;
        box_source source = {parts.count, !parts.is_in_one_piece && !is_together};
        *chain = chain_longer(*chain, parts.chain);
        if (parts.count < FEWEST_JOINED)
            return source;
        inbox->read = read;
        inbox->source = source;
        inbox->ready = (readiness){timeline_join(&simulator->timeline, mark), parts.chain};
    }
    simulator_await(simulator, inbox->ready, chain);
    return inbox->source;
}

void delivery_close(delivery *delivery)
{
    for (int rank = 0; delivery->inboxes && rank < delivery->simulator->rank_count; rank++) {
        if (delivery->inboxes[rank].received_bytes > 0)
            simulator_release(delivery->simulator, rank, delivery->inboxes[rank].received_bytes);
        memory_free(delivery->inboxes[rank].arrivals);
    }
    memory_free(delivery->inboxes);
}

static void fetch_on_rank(const delivery *delivery, int rank)
{
    simulator *simulator = delivery->simulator;
    const simulated_tensor *tensor = delivery->tensor;
    double bytes = 0;
    if (tensor->merged) {
        simulator_await(simulator, tensor->merged[rank], &simulator->caller);
    } else {
        box whole = box_of_bytes(0, (int64_t)tensor->bytes);
        box_parts parts = await_tiles(delivery, whole, rank);
        simulator->caller = chain_longer(simulator->caller, parts.chain);
        bytes = merged_bytes(delivery, whole, parts, true);
    }
    simulator_add(simulator, (activity){ACTIVITY_CALLER, rank,
                                        .duration = (float)(WAKING_TIME +
                                                            price_of_copy(bytes, simulator->core)),
                                        .drains = tensor->tiles && simulator->rank_count > 1});
}

weft_error *delivery_to_callers(simulator *simulator, simulated_tensor *tensor)
{
    if (!simulated_tensor_is_pending(tensor))
        return NULL;
    delivery delivery = {simulator, tensor};
    weft_error *error = tensor->tiles ? exchange(&delivery, (reads){0}, 0) : NULL;
    for (int rank = 0; rank < simulator->rank_count && !error; rank++)
        fetch_on_rank(&delivery, rank);
    if (!error && tensor->tiles)
        keep_whole(&delivery);
    simulated_tensor_drop_tiles(tensor);
    delivery_close(&delivery);
    return error;
}
