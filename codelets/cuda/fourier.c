#include "codelets/cuda/fourier.h"

#include <cufft.h>
#include <pthread.h>

#include "base/library.h"
#include "base/memory.h"

/* clang-format off */
#define FOURIER_FUNCTIONS(X) \
    X(Create) X(Destroy) X(SetAutoAllocation) X(MakePlanMany64) X(SetStream) X(SetWorkArea) \
    X(ExecC2C) X(ExecZ2Z)
/* clang-format on */

static struct {
#define POINTER(name) __typeof__ (&cufft##name)(name);
    FOURIER_FUNCTIONS(POINTER)
} cufft;
static bool loaded;

/* Each plan keeps its tables in the device's memory. */
enum { MOST_PLANS = 32 };

typedef struct fourier_plan {
    weft_dtype dtype;
    int64_t lines, length;
    bool is_made; /* a refusal is remembered too */
    cufftHandle handle;
    size_t workspace_bytes;
} fourier_plan;

struct fourier_plans {
    fourier_plan plans[MOST_PLANS];
    int oldest;
};

static void load(void)
{
#define ENTRY(name) {"cufft" #name, &cufft.name},
    static const library_function functions[] = {FOURIER_FUNCTIONS(ENTRY)};
    loaded = library_bind_optional("cufft", CUFFT_VER_MAJOR, functions, COUNT_OF(functions));
}

static weft_error *fourier_error(cufftResult status)
{
    if (status == CUFFT_SUCCESS)
        return NULL;
    return error_new(status == CUFFT_ALLOC_FAILED ? WEFT_MEMORY : WEFT_SYSTEM,
                     "cuFFT failed with status %d", status);
}

static fourier_plan make_plan(cudaStream_t stream, const device_transform *transform)
{
    fourier_plan plan = {transform->dtype, transform->lines, transform->length};
    if (cufft.Create(&plan.handle))
        return plan;
    long long length = plan.length;
    plan.is_made = !cufft.SetAutoAllocation(plan.handle, false) &&
                   !cufft.MakePlanMany64(plan.handle, 1, &length, NULL, 1, length, NULL, 1, length,
                                         plan.dtype == WEFT_FLOAT32 ? CUFFT_C2C : CUFFT_Z2Z,
                                         plan.lines, &plan.workspace_bytes) &&
                   !cufft.SetStream(plan.handle, stream);
    if (!plan.is_made) {
        cufft.Destroy(plan.handle);
        cudaGetLastError(); /* or the next library would take the failure for its own */
    }
    return plan;
}

static weft_error *find_plan(fourier_plans *plans, cudaStream_t stream,
                             const device_transform *transform, fourier_plan **found)
{
    for (*found = plans->plans; *found < plans->plans + MOST_PLANS; ++*found)
        if ((*found)->dtype == transform->dtype && (*found)->lines == transform->lines &&
            (*found)->length == transform->length)
            return NULL;
    *found = &plans->plans[plans->oldest];
    if ((*found)->is_made) {
        TRY(cuda_error(cudaStreamSynchronize(stream), "finish its work"));
        cufft.Destroy((*found)->handle);
    }
    **found = make_plan(stream, transform);
    plans->oldest = (plans->oldest + 1) % MOST_PLANS;
    return NULL;
}

weft_error *fourier_transform(fourier_plans **plans, cudaStream_t stream,
                              const device_transform *transform, bool *done)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!loaded)
        return NULL;
    if (!*plans && !(*plans = memory_zeroed(1, sizeof **plans)))
        return error_no_memory();
    fourier_plan *plan = NULL;
    TRY(find_plan(*plans, stream, transform, &plan));
    cuda_workspace workspace = cuda_workspace_of(transform->workspace);
    if (!plan->is_made || plan->workspace_bytes > workspace.bytes)
        return NULL;
    *done = true;
    TRY(fourier_error(cufft.SetWorkArea(plan->handle, workspace.data)));
    void *data = cuda_address(transform->data);
    int direction = transform->inverse ? CUFFT_INVERSE : CUFFT_FORWARD;
    return fourier_error(plan->dtype == WEFT_FLOAT32
                             ? cufft.ExecC2C(plan->handle, data, data, direction)
                             : cufft.ExecZ2Z(plan->handle, data, data, direction));
}

void fourier_plans_free(fourier_plans *plans)
{
    for (int i = 0; plans && i < MOST_PLANS; i++)
        if (plans->plans[i].is_made)
            cufft.Destroy(plans->plans[i].handle);
    memory_free(plans);
}
