#include "sched/exec/task.h"

#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "sched/engine/numa.h"
#include "sched/exec/codelet.h"
#include "sched/exec/parts.h"
#include "sched/exec/task_device.h"
#include "sched/memory/in_flight.h"
#include "sched/plan/run_calls.h"

/* The longest wait between two calls of executor_poll, in nanoseconds. */
enum { LONGEST_WAIT = 20000000 };

/* What StarPU allocates for a task and for each of its buffers, at most. */
enum { TASK_BYTES = 4096, BUFFER_BYTES = 512 };

static char *tile_data(void *const *buffers, size_t index)
{
    return (char *)STARPU_VARIABLE_GET_PTR(buffers[index]); /* NOLINT(performance-no-int-to-ptr) */
}

/* Where a span's box lies packed in its tiles' memory, or NULL if it does not. */
static char *packed_data(const task *task, const tile_span *span, void *const *buffers)
{
    char *start = NULL;
    for (size_t i = span->first; i < span->first + span->count; i++) {
        box tile = task->tiles[i]->box, part = box_meet(tile, span->box);
        char *own_start = tile_data(buffers, i) + (box_place(tile, part.bytes.begin) -
                                                   box_place(span->box, part.bytes.begin));
        if (!box_is_piece_of(part, tile) || !box_is_piece_of(part, span->box) ||
            (start && own_start != start))
            return NULL;
        start = own_start;
    }
    return span->has_gaps ? NULL : start;
}

static void assemble(const task *task, const tile_span *span, void *const *buffers, char *target)
{
    if (span->has_gaps)
        memset(target, 0, (size_t)box_size(span->box));
    for (size_t i = span->first; i < span->first + span->count; i++)
        box_copy(task->tiles[i]->box, tile_data(buffers, i), span->box, target);
}

static weft_error *run_task(const task *task, void *const *buffers)
{
    workspace *workspace = &task->executor->workspaces[starpu_worker_get_id()];
    size_t used = task->group->scratch[DEVICE_CPU].bytes;
    size_t needed = used;
    TRY(workspace_reserve(workspace, task->span_count, needed));
    for (size_t i = 0; i < task->span_count; i++) {
        workspace->bases[i] = packed_data(task, &task->spans[i], buffers);
        needed += workspace->bases[i] ? 0 : memory_round_up((size_t)box_size(task->spans[i].box));
    }
    TRY(workspace_reserve(workspace, task->span_count, needed));
    for (size_t i = 0; i < task->span_count; i++)
        if (!workspace->bases[i]) {
            workspace->bases[i] = workspace->scratch + used;
            assemble(task, &task->spans[i], buffers, workspace->bases[i]);
            used += memory_round_up((size_t)box_size(task->spans[i].box));
        }
    return planned_task_run(task->group, task->planned_task, workspace->bases, workspace->scratch,
                            task->call_times);
}

void task_fail(const task *task, weft_error *error)
{
    executor_fail_at(task->executor, error, task->order);
}

static bool is_timed(const executor *executor)
{
    return executor->options->recorder || executor->store.has_devices;
}

void task_run_on_cpu(void *buffers[], void *argument)
{
    task *task = argument;
    task->worker = starpu_worker_get_id();
    /* Tasks from before the failure still run. Otherwise another rank could fail on their missing
     * results, and hide the cause. */
    if (task->order >= atomic_load(&task->executor->failed_order))
        return;
    task->start = is_timed(task->executor) ? clock_nanoseconds() : 0;
    if (task->planned_task)
        task_fail(task, run_task(task, buffers));
    else
        assemble(task, &task->spans[0], buffers, tile_data(buffers, task->spans[1].first));
    task->end = is_timed(task->executor) ? clock_nanoseconds() : 0;
    task->is_typical = true;
}

static void note_finished(void *argument)
{
    task *task = argument;
    executor *executor = task->executor;
    if (task->kind != DEVICE_CPU)
        task_end_on_device(task);
    if (!task->transfer.done && executor->options->ranks)
        executor->options->ranks->network->nudge();
    pthread_mutex_lock(&executor->mutex);
    task->next = executor->finished;
    executor->finished = task;
    bool is_awaited = ++executor->finished_count == executor->awaited_count;
    for (const tile_span *span = task->spans; span < task->spans + task->span_count; span++)
        if (span->is_written) {
            task->tiles[span->first]->writers--;
            is_awaited |= task->tiles[span->first] == executor->awaited_tile;
        }
    if (is_awaited)
        pthread_cond_signal(&executor->progress);
    pthread_mutex_unlock(&executor->mutex);
}

static void task_free(task *task)
{
    for (size_t i = 0; i < task->tile_count; i++)
        tile_release(&task->executor->store, task->tiles[i]);
    memory_free(task->tiles);
    memory_free(task->call_times);
    memory_free(task);
}

