#include "sched/predict/timeline.h"

#include <math.h>

#include "base/error.h"
#include "base/shape.h"
#include "sched/memory/in_flight.h"

/* Bounds on the activities that are kept. A caller that gets further ahead of the slowest rank than
 * this finds nothing to submit, and is delayed. */
enum { FEWEST_KEPT = 1 << 16, MOST_KEPT = 3 << 19 };

/* An event's value is a rank or an activity, times EVENT_KIND_COUNT, plus its kind. */
enum { EVENT_ENDED, EVENT_SUBMITTED, EVENT_KIND_COUNT };

typedef struct timeline_entry {
    activity activity;
    activity_id following[2]; /* in the queue of its rank's caller, and of its peer's */
    int waits;                /* for activities, and for callers to submit it */
    uint32_t first_edge;
    bool has_ended;
} entry;

/* Edge 0 is none. */
typedef struct timeline_edge {
    uint32_t distance; /* from the activity to the one that waits */
    uint32_t next;
} edge;

typedef enum caller_state { CALLER_FREE, CALLER_SUBMITS, CALLER_WORKS, CALLER_LEADS } caller_state;

/* A GPU's cores, or one direction of its link. It does one thing at a time. */
typedef struct gpu_engine {
    heap ready;
    activity_id current;
} gpu_engine;

enum { ENGINE_CORES, ENGINE_INWARD, ENGINE_OUTWARD, ENGINE_COUNT };

typedef struct timeline_gpu {
    gpu_engine engines[ENGINE_COUNT];
    double sending_time; /* when it has next sent all that other GPUs have asked for */
    bool is_idle;        /* as counted in the timeline's `idle_workers`, under `idle_cause` */
    loss_kind idle_cause;
} gpu_state;

typedef struct timeline_rank {
    activity_id first, last; /* in the caller's queue */
    caller_state caller;
    in_flight_bounds bounds;
    size_t in_flight, planned_in_flight;
    size_t resumes_below; /* unless 0, the caller waits until fewer are in flight */
    double bytes_in_flight;

    heap ready;
    int running, transfers;
    double memory_time, sending_time, receiving_time; /* when each is next free */
    double busy_time, gpu_time;
    int idle_workers; /* as counted in the timeline's, under `idle_cause` */
    loss_kind idle_cause;
} rank_state;

static entry *entry_of(const timeline *timeline, activity_id id)
{
    return &timeline->entries[(size_t)id & (timeline->entry_capacity - 1)];
}

static void expect(timeline *timeline, double time, int64_t subject, int kind)
{
    timeline->has_failed |=
        !heap_push(&timeline->events, (heap_item){time, subject * EVENT_KIND_COUNT + kind});
}

/* The memory serves tasks in turn, but gives none less than one worker's share. */
static void start_task(timeline *timeline, rank_state *rank, activity_id id)
{
    const activity *task = &entry_of(timeline, id)->activity;
    double served = task->memory_bytes / timeline->memory_rate;
    rank->memory_time = fmax(rank->memory_time, timeline->now) + served;
    double duration =
        fmax(task->duration, fmin(rank->memory_time - timeline->now, served * timeline->workers));
    task->losses->times[LOSS_MEMORY] +=
        timeline->gpus ? 0 : (duration - task->duration) * task->repeats;
    rank->busy_time += duration * task->repeats;
    rank->running++;
    expect(timeline, timeline->now + duration, id, EVENT_ENDED);
}

static void start_transfer(timeline *timeline, activity_id id)
{
    const activity *transfer = &entry_of(timeline, id)->activity;
    rank_state *from = &timeline->ranks[transfer->rank], *to = &timeline->ranks[transfer->peer];
    from->sending_time = fmax(from->sending_time, timeline->now) + transfer->duration;
    to->receiving_time = fmax(to->receiving_time, timeline->now) + transfer->duration;
    from->transfers++;
    to->transfers += to != from;
    expect(timeline, fmax(from->sending_time, to->receiving_time) + timeline->latency, id,
           EVENT_ENDED);
}

