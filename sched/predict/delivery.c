#include "sched/predict/delivery.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "sched/plan/merges.h"
#include "sched/predict/hops.h"
#include "sched/prices/prices.h"

enum {
    FEWEST_JOINED = 4, /* so many tiles are joined, for the rank's other tasks that read them all */
    JOIN_SLOTS = 251
};

/* A part of a tile that comes to a rank. */
typedef struct arrival {
    int64_t number;
    activity_id activity;
} arrival;

typedef struct inbox {
    bool receives;
    double held_bytes; /* of the parts, and of what they are merged into */
    arrival *arrivals; /* in the order of their numbers */
    size_t count, capacity;
    activity_id everything; /* brings all the parts, where they are not listed */

    bool is_merged;
    int64_t merge_count;
    readiness merged;
} inbox;

/* The rows and the columns of tiles that a rank's box spans. It has no padding. */
typedef struct tile_block {
    int64_t rank;
    extent rows, columns;
} tile_block;

/* All the tiles of a block, as one activity. */
typedef struct joined_block {
    tile_block block;
    readiness ready;
    bool is_received;
} joined_block;

/* Returns the activity after which the part of a tile that a hop sends is packed, on the host. */
static activity_id pack_hop(const delivery *delivery, const listed_hop *hop)
{
    simulator *simulator = delivery->simulator;
    const simulated_tensor *tensor = delivery->tensor;
    if (tensor->handles)
        return part_bring_to_host(simulator, tensor->handles[hop->number], hop->bytes);
    timeline_await(&simulator->timeline, tensor->tiles[hop->number].activity);
    return simulator_add_copy(simulator, hop->from, TOP_PRIORITY, hop->bytes, 1, 1);
}

