#include "sched/exec/codelet.h"

#include <stdatomic.h>

#include "sched/engine/engine.h"
#include "sched/engine/perfmodel.h"
#include "sched/engine/worker_state.h"
#include "sched/exec/task_device.h"

enum { KEPT_CHUNK_BYTES = 5 * (32 << 20) };

static device_kind kind_of_class(const executor *executor, int worker_class)
{
    return worker_class == CPU_CLASS ? DEVICE_CPU
                                     : executor->device_set.members[worker_class - 1]->kind;
}

static int class_for(const device_set *devices, int worker)
{
    if (worker_kind(worker) == DEVICE_CPU)
        return kind_in(DEVICE_CPU, devices->kinds) ? CPU_CLASS : NO_WORKER_CLASS;
    for (int i = 0; i < devices->count; i++)
        if (worker_drives(worker, devices->members[i]))
            return 1 + i;
    return NO_WORKER_CLASS;
}

/* StarPU waits for ever for memory that it cannot free. On CUDA it takes small buffers from chunks,
 * of which it keeps some that are empty. */
static size_t room_of_worker(int worker, const accelerator *device)
{
    starpu_ssize_t total = starpu_memory_get_total(starpu_worker_get_memory_node(worker));
    total = min_int(total > 0 ? total : INT64_MAX, (int64_t)accelerator_room(device));
    bool has_chunks = worker_kind(worker) == DEVICE_CUDA && engine_uses_chunks();
    return (size_t)max_int(total - total / 8 - (has_chunks ? KEPT_CHUNK_BYTES : 0), 1);
}

weft_error *codelet_classify_workers(executor *executor)
{
    executor->worker_count = (int)starpu_worker_get_count();
    executor->kinds = 0;
    executor->cpu_count = 0;
    for (int worker = 0; worker < executor->worker_count; worker++) {
        int worker_class = executor->workspaces[worker].worker_class =
            class_for(&executor->device_set, worker);
        if (worker_class == NO_WORKER_CLASS)
            continue;
        executor->kinds |= KIND_BIT(kind_of_class(executor, worker_class));
        executor->rooms[worker_class] =
            worker_class == CPU_CLASS
                ? SIZE_MAX
                : room_of_worker(worker, executor->device_set.members[worker_class - 1]);
        executor->cpu_count += worker_class == CPU_CLASS;
    }
    executor->store.has_devices = executor->kinds & ~KIND_BIT(DEVICE_CPU);
    kind_set missing = executor->device_set.named & ~executor->kinds;
    if (!missing)
        return NULL;
    const char *name = device_kind_name((device_kind)__builtin_ctz(missing));
    return error_new(WEFT_UNSUPPORTED,
                     "StarPU is running with no %s worker: name %s in the process's first session, "
                     "or in weft_workers_hold",
                     name, name);
}

/* The cost model's time for the task, in nanoseconds. */
static double estimate(const task *task, int worker_class)
{
    const executor *executor = task->executor;
    load load = {.bytes = 2 * (double)box_size(task->spans[0].box),
                 .calls = (double)task->spans[0].count};
    if (task->planned_task)
        load = load_share(task->group->load, task->planned_task->share);
    if (worker_class != CPU_CLASS)
        return load_time_on(load, executor->device_set.members[worker_class - 1],
                            executor->cpu_count);
    return task->planned_task ? task->group->cpu_time * task->planned_task->share : load_work(load);
}

/* A task's keys in the performance model: its own, and a fallback that it shares with the tasks
 * that have a similar mix of arithmetic. */
typedef struct model_keys {
    digest own, shared;
} model_keys;

static model_keys keys_of(const task *task, int worker_class)
{
    const executor *executor = task->executor;
    const load *load = &task->group->load;
    int64_t traits[] = {load->product_flops > 4 * load->other_flops, load->wide_flops > 0,
                        executor->options->limits.backend, executor->options->limits.level,
                        executor->options->tf32};
    digest shared = digest_of(traits, sizeof traits);
    if (worker_class != CPU_CLASS)
        shared = digest_join(shared, executor->device_set.members[worker_class - 1]->identity);
    return (model_keys){digest_join(shared, task->group->signature), shared};
}

/* Whether StarPU has a choice of device for the task, so that its times matter. */
static bool has_choice(const task *task)
{
    return task->planned_task && task->executor->store.has_devices &&
           task->group->kinds != KIND_BIT(DEVICE_CPU);
}

static double expected_time(const task *task, int worker_class)
{
    double ratio = 0;
    if (has_choice(task)) {
        model_keys keys = keys_of(task, worker_class);
        ratio = perfmodel_ratio(keys.own);
        ratio = ratio > 0 ? ratio : perfmodel_ratio(keys.shared);
    }
    return TASK_OVERHEAD + estimate(task, worker_class) * (ratio > 0 ? ratio : 1);
}

void codelet_record_time(const task *task)
{
    if (!has_choice(task) || !task->is_typical || atomic_load(&task->executor->failure))
        return;
    int worker_class = task->executor->workspaces[task->worker].worker_class;
    model_keys keys = keys_of(task, worker_class);
    double estimated = estimate(task, worker_class);
    perfmodel_add(keys.own, estimated, task->end - task->start);
    /* A short task's time is mostly overhead, and says little of a long one's. */
    if (task->group->cpu_time * task->planned_task->share > 10 * TASK_OVERHEAD)
        perfmodel_add(keys.shared, estimated, task->end - task->start);
}

