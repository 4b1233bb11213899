#include "sched/predict/parts.h"

/* Adds the task that packs a part, on the device where its source was written. */
static simulated_handle *pack(simulator *simulator, simulated_handle *source, double bytes,
                              int priority)
{
    simulated_handle *part = source ? handle_create(simulator, source->rank, bytes) : NULL;
    if (!part)
        return NULL;
    activity task = simulator_copy_task(simulator, source->rank, priority, bytes, 1, 1);
    if (source->home) {
        gpu_price price = {0};
        gpu_price_add_copy(&simulator->gpu, &price, bytes, 1);
        simulator_put_on_gpu(simulator, &task, source->home, price);
    }
    residency_add_task(simulator, task, (handle_use[]){{source}, {part, HANDLE_WRITTEN}}, 2);
    part->written.chain = source->written.chain;
    return part;
}

static simulated_handle *make_part(simulator *simulator, part_source source, box part, int priority)
{
    double bytes = (double)box_size(part);
    if (source.handle)
        return pack(simulator, source.handle, bytes, priority);
    simulated_handle *in_place = handle_create_on_host(simulator, source.rank, bytes, source.ready);
    if (box_is_piece_of(part, source.box))
        return in_place;
    simulated_handle *packed = pack(simulator, in_place, bytes, priority);
    handle_free(simulator, in_place);
    return packed;
}

part_source part_for_reader(simulator *simulator, table *made, part_source source, box read,
                            int device, int priority)
{
    box part = box_meet(source.box, read);
    if (source.handle &&
        (source.handle->home == device || 2 * box_size(part) >= box_size(source.box)))
        return source;
    digest key = digest_add(digest_of(&part, sizeof part), &source.rank, sizeof source.rank);
    simulated_handle *handle = table_get(made, key);
    if (handle)
        return (part_source){part, source.rank, handle};
    handle = make_part(simulator, source, part, priority);
    if (handle && !table_put(made, key, handle)) {
        simulator->timeline.has_failed = true;
        handle_free(simulator, handle);
        handle = NULL;
    }
    return (part_source){part, source.rank, handle};
}

activity_id part_bring_to_host(simulator *simulator, simulated_handle *source, double bytes)
{
    simulated_handle *part = pack(simulator, source, bytes, TOP_PRIORITY);
    activity_id arrival = handle_bring_to_host(simulator, part);
    handle_free(simulator, part);
    return arrival;
}