static gpu_state *gpu_of(const timeline *timeline, int rank, int device)
{
    return &timeline->all_gpus[rank * timeline->gpus + device - 1];
}

static bool involves_gpu(const activity *activity)
{
    return activity->device || activity->source;
}

/* For an activity that involves a GPU. */
static gpu_engine *engine_of(const timeline *timeline, const activity *activity)
{
    if (!activity->device)
        return &gpu_of(timeline, activity->rank, activity->source)->engines[ENGINE_OUTWARD];
    return &gpu_of(timeline, activity->rank, activity->device)
                ->engines[activity->kind == ACTIVITY_TASK ? ENGINE_CORES : ENGINE_INWARD];
}

/* A copy also takes its turn at the other end: the host's memory, or the GPU that sends it. */
static void start_engine(timeline *timeline, rank_state *rank, gpu_engine *engine)
{
    engine->current = heap_pop(&engine->ready).value;
    const activity *started = &entry_of(timeline, engine->current)->activity;
    double end = timeline->now + started->duration;
    if (started->kind == ACTIVITY_TASK) {
        rank->gpu_time += (double)started->duration * started->repeats;
    } else if (started->source && started->device) {
        gpu_state *source = gpu_of(timeline, started->rank, started->source);
        end = source->sending_time = fmax(source->sending_time, timeline->now) + started->duration;
    } else {
        rank->memory_time =
            fmax(rank->memory_time, timeline->now) + started->memory_bytes / timeline->memory_rate;
        end = fmax(end, rank->memory_time);
    }
    expect(timeline, end, engine->current, EVENT_ENDED);
}

/* Follows `throttle` in sched/exec/task.c. */
static bool may_submit(rank_state *rank, const activity *next)
{
    if (rank->resumes_below) {
        rank->resumes_below = rank->in_flight < rank->resumes_below ? 0 : rank->resumes_below;
        return !rank->resumes_below;
    }
    in_flight_counts counts = {rank->in_flight, rank->planned_in_flight,
                               (size_t)fmax(rank->bytes_in_flight, 0)};
    if (in_flight_is_full(rank->bounds, counts, next->is_planned))
        rank->resumes_below = rank->in_flight / 2 + 1;
    return !rank->resumes_below;
}

static void start_caller(timeline *timeline, rank_state *rank)
{
    const entry *first = entry_of(timeline, rank->first);
    const activity *next = &first->activity;
    if (next->kind != ACTIVITY_CALLER) {
        if (!may_submit(rank, next))
            return;
        rank->caller = CALLER_SUBMITS;
        expect(timeline, timeline->now + next->submission, rank - timeline->ranks, EVENT_SUBMITTED);
    } else if (!first->waits && !(next->drains && rank->in_flight)) {
        rank->caller = next->uses_workers ? CALLER_LEADS : CALLER_WORKS;
        rank->busy_time +=
            (double)next->duration * next->repeats * (next->uses_workers ? timeline->workers : 1);
        expect(timeline, timeline->now + next->duration, rank->first, EVENT_ENDED);
    }
}

static loss_kind cause_of_copy(const timeline *timeline, activity_id id)
{
    return entry_of(timeline, id)->activity.is_for_room ? LOSS_GPU_MEMORY : LOSS_GPU_LINK;
}

/* Why a rank's GPUs are idle, apart from those that wait for a copy to themselves. */
static loss_kind gpus_idle_cause(const timeline *timeline, int index, loss_kind workers_cause)
{
    const rank_state *rank = &timeline->ranks[index];
    if (rank->caller == CALLER_WORKS || rank->caller == CALLER_LEADS)
        return entry_of(timeline, rank->first)->activity.is_staging ? LOSS_GPU_LINK : LOSS_CORES;
    if (rank->running)
        return LOSS_CORES;
    activity_id copy = 0;
    for (int device = 1; device <= timeline->gpus; device++) {
        const gpu_engine *engines = gpu_of(timeline, index, device)->engines;
        if (engines[ENGINE_CORES].current)
            return workers_cause;
        copy =
            max_int(copy, max_int(engines[ENGINE_INWARD].current, engines[ENGINE_OUTWARD].current));
    }
    return copy && workers_cause == LOSS_WAITING ? cause_of_copy(timeline, copy) : workers_cause;
}

