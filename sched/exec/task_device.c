/* Runs a task on an accelerator. OpenCL and CUDA differ here in nothing. */
#include <stdatomic.h>

#include "base/memory.h"
#include "sched/engine/worker_state.h"
#include "sched/exec/task.h"

static device_pointer buffer_at(void *const *buffers, size_t index)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (device_pointer){(void *)STARPU_VARIABLE_GET_PTR(buffers[index])};
}

static weft_error *assemble(device *device, const span *span, void *const *buffers,
                            device_pointer target)
{
    size_t skip = span->skip;
    for (size_t i = span->first, left = span->bytes; left; i++, skip = 0) {
        size_t bytes = span->tile_bytes - skip < left ? span->tile_bytes - skip : left;
        TRY(device_copy(device, target, device_advance(buffer_at(buffers, i), (int64_t)skip),
                        bytes));
        target = device_advance(target, (int64_t)bytes);
        left -= bytes;
    }
    return NULL;
}

/* Finds the start of each port. Spans over several tiles are put together after the scratch. */
static weft_error *find_ports(const task *task, void *const *buffers, worker_state *worker_state,
                              device_pointer *scratch)
{
    size_t used = task->group->scratch[worker_state->kind].bytes;
    size_t needed = used + MEMORY_ALIGNMENT;
    for (const span *span = task->spans; span < task->spans + task->span_count; span++)
        needed += span->count > 1 ? memory_round_up(span->bytes) : 0;
    if (!memory_reserve(&worker_state->ports, &worker_state->port_capacity, task->span_count,
                        sizeof *worker_state->ports))
        return error_no_memory();
    TRY(device_workspace(worker_state->device, needed, scratch));
    for (size_t i = 0; i < task->span_count; i++) {
        const span *span = &task->spans[i];
        worker_state->ports[i] =
            device_advance(buffer_at(buffers, span->first), (int64_t)span->skip);
        if (span->count > 1) {
            worker_state->ports[i] = device_advance(*scratch, (int64_t)used);
            TRY(assemble(worker_state->device, span, buffers, worker_state->ports[i]));
            used += memory_round_up(span->bytes);
        }
    }
    return NULL;
}

static weft_error *launch_calls(const task *task, void *const *buffers, worker_state *worker_state)
{
    device_pointer scratch = {0};
    TRY(find_ports(task, buffers, worker_state, &scratch));
    const call_list *list = &task->planned_task->lists[worker_state->kind];
    device_pointer data[MAX_OPERANDS] = {0};
    device_call launched = {
        .data = data,
        .scratch =
            device_advance(scratch, (int64_t)task->group->scratch[worker_state->kind].block_bytes),
        .device = worker_state->device,
        .allow_tf32 = task->executor->options->tf32};
    for (const call *call = list->calls; call < list->calls + list->count; call++, launched.tag++) {
        const prepared_step *prepared_step = call->prepared_step;
        for (int i = 0; i < prepared_step->step.operand_count; i++) {
            ptrdiff_t base = call->addresses[i].base;
            device_pointer start =
                base <= BASE_WEIGHT
                    ? buffer_at(buffers, task->tile_count + (size_t)(BASE_WEIGHT - base))
                : base == BASE_SCRATCH ? scratch
                                       : worker_state->ports[base];
            data[i] = device_advance(start, call->addresses[i].offset);
        }
        launched.step = &prepared_step->step;
        launched.state = prepared_step->state;
        TRY(model_node_context(prepared_step->kernel->launch(&launched), prepared_step->origin));
    }
    return NULL;
}

/* A task whose kernels can fail is waited for, so that nothing is decided on what it left. */
static weft_error *launch_task(const task *task, void *const *buffers, worker_state *worker_state)
{
    const call_list *list = &task->planned_task->lists[worker_state->kind];
    weft_error *error = launch_calls(task, buffers, worker_state);
    int tag = -1;
    weft_error *failure = device_check(worker_state->device, &tag);
    if (!failure)
        return error;
    weft_error_free(error);
    bool is_tagged = tag >= 0 && (size_t)tag < list->count;
    return model_node_context(failure, is_tagged ? list->calls[tag].prepared_step->origin : NULL);
}

/* A driver compiles when it first meets a kernel, and PoCL again for a new size of launch. */
static void note_shape(const task *task, worker_state *worker_state)
{
    digest key = digest_add(task->group->signature, &task->planned_task->share, sizeof(double));
    if (table_get(&worker_state->shapes_met, key))
        return;
    worker_state->cold_starts++;
    (void)table_put(&worker_state->shapes_met, key, worker_state);
}

static weft_error *launch(task *task, void *const *buffers)
{
    worker_state *worker_state = NULL;
    TRY(worker_state_open(&worker_state));
    task->cold_starts = worker_state->cold_starts;
    if (!task->planned_task)
        return assemble(worker_state->device, &task->spans[0], buffers,
                        buffer_at(buffers, task->spans[1].first));
    note_shape(task, worker_state);
    return launch_task(task, buffers, worker_state);
}

void task_launch(void *buffers[], void *argument)
{
    task *task = argument;
    task->worker = starpu_worker_get_id();
    task->kind = worker_kind(task->worker);
    task->start = clock_now();
    if (!atomic_load(&task->executor->failure))
        task_fail(task, launch(task, buffers));
}

/* The queue is in order, so a task starts when the one before it ends. That end is seen late if
 * the worker was compiling for the next task meanwhile. */
void task_landed(task *task)
{
    worker_state *worker_state = worker_state_of(task->worker);
    task->start = task->start > worker_state->idle_since ? task->start : worker_state->idle_since;
    task->end = worker_state->idle_since = clock_now();
    task->is_typical = task->cold_starts == worker_state->cold_starts;
}