/* The system puts new memory on the NUMA node of the worker that first writes it. */
static void note_first_writes(const task *task, int node)
{
    for (const tile_span *span = task->spans; span < task->spans + task->span_count; span++)
        if (span->is_written && task->tiles[span->first]->node == NO_NODE)
            task->tiles[span->first]->node = node;
}

static void account(const task *task)
{
    executor *executor = task->executor;
    const call_list *calls = task->planned_task ? &task->planned_task->lists[task->kind] : NULL;
    executor->in_flight.bytes -= task->new_bytes;
    executor->in_flight.planned_tasks -= task->planned_task != NULL;
    executor->call_count += calls ? (int64_t)calls->count : 0;
    codelet_record_time(task);
    int node = task->transfer.done ? NO_NODE : numa_node_of(task->worker);
    if (node != NO_NODE)
        note_first_writes(task, node);
    if (executor->options->recorder && task->end > 0)
        executor_record(executor, &(event){task->worker, task->kind, task->start, task->end, calls,
                                           task->kind == DEVICE_CPU ? task->call_times : NULL,
                                           .has_home = task->home != NO_NODE, .home = task->home,
                                           .node = node});
}

/* Called with the executor's mutex, which it releases while it waits. */
static void await_progress(executor *executor)
{
    if (!executor->options->ranks && !executor->interrupt) {
        pthread_cond_wait(&executor->progress, &executor->mutex);
        return;
    }
    struct timespec deadline = deadline_after(LONGEST_WAIT);
    pthread_cond_clockwait(&executor->progress, &executor->mutex, CLOCK_MONOTONIC, &deadline);
    pthread_mutex_unlock(&executor->mutex);
    executor_poll(executor);
    pthread_mutex_lock(&executor->mutex);
}

void tasks_await_tensor(executor *executor, const tensor *tensor)
{
    pthread_mutex_lock(&executor->mutex);
    /* The last tile tends to be written last, and then one wait does for all. */
    for (size_t i = tensor->tiles->count; i-- > 0;) {
        const tile *tile = executor->awaited_tile = tensor->tiles->items[i];
        while (tile && tile->writers)
            await_progress(executor);
    }
    executor->awaited_tile = NULL;
    pthread_mutex_unlock(&executor->mutex);
}

void tasks_retire(executor *executor, size_t left)
{
    pthread_mutex_lock(&executor->mutex);
    executor->awaited_count = executor->in_flight.tasks - left;
    while (executor->finished_count < executor->awaited_count)
        await_progress(executor);
    task *finished = executor->finished;
    executor->in_flight.tasks -= executor->finished_count;
    executor->finished = NULL;
    executor->finished_count = executor->awaited_count = 0;
    pthread_mutex_unlock(&executor->mutex);
    while (finished) {
        task *next = finished->next;
        account(finished);
        task_free(finished);
        finished = next;
    }
}

/* Retires the finished tasks. When too many are in flight it waits for half of them, so that the
 * caller seldom wakes and takes a core from a worker. */
static void throttle(executor *executor, bool is_planned)
{
    size_t workers = (size_t)executor->options->workers + (size_t)executor->device_set.count;
    double peak = in_flight_peak((double)executor->store.peak_bytes, executor->body_bytes);
    in_flight_bounds bounds = in_flight_bounds_for(workers, executor->options->ranks, (size_t)peak);
    bounds.bytes =
        bounds.bytes < executor->store.limit / 16 ? bounds.bytes : executor->store.limit / 16;
    size_t count = executor->in_flight.tasks;
    tasks_retire(executor,
                 in_flight_is_full(bounds, executor->in_flight, is_planned) ? count / 2 : count);
}

static task *task_create(executor *executor, const planned_task *planned, int priority,
                         size_t span_count)
{
    throttle(executor, planned);
    task *task = memory_zeroed(1, sizeof *task + span_count * sizeof(tile_span));
    if (task) {
        task->executor = executor;
        task->planned_task = planned;
        task->priority = priority;
        task->home = NO_NODE;
        task->order = executor->order;
        task->span_count = span_count;
    }
    return task;
}

/* Takes a reference to a tile, as the next of a span's. */
static weft_error *add_tile(task *task, tile_span *span, tile *tile)
{
    if (!memory_reserve(&task->tiles, &task->tile_capacity, task->tile_count + 4,
                        sizeof(struct tile *)))
        return error_no_memory();
    span->first = span->count++ ? span->first : task->tile_count;
    task->tiles[task->tile_count++] = tile;
    tile->references++;
    return NULL;
}

