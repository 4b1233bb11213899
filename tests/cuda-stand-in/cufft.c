/* cuFFT: batches of dense, complex transforms along one axis, by their definition. Each overwrites
 * its workspace. So that weft's own passes run too, a multiple of 11 asks for a very large one. */
#include <complex.h>
#include <cufft.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda-stand-in/machine.h"
#include "tests/cuda-stand-in/memory.h"
#include "tests/cuda-stand-in/reals.h"
#include "tests/cuda-stand-in/streams.h"

enum { MAX_PLANS = 1024 };

typedef struct fourier_plan {
    bool is_created, allocates;
    int device;
    cudaStream_t stream;
    cudaDataType type; /* of each part */
    int64_t length, lines;
    size_t workspace_bytes;
    void *workspace;
} fourier_plan;

typedef struct transform {
    fourier_plan plan;
    void *from, *to;
    int direction;
} transform;

static fourier_plan plans[MAX_PLANS];

static fourier_plan *plan_of(cufftHandle handle)
{
    if (handle < 0 || handle >= MAX_PLANS || !plans[handle].is_created)
        misuse("cuFFT has no plan %d", handle);
    expect_current(plans[handle].device, "a cuFFT plan");
    return &plans[handle];
}

cufftResult cufftCreate(cufftHandle *handle)
{
    LOCKED;
    for (*handle = 0; *handle < MAX_PLANS; ++*handle)
        if (!plans[*handle].is_created) {
            plans[*handle] = (fourier_plan){true, true, device_enter()};
            return CUFFT_SUCCESS;
        }
    return CUFFT_ALLOC_FAILED;
}

cufftResult cufftDestroy(cufftHandle plan)
{
    LOCKED;
    plan_of(plan)->is_created = false;
    return CUFFT_SUCCESS;
}

cufftResult cufftSetAutoAllocation(cufftHandle plan, int autoAllocate)
{
    LOCKED;
    plan_of(plan)->allocates = autoAllocate;
    return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream)
{
    LOCKED;
    plan_of(plan)->stream = stream;
    return CUFFT_SUCCESS;
}

cufftResult cufftSetWorkArea(cufftHandle plan, void *workArea)
{
    LOCKED;
    plan_of(plan)->workspace = workArea;
    return CUFFT_SUCCESS;
}

static size_t data_bytes(const fourier_plan *plan)
{
    return 2 * (size_t)(plan->lines * plan->length) * real_size(plan->type);
}

/* NOLINTBEGIN(readability-non-const-parameter) */
cufftResult cufftMakePlanMany64(cufftHandle plan, int rank, long long *n, long long *inembed,
                                long long istride, long long idist, long long *onembed,
                                long long ostride, long long odist, cufftType type, long long batch,
                                size_t *workSize)
{
    LOCKED;
    (void)istride, (void)idist, (void)ostride, (void)odist; /* cuFFT ignores them without these: */
    fourier_plan *own = plan_of(plan);
    if (inembed || onembed || rank != 1 || (type != CUFFT_C2C && type != CUFFT_Z2Z))
        misuse("the stand-in's cuFFT takes only dense, complex lines");
    if (own->allocates)
        misuse("cuFFT would allocate a workspace that StarPU does not know of");
    if (*n < 1 || batch < 1)
        return CUFFT_INVALID_SIZE;
    own->type = type == CUFFT_C2C ? CUDA_R_32F : CUDA_R_64F;
    own->length = *n;
    own->lines = batch;
    *workSize = own->workspace_bytes = data_bytes(own) + (*n % 11 ? 0 : 1 << 20);
    return CUFFT_SUCCESS;
}
/* NOLINTEND(readability-non-const-parameter) */

static transform storage_of_all(int device, transform call)
{
    call.from = storage_of(device, call.from, data_bytes(&call.plan), "cuFFT's input");
    call.to = storage_of(device, call.to, data_bytes(&call.plan), "cuFFT's result");
    call.plan.workspace =
        storage_of(device, call.plan.workspace, call.plan.workspace_bytes, "cuFFT's workspace");
    return call;
}

static void run(int device, void *arguments)
{
    transform call = storage_of_all(device, *(const transform *)arguments);
    cudaDataType type = call.plan.type;
    int64_t length = call.plan.length;
    double complex *roots = allocate(2 * length, sizeof *roots), *x = roots + length;
    memset(call.plan.workspace, UINT8_MAX, call.plan.workspace_bytes);
    for (int64_t j = 0; j < length; j++)
        roots[j] = cexp(call.direction * 2 * M_PI * I * (double)j / (double)length);
    for (int64_t first = 0; first < call.plan.lines * length; first += length) {
        for (int64_t j = 0; j < length; j++)
            x[j] = real_load(type, call.from, 2 * (first + j)) +
                   real_load(type, call.from, 2 * (first + j) + 1) * I;
        for (int64_t k = 0; k < length; k++) {
            double complex sum = 0;
            for (int64_t j = 0; j < length; j++)
                sum += x[j] * roots[j * k % length];
            real_store(type, call.to, 2 * (first + k), creal(sum));
            real_store(type, call.to, 2 * (first + k) + 1, cimag(sum));
        }
    }
    free(roots);
}

static cufftResult launch(cufftHandle handle, cudaDataType type, void *from, void *to,
                          int direction)
{
    LOCKED;
    transform call = {*plan_of(handle), from, to, direction};
    if (!call.plan.length || call.plan.type != type)
        return CUFFT_INVALID_PLAN;
    if (abs(direction) != 1 || ((uintptr_t)from | (uintptr_t)to) % (2 * real_size(type)))
        return CUFFT_INVALID_VALUE;
    (void)storage_of_all(call.plan.device, call);
    stream_launch(call.plan.stream, "cufft", run, &call, sizeof call);
    return CUFFT_SUCCESS;
}

cufftResult cufftExecC2C(cufftHandle plan, cufftComplex *idata, cufftComplex *odata, int direction)
{
    return launch(plan, CUDA_R_32F, idata, odata, direction);
}

cufftResult cufftExecZ2Z(cufftHandle plan, cufftDoubleComplex *idata, cufftDoubleComplex *odata,
                         int direction)
{
    return launch(plan, CUDA_R_64F, idata, odata, direction);
}
