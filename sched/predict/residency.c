#include "sched/predict/residency.h"

#include <math.h>

#include "sched/memory/host_copy.h"
#include "sched/prices/prices.h"

/* A handle's copy on one GPU. */
typedef struct replica {
    simulated_handle *handle; /* NULL once that is freed */
    double bytes;
    activity_id arrival, last_use;
    int64_t turn; /* of the latest task to use it */
    bool is_held, was_evicted;
    struct replica *earlier, *later;
} replica;

typedef struct replica_queue {
    replica *first, *last;
    double bytes;
} replica_queue;

typedef struct gpu_memory {
    replica_queue held;  /* by their latest use */
    replica_queue freed; /* whose memory is in use until their last tasks end */
} gpu_memory;

typedef struct residency {
    int64_t handle_count, turn;
    table weights;          /* their handles, by weight and rank */
    table expected_weights; /* by weight and GPU */
    double weight_bytes[MOST_GPUS];
    bool weights_stream;
    gpu_memory memories[]; /* by rank, and then by GPU */
} residency;

static gpu_memory *memory_of(const simulator *simulator, int rank, int device)
{
    return &simulator->residency->memories[rank * simulator->gpu.peaks.count + device - 1];
}

static void enqueue(replica_queue *queue, replica *added)
{
    added->earlier = queue->last;
    added->later = NULL;
    *(queue->last ? &queue->last->later : &queue->first) = added;
    queue->last = added;
    queue->bytes += added->bytes;
}

static replica *dequeue(replica_queue *queue, replica *removed)
{
    *(removed == queue->first ? &queue->first : &removed->earlier->later) = removed->later;
    *(removed == queue->last ? &queue->last : &removed->later->earlier) = removed->earlier;
    queue->bytes -= removed->bytes;
    return removed;
}

weft_error *residency_start(simulator *simulator)
{
    size_t count = (size_t)simulator->rank_count * (size_t)simulator->gpu.peaks.count;
    simulator->residency = memory_zeroed(1, sizeof(residency) + count * sizeof(gpu_memory));
    return simulator->residency ? NULL : error_no_memory();
}

void residency_free(simulator *simulator)
{
    residency *residency = simulator->residency;
    if (!residency)
        return;
    handles_free(simulator, &residency->weights);
    table_free(&residency->expected_weights);
    for (int i = 0; i < simulator->rank_count * simulator->gpu.peaks.count; i++)
        for (replica_queue *freed = &residency->memories[i].freed; freed->first;)
            memory_free(dequeue(freed, freed->first));
    memory_free(residency);
}

simulated_handle *handle_create(simulator *simulator, int rank, box box)
{
    simulated_handle *handle = memory_zeroed(1, sizeof *handle);
    simulator->timeline.has_failed |= !handle;
    if (handle)
        *handle = (simulated_handle){simulator->residency->handle_count++, box,
                                     (double)box_size(box), rank};
    return handle;
}

simulated_handle *handle_create_on_host(simulator *simulator, int rank, box box, readiness written)
{
    simulated_handle *handle = handle_create(simulator, rank, box);
    if (handle) {
        handle->written = written;
        handle->is_on_host = true;
        handle->host_arrival = written.activity;
    }
    return handle;
}

static void free_alone(simulator *simulator, simulated_handle *handle)
{
    if (simulator->observer)
        simulator->observer->freed(simulator->observer->context, handle);
    for (int device = 1; device <= simulator->gpu.peaks.count; device++) {
        replica *copy = handle->replicas[device - 1];
        gpu_memory *memory = memory_of(simulator, handle->rank, device);
        if (!copy || !copy->is_held) {
            memory_free(copy);
            continue;
        }
        copy->handle = NULL;
        enqueue(&memory->freed, dequeue(&memory->held, copy));
        while (memory->freed.first && memory->freed.first->last_use < simulator->timeline.oldest)
            memory_free(dequeue(&memory->freed, memory->freed.first));
    }
    memory_free(handle);
}

