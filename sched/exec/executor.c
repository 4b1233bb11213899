#include "sched/exec/executor.h"

#include <math.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "sched/engine/engine.h"
#include "sched/engine/numa.h"
#include "sched/engine/worker_state.h"
#include "sched/exec/codelet.h"
#include "sched/exec/exchange.h"
#include "sched/exec/update.h"
#include "sched/machine/profile.h"
#include "sched/plan/run_calls.h"

/* Runs with a calibration task. A device's first task compiles its kernels; the second is timed. */
enum { CALIBRATION_RUNS = 2 };

weft_error *workspace_reserve(workspace *workspace, size_t base_count, size_t scratch_bytes)
{
    if (scratch_bytes > workspace->scratch_bytes || !workspace->scratch) {
        memory_free(workspace->scratch);
        workspace->scratch = memory_aligned(scratch_bytes);
        workspace->scratch_bytes = scratch_bytes;
    }
    bool has_bases =
        memory_reserve(&workspace->bases, &workspace->base_capacity, base_count, sizeof(char *));
    return workspace->scratch && has_bases ? NULL : error_no_memory();
}

static void workspace_free(workspace *workspace)
{
    memory_free(workspace->scratch);
    memory_free(workspace->bases);
}

void executor_init(executor *executor, const weft_options *options)
{
    *executor = (struct executor){.options = options,
                                  .store.limit = options->memory_limit,
                                  .store.has_ranks = options->ranks,
                                  .failed_order = INT64_MAX,
                                  .uncalibrated = devices_named(options),
                                  .mutex = PTHREAD_MUTEX_INITIALIZER,
                                  .progress = PTHREAD_COND_INITIALIZER};
}

void executor_destroy(executor *executor)
{
    workspace_free(&executor->own);
    if (!executor->workspaces) {
        store_drop_spares(&executor->store);
    } else {
        engine_enter();
        store_drop_spares(&executor->store);
        engine_leave();
        engine_release();
        for (size_t i = 0; i < STARPU_NMAXWORKERS; i++)
            workspace_free(&executor->workspaces[i]);
        memory_free(executor->workspaces);
    }
    pthread_cond_destroy(&executor->progress);
    pthread_mutex_destroy(&executor->mutex);
}

static weft_error *start(executor *executor)
{
    if (engine_is_lost())
        return error_new(WEFT_UNSUPPORTED, "a child of fork cannot run on several ranks");
    executor->store.is_capped = memory_is_capped();
    TRY(device_set_open(executor->options, &executor->device_set));
    TRY(engine_acquire_for(executor->options, &executor->device_set));
    executor->workspaces = memory_zeroed(STARPU_NMAXWORKERS, sizeof *executor->workspaces);
    weft_error *error =
        executor->workspaces ? codelet_classify_workers(executor) : error_no_memory();
    if (error) {
        memory_free(executor->workspaces);
        executor->workspaces = NULL;
        engine_release();
        return error;
    }
    executor->store.has_cuda = kind_in(DEVICE_CUDA, executor->kinds);
    for (int i = 0; i < executor->worker_count && executor->options->recorder; i++)
        if (executor->workspaces[i].worker_class != NO_WORKER_CLASS)
            recorder_add_worker(executor->options->recorder, i, worker_kind(i));
    return NULL;
}

weft_error *executor_enter(executor *executor)
{
    if (!executor->workspaces)
        TRY(start(executor));
    if (!executor->is_entered)
        engine_enter();
    executor->is_entered = true;
    return NULL;
}

void executor_record(executor *executor, const event *event)
{
    executor->first_start =
        executor->last_end > 0 ? fmin(executor->first_start, event->start) : event->start;
    executor->last_end = fmax(executor->last_end, event->end);
    recorder_add_event(executor->options->recorder, event);
}