static void update_gpus(timeline *timeline, int index, loss_kind workers_cause)
{
    gpu_state *first = gpu_of(timeline, index, 1), *end = first + timeline->gpus;
    for (gpu_state *gpu = first; gpu < end; gpu++)
        for (gpu_engine *engine = gpu->engines; engine < gpu->engines + ENGINE_COUNT; engine++)
            if (!engine->current && engine->ready.count)
                start_engine(timeline, &timeline->ranks[index], engine);
    loss_kind common_cause = gpus_idle_cause(timeline, index, workers_cause);
    for (gpu_state *gpu = first; gpu < end; gpu++) {
        activity_id copy = gpu->engines[ENGINE_INWARD].current;
        timeline->idle_workers[gpu->idle_cause] -= gpu->is_idle;
        gpu->is_idle = !gpu->engines[ENGINE_CORES].current;
        gpu->idle_cause = copy ? cause_of_copy(timeline, copy) : common_cause;
        timeline->idle_workers[gpu->idle_cause] += gpu->is_idle;
    }
}

/* Starts what a rank can, and counts its idle workers. */
static void update(timeline *timeline, int index)
{
    rank_state *rank = &timeline->ranks[index];
    while (rank->running < timeline->workers && rank->ready.count)
        start_task(timeline, rank, heap_pop(&rank->ready).value);
    if (rank->caller == CALLER_FREE && rank->first)
        start_caller(timeline, rank);
    timeline->idle_workers[rank->idle_cause] -= rank->idle_workers;
    int idle = timeline->workers - rank->running - (rank->caller == CALLER_WORKS);
    rank->idle_workers = idle < 0 || timeline->gpus ? 0 : idle;
    bool is_late = rank->caller == CALLER_SUBMITS && entry_of(timeline, rank->first)->waits == 1;
    rank->idle_cause = is_late ? LOSS_SUBMISSION : rank->transfers ? LOSS_NETWORK : LOSS_WAITING;
    timeline->idle_workers[rank->idle_cause] += rank->idle_workers;
    if (timeline->gpus)
        update_gpus(timeline, index, rank->idle_cause);
}

/* Ends one of an activity's waits. */
static void release(timeline *timeline, activity_id id)
{
    entry *released = entry_of(timeline, id);
    const activity *activity = &released->activity;
    if (--released->waits)
        return;
    if (activity->kind == ACTIVITY_JOIN) {
        expect(timeline, timeline->now, id, EVENT_ENDED);
        return;
    }
    if (activity->kind == ACTIVITY_TASK || activity->kind == ACTIVITY_COPY)
        timeline->has_failed |=
            !heap_push(involves_gpu(activity) ? &engine_of(timeline, activity)->ready
                                              : &timeline->ranks[activity->rank].ready,
                       (heap_item){-activity->priority, id});
    if (activity->kind == ACTIVITY_TRANSFER) {
        start_transfer(timeline, id);
        update(timeline, activity->peer);
    }
    update(timeline, activity->rank);
}

static activity_id *following(const timeline *timeline, activity_id id, int rank)
{
    entry *queued = entry_of(timeline, id);
    return &queued->following[queued->activity.rank != rank];
}

static void leave_queue(timeline *timeline, int index)
{
    rank_state *rank = &timeline->ranks[index];
    rank->first = *following(timeline, rank->first, index);
    rank->caller = CALLER_FREE;
}

static void end_submission(timeline *timeline, int index)
{
    rank_state *rank = &timeline->ranks[index];
    activity_id id = rank->first;
    const activity *submitted = &entry_of(timeline, id)->activity;
    leave_queue(timeline, index);
    /* StarPU makes a copy by itself. It passes the caller only so as not to start before its task
     * could be submitted. */
    if (submitted->kind != ACTIVITY_COPY) {
        rank->in_flight++;
        rank->planned_in_flight += submitted->is_planned;
        rank->bytes_in_flight += submitted->peer == index ? submitted->new_bytes : 0;
    }
    release(timeline, id);
    update(timeline, index);
}