void handle_free(simulator *simulator, simulated_handle *handle)
{
    while (handle) {
        simulated_handle *next = handle->parts ? handle->parts : handle->next_part;
        free_alone(simulator, handle);
        handle = next;
    }
}

void handles_free(simulator *simulator, table *handles)
{
    for (size_t i = 0; i < handles->capacity; i++)
        handle_free(simulator, handles->entries[i].value);
    table_free(handles);
    *handles = (table){0};
}

/* Adds a copy between two memories, after what has been awaited since `mark`. Its other fields
 * must be set. */
static activity_id add_copy(simulator *simulator, simulated_handle *handle, activity copy,
                            size_t mark)
{
    const weft_gpus *peaks = &simulator->gpu.peaks;
    simulated_rank *rank = &simulator->ranks[handle->rank];
    replica *source = copy.source ? handle->replicas[copy.source - 1] : NULL;
    bool is_direct = copy.source && copy.device;
    timeline_await(&simulator->timeline, source ? source->arrival : handle->host_arrival);
    copy.kind = ACTIVITY_COPY;
    copy.rank = handle->rank;
    copy.duration = (float)gpu_link_time(handle->bytes, is_direct ? peaks->peer_bytes_per_second
                                                                  : peaks->host_bytes_per_second);
    copy.memory_bytes = is_direct ? 0 : (float)handle->bytes;
    *(is_direct     ? &rank->between_gpus_bytes
      : copy.device ? &rank->to_gpus_bytes
                    : &rank->from_gpus_bytes) += handle->bytes * simulator->repeats;
    activity_id id = simulator_add_after(simulator, copy, mark);
    if (source)
        source->last_use = id;
    return id;
}

/* A GPU that holds the handle, its home if that does; or else 0. */
static int holder_of(const simulator *simulator, const simulated_handle *handle)
{
    int holder = 0;
    for (int device = 1; device <= simulator->gpu.peaks.count; device++)
        if (handle->replicas[device - 1] && handle->replicas[device - 1]->is_held &&
            (!holder || device == handle->home))
            holder = device;
    return holder;
}

static activity_id copy_to_host(simulator *simulator, simulated_handle *handle, activity copy,
                                activity_id gate)
{
    if (handle->is_on_host)
        return handle->host_arrival;
    size_t mark = simulator->timeline.awaited_count;
    timeline_await(&simulator->timeline, gate);
    copy.source = (int8_t)holder_of(simulator, handle);
    copy.device = 0;
    handle->host_arrival = add_copy(simulator, handle, copy, mark);
    handle->is_on_host = true;
    return handle->host_arrival;
}

activity_id handle_bring_to_host(simulator *simulator, simulated_handle *handle)
{
    if (!handle)
        return 0;
    if (simulator->observer && !handle->is_on_host)
        simulator->observer->wanted_on_host(simulator->observer->context, handle);
    return copy_to_host(simulator, handle, (activity){0}, 0);
}

activity_id caller_copy(simulator *simulator, int rank, double bytes, simulated_handle *awaited)
{
    timeline *timeline = &simulator->timeline;
    size_t mark = timeline->awaited_count;
    double threads = 1 + fmin(simulator->workers, floor(bytes / COPY_CHUNK_BYTES / 2));
    double time =
        fmax(price_of_copy(bytes, simulator->core) / threads, 2 * bytes / timeline->memory_rate);
    timeline_await(timeline, handle_bring_to_host(simulator, awaited));
    if (simulator->observer)
        simulator->observer->caller(simulator->observer->context, time, awaited);
    return simulator_add_after(
        simulator, (activity){ACTIVITY_CALLER, rank, .duration = (float)time, .is_staging = true},
        mark);
}

/* Has the next activity wait until a GPU has room for so many more bytes. The replicas of the
 * current task are never evicted. */
