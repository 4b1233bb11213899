#include "codelets/cuda/solver.h"

#include <cusolverDn.h>
#include <pthread.h>

#include "base/library.h"
#include "base/memory.h"

#define ROUTINE(X, name) X(S##name) X(D##name) X(S##name##_bufferSize) X(D##name##_bufferSize)
#define SOLVER_FUNCTIONS(X)                                                                        \
    X(Create) X(Destroy) X(SetStream) ROUTINE(X, potrf) ROUTINE(X, getrf) ROUTINE(X, geqrf)

static struct {
#define POINTER(name) __typeof__ (&cusolverDn##name)(name);
    SOLVER_FUNCTIONS(POINTER)
} cusolver;
static bool loaded;

static void load(void)
{
#define ENTRY(name) {"cusolverDn" #name, &cusolver.name},
    static const library_function functions[] = {SOLVER_FUNCTIONS(ENTRY)};
    loaded = library_bind_optional("cusolver", CUSOLVER_VER_MAJOR, functions, COUNT_OF(functions));
}

static weft_error *solver_error(cusolverStatus_t status)
{
    if (status == CUSOLVER_STATUS_SUCCESS)
        return NULL;
    return error_new(status == CUSOLVER_STATUS_ALLOC_FAILED ? WEFT_MEMORY : WEFT_SYSTEM,
                     "cuSOLVER failed with status %d", status);
}

/* A cuSOLVER that cannot start, as on a device that it was not built for, is as good as none. */
static weft_error *start(solver **result, cudaStream_t stream)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    solver *handle = NULL;
    if (!loaded || cusolver.Create(&handle) != CUSOLVER_STATUS_SUCCESS)
        return NULL;
    cusolverStatus_t status = cusolver.SetStream(handle, stream);
    if (status)
        cusolver.Destroy(handle);
    else
        *result = handle;
    return solver_error(status);
}

#define TYPED(name, ...)                                                                           \
    (job->dtype == WEFT_FLOAT32 ? cusolver.S##name(handle, __VA_ARGS__)                            \
                                : cusolver.D##name(handle, __VA_ARGS__))

/* How many elements of workspace the routine wants. */
static cusolverStatus_t measure(solver *handle, const device_factorization *job, int *count)
{
    int m = (int)job->rows, n = (int)job->columns;
    void *a = cuda_address(job->a);
    if (job->primitive == PRIMITIVE_CHOLESKY)
        return TYPED(potrf_bufferSize, CUBLAS_FILL_MODE_LOWER, n, a, m, count);
    if (job->primitive == PRIMITIVE_LU)
        return TYPED(getrf_bufferSize, m, n, a, m, count);
    return TYPED(geqrf_bufferSize, m, n, a, m, count);
}

static cusolverStatus_t factor(solver *handle, const device_factorization *job, void *workspace,
                               int count)
{
    int m = (int)job->rows, n = (int)job->columns;
    void *a = cuda_address(job->a), *pivots = cuda_address(job->pivots),
         *info = cuda_address(job->info);
    if (job->primitive == PRIMITIVE_CHOLESKY)
        return TYPED(potrf, CUBLAS_FILL_MODE_LOWER, n, a, m, workspace, count, info);
    if (job->primitive == PRIMITIVE_LU)
        return TYPED(getrf, m, n, a, m, workspace, pivots, info);
    return TYPED(geqrf, m, n, a, m, pivots, workspace, count, info);
}

weft_error *solver_factor(solver **handle, cudaStream_t stream,
                          const device_factorization *factorization, bool *done)
{
    if (!*handle)
        TRY(start(handle, stream));
    cuda_workspace workspace = cuda_workspace_of(factorization->workspace);
    int count = 0;
    if (!*handle || measure(*handle, factorization, &count) || count < 0 ||
        (size_t)count * weft_dtype_size(factorization->dtype) > workspace.bytes)
        return NULL;
    *done = true;
    return solver_error(factor(*handle, factorization, workspace.data, count));
}

void solver_free(solver *handle)
{
    if (handle)
        cusolver.Destroy(handle);
}