static void count_run(executor *executor)
{
    bool used_devices = executor->is_entered && executor->store.has_devices;
    int64_t bytes_moved = used_devices ? workers_take_bytes_moved() : 0;
    executor->bytes_moved += bytes_moved;
    executor->run_count += executor->is_entered;
    executor->uncalibrated =
        executor->run_count < CALIBRATION_RUNS ? devices_named(executor->options) : 0;
    if (executor->last_end > 0)
        recorder_add_run(executor->options->recorder, executor->last_end - executor->first_start,
                         bytes_moved);
    executor->last_end = 0;
}

void executor_fail_at(executor *executor, weft_error *error, int64_t order)
{
    if (!error)
        return;
    pthread_mutex_lock(&executor->mutex);
    if (order < atomic_load(&executor->failed_order)) {
        error = atomic_exchange(&executor->failure, error);
        atomic_store(&executor->failed_order, order);
    }
    pthread_mutex_unlock(&executor->mutex);
    weft_error_free(error);
}

void executor_fail(executor *executor, weft_error *error)
{
    executor_fail_at(executor, error, 0);
}

weft_error *executor_take_failure(executor *executor)
{
    pthread_mutex_lock(&executor->mutex);
    atomic_store(&executor->failed_order, INT64_MAX);
    weft_error *failure = atomic_exchange(&executor->failure, NULL);
    pthread_mutex_unlock(&executor->mutex);
    return failure;
}

void executor_poll(executor *executor)
{
    exchange_poll(executor);
    if (interrupt_poll(executor->interrupt))
        executor_fail(executor, error_cancelled());
}

weft_error *executor_check(executor *executor)
{
    executor_poll(executor);
    return atomic_load(&executor->failure) ? error_new(WEFT_SYSTEM, "a task failed") : NULL;
}

weft_error *executor_begin(executor *executor, digest fingerprint)
{
    const weft_options *options = executor->options;
    if (!options->ranks)
        return NULL;
    TRY(executor_enter(executor));
    TRY(ranks_start_transfers(options->ranks, options));
    int64_t traits[] = {options->tile,
                        options->limits.backend,
                        options->limits.level,
                        options->rewrites,
                        options->fast_math,
                        options->stop_on_nan,
                        options->is_reproducible,
                        options->prefer,
                        (int64_t)options->memory_limit};
    exchange_status(executor, (int64_t)digest_add(fingerprint, traits, sizeof traits).low);
    return executor_check(executor);
}

weft_error *executor_finish(executor *executor, weft_error *error)
{
    executor_fail_at(executor, error, executor->order + 1);
    executor_drain(executor);
    exchange_status(executor, 0);
    count_run(executor);
    if (executor->is_entered)
        engine_leave();
    executor->is_entered = executor->has_shared_failure = false;
    executor->order = 0;
    executor->needed_bytes = 0;
    return executor_take_failure(executor);
}

void executor_drain(executor *executor)
{
    if (executor->in_flight.tasks)
        tasks_retire(executor, 0);
}

weft_error *executor_meet(executor *executor)
{
    executor_drain(executor);
    exchange_status(executor, 0);
    return executor_check(executor);
}

weft_error *executor_make_room(executor *executor, size_t bytes)
{
    if (!store_has_room(&executor->store, bytes))
        executor_drain(executor);
    return store_check(&executor->store, bytes);
}

static weft_error *fetch(executor *executor, port_tiles *source)
{
    tensor *tensor = source->tensor;
    TRY(executor_enter(executor));
    TRY(executor_make_room(executor, tensor->data ? 0 : tensor->bytes));
    TRY(exchange_gather(executor, source));
    if (executor->interrupt)
        tasks_await_tensor(executor, tensor);
    TRY(executor_check(executor));
    TRY(tensor_fetch(&executor->store, tensor, &source->copies));
    return executor_check(executor);
}

weft_error *executor_fetch(executor *executor, tensor *tensor)
{
    if (!tensor->is_pending)
        return NULL;
    port_tiles source = {tensor};
    weft_error *error = fetch(executor, &source);
    port_tiles_close(executor, &source);
    return error;
}