static weft_error *add_written(task *task, tile_span *span, tile *tile)
{
    *span = (tile_span){.box = tile->box, .is_written = true};
    tile->writers++;
    tile->device = task->device;
    task->new_bytes += (size_t)box_size(tile->box);
    return add_tile(task, span, tile);
}

/* Adds a tile to a span, or else the parts of it that hold `wanted`. */
static weft_error *add_parts(task *task, tile_span *span, tile *whole, box wanted)
{
    if (!task->planned_task || !task->executor->store.has_devices)
        return add_tile(task, span, whole);
    tile_parts parts;
    TRY(parts_find(task, span, whole, box_meet(whole->box, wanted), &parts));
    weft_error *error = NULL;
    for (size_t i = 0; i < parts.count && !error; i++)
        error = add_tile(task, span, parts.items[i]);
    if (parts.is_owned)
        tile_release(&task->executor->store, parts.items[0]);
    return error;
}

/* `wanted` holds `box`, and may add what other tasks in the same memory read. */
static weft_error *add_read(task *task, tile_span *span, const port_tiles *source, box box,
                            struct box wanted)
{
    const tile_set *tiles = port_tiles_set(source);
    int64_t missing = box_size(box);
    *span = (tile_span){.box = box};
    span->is_crowded =
        task->device > 0 && tiles_crowd(&tiles->tiling, box, task->executor->rooms[task->device]);
    for (tile_walk walk = {&tiles->tiling, box}; tile_walk_next(&walk);) {
        tile *tile = tile_set_find(tiles, &source->copies, walk.cell);
        int64_t bytes = tile ? box_size(box_meet(tile->box, box)) : 0;
        TRY(bytes ? add_parts(task, span, tile, wanted) : NULL);
        missing -= bytes;
    }
    span->has_gaps = missing && tiles->tiling.grid.is_lower;
    return NULL;
}

static weft_error *submit(task *task)
{
    const planned_task *planned = task->planned_task;
    store *store = &task->executor->store;
    bool may_use_device = planned && store->has_devices && task->device != ON_CORES;
    size_t weight_count = may_use_device ? planned->weight_count : 0;
    size_t scratch_bytes = may_use_device ? task_device_scratch_bytes(task) : 0;
    tile *scratch = NULL;
    TRY(scratch_bytes ? tile_for_scratch(store, scratch_bytes, &scratch) : NULL);
    size_t count = task->tile_count + weight_count + (scratch != NULL);
    /* StarPU frees both arrays with the task. */
    starpu_data_handle_t *handles = memory_zeroed(count, sizeof(starpu_data_handle_t));
    enum starpu_data_access_mode *modes = memory_zeroed(count, sizeof *modes);
    if (!handles || !modes || !memory_has_room(TASK_BYTES + count * BUFFER_BYTES)) {
        memory_free(handles);
        memory_free(modes);
        return error_no_memory();
    }
    if (scratch) {
        handles[count - 1] = scratch->handle;
        modes[count - 1] = STARPU_SCRATCH;
    }
    for (const tile_span *span = task->spans; span < task->spans + task->span_count; span++)
        for (size_t i = span->first; i < span->first + span->count; i++) {
            handles[i] = task->tiles[i]->handle;
            modes[i] = span->is_written ? STARPU_W : STARPU_R;
        }
    for (size_t i = 0; i < weight_count; i++) {
        handles[task->tile_count + i] = weight_handle(planned->weights[i]);
        modes[task->tile_count + i] = STARPU_R;
    }
    struct starpu_task *submitted = starpu_task_create();
    submitted->cl_arg = submitted->callback_arg = task;
    submitted->callback_func = note_finished;
    submitted->nbuffers = (int)count;
    submitted->dyn_handles = handles;
    submitted->dyn_modes = modes;
    submitted->priority = task->priority;
    numa_set_home(submitted, task->home);
    weft_error *error = codelet_assign(task, submitted);
    if (!error && starpu_task_submit(submitted))
        error = error_new(WEFT_SYSTEM, "StarPU has no worker that can run a task");
    if (error) {
        submitted->destroy = 0;
        starpu_task_destroy(submitted);
        return error;
    }
    task->executor->in_flight.tasks++;
    task->executor->in_flight.bytes += task->new_bytes;
    task->executor->in_flight.planned_tasks += task->planned_task != NULL;
    task->executor->task_count++;
    return NULL;
}

static weft_error *submit_unless(weft_error *error, task *task)
{
    if (!error)
        error = submit(task);
    if (error)
        task_free(task);
    return error;
}

/* Scratch memory cannot spill, so near the limit a box with gaps is packed in a tile instead. */
static weft_error *add_packed(task *task, tile_span *span, const port_tiles *source, box box)
{
    executor *executor = task->executor;
    tile *packed = NULL;
    TRY(tile_create(&executor->store, box, NO_NODE, &packed));
    *span = (tile_span){.box = box};
    weft_error *error = task_submit_copy(executor, source, packed, task->priority);
    error = error ? error : add_tile(task, span, packed);
    tile_release(&executor->store, packed);
    return error;
}