static void make_room(simulator *simulator, gpu_memory *memory, double bytes, int priority)
{
    double most = simulator->gpu.room - bytes;
    while (memory->freed.first && memory->held.bytes + memory->freed.bytes > most) {
        timeline_await(&simulator->timeline, memory->freed.first->last_use);
        memory_free(dequeue(&memory->freed, memory->freed.first));
    }
    while (memory->held.first && memory->held.bytes > most &&
           memory->held.first->turn != simulator->residency->turn) {
        replica *victim = memory->held.first;
        activity saving = {.priority = priority, .is_for_room = true};
        timeline_await(&simulator->timeline, victim->last_use);
        timeline_await(&simulator->timeline,
                       copy_to_host(simulator, victim->handle, saving, victim->last_use));
        dequeue(&memory->held, victim);
        victim->is_held = false;
        victim->was_evicted = true;
    }
}

/* Gives a handle a replica on a GPU, for which the next activity waits to find room. */
static replica *hold(simulator *simulator, simulated_handle *handle, int device, int priority)
{
    replica **copy = &handle->replicas[device - 1];
    gpu_memory *memory = memory_of(simulator, handle->rank, device);
    simulated_rank *rank = &simulator->ranks[handle->rank];
    *copy = *copy ? *copy : memory_zeroed(1, sizeof **copy);
    simulator->timeline.has_failed |= !*copy;
    if (!*copy)
        return NULL;
    make_room(simulator, memory, handle->bytes, priority);
    **copy = (replica){handle, handle->bytes, .turn = simulator->residency->turn, .is_held = true,
                       .was_evicted = (*copy)->was_evicted};
    enqueue(&memory->held, *copy);
    rank->gpu_peak_bytes = fmax(rank->gpu_peak_bytes, memory->held.bytes);
    return *copy;
}

/* Has the next activity wait for a task's use of a handle to be possible on its GPU. */
static void bring_to_gpu(simulator *simulator, const activity *task, handle_use use,
                         activity_id gate)
{
    timeline *timeline = &simulator->timeline;
    simulated_handle *handle = use.handle;
    replica *copy = handle->replicas[task->device - 1];
    if (copy && copy->is_held) {
        timeline_await(timeline, copy->arrival);
        return;
    }
    activity fetch = {.priority = task->priority, .is_planned = task->is_planned};
    size_t mark = timeline->awaited_count;
    int holder = use.mode == HANDLE_READ && handle->home ? holder_of(simulator, handle) : 0;
    if (holder && simulator->gpu.peaks.peer_bytes_per_second > 0)
        fetch.source = (int8_t)holder;
    else if (use.mode == HANDLE_READ)
        copy_to_host(simulator, handle, fetch, gate);
    copy = hold(simulator, handle, task->device, task->priority);
    if (!copy || use.mode != HANDLE_READ)
        return;
    timeline_await(timeline, gate);
    fetch.device = task->device;
    fetch.is_for_room = copy->was_evicted || handle->is_weight;
    copy->arrival = add_copy(simulator, handle, fetch, mark);
    timeline_await(timeline, copy->arrival);
}

double residency_bytes_of(simulator *simulator, const handle_use *uses, size_t count)
{
    int64_t turn = ++simulator->residency->turn;
    double bytes = 0;
    for (const handle_use *use = uses; use < uses + count; use++) {
        bytes += use->handle->turn == turn ? 0 : use->handle->bytes;
        use->handle->turn = turn;
    }
    return bytes;
}

/* Returns the activity after which all that a task reads is written. */
static activity_id open_gate(simulator *simulator, const activity *task, const handle_use *uses,
                             size_t count)
{
    size_t mark = simulator->timeline.awaited_count;
    simulator->residency->turn++;
    for (const handle_use *use = uses; use < uses + count; use++) {
        replica *copy = task->device ? use->handle->replicas[task->device - 1] : NULL;
        timeline_await(&simulator->timeline, use->handle->written.activity);
        if (!copy || !copy->is_held)
            continue;
        replica_queue *held = &memory_of(simulator, task->rank, task->device)->held;
        enqueue(held, dequeue(held, copy));
        copy->turn = simulator->residency->turn;
    }
    return timeline_join(&simulator->timeline, mark);
}