static weft_error *add_hops(const delivery *delivery, const hops *list, int priority)
{
    simulator *simulator = delivery->simulator;
    activity_id packing = 0;
    for (const listed_hop *hop = list->items; hop < list->items + list->count; hop++) {
        inbox *from = &delivery->inboxes[hop->from], *to = &delivery->inboxes[hop->to];
        packing = hop->packs ? pack_hop(delivery, hop) : packing;
        activity_id source = packing;
        if (!hop->is_packed)
            source = hop->is_from_owner
                         ? simulated_tensor_host_tile(simulator, delivery->tensor, hop->number)
                         : from->arrivals[from->count - 1].activity;
        timeline_await(&simulator->timeline, source);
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
static void add_totals(const delivery *delivery, const hops *hops)
{
    simulator *simulator = delivery->simulator;
    timeline *timeline = &simulator->timeline;
    for (int64_t i = 0; i < grid_tile_count(&delivery->tensor->tiling.grid); i++)
        timeline_await(timeline, simulated_tensor_host_tile(simulator, delivery->tensor, i));
    activity_id written = timeline_join(timeline, 0);
    for (int rank = 0; rank < simulator->rank_count; rank++) {
        const rank_traffic *traffic = &hops->by_rank[rank];
        int tasks = (int)fmin(traffic->packings, simulator->workers);
        activity_id packing = written;
        for (int i = 0; i < tasks; i++) {
            timeline_await(timeline, written);
            packing =
                simulator_add_copy(simulator, rank, TOP_PRIORITY, traffic->packed_bytes / tasks,
                                   traffic->packings / tasks, traffic->packings / tasks);
        }
        timeline_await(timeline, packing);
        double time =
            fmax(traffic->sends * MESSAGE_TIME + traffic->sent_bytes / simulator->link_rate,
                 traffic->receipts * MESSAGE_TIME + traffic->received_bytes / simulator->link_rate);
        double posting = (traffic->sends + traffic->receipts) * POSTING_TIME;
        /* Messages travel while later ones are posted. */
        delivery->inboxes[rank].everything =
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
    hops hops;
    weft_error *error = hops_find(&delivery->tensor->tiling, &reads, simulator->rank_count, &hops);
    if (!error && hops.is_unlisted)
        add_totals(delivery, &hops);
    else if (!error && hops.count)
        error = add_hops(delivery, &hops, priority);
    for (int rank = 0; rank < simulator->rank_count && hops.count; rank++) {
        const rank_traffic *traffic = &hops.by_rank[rank];
        simulator->ranks[rank].sent_bytes += traffic->sent_bytes * simulator->repeats;
        simulator->ranks[rank].received_bytes += traffic->received_bytes * simulator->repeats;
        simulator_hold(simulator, rank, traffic->received_bytes, 0);
        delivery->inboxes[rank].held_bytes = traffic->received_bytes;
        delivery->inboxes[rank].receives = traffic->receipts > 0;
    }
    hops_free(&hops);
    return error;
}

static int by_number(const void *left, const void *right)
{
    const arrival *a = left, *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

/* The activity that brings a part of this tile, or 0 if the parts are not listed. */
static activity_id arrival_of(const inbox *inbox, int64_t number)
{
    const arrival *found = inbox->count ? bsearch(&(arrival){number}, inbox->arrivals, inbox->count,
                                                  sizeof(arrival), by_number)
                                        : NULL;
    return found ? found->activity : 0;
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
        int64_t number = grid_number(&tensor->tiling.grid, walk.cell);
        readiness ready = tensor->tiles[number];
        box tile = tiling_box(&tensor->tiling, walk.cell.row.range, walk.cell.column.range);
        if (cell_owner(walk.cell) == rank) {
            ready.activity = simulated_tensor_host_tile(delivery->simulator, tensor, number);
            parts.own_bytes += (double)box_size(box_meet(tile, read));
        } else {
            ready.activity = arrival_of(inbox, number);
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
        inbox->merged.chain = chain_longer(inbox->merged.chain, parts.chain);
        copies[copy_count++] =
            simulator_add_copy(simulator, rank, priority, bytes, (double)parts.count, 1);
        simulator_hold(simulator, rank, bytes, 0);
        inbox->held_bytes += bytes;
    }
    for (int i = 0; i < copy_count; i++)
        timeline_await(&simulator->timeline, copies[i]);
    inbox->merged.activity = timeline_join(&simulator->timeline, 0);
    inbox->merge_count = copy_count;
    inbox->is_merged = true;
}

/* Every rank keeps all of the tensor, in place of its own tiles and the copies. */
static void keep_whole(const delivery *delivery)
{
    simulator *simulator = delivery->simulator;
    simulated_tensor *tensor = delivery->tensor;
    for (int rank = 0; rank < simulator->rank_count; rank++) {
        simulator->ranks[rank].live_bytes -= delivery->inboxes[rank].held_bytes;
        delivery->inboxes[rank].held_bytes = 0;
        if (!tensor->is_placed)
            simulated_tensor_hold(simulator, tensor, rank,
                                  fmax(tensor->bytes - tensor->held_bytes[rank], 0));
    }
    simulated_tensor_drop_tiles(simulator, tensor);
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
        bool is_together = tensor->is_together && !delivery->inboxes[rank].receives;
        if (port->is_read_whole ||
            merge_is_wanted(&tensor->tiling, group, &own, is_together, count))
            merge(delivery, rank, is_whole ? whole : reads->window, group->priority);
    }
    if (!is_whole || !delivery->inboxes->is_merged)
        return NULL;
    keep_whole(delivery);
    tensor->merged = memory_zeroed((size_t)count, sizeof(readiness));
    for (int rank = 0; rank < count && tensor->merged; rank++)
        tensor->merged[rank] = delivery->inboxes[rank].merged;
    return tensor->merged ? NULL : error_no_memory();
}

static extent tiles_between(const cutting *cutting, int64_t first, int64_t last)
{
    return (extent){cutting_find(cutting, first).index, cutting_find(cutting, last).index + 1};
}

static tile_block block_of(const tiling *tiling, box read, int rank)
{
    tile_block block = {rank,
                        tiles_between(&tiling->grid.rows, read.bytes.begin / tiling->row_bytes,
                                      (read.bytes.end - 1) / tiling->row_bytes),
                        {0, 1}};
    extent columns = box_columns(read, tiling->pitch);
    if (tiling->pitch)
        block.columns = tiles_between(&tiling->grid.columns, columns.begin / tiling->column_bytes,
                                      (columns.end - 1) / tiling->column_bytes);
    return block;
}

/* The one slot that may hold a block, or NULL. Slots only save time, so none need be allocated. */
static joined_block *slot_of(delivery *delivery, tile_block block)
{
    if (!delivery->joins)
        delivery->joins = memory_zeroed(JOIN_SLOTS, sizeof(joined_block));
    int64_t hash = block.rank * 61 + block.rows.begin * 31 + block.columns.begin;
    return delivery->joins ? &delivery->joins[hash % JOIN_SLOTS] : NULL;
}

static box_source await_unmerged(delivery *delivery, box read, int rank, task_chain *chain)
{
    timeline *timeline = &delivery->simulator->timeline;
    bool is_together = delivery->tensor->is_together && !read.pitch;
    tile_block block = block_of(&delivery->tensor->tiling, read, rank);
    int64_t count = extent_length(block.rows) * extent_length(block.columns);
    joined_block *slot = count >= FEWEST_JOINED ? slot_of(delivery, block) : NULL;
    if (!slot || memcmp(&slot->block, &block, sizeof block) != 0) {
        size_t mark = timeline->awaited_count;
        box_parts parts = await_tiles(delivery, read, rank);
        *chain = chain_longer(*chain, parts.chain);
        if (!slot || parts.count < count)
            return (box_source){parts.count,
                                !parts.is_in_one_piece && (!is_together || parts.is_received)};
        *slot =
            (joined_block){block, {timeline_join(timeline, mark), parts.chain}, parts.is_received};
    }
    simulator_await(delivery->simulator, slot->ready, chain);
    return (box_source){count, !is_together || slot->is_received};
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
    const inbox *inbox = &delivery->inboxes[rank];
    if (!inbox->is_merged)
        return await_unmerged(delivery, read, rank, chain);
    simulator_await(simulator, inbox->merged, chain);
    return (box_source){inbox->merge_count, !box_is_piece_of(read, delivery->reads[rank].window)};
}

/* The handle of a box that a rank has on the host, which is made at the first request. */
static simulated_handle *host_handle(simulator *simulator, table *handles, int rank, box held,
                                     readiness ready)
{
    digest key = digest_add(digest_of(&held, sizeof held), &rank, sizeof rank);
    simulated_handle *handle = table_get(handles, key);
    if (handle)
        return handle;
    handle = handle_create_on_host(simulator, rank, held, ready);
    if (!handle || table_put(handles, key, handle))
        return handle;
    simulator->timeline.has_failed = true;
    handle_free(simulator, handle);
    return NULL;
}

static void read_tiles(delivery *delivery, box read, box wanted, task_draft *task)
{
    const simulated_tensor *tensor = delivery->tensor;
    const inbox *inbox = &delivery->inboxes[task->rank];
    bool is_crowded =
        task->device && tiles_crowd(&tensor->tiling, read, (size_t)delivery->simulator->gpu.room);
    for (tile_walk walk = {&tensor->tiling, read}; tile_walk_next(&walk);) {
        int64_t number = grid_number(&tensor->tiling.grid, walk.cell);
        box tile = tiling_box(&tensor->tiling, walk.cell.row.range, walk.cell.column.range);
        simulated_handle *handle = tensor->handles[number];
        if (box_is_empty(box_meet(tile, read)))
            continue;
        if (cell_owner(walk.cell) != task->rank)
            handle = host_handle(delivery->simulator, &delivery->handles, task->rank,
                                 box_meet(tile, delivery->reads[task->rank].window),
                                 (readiness){max_int(arrival_of(inbox, number), inbox->everything),
                                             tensor->tiles[number].chain});
        task_draft_read(delivery->simulator, task, handle, wanted, is_crowded);
    }
}

box_source delivery_list(delivery *delivery, box read, task_draft *task)
{
    simulator *simulator = delivery->simulator;
    simulated_tensor *tensor = delivery->tensor;
    int rank = task->rank;
    box window = delivery->reads[rank].window;
    size_t first = task->use_count;
    if (box_is_empty(read))
        return (box_source){0};
    if (!tensor->tiles) {
        simulated_handle *whole =
            host_handle(simulator, &tensor->wholes, rank, box_of_bytes(0, (int64_t)tensor->bytes),
                        tensor->merged ? tensor->merged[rank] : (readiness){0});
        if (whole)
            whole->is_input = !tensor->merged;
        task_draft_read(simulator, task, whole, read, false);
    } else if (delivery->inboxes[rank].is_merged) {
        task_draft_read(simulator, task,
                        host_handle(simulator, &delivery->handles, rank, window,
                                    delivery->inboxes[rank].merged),
                        read, false);
    } else {
        /* The cores' tasks are many, and share what they fetch. */
        read_tiles(delivery, read, task->device ? read : window, task);
    }
    size_t count = task->use_count - first;
    return (box_source){(int64_t)count,
                        count != 1 || !box_is_piece_of(read, task->uses[first].handle->box)};
}

void delivery_close(delivery *delivery)
{
    handles_free(delivery->simulator, &delivery->handles);
    for (int rank = 0; delivery->inboxes && rank < delivery->simulator->rank_count; rank++) {
        if (delivery->inboxes[rank].held_bytes > 0)
            simulator_release(delivery->simulator, rank, delivery->inboxes[rank].held_bytes);
        memory_free(delivery->inboxes[rank].arrivals);
    }
    memory_free(delivery->inboxes);
    memory_free(delivery->joins);
}

static void fetch_on_rank(const delivery *delivery, int rank)
{
    simulator *simulator = delivery->simulator;
    const simulated_tensor *tensor = delivery->tensor;
    double bytes = 0;
    if (tensor->handles && simulator->rank_count == 1 && !tensor->is_together) {
        for (int64_t i = 0; i < grid_tile_count(&tensor->tiling.grid); i++)
            if (tensor->handles[i]) {
                caller_copy(simulator, rank, tensor->handles[i]->bytes, tensor->handles[i]);
                simulator->caller = chain_longer(simulator->caller, tensor->tiles[i].chain);
            }
    } else if (tensor->merged) {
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
    bool is_tiled = tensor->tiles;
    weft_error *error = is_tiled ? exchange(&delivery, (reads){0}, 0) : NULL;
    for (int rank = 0; rank < simulator->rank_count && !error; rank++)
        fetch_on_rank(&delivery, rank);
    if (!error && is_tiled)
        keep_whole(&delivery);
    simulated_tensor_drop_tiles(simulator, tensor);
    delivery_close(&delivery);
    return error;
}