static weft_error *add_port(task *task, size_t index, const port_tiles *source)
{
    const port *port = &task->group->ports[index];
    store *store = &task->executor->store;
    tile_span *span = &task->spans[index];
    box box = task->planned_task->boxes[index];
    if (port->is_written) {
        tile_set *tiles = source->tensor->tiles;
        tile **tile = &tiles->items[grid_own_number(&task->group->grid, task->planned_task->cell)];
        TRY(*tile ? NULL : tile_set_make(store, tiles, box, task->home, tile));
        return add_written(task, span, *tile);
    }
    if (box.pitch && store->spill.folder && !store->is_roomy && !store->has_devices)
        return add_packed(task, span, source, box);
    /* Tasks with no device of their own are many, and had better share what they fetch. */
    bool is_input = port_tiles_set(source)->count == 1 && !source->tensor->is_pending;
    bool shares = task->device <= 0 && (port->is_read_widely || !is_input);
    return add_read(task, span, source, box, shares ? port->window : box);
}

/* Where only one memory is possible, that is the home even of a task that the plan gave none. */
static int home_device(const executor *executor, const planned_group *group,
                       const planned_task *planned)
{
    kind_set kinds = group->kinds & executor->kinds;
    if (kinds == KIND_BIT(DEVICE_CPU))
        return ON_CORES;
    return !kind_in(DEVICE_CPU, kinds) && executor->device_set.count == 1 ? 1 : planned->device;
}

/* Starts the results that the host will want on their way, while later tasks run. */
static void send_results_home(const planned_group *group, const planned_task *planned,
                              const port_tiles *sources)
{
    for (size_t i = 0; i < group->port_count; i++) {
        const tensor *tensor = sources[i].tensor;
        if (group->ports[i].is_written && tensor->data)
            tile_send_home(tensor->tiles->items[grid_own_number(&group->grid, planned->cell)]);
    }
}

weft_error *task_submit(executor *executor, const planned_group *group, const planned_task *planned,
                        const port_tiles *sources)
{
    task *task = task_create(executor, planned, group->priority, group->port_count);
    if (!task)
        return error_no_memory();
    task->group = group;
    int device = task->device = home_device(executor, group, planned);
    task->home = numa_home(planned - group->tasks, (int64_t)group->task_count);
    weft_error *error = NULL;
    if (executor->options->recorder) {
        task->call_times = memory_zeroed(planned->lists[DEVICE_CPU].count, sizeof(double));
        error = task->call_times ? NULL : error_no_memory();
    }
    for (size_t i = 0; i < group->port_count && !error; i++)
        error = add_port(task, i, &sources[i]);
    TRY(submit_unless(error, task));
    if (device != ON_CORES)
        send_results_home(group, planned, sources);
    return NULL;
}

weft_error *task_submit_copy(executor *executor, const port_tiles *source, tile *target,
                             int priority)
{
    task *task = task_create(executor, NULL, priority, 2);
    if (!task)
        return error_no_memory();
    weft_error *error = add_read(task, &task->spans[0], source, target->box, target->box);
    return submit_unless(error ? error : add_written(task, &task->spans[1], target), task);
}

weft_error *task_submit_tile_copy(executor *executor, tile *source, tile *target, int device)
{
    task *task = task_create(executor, NULL, TOP_PRIORITY, 2);
    if (!task)
        return error_no_memory();
    task->device = device;
    task->spans[0].box = target->box;
    weft_error *error = add_tile(task, &task->spans[0], source);
    return submit_unless(error ? error : add_written(task, &task->spans[1], target), task);
}

weft_error *task_submit_transfer(executor *executor, tile *tile, transfer transfer)
{
    task *task = task_create(executor, NULL, transfer.priority, 1);
    if (!task)
        return error_no_memory();
    size_t bytes = (size_t)box_size(tile->box);
    /* The check comes after all waiting, during which a status exchange may have reset the logs. */
    weft_error *error = executor_check(executor);
    if (!error)
        error = (transfer.is_send ? add_tile : add_written)(task, &task->spans[0], tile);
    if (!error) {
        task->transfer = transfer;
        task->transfer.handle = tile->handle;
        task->transfer.done = note_finished;
        task->transfer.context = task;
        error = ranks_post(executor->options->ranks, &task->transfer, bytes);
    }
    if (error) {
        task_free(task);
        return error;
    }
    executor->in_flight.tasks++;
    executor->in_flight.bytes += task->new_bytes;
    executor->bytes_sent += transfer.is_send ? (int64_t)bytes : 0;
    return NULL;
}