weft_error *executor_visit_parts(executor *executor, tensor *tensor, part_visitor *visit,
                                 void *context)
{
    if (!tensor->tiles || !tensor->tiles->is_spread) {
        TRY(executor_fetch(executor, tensor));
        return executor->options->rank ? NULL : visit(context, 0, tensor->data, tensor->bytes);
    }
    executor_drain(executor);
    TRY(executor_check(executor));
    return exchange_visit_own_tiles(tensor, visit, context);
}

/* Whether a group runs on the caller's thread instead of as tasks. */
static bool runs_inline(const executor *executor, const plan *plan, const planned_group *group,
                        tensor *const *tensors)
{
    if (group->runs_alone || group->is_everywhere || engine_is_lost())
        return true;
    if (group->is_calibration && (group->kinds & executor->uncalibrated))
        return false;
    if (executor->options->stop_on_nan || executor->options->tile || executor->options->grid_seed)
        return executor->options->stop_on_nan;
    bool is_ready = group->is_small;
    for (size_t i = 0; i < group->port_count && is_ready && !plan->is_small; i++)
        is_ready = !tensors[group->ports[i].tensor]->is_pending;
    return is_ready;
}

weft_error *executor_run_own(executor *executor, const planned_group *group,
                             const planned_task *planned, char *const *bases)
{
    char *scratch = executor->own.scratch;
    executor->call_count += (int64_t)planned->lists[DEVICE_CPU].count;
    if (!executor->options->recorder)
        return planned_task_run(group, planned, bases, scratch, NULL);
    double *times = memory_zeroed(planned->lists[DEVICE_CPU].count, sizeof *times);
    if (!times)
        return error_no_memory();
    double start = clock_nanoseconds();
    weft_error *error = planned_task_run(group, planned, bases, scratch, times);
    executor_record(executor, &(event){CALLER, DEVICE_CPU, start, clock_nanoseconds(),
                                       &planned->lists[DEVICE_CPU], times});
    memory_free(times);
    return error;
}

/* A lone process notices a cancellation between tasks. */
static weft_error *run_own_task(void *context, const planned_group *group,
                                const planned_task *planned, char *const *bases, char *scratch)
{
    executor *executor = context;
    (void)scratch;
    TRY(planned > group->tasks && !executor->options->ranks ? executor_check(executor) : NULL);
    return executor_run_own(executor, group, planned, bases);
}

static weft_error *run_tasks(executor *executor, const planned_group *group)
{
    return group_run(group, executor->own.bases, executor->own.scratch, run_own_task, executor);
}

/* Lends the workers' cores to LAPACK, whose thread count is one setting for the whole process. */
static weft_error *run_alone(executor *executor, const planned_group *group)
{
    executor_drain(executor);
    if (executor->is_entered)
        engine_leave();
    /* LAPACK's order of summing, and so its results' bits, depend on the number of threads. */
    int cores = (int)min_int(executor->options->workers, machine_describe()->cores);
    const rank_profile *profiles = executor->options->profiles;
    for (int rank = 0; profiles && rank < executor->options->rank_count; rank++)
        cores = (int)min_int(cores, min_int(profiles[rank].workers, profiles[rank].cores));
    /* LAPACK's own threads may not have survived a fork. */
    bool is_serial = executor->options->is_reproducible || engine_is_lost();
    kernel_lend_cores(is_serial ? 1 : cores);
    weft_error *error = run_tasks(executor, group);
    kernel_lend_cores(1);
    if (executor->is_entered)
        engine_enter();
    return error;
}

static weft_error *run_inline(executor *executor, const planned_group *group,
                              tensor *const *tensors)
{
    workspace *own = &executor->own;
    TRY(workspace_reserve(own, 2 * group->port_count, group_run_scratch_bytes(group)));
    for (size_t i = 0; i < group->port_count; i++) {
        tensor *tensor = tensors[group->ports[i].tensor];
        TRY(executor_fetch(executor, tensor));
        if (!tensor->data)
            TRY(tensor_allocate(&executor->store, tensor));
        own->bases[i] = tensor->data;
    }
    return group->runs_alone ? run_alone(executor, group) : run_tasks(executor, group);
}

