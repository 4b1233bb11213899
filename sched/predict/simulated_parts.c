#include "sched/predict/simulated_parts.h"

#include "sched/plan/merges.h"

/* A tile keeps no more parts than this, so that a search among them stays short. */
enum { MOST_PARTS_KEPT = 256 };

void task_draft_use(simulator *simulator, task_draft *task, simulated_handle *handle,
                    handle_mode mode)
{
    simulator->timeline.has_failed |=
        !memory_reserve(&task->uses, &task->use_capacity, task->use_count + 1, sizeof(handle_use));
    if (simulator->timeline.has_failed)
        return;
    task->uses[task->use_count++] = (handle_use){handle, mode};
    task->chain = chain_longer(task->chain, handle->written.chain);
}

/* Adds the task that copies a part out of a tile, on the device where that was written. */
static simulated_handle *copy_out(simulator *simulator, simulated_handle *whole, box wanted)
{
    simulated_handle *part = handle_create(simulator, whole->rank, wanted);
    if (!part)
        return NULL;
    activity task = simulator_copy_task(simulator, whole->rank, TOP_PRIORITY, part->bytes, 1, 1);
    if (whole->home) {
        gpu_price price = {0};
        gpu_price_add_copy(&simulator->gpu, &price, part->bytes, 1);
        simulator_put_on_gpu(simulator, &task, whole->home, price);
    }
    residency_add_task(simulator, task, (handle_use[]){{whole}, {part, HANDLE_WRITTEN}}, 2);
    part->written.chain = whole->written.chain;
    return part;
}

/* The caller copies a part of an input into pinned memory. */
static simulated_handle *stage(simulator *simulator, const simulated_handle *whole, box wanted)
{
    activity_id copy = caller_copy(simulator, whole->rank, (double)box_size(wanted), NULL);
    return handle_create_on_host(simulator, whole->rank, wanted, (readiness){copy});
}

static bool suits(const simulated_handle *part, int device, box wanted)
{
    return part->reader == device ||
           2 * box_size(box_meet(part->box, wanted)) > box_size(part->box);
}

/* Follows find_kept in sched/exec/parts.c. Returns false, and lists nothing, if no parts will do.
 */
static bool read_kept(simulator *simulator, task_draft *task, const simulated_handle *whole,
                      box wanted)
{
    for (simulated_handle *part = whole->parts; part; part = part->next_part)
        if ((!part->box.pitch || part->box.pitch == wanted.pitch) &&
            !box_compare(box_meet(part->box, wanted), wanted) &&
            suits(part, task->device, wanted)) {
            task_draft_use(simulator, task, part, HANDLE_READ);
            return true;
        }
    simulated_handle *found[MOST_PARTS_READ];
    size_t count = 0;
    for (int64_t next = wanted.bytes.begin; next < wanted.bytes.end;) {
        simulated_handle *part = whole->parts;
        while (part && (part->box.pitch || next < part->box.bytes.begin ||
                        next >= part->box.bytes.end || !suits(part, task->device, wanted)))
            part = part->next_part;
        if (!part || count == MOST_PARTS_READ)
            return false;
        found[count++] = part;
        next = box_next(wanted, part->box.bytes.end);
    }
    for (size_t i = 0; i < count; i++)
        task_draft_use(simulator, task, found[i], HANDLE_READ);
    return true;
}

static bool wants_part(const simulator *simulator, const task_draft *task,
                       const simulated_handle *whole, box wanted, bool is_crowded)
{
    return part_is_wanted(
        (part_request){box_size(whole->box), box_size(wanted), whole->home ? whole->home : ON_CORES,
                       task->device ? task->device : ON_CORES,
                       task->device ? (size_t)simulator->gpu.room : SIZE_MAX, whole->is_input,
                       simulator->options->tile || simulator->options->grid_seed, is_crowded});
}

void task_draft_read(simulator *simulator, task_draft *task, simulated_handle *whole, box wanted,
                     bool is_crowded)
{
    if (simulator->timeline.has_failed)
        return;
    wanted = box_meet(whole->box, wanted);
    if (!wants_part(simulator, task, whole, wanted, is_crowded)) {
        task_draft_use(simulator, task, whole, HANDLE_READ);
        return;
    }
    if (read_kept(simulator, task, whole, wanted))
        return;
    simulated_handle *part =
        (whole->is_input ? stage(simulator, whole, wanted) : copy_out(simulator, whole, wanted));
    task_draft_use(simulator, task, part, HANDLE_READ);
    if (!part)
        return;
    bool is_kept = whole->part_count < MOST_PARTS_KEPT;
    simulated_handle **list = is_kept ? &whole->parts : &task->own_parts;
    whole->part_count += is_kept;
    part->reader = task->device;
    part->next_part = *list;
    *list = part;
}

activity_id part_bring_to_host(simulator *simulator, simulated_handle *whole, double bytes)
{
    simulated_handle *part =
        whole ? copy_out(simulator, whole, box_of_bytes(0, (int64_t)bytes)) : NULL;
    activity_id arrival = handle_bring_to_host(simulator, part);
    handle_free(simulator, part);
    return arrival;
}
