#include "sched/exec/task.h"

#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "sched/exec/codelet.h"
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

static bool is_contiguous(const tile_span *span, void *const *buffers)
{
    for (size_t i = span->first + 1; i < span->first + span->count; i++)
        if ((uintptr_t)tile_data(buffers, i) !=
            (uintptr_t)tile_data(buffers, i - 1) + span->tile_bytes)
            return false;
    return true;
}

/* Copies a span's bytes from its tiles to `target`, and returns the end of the copy. */
static char *assemble(const tile_span *span, void *const *buffers, char *target)
{
    size_t skip = span->skip;
    for (size_t i = span->first, left = span->bytes; left; i++, skip = 0) {
        size_t bytes = span->tile_bytes - skip < left ? span->tile_bytes - skip : left;
        target = mempcpy(target, tile_data(buffers, i) + skip, bytes);
        left -= bytes;
    }
    return target;
}

/* For a merge or a join: what the task reads goes end to end into what it writes. */
static void copy_spans(const task *task, void *const *buffers)
{
    const tile_span *written = task->spans;
    while (!written->is_written)
        written++;
    char *target = tile_data(buffers, written->first);
    for (const tile_span *span = task->spans; span < task->spans + task->span_count; span++)
        target = span->is_written ? target : assemble(span, buffers, target);
}