static void end_activity(timeline *timeline, activity_id id)
{
    entry *ended = entry_of(timeline, id);
    const activity *activity = &ended->activity;
    rank_state *rank = &timeline->ranks[activity->rank], *peer = &timeline->ranks[activity->peer];
    ended->has_ended = true;
    /* The worker is not free yet, so that it chooses among all the tasks that become ready. */
    for (uint32_t index = ended->first_edge; index;) {
        edge passed = timeline->edges[index];
        timeline->edges[index].next = timeline->free_edge;
        timeline->free_edge = index;
        index = passed.next;
        release(timeline, id + passed.distance);
    }
    if (activity->kind == ACTIVITY_CALLER) {
        leave_queue(timeline, activity->rank);
    } else if (activity->kind == ACTIVITY_TASK || activity->kind == ACTIVITY_TRANSFER) {
        rank->in_flight--;
        rank->planned_in_flight -= activity->is_planned;
        peer->bytes_in_flight -= activity->new_bytes;
        rank->running -= activity->kind == ACTIVITY_TASK && !activity->device;
        rank->transfers -= activity->kind == ACTIVITY_TRANSFER;
    }
    if (involves_gpu(activity))
        engine_of(timeline, activity)->current = 0;
    if (peer != rank) {
        peer->in_flight--;
        peer->transfers--;
        update(timeline, activity->peer);
    }
    update(timeline, activity->rank);
    while (timeline->oldest < timeline->next && entry_of(timeline, timeline->oldest)->has_ended)
        timeline->oldest++;
}

/* Time that passes belongs to the oldest activity that has not ended. */
static void pass_time(timeline *timeline, double until)
{
    const activity *oldest = &entry_of(timeline, timeline->oldest)->activity;
    double time = (until - timeline->now) * oldest->repeats;
    for (int kind = 0; kind < LOSS_KIND_COUNT && oldest->losses; kind++)
        oldest->losses->times[kind] += time * timeline->idle_workers[kind];
    timeline->elapsed += time;
    timeline->now = until;
}

void timeline_advance(timeline *timeline, bool to_end)
{
    int64_t windows = timeline->rank_count * (int64_t)timeline->ranks->bounds.most_tasks;
    int64_t kept = to_end ? 0 : clamp_int(2 * windows, FEWEST_KEPT, MOST_KEPT);
    while (timeline->next - timeline->oldest > kept && !timeline->has_failed) {
        heap_item event = heap_pop(&timeline->events);
        pass_time(timeline, event.key);
        if (event.value % EVENT_KIND_COUNT == EVENT_ENDED)
            end_activity(timeline, event.value / EVENT_KIND_COUNT);
        else
            end_submission(timeline, (int)(event.value / EVENT_KIND_COUNT));
    }
}

void timeline_await(timeline *timeline, activity_id id)
{
    if (id < timeline->oldest || entry_of(timeline, id)->has_ended)
        return;
    timeline->has_failed |= !memory_reserve(&timeline->awaited, &timeline->awaited_capacity,
                                            timeline->awaited_count + 1, sizeof id);
    if (!timeline->has_failed)
        timeline->awaited[timeline->awaited_count++] = id;
}

static bool grow_ring(timeline *timeline)
{
    size_t capacity = 2 * timeline->entry_capacity;
    entry *entries = memory_zeroed(capacity, sizeof *entries);
    if (!entries)
        return false;
    for (activity_id id = timeline->oldest; id < timeline->next; id++)
        entries[(size_t)id & (capacity - 1)] = *entry_of(timeline, id);
    memory_free(timeline->entries);
    timeline->entries = entries;
    timeline->entry_capacity = capacity;
    return true;
}

