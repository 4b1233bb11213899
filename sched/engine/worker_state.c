#include "sched/engine/worker_state.h"

#include "base/memory.h"
#include "sched/machine/drivers.h"

static worker_state worker_states[STARPU_NMAXWORKERS];

worker_state *worker_state_of(int worker)
{
    return &worker_states[worker];
}

device_kind worker_kind(int worker)
{
    enum starpu_worker_archtype type = starpu_worker_get_type(worker);
    return type == STARPU_CPU_WORKER                     ? DEVICE_CPU
           : type == STARPU_OPENCL_WORKER && WITH_OPENCL ? DEVICE_OPENCL
           : type == STARPU_CUDA_WORKER && WITH_CUDA     ? DEVICE_CUDA
                                                         : DEVICE_KIND_COUNT;
}

bool worker_drives(int worker, const accelerator *accelerator)
{
    if (worker_kind(worker) != accelerator->kind)
        return false;
#if WITH_OPENCL
    if (accelerator->kind == DEVICE_OPENCL) {
        cl_device_id id = NULL;
        starpu_opencl_get_device(starpu_worker_get_devid(worker), &id);
        return id == accelerator->id;
    }
#endif
    return starpu_worker_get_devid(worker) == accelerator->ordinal;
}

static device_handles own_handles(device_kind kind)
{
#if WITH_OPENCL
    if (kind == DEVICE_OPENCL) {
        int index = starpu_worker_get_devid(starpu_worker_get_id());
        cl_context context = NULL;
        cl_device_id id = NULL;
        cl_command_queue queue = NULL;
        starpu_opencl_get_context(index, &context);
        starpu_opencl_get_device(index, &id);
        starpu_opencl_get_queue(index, &queue);
        return (device_handles){context, id, queue};
    }
#endif
#if WITH_CUDA
    if (kind == DEVICE_CUDA)
        return (device_handles){.queue = starpu_cuda_get_local_stream()};
#endif
    (void)kind;
    return (device_handles){0};
}

weft_error *worker_state_open(worker_state **opened)
{
    int worker = starpu_worker_get_id();
    worker_state *state = *opened = &worker_states[worker];
    if (state->device)
        return NULL;
    state->kind = worker_kind(worker);
    device_handles handles = own_handles(state->kind);
    return device_open(state->kind, &handles, &state->device);
}

static void close_own(void *unused)
{
    (void)unused;
    worker_state *state = &worker_states[starpu_worker_get_id()];
    device_close(state->device);
    memory_free(state->ports);
    table_free(&state->shapes_seen);
    *state = (worker_state){0};
}

void worker_states_close(void)
{
    unsigned workers[STARPU_NMAXWORKERS];
    unsigned count = 0;
    for (unsigned i = 0; i < STARPU_NMAXWORKERS; i++)
        if (worker_states[i].device)
            workers[count++] = i;
    if (count)
        starpu_execute_on_specific_workers(close_own, NULL, count, workers, "close");
}

int64_t workers_take_bytes_moved(void)
{
    int64_t bytes = 0;
    for (int bus = 0; bus < starpu_bus_get_count(); bus++) {
        struct starpu_profiling_bus_info info;
        if (starpu_bus_get_profiling_info(bus, &info) == 0)
            bytes += info.transferred_bytes;
    }
    return bytes;
}