static weft_error *run_task(const task *task, void *const *buffers)
{
    workspace *workspace = &task->executor->workspaces[starpu_worker_get_id()];
    size_t used = task->group->scratch[DEVICE_CPU].bytes;
    size_t needed = used;
    for (const tile_span *span = task->spans; span < task->spans + task->span_count; span++)
        needed += is_contiguous(span, buffers) ? 0 : memory_round_up(span->bytes);
    TRY(workspace_reserve(workspace, task->span_count, needed));
    for (size_t i = 0; i < task->span_count; i++) {
        const tile_span *span = &task->spans[i];
        workspace->bases[i] = tile_data(buffers, span->first) + span->skip;
        if (!is_contiguous(span, buffers)) {
            workspace->bases[i] = workspace->scratch + used;
            assemble(span, buffers, workspace->bases[i]);
            used += memory_round_up(span->bytes);
        }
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
        copy_spans(task, buffers);
    task->end = is_timed(task->executor) ? clock_nanoseconds() : 0;
    task->is_typical = true;
}

static void note_finished(void *argument)
{
    task *task = argument;
    executor *executor = task->executor;
    if (task->kind != DEVICE_CPU)
        task_end_on_device(task);
    if (task->group && executor->options->ranks)
        executor->options->ranks->network->nudge();
    pthread_mutex_lock(&executor->mutex);
    task->next = executor->finished;
    executor->finished = task;
    bool is_awaited = ++executor->finished_count == executor->awaited_count;
    for (const tile_span *span = task->spans; span < task->spans + task->span_count; span++)
        if (span->is_written) {
            task->tiles[span->first]->is_unwritten = false;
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

static void account(const task *task)
{
    executor *executor = task->executor;
    const call_list *calls = task->planned_task ? &task->planned_task->lists[task->kind] : NULL;
    executor->bytes_in_flight -= task->new_bytes;
    executor->call_count += calls ? (int64_t)calls->count : 0;
    codelet_record_time(task);
    if (executor->options->recorder && task->end > 0)
        executor_record(executor, &(event){task->worker, task->kind, task->start, task->end, calls,
                                           task->kind == DEVICE_CPU ? task->call_times : NULL});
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
    for (size_t i = tensor->tile_count; i-- > 0;) {
        executor->awaited_tile = tensor->tiles[i];
        while (tensor->tiles[i] && tensor->tiles[i]->is_unwritten)
            await_progress(executor);
    }
    executor->awaited_tile = NULL;
    pthread_mutex_unlock(&executor->mutex);
}

void tasks_retire(executor *executor, size_t left)
{
    pthread_mutex_lock(&executor->mutex);
    executor->awaited_count = executor->tasks_in_flight - left;
    while (executor->finished_count < executor->awaited_count)
        await_progress(executor);
    task *finished = executor->finished;
    executor->tasks_in_flight -= executor->finished_count;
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
static void throttle(executor *executor)
{
    size_t workers = (size_t)executor->options->workers + (size_t)executor->device_set.count;
    in_flight_bounds bounds =
        in_flight_bounds_for(workers, executor->options->ranks, executor->store.peak_bytes);
    size_t count = executor->tasks_in_flight, bytes = executor->bytes_in_flight;
    bool has_many_bytes = bytes >= bounds.bytes || bytes >= executor->store.limit / 16;
    bool is_full = count >= (has_many_bytes ? bounds.least_tasks : bounds.most_tasks);
    tasks_retire(executor, is_full ? count / 2 : count);
}

static task *task_create(executor *executor, const planned_group *group, size_t span_count)
{
    throttle(executor);
    task *task = memory_zeroed(1, sizeof *task + span_count * sizeof(tile_span));
    if (task) {
        task->executor = executor;
        task->group = group;
        task->order = executor->order;
        task->span_count = span_count;
    }
    return task;
}

/* Takes a reference to each tile in the extent, and makes the one that is written. */
static weft_error *add_span(task *task, size_t index, size_t *capacity, tensor *tensor,
                            extent extent, bool is_written)
{
    if (extent.begin == extent.end) /* a part of a join that lies elsewhere */
        return NULL;
    size_t first = (size_t)extent.begin / tensor->tile_bytes;
    size_t count = (size_t)(extent.end - 1) / tensor->tile_bytes + 1 - first;
    size_t bytes = (size_t)(extent.end - extent.begin);
    if (!memory_reserve(&task->tiles, capacity, task->tile_count + count + 4, sizeof(tile *)))
        return error_no_memory();
    if (is_written) {
        TRY(tensor_add_tile(&task->executor->store, tensor, first));
        tensor->tiles[first]->is_unwritten = true;
        task->new_bytes += bytes;
    }
    task->spans[index] = (tile_span){task->tile_count,
                                     count,
                                     tensor->tile_bytes,
                                     (size_t)extent.begin % tensor->tile_bytes,
                                     bytes,
                                     is_written};
    for (size_t i = first; i < first + count; i++) {
        tensor->tiles[i]->references++;
        task->tiles[task->tile_count++] = tensor->tiles[i];
    }
    return NULL;
}

static weft_error *submit(task *task)
{
    const planned_group *group = task->group;
    size_t weight_count =
        task->planned_task && task->executor->store.has_devices ? group->weight_count : 0;
    size_t count = task->tile_count + weight_count;
    /* StarPU frees both arrays with the task. */
    starpu_data_handle_t *handles = memory_zeroed(count, sizeof(starpu_data_handle_t));
    enum starpu_data_access_mode *modes = memory_zeroed(count, sizeof *modes);
    if (!handles || !modes || !memory_has_room(TASK_BYTES + count * BUFFER_BYTES)) {
        memory_free(handles);
        memory_free(modes);
        return error_no_memory();
    }
    for (const tile_span *span = task->spans; span < task->spans + task->span_count; span++)
        for (size_t i = span->first; i < span->first + span->count; i++) {
            handles[i] = task->tiles[i]->handle;
            modes[i] = span->is_written ? STARPU_W : STARPU_R;
        }
    for (size_t i = 0; i < weight_count; i++) {
        handles[task->tile_count + i] = weight_handle(group->weights[i]);
        modes[task->tile_count + i] = STARPU_R;
    }
    struct starpu_task *submitted = starpu_task_create();
    submitted->cl = codelet_for_task(task);
    submitted->cl_arg = submitted->callback_arg = task;
    submitted->callback_func = note_finished;
    submitted->nbuffers = (int)count;
    submitted->dyn_handles = handles;
    submitted->dyn_modes = modes;
    submitted->priority = group->priority;
    if (starpu_task_submit(submitted)) {
        submitted->destroy = 0;
        starpu_task_destroy(submitted);
        return error_new(WEFT_SYSTEM, "StarPU has no worker that can run a task");
    }
    task->executor->tasks_in_flight++;
    task->executor->bytes_in_flight += task->new_bytes;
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

/* A join's tile that is exactly one tile of a part needs no copy: both tensors hold that tile. */
static bool share_tile(const planned_group *join, size_t index, tensor *const *tensors)
{
    const planned_task *planned = &join->tasks[index];
    tensor *result = tensors[join->ports[0].tensor];
    const tensor *part = tensors[join->ports[planned->whole_port].tensor];
    if (!planned->whole_port || result->data || part->data)
        return false;
    result->tiles[index] =
        part->tiles[(size_t)planned->extents[planned->whole_port].begin / part->tile_bytes];
    result->tiles[index]->references++;
    return true;
}

weft_error *task_submit(executor *executor, const planned_group *group, size_t task_index,
                        tensor *const *tensors)
{
    if (share_tile(group, task_index, tensors))
        return NULL;
    task *task = task_create(executor, group, group->port_count);
    if (!task)
        return error_no_memory();
    const planned_task *planned = &group->tasks[task_index];
    task->planned_task = group->is_join ? NULL : planned;
    weft_error *error = NULL;
    if (executor->options->recorder && !group->is_join) {
        task->call_times = memory_zeroed(planned->lists[DEVICE_CPU].count, sizeof(double));
        error = task->call_times ? NULL : error_no_memory();
    }
    for (size_t i = 0, capacity = 0; i < group->port_count && !error; i++)
        error = add_span(task, i, &capacity, tensors[group->ports[i].tensor], planned->extents[i],
                         group->ports[i].is_written);
    return submit_unless(error, task);
}

weft_error *task_submit_transfer(executor *executor, tensor *tensor, size_t index,
                                 transfer transfer)
{
    task *task = task_create(executor, NULL, 1);
    if (!task)
        return error_no_memory();
    size_t capacity = 0, bytes = tensor_bytes_in_tile(tensor, index);
    int64_t begin = (int64_t)(index * tensor->tile_bytes);
    weft_error *error =
        transfer.is_send || tensor->data ? NULL : executor_make_room(executor, bytes);
    /* The check comes after all waiting, during which a status exchange may have reset the logs. */
    if (!error)
        error = executor_check(executor);
    if (!error)
        error = add_span(task, 0, &capacity, tensor, (extent){begin, begin + (int64_t)bytes},
                         !transfer.is_send);
    if (!error) {
        task->transfer = transfer;
        task->transfer.handle = task->tiles[0]->handle;
        task->transfer.done = note_finished;
        task->transfer.context = task;
        error = ranks_post(executor->options->ranks, &task->transfer, bytes);
    }
    if (error) {
        task_free(task);
        return error;
    }
    executor->tasks_in_flight++;
    executor->bytes_in_flight += task->new_bytes;
    executor->bytes_sent += transfer.is_send ? (int64_t)bytes : 0;
    return NULL;
}

weft_error *task_submit_merge(executor *executor, tensor *tensor, const planned_group *reader)
{
    TRY(executor_make_room(executor, tensor->bytes));
    task *task = task_create(executor, reader, 2);
    if (!task)
        return error_no_memory();
    size_t capacity = 0;
    extent whole = {0, (int64_t)tensor->bytes};
    weft_error *error = add_span(task, 0, &capacity, tensor, whole, false);
    if (!error) {
        tensor_drop_tiles(&executor->store, tensor);
        error = tensor_cut(tensor, tensor->bytes);
    }
    if (!error)
        error = add_span(task, 1, &capacity, tensor, whole, true);
    return submit_unless(error, task);
}