activity_id residency_add_task(simulator *simulator, activity task, const handle_use *uses,
                               size_t count)
{
    timeline *timeline = &simulator->timeline;
    if (timeline->has_failed)
        return 0;
    if (simulator->observer)
        simulator->observer->task(simulator->observer->context, &task, uses, count);
    size_t mark = timeline->awaited_count;
    activity_id gate = open_gate(simulator, &task, uses, count);
    activity fetch = {.priority = task.priority, .is_planned = task.is_planned};
    timeline_await(timeline, gate);
    for (const handle_use *use = uses; use < uses + count; use++)
        if (task.device)
            bring_to_gpu(simulator, &task, *use, gate);
        else if (use->mode == HANDLE_READ)
            timeline_await(timeline, copy_to_host(simulator, use->handle, fetch, gate));
    activity_id id = simulator_add_after(simulator, task, mark);
    for (const handle_use *use = uses; use < uses + count; use++) {
        simulated_handle *handle = use->handle;
        replica *copy = task.device ? handle->replicas[task.device - 1] : NULL;
        if (copy)
            copy->last_use = id;
        if (use->mode == HANDLE_READ)
            continue;
        handle->home = (unsigned char)task.device;
        handle->is_on_host = !task.device;
        handle->written.activity = handle->host_arrival = id;
        if (copy)
            copy->arrival = id;
    }
    return id;
}

/* The bytes of a task's boxes and scratch memory. */
static double working_bytes(const planned_group *group, const planned_task *task)
{
    double bytes = (double)group->scratch[DEVICE_CUDA].bytes;
    for (size_t i = 0; i < group->port_count; i++)
        bytes += (double)box_size(task->boxes[i]);
    return bytes;
}

/* Each run reads the weights in the same order. So if they do not all fit beside a task, each has
 * been evicted before its next use. */
void residency_expect_weights(simulator *simulator, const plan *plan)
{
    residency *residency = simulator->residency;
    double working = 0;
    for (const planned_group *group = plan->groups; group < plan->groups + plan->group_count;
         group++)
        for (const planned_task *task = group->tasks; task < group->tasks + group->task_count;
             task++) {
            working = task->device > 0 ? fmax(working, working_bytes(group, task)) : working;
            for (size_t i = 0; i < task->weight_count && task->device > 0; i++) {
                digest key = digest_add(task->weights[i]->key, &task->device, sizeof task->device);
                if (table_get(&residency->expected_weights, key))
                    continue;
                residency->weight_bytes[task->device - 1] += (double)task->weights[i]->bytes;
                simulator->timeline.has_failed |=
                    !table_put(&residency->expected_weights, key, residency);
            }
        }
    for (int i = 0; i < simulator->gpu.peaks.count; i++)
        residency->weights_stream |= residency->weight_bytes[i] + working > simulator->gpu.room;
}

simulated_handle *residency_weight(simulator *simulator, int rank, int device, const weight *weight)
{
    residency *residency = simulator->residency;
    digest key = digest_add(weight->key, &rank, sizeof rank);
    simulated_handle *handle = table_get(&residency->weights, key);
    if (!handle) {
        handle = handle_create_on_host(simulator, rank, box_of_bytes(0, (int64_t)weight->bytes),
                                       (readiness){0});
        if (!handle || !table_put(&residency->weights, key, handle)) {
            simulator->timeline.has_failed = true;
            handle_free(simulator, handle);
            return NULL;
        }
        handle->is_weight = true;
    }
    if (handle->replicas[device - 1] || residency->weights_stream)
        return handle;
    /* A weight that stays has come in an earlier run. */
    size_t mark = simulator->timeline.awaited_count;
    hold(simulator, handle, device, 0);
    simulator->timeline.awaited_count = mark;
    simulator->upload_times[device - 1] +=
        rank ? 0 : gpu_link_time(handle->bytes, simulator->gpu.peaks.host_bytes_per_second);
    return handle;
}