static double cost_on(const struct starpu_task *submitted, int worker)
{
    const task *task = submitted->cl_arg;
    int worker_class = task->executor->workspaces[worker].worker_class;
    return worker_class == NO_WORKER_CLASS ? 0 : task->costs[worker_class];
}

static int can_execute(unsigned worker, struct starpu_task *submitted, unsigned implementation)
{
    return implementation == 0 && cost_on(submitted, (int)worker) > 0;
}

static double cost_function(struct starpu_task *submitted, struct starpu_perfmodel_arch *arch,
                            unsigned implementation)
{
    (void)implementation;
    const struct starpu_perfmodel_device *device = &arch->devices[0];
    if (device->type == STARPU_CPU_WORKER)
        return ((const task *)submitted->cl_arg)->costs[CPU_CLASS];
    return cost_on(submitted, starpu_worker_get_by_devid(device->type, device->devid));
}

static struct starpu_perfmodel model = {.type = STARPU_PER_ARCH,
                                        .arch_cost_function = cost_function};

static struct starpu_codelet shared_codelet = {
    .cpu_funcs = {task_run_on_cpu},
#if WITH_OPENCL
    .opencl_funcs = {task_run_on_device},
    .opencl_flags = {STARPU_OPENCL_ASYNC},
#endif
#if WITH_CUDA
    .cuda_funcs = {task_run_on_device},
    .cuda_flags = {STARPU_CUDA_ASYNC},
#endif
    .can_execute = can_execute,
    .nbuffers = STARPU_VARIABLE_NBUFFERS,
    .model = &model,
    .name = "weft",
};

static struct starpu_codelet cpu_codelet = {.where = STARPU_CPU,
                                            .cpu_funcs = {task_run_on_cpu},
                                            .nbuffers = STARPU_VARIABLE_NBUFFERS,
                                            .name = "weft"};

/* The kinds of worker that may run the task. A calibration task goes to the next kind that the user
 * named and that has not had one in this run. */
static kind_set allowed_kinds(const task *task)
{
    executor *executor = task->executor;
    const planned_group *group = task->group;
    if (!group)
        return executor->kinds;
    kind_set kinds = task->device == ON_CORES ? KIND_BIT(DEVICE_CPU) : group->kinds;
    kinds &= executor->kinds;
    bool is_calibration =
        group->is_calibration && task->planned_task == &group->tasks[group->task_count - 1];
    kind_set uncalibrated = is_calibration ? kinds & executor->uncalibrated : 0;
    if (!uncalibrated)
        return kinds;
    kinds = KIND_BIT(__builtin_ctz(uncalibrated));
    executor->uncalibrated &= ~kinds;
    return kinds;
}

/* What StarPU must hold on a device at once for a task. */
typedef struct buffer_sizes {
    size_t total, largest;
} buffer_sizes;

static buffer_sizes sizes_of(const struct starpu_task *submitted)
{
    buffer_sizes sizes = {0};
    starpu_data_handle_t *handles = submitted->dyn_handles;
    for (int i = 0; i < submitted->nbuffers; i++) {
        int first = 0;
        while (handles[first] != handles[i])
            first++;
        size_t bytes = first == i ? starpu_data_get_size(handles[i]) : 0;
        sizes.total += bytes;
        sizes.largest = bytes > sizes.largest ? bytes : sizes.largest;
    }
    return sizes;
}

static bool can_run(const executor *executor, int worker_class, kind_set kinds, buffer_sizes sizes)
{
    if (!executor->rooms[worker_class] || !kind_in(kind_of_class(executor, worker_class), kinds))
        return false;
    return worker_class == CPU_CLASS ||
           (sizes.total <= executor->rooms[worker_class] &&
            sizes.largest <= executor->device_set.members[worker_class - 1]->largest_buffer);
}

static weft_error *no_room_error(const task *task, buffer_sizes sizes)
{
    const weft_node *origin = NULL;
    for (int kind = 0; kind < DEVICE_KIND_COUNT && task->planned_task; kind++)
        if (task->planned_task->lists[kind].count)
            origin = task->planned_task->lists[kind].calls->prepared_step->origin;
    return model_node_context(
        error_new(WEFT_MEMORY,
                  "a task needs %s at once, for which no device has room, and the CPU is not "
                  "among the devices",
                  bytes_text((double)sizes.total).text),
        origin);
}

weft_error *codelet_assign(task *task, struct starpu_task *submitted)
{
    const executor *executor = task->executor;
    bool has_cpus_alone = executor->cpu_count == executor->worker_count;
    submitted->cl = has_cpus_alone ? &cpu_codelet : &shared_codelet;
    if (has_cpus_alone)
        return NULL;
    kind_set kinds = allowed_kinds(task);
    buffer_sizes sizes = sizes_of(submitted);
    bool is_at_home = task->device > 0 && can_run(executor, task->device, kinds, sizes);
    bool has_worker = false;
    for (int worker_class = 0; worker_class <= executor->device_set.count; worker_class++) {
        if (is_at_home ? worker_class != task->device
                       : !can_run(executor, worker_class, kinds, sizes))
            continue;
        task->costs[worker_class] = (float)(expected_time(task, worker_class) / 1e3);
        has_worker = true;
    }
    return has_worker ? NULL : no_room_error(task, sizes);
}
