#include "sched/engine/cuda_threads.h"

#include <stdatomic.h>
#include <stdint.h>

#include "sched/machine/drivers.h"

/* A bit for the ordinal of each CUDA worker's device. */
static _Atomic uint64_t own_devices;

#if WITH_CUDA
#include "codelets/cuda/libcuda.h"
#include "codelets/cuda/runtime.h"

/* What a thread had when it entered. The runtime cannot tell whether a thread has a context, nor
 * restore one that it did not make. */
static _Thread_local struct {
    int depth;
    int device;
    CUcontext context;
} caller;

void cuda_threads_start(void)
{
    if (!starpu_cuda_worker_get_count())
        return;
    weft_error *error = libcuda_load();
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
    if (libcuda.cuCtxGetCurrent(&caller.context) != CUDA_SUCCESS)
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
        (void)libcuda.cuCtxSetCurrent(caller.context);
    else if (own)
        select_own(caller.device, own);
}

void cuda_thread_adopt(void)
{
    if (!caller.depth)
        cuda_thread_enter();
}
#else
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