static weft_error *submit_tasks(executor *executor, const planned_group *group,
                                tensor *const *tensors, port_tiles *sources)
{
    for (size_t i = 0; i < group->port_count; i++)
        TRY(port_tiles_open(executor, group, &group->ports[i], tensors[group->ports[i].tensor],
                            &sources[i]));
    for (int64_t i = 0, count = (int64_t)group->task_count; i < count; i = numa_next(i, count)) {
        TRY(executor_check(executor));
        if (group->tasks[i].rank == executor->options->rank)
            TRY(task_submit(executor, group, &group->tasks[i], sources));
    }
    return NULL;
}

static weft_error *run_as_tasks(executor *executor, const planned_group *group,
                                tensor *const *tensors)
{
    TRY(executor_enter(executor));
    /* An earlier session may have started StarPU with no CPU worker. */
    bool lacks_cores = !executor->cpu_count && group->task_count &&
                       group->tasks[group->task_count - 1].device == ON_CORES;
    if (!(group->kinds & executor->kinds) || lacks_cores)
        return kind_in(DEVICE_CPU, group->kinds) && !executor->options->ranks
                   ? run_inline(executor, group, tensors)
                   : error_new(WEFT_SYSTEM, "StarPU has no worker that can run a task");
    port_tiles *sources = memory_zeroed(group->port_count, sizeof *sources);
    if (!sources)
        return error_no_memory();
    weft_error *error = submit_tasks(executor, group, tensors, sources);
    for (size_t i = 0; i < group->port_count; i++)
        port_tiles_close(executor, &sources[i]);
    memory_free(sources);
    return error;
}

static weft_error *create_tensor(executor *executor, const plan *plan, tensor **tensors,
                                 size_t index)
{
    store *store = &executor->store;
    const tensor_type *type = &plan->tensors[index];
    TRY(tensor_create(store, type->dtype, &type->shape, &tensors[index]));
    if (!type->whole || store->has_devices)
        return NULL;
    tensor **whole = &tensors[type->whole - 1];
    const tensor_type *whole_type = &plan->tensors[type->whole - 1];
    if (!*whole) {
        TRY(executor_make_room(executor, shape_bytes(&whole_type->shape, whole_type->dtype)));
        TRY(tensor_from(store, whole_type->dtype, &whole_type->shape, NULL, whole));
    }
    tensor_place(tensors[index], *whole, type->offset);
    return NULL;
}

static weft_error *create_results(executor *executor, const plan *plan, const planned_group *group,
                                  tensor **tensors)
{
    size_t bytes = 0;
    for (const port *port = group->ports; port < group->ports + group->port_count; port++) {
        if (tensors[port->tensor])
            continue;
        TRY(model_node_context(create_tensor(executor, plan, tensors, port->tensor), port->writer));
        bytes += tensors[port->tensor]->data ? 0 : port->own_bytes;
        TRY(model_node_context(executor_make_room(executor, bytes), port->writer));
    }
    return NULL;
}

weft_error *executor_call(executor *executor, const plan *plan, tensor **tensors)
{
    for (size_t i = 0; i < plan->group_count; i++) {
        const planned_group *group = &plan->groups[i];
        executor->order++;
        executor->bytes_touched += group->load.bytes;
        TRY(executor_check(executor));
        TRY(create_results(executor, plan, group, tensors));
        bool is_inline = runs_inline(executor, plan, group, tensors);
        TRY(update_take_memory(executor, group, tensors, is_inline));
        TRY((is_inline ? run_inline : run_as_tasks)(executor, group, tensors));
        for (size_t j = 0; j < group->port_count; j++)
            if (group->ports[j].is_last_use) {
                tensor_release(&executor->store, tensors[group->ports[j].tensor]);
                tensors[group->ports[j].tensor] = NULL;
            }
    }
    return NULL;
}
