#include "sched/exec/parts.h"

#include "sched/memory/host_copy.h"

enum { MOST_PARTS_KEPT = 256 };

static bool holds(box whole, box part)
{
    return (!whole.pitch || whole.pitch == part.pitch) && !box_compare(box_meet(whole, part), part);
}

/* Whether a kept part is worth reading: it is on the reader's device, or is mostly wanted. */
static bool suits(const tile *part, int device, box wanted)
{
    return part->device == device ||
           2 * box_size(box_meet(part->box, wanted)) > box_size(part->box);
}

/* Finds one kept part that holds the box, or else flat ones that hold it together. */
static bool find_kept(const tile *whole, int device, box wanted, tile_parts *found)
{
    for (tile *part = whole->parts; part; part = part->next)
        if (holds(part->box, wanted) && suits(part, device, wanted)) {
            *found = (tile_parts){{part}, 1};
            return true;
        }
    for (int64_t next = wanted.bytes.begin; next < wanted.bytes.end;) {
        tile *part = whole->parts;
        while (part && (part->box.pitch || next < part->box.bytes.begin ||
                        next >= part->box.bytes.end || !suits(part, device, wanted)))
            part = part->next;
        if (!part || found->count == MOST_PARTS_READ)
            return false;
        found->items[found->count++] = part;
        next = box_next(wanted, part->box.bytes.end);
    }
    return true;
}

static bool lies_in_input(const store *store, const tile *whole, box wanted)
{
    return whole->input && !wanted.pitch && !store_pins(store);
}

static weft_error *cut_part(executor *executor, tile *whole, box wanted, tile **part)
{
    store *store = &executor->store;
    if (lies_in_input(store, whole, wanted))
        return tile_create_in(whole->home, whole->input + box_place(whole->box, wanted.bytes.begin),
                              wanted, part);
    TRY(executor_make_room(executor, (size_t)box_size(wanted)));
    TRY(whole->input ? tile_create_on_host(store, wanted, part)
                     : tile_create(store, wanted, NO_NODE, part));
    /* The caller copies an input's, since there may be no CPU worker. */
    weft_error *error =
        whole->input ? host_copy(whole->box, whole->input, wanted, host_memory_data((*part)->home))
                     : task_submit_tile_copy(executor, whole, *part, whole->device);
    if (error)
        tile_release(store, *part);
    return error;
}

static bool wants_part(const task *reader, const tile_span *span, const tile *whole, box wanted)
{
    const executor *executor = reader->executor;
    bool is_all = box_size(wanted) == box_size(whole->box);
    if (is_all && !(whole->input && store_pins(&executor->store)))
        return false;
    part_request request = {
        box_size(whole->box), box_size(wanted),         whole->device,
        reader->device,       .is_input = whole->input, .is_crowded = span->is_crowded};
    request.room = reader->device > 0 ? executor->rooms[reader->device] : SIZE_MAX;
    /* Tiles that an option forces are small, and are there to test what larger ones would do. */
    request.is_forced = executor->options->tile || executor->options->grid_seed;
    return part_is_wanted(request);
}

weft_error *parts_find(const task *reader, const tile_span *span, tile *whole, box wanted,
                       tile_parts *found)
{
    executor *executor = reader->executor;
    *found = (tile_parts){{whole}, 1};
    if (!wants_part(reader, span, whole, wanted))
        return NULL;
    found->count = 0;
    if (find_kept(whole, reader->device, wanted, found))
        return NULL;
    tile *part = NULL;
    TRY(cut_part(executor, whole, wanted, &part));
    part->device = reader->device;
    bool is_kept = whole->part_count < MOST_PARTS_KEPT &&
                   (executor->store.is_roomy || lies_in_input(&executor->store, whole, wanted));
    *found = (tile_parts){{part}, 1, !is_kept};
    if (is_kept)
        tile_keep_part(whole, part);
    return NULL;
}