/* Adds an activity that waits for those awaited since `mark`. Returns 0 after a failure. */
static activity_id add_entry(timeline *timeline, activity activity, size_t mark)
{
    size_t count = timeline->awaited_count - mark;
    timeline->awaited_count = mark;
    bool is_full = (size_t)(timeline->next - timeline->oldest) == timeline->entry_capacity;
    timeline->has_failed |= (is_full && !grow_ring(timeline)) ||
                            timeline->edge_count + count > UINT32_MAX ||
                            !memory_reserve(&timeline->edges, &timeline->edge_capacity,
                                            timeline->edge_count + count, sizeof(edge));
    if (timeline->has_failed)
        return 0;
    activity_id id = timeline->next++;
    *entry_of(timeline, id) = (entry){activity, .waits = (int)count};
    for (size_t i = mark; i < mark + count; i++) {
        uint32_t index = timeline->free_edge;
        if (index)
            timeline->free_edge = timeline->edges[index].next;
        else
            index = (uint32_t)timeline->edge_count++;
        entry *earlier = entry_of(timeline, timeline->awaited[i]);
        timeline->edges[index] = (edge){(uint32_t)(id - timeline->awaited[i]), earlier->first_edge};
        earlier->first_edge = index;
    }
    return id;
}

activity_id timeline_join(timeline *timeline, size_t mark)
{
    if (timeline->awaited_count > mark + 1)
        return add_entry(timeline, (activity){ACTIVITY_JOIN}, mark);
    return timeline->awaited_count > mark ? timeline->awaited[--timeline->awaited_count] : 0;
}

static void enter_queue(timeline *timeline, int index, activity_id id)
{
    rank_state *rank = &timeline->ranks[index];
    *(rank->first ? following(timeline, rank->last, index) : &rank->first) = id;
    rank->last = id;
    if (rank->first == id)
        update(timeline, index);
}

activity_id timeline_add(timeline *timeline, activity activity, size_t mark)
{
    activity.peer = activity.kind == ACTIVITY_TRANSFER ? activity.peer : activity.rank;
    activity_id id = add_entry(timeline, activity, mark);
    if (!id)
        return 0;
    entry_of(timeline, id)->waits +=
        (activity.kind != ACTIVITY_CALLER) + (activity.peer != activity.rank);
    enter_queue(timeline, activity.rank, id);
    if (activity.peer != activity.rank)
        enter_queue(timeline, activity.peer, id);
    return id;
}

void timeline_set_peak(timeline *timeline, int rank, double bytes)
{
    timeline->ranks[rank].bounds =
        in_flight_bounds_for((size_t)timeline->workers + (size_t)timeline->gpus,
                             timeline->rank_count > 1, (size_t)fmin(bytes, 0x1p62));
}

double timeline_busy_time(const timeline *timeline, int rank)
{
    return timeline->ranks[rank].busy_time;
}

double timeline_gpu_time(const timeline *timeline, int rank)
{
    return timeline->ranks[rank].gpu_time;
}

weft_error *timeline_start(timeline *timeline)
{
    timeline->oldest = timeline->next = 1;
    timeline->edge_count = timeline->entry_capacity = 1;
    timeline->entries = memory_zeroed(1, sizeof(entry));
    timeline->ranks = memory_zeroed((size_t)timeline->rank_count, sizeof(rank_state));
    timeline->all_gpus =
        memory_zeroed((size_t)timeline->rank_count * (size_t)timeline->gpus, sizeof(gpu_state));
    if (!timeline->entries || !timeline->ranks || !timeline->all_gpus)
        return error_no_memory();
    for (int rank = 0; rank < timeline->rank_count; rank++) {
        timeline_set_peak(timeline, rank, 0);
        update(timeline, rank);
    }
    return NULL;
}

void timeline_free(timeline *timeline)
{
    for (int rank = 0; timeline->ranks && rank < timeline->rank_count; rank++)
        memory_free(timeline->ranks[rank].ready.items);
    for (int i = 0; timeline->all_gpus && i < timeline->rank_count * timeline->gpus; i++)
        for (int engine = 0; engine < ENGINE_COUNT; engine++)
            memory_free(timeline->all_gpus[i].engines[engine].ready.items);
    memory_free(timeline->all_gpus);
    memory_free(timeline->ranks);
    memory_free(timeline->entries);
    memory_free(timeline->edges);
    memory_free(timeline->awaited);
    memory_free(timeline->events.items);
}
