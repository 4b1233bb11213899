#include "sched/engine/cuda_threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/library.h"
#include "base/memory.h"
#include "sched/machine/drivers.h"

/* A bit for the ordinal of each CUDA worker's device. */
static _Atomic uint64_t own_devices;

#if WITH_CUDA
#include <cuda.h>

#include "codelets/cuda/runtime.h"

/* The runtime cannot tell whether a thread has a context, nor restore one that it did not make. */
static __typeof__(&cuCtxGetCurrent) get_context;
static __typeof__(&cuCtxSetCurrent) set_context;

static _Thread_local struct {
    int depth;
    int device;
    CUcontext context;
} caller;

static void *open_contexts(void *set)
{
    const device_set *devices = set;
    for (int i = 0; i < devices->count; i++) {
        const accelerator *gpu = devices->members[i];
        if (gpu->kind == DEVICE_CUDA)
            TRY(error_context(cuda_error(cudaSetDevice(gpu->ordinal), "open it"), "device %d (%s)",
                              gpu->ordinal, gpu->name));
    }
    return NULL;
}

/* A thread of its own does it, so that the caller's current device stays as it is. */
weft_error *cuda_contexts_open(const device_set *devices)
{
    if (!device_set_count(devices, DEVICE_CUDA))
        return NULL;
    pthread_t thread;
    void *error = NULL;
    int status = pthread_create(&thread, NULL, open_contexts, (void *)devices);
    if (status)
        return error_new(WEFT_SYSTEM, "cannot start a thread: %s", strerror(status));
    pthread_join(thread, &error);
    return error;
}

void cuda_threads_start(void)
{
    static const library_function functions[] = {{"cuCtxGetCurrent", &get_context},
                                                 {"cuCtxSetCurrent", &set_context}};
    if (!starpu_cuda_worker_get_count())
        return;
    weft_error *error = library_bind(dlopen("libcuda.so.1", RTLD_LAZY), "the CUDA driver",
                                     functions, COUNT_OF(functions));
    for (int worker = 0; !error && worker < (int)starpu_worker_get_count(); worker++)
        if (starpu_worker_get_type(worker) == STARPU_CUDA_WORKER)
            own_devices |= UINT64_C(1) << starpu_worker_get_devid(worker);
    weft_error_free(error);
}

/* Selects `device` if it is a worker's, and otherwise the first that is. */
static void select_own(int device, uint64_t own)
{
    bool is_own = device >= 0 && device < 64 && own >> device & 1;
    (void)cudaSetDevice(is_own ? device : __builtin_ctzll(own));
}

void cuda_thread_enter(void)
{
    uint64_t own = own_devices;
    if (!own || caller.depth++)
        return;
    if (get_context(&caller.context) != CUDA_SUCCESS)
        caller.context = NULL;
    (void)cudaGetDevice(&caller.device);
    select_own(caller.device, own);
}

void cuda_thread_leave(void)
{
    uint64_t own = own_devices;
    if (!caller.depth || --caller.depth)
        return;
    if (caller.context)
        (void)set_context(caller.context);
    else if (own)
        select_own(caller.device, own);
}

void cuda_thread_adopt(void)
{
    if (!caller.depth)
        cuda_thread_enter();
}
#else
weft_error *cuda_contexts_open(const device_set *devices)
{
    (void)devices;
    return NULL;
}

void cuda_threads_start(void)
{
}

void cuda_thread_enter(void)
{
}

void cuda_thread_leave(void)
{
}

void cuda_thread_adopt(void)
{
}
#endif

void cuda_threads_stop(void)
{
    own_devices = 0;
}
