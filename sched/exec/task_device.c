#include "sched/exec/task_device.h"

#include <stdatomic.h>

#include "base/memory.h"
#include "sched/engine/worker_state.h"

static device_pointer buffer_at(void *const *buffers, size_t index)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (device_pointer){(void *)STARPU_VARIABLE_GET_PTR(buffers[index])};
}

static weft_error *copy_rectangle(device *device, device_pointer to, device_pointer from,
                                  rectangle part)
{
    to = device_advance(to, part.to);
    from = device_advance(from, part.from);
    if (part.height == 1)
        return device_copy(device, to, from, (size_t)part.width);
    /* A caller's memory on a CUDA device is aligned only for its elements. */
    int64_t all = (intptr_t)to.buffer | (intptr_t)from.buffer | to.offset | from.offset |
                  part.from_stride | part.to_stride | part.width;
    weft_dtype unit = all % 4 ? WEFT_UINT8 : WEFT_UINT32;
    int64_t size = (int64_t)weft_dtype_size(unit);
    return device_copy_box(device, unit, SHAPE(part.height, part.width / size), to,
                           (int64_t[]){part.to_stride / size, 1}, from,
                           (int64_t[]){part.from_stride / size, 1});
}

static weft_error *assemble(device *device, const task *task, const tile_span *span,
                            void *const *buffers, device_pointer target)
{
    if (span->has_gaps)
        TRY(device_clear(device, target, (size_t)box_size(span->box)));
    for (size_t i = span->first; i < span->first + span->count; i++) {
        rectangle rectangles[MOST_RECTANGLES];
        int count = box_rectangles(task->tiles[i]->box, span->box, rectangles);
        for (int j = 0; j < count; j++)
            TRY(copy_rectangle(device, target, buffer_at(buffers, i), rectangles[j]));
    }
    return NULL;
}

static bool is_in_one_tile(const task *task, const tile_span *span)
{
    return span->count == 1 && box_is_piece_of(span->box, task->tiles[span->first]->box);
}

size_t task_device_scratch_bytes(const task *task)
{
    size_t bytes = 0;
    for (device_kind kind = DEVICE_CPU + 1; kind < DEVICE_KIND_COUNT; kind++)
        bytes = (size_t)max_int((int64_t)bytes, (int64_t)task->group->scratch[kind].bytes);
    for (const tile_span *span = task->spans; span < task->spans + task->span_count; span++)
        bytes += is_in_one_tile(task, span) ? 0 : memory_round_up((size_t)box_size(span->box));
    return bytes;
}

/* Finds the start of each port. A box that is no piece of a tile is packed after the scratch. */
static weft_error *find_ports(const task *task, void *const *buffers, worker_state *state,
                              device_pointer scratch)
{
    size_t used = task->group->scratch[state->kind].bytes;
    if (!memory_reserve(&state->ports, &state->port_capacity, task->span_count,
                        sizeof *state->ports))
        return error_no_memory();
    for (size_t i = 0; i < task->span_count; i++) {
        const tile_span *span = &task->spans[i];
        if (is_in_one_tile(task, span)) {
            int64_t skip = box_place(task->tiles[span->first]->box, span->box.bytes.begin);
            state->ports[i] = device_advance(buffer_at(buffers, span->first), skip);
            continue;
        }
        state->ports[i] = device_advance(scratch, (int64_t)used);
        TRY(assemble(state->device, task, span, buffers, state->ports[i]));
        used += memory_round_up((size_t)box_size(span->box));
    }
    return NULL;
}

static weft_error *launch_calls(const task *task, void *const *buffers, worker_state *state)
{
    size_t last = task->tile_count + task->planned_task->weight_count;
    device_pointer scratch =
        task_device_scratch_bytes(task) ? buffer_at(buffers, last) : (device_pointer){0};
    TRY(find_ports(task, buffers, state, scratch));
    const call_list *list = &task->planned_task->lists[state->kind];
    device_pointer data[MAX_OPERANDS] = {0};
    device_call launched = {
        .data = data,
        .scratch = device_advance(scratch, (int64_t)task->group->scratch[state->kind].block_bytes),
        .device = state->device,
        .allow_tf32 = task->executor->options->tf32};
    for (const call *call = list->calls; call < list->calls + list->count; call++, launched.tag++) {
        const prepared_step *prepared = call->prepared_step;
        for (int i = 0; i < prepared->step.operand_count; i++) {
            ptrdiff_t base = call->addresses[i].base;
            device_pointer start =
                base <= BASE_WEIGHT
                    ? buffer_at(buffers, task->tile_count + (size_t)(BASE_WEIGHT - base))
                : base == BASE_SCRATCH ? scratch
                                       : state->ports[base];
            data[i] = device_advance(start, call->addresses[i].offset);
        }
        launched.step = &prepared->step;
        launched.state = prepared->state;
        TRY(model_node_context(prepared->kernel->launch(&launched), prepared->origin));
    }
    return NULL;
}

/* device_check waits for a task whose kernels can fail, so that no bad result is acted on. */
static weft_error *launch_task(const task *task, void *const *buffers, worker_state *state)
{
    const call_list *list = &task->planned_task->lists[state->kind];
    weft_error *error = launch_calls(task, buffers, state);
    device_fault found;
    weft_error *failure = device_check(state->device, &found);
    if (found.is_found) {
        const prepared_step *prepared = list->calls[found.tag].prepared_step;
        failure = model_node_context(device_fault_error(&found, &prepared->step), prepared->origin);
    }
    if (!failure)
        return error;
    weft_error_free(error);
    return failure;
}

/* Counts a cold start for a new shape of task. A driver compiles when it first meets a kernel, and
 * PoCL compiles again for each new size of launch. */
static void note_shape(const task *task, worker_state *state)
{
    digest key = digest_add(task->group->signature, &task->planned_task->share, sizeof(double));
    if (table_get(&state->shapes_seen, key))
        return;
    state->cold_starts++;
    (void)table_put(&state->shapes_seen, key, state);
}

static weft_error *launch(task *task, void *const *buffers)
{
    worker_state *state = NULL;
    TRY(worker_state_open(&state));
    task->cold_starts = state->cold_starts;
    if (!task->planned_task)
        return assemble(state->device, task, &task->spans[0], buffers,
                        buffer_at(buffers, task->spans[1].first));
    note_shape(task, state);
    return launch_task(task, buffers, state);
}

void task_run_on_device(void *buffers[], void *argument)
{
    task *task = argument;
    task->worker = starpu_worker_get_id();
    task->kind = worker_kind(task->worker);
    task->start = clock_nanoseconds();
    if (!atomic_load(&task->executor->failure))
        task_fail(task, launch(task, buffers));
}

/* The queue is in order, so a task starts when the one before it ends. That end is seen late if
 * the worker was compiling for the next task meanwhile. */
void task_end_on_device(task *task)
{
    worker_state *state = worker_state_of(task->worker);
    task->start = task->start > state->idle_since ? task->start : state->idle_since;
    task->end = state->idle_since = clock_nanoseconds();
    task->is_typical = task->cold_starts == state->cold_starts;
}
