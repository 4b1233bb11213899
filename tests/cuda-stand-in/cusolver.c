/* cuSOLVER: potrf of the lower triangle, getrf and geqrf, as LAPACK defines them. Each overwrites
 * its workspace, and potrf the other triangle too, as cuSOLVER may. */
#include <cusolverDn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda-stand-in/machine.h"
#include "tests/cuda-stand-in/memory.h"
#include "tests/cuda-stand-in/products.h"
#include "tests/cuda-stand-in/reals.h"
#include "tests/cuda-stand-in/streams.h"

struct cusolverDnContext {
    int device;
    cudaStream_t stream;
};

/* Works on dense columns, and leaves a number for each in `pivots`. Returns LAPACK's info. */
typedef int routine(double *a, int64_t m, int64_t n, double *pivots);

typedef struct factorization {
    routine *compute;
    const char *name;
    matrix a;
    void *workspace;
    int *info;
    int *swaps;
    void *taus;
} factorization;

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *handle)
{
    LOCKED;
    *handle = duplicate(&(struct cusolverDnContext){device_enter()}, sizeof **handle);
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle)
{
    free(handle);
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t streamId)
{
    handle->stream = streamId;
    return CUSOLVER_STATUS_SUCCESS;
}

static void subtract_multiple(double *from, const double *of, double factor, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        from[i] -= factor * of[i];
}

static void divide(double *values, double divisor, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        values[i] /= divisor;
}

static int potrf(double *a, int64_t m, int64_t n, double *pivots)
{
    for (int64_t j = 0; j < n; j++) {
        double *corner = a + j * m + j;
        if (*corner <= 0)
            return (int)j + 1;
        divide(corner, pivots[j] = sqrt(*corner), m - j);
        for (int64_t k = 1; k < n - j; k++) {
            subtract_multiple(corner + k * m + k, corner + k, corner[k], m - j - k);
            corner[k * m] = NAN;
        }
    }
    return 0;
}

static int getrf(double *a, int64_t m, int64_t n, double *pivots)
{
    int info = 0;
    for (int64_t j = 0; j < n && j < m; j++) {
        double *corner = a + j * m + j;
        int64_t best = 0;
        for (int64_t i = 1; i < m - j; i++)
            best = fabs(corner[i]) > fabs(corner[best]) ? i : best;
        pivots[j] = (double)(j + best + 1);
        for (double *top = a + j; top < a + n * m; top += m) {
            double moved = top[best];
            top[best] = *top;
            *top = moved;
        }
        if (*corner != 0)
            divide(corner + 1, *corner, m - j - 1);
        else if (!info)
            info = (int)j + 1;
        for (int64_t k = 1; k < n - j; k++)
            subtract_multiple(corner + k * m + 1, corner + 1, corner[k * m], m - j - 1);
    }
    return info;
}

static int geqrf(double *a, int64_t m, int64_t n, double *pivots)
{
    for (int64_t j = 0; j < n && j < m; j++) {
        double *v = a + j * m + j, alpha = *v, below = 0;
        for (int64_t i = 1; i < m - j; i++)
            below = hypot(below, v[i]);
        if (below == 0)
            continue;
        double beta = -copysign(hypot(alpha, below), alpha),
               tau = pivots[j] = (beta - alpha) / beta;
        divide(v + 1, alpha - beta, m - j - 1);
        *v = 1;
        for (int64_t k = 1; k < n - j; k++)
            subtract_multiple(v + k * m, v, tau * real_dot(v, v + k * m, m - j), m - j);
        *v = beta;
    }
    return 0;
}

static int workspace_count(int64_t m, int64_t n)
{
    enum { SPARE = 32 };
    return (int)(m * n + SPARE);
}

/* Checks every bound, and gives the factorisation with the addresses at which work finds things. */
static factorization storage_of_all(int device, factorization call)
{
    size_t size = real_size(call.a.type),
           count = call.a.terms < call.a.lines ? call.a.terms : call.a.lines;
    if ((uintptr_t)call.info % sizeof(int) || (uintptr_t)call.swaps % sizeof(int) ||
        ((uintptr_t)call.taus | (uintptr_t)call.workspace) % size)
        misuse("cuSOLVER is given an array that is not aligned to its elements");
    call.a.address = matrix_storage(device, &call.a, 1);
    call.workspace =
        storage_of(device, call.workspace, workspace_count(call.a.lines, call.a.terms) * size,
                   "cuSOLVER's workspace");
    call.info = storage_of(device, call.info, sizeof(int), "cuSOLVER's info");
    call.swaps =
        call.swaps ? storage_of(device, call.swaps, count * sizeof(int), "cuSOLVER") : NULL;
    call.taus = call.taus ? storage_of(device, call.taus, count * size, "cuSOLVER") : NULL;
    return call;
}

static void run(int device, void *queued)
{
    factorization call = storage_of_all(device, *(const factorization *)queued);
    cudaDataType type = call.a.type;
    int64_t m = call.a.lines, n = call.a.terms;
    double *a = allocate(m * n, sizeof *a), *pivots = allocate(n, sizeof *pivots);
    memset(call.workspace, UINT8_MAX, workspace_count(m, n) * real_size(type));
    for (int64_t i = 0; i < m * n; i++)
        a[i] = real_load(type, call.a.address, i / m * call.a.term_stride + i % m);
    *call.info = call.compute(a, m, n, pivots);
    for (int64_t i = 0; i < m * n; i++)
        real_store(type, (void *)call.a.address, i / m * call.a.term_stride + i % m, a[i]);
    for (int64_t j = 0; j < n && j < m; j++) {
        if (call.swaps)
            call.swaps[j] = (int)pivots[j];
        if (call.taus)
            real_store(type, call.taus, j, pivots[j]);
    }
    free(pivots);
    free(a);
}

static cusolverStatus_t launch(cusolverDnHandle_t handle, factorization call, int leading,
                               int count)
{
    LOCKED;
    expect_current(handle->device, "a cuSOLVER handle");
    if (!matrix_lay_out(&call.a, leading, true) ||
        count < workspace_count(call.a.lines, call.a.terms))
        return CUSOLVER_STATUS_INVALID_VALUE;
    (void)storage_of_all(handle->device, call);
    stream_launch(handle->stream, call.name, run, &call, sizeof call);
    return CUSOLVER_STATUS_SUCCESS;
}

static cusolverStatus_t measure(cusolverDnHandle_t handle, matrix a, int leading, int *count)
{
    *count = workspace_count(a.lines, a.terms);
    return handle && matrix_lay_out(&a, leading, true) ? CUSOLVER_STATUS_SUCCESS
                                                       : CUSOLVER_STATUS_INVALID_VALUE;
}

static void expect_lower(cublasFillMode_t triangle)
{
    if (triangle != CUBLAS_FILL_MODE_LOWER)
        misuse("the stand-in's potrf takes only the lower triangle");
}

/* NOLINTBEGIN(bugprone-macro-parentheses, readability-non-const-parameter) */
#define DEFINE_ROUTINES(T, Real, type)                                                             \
    cusolverStatus_t cusolverDn##T##potrf_bufferSize(                                              \
        cusolverDnHandle_t handle, cublasFillMode_t uplo, int n, Real *A, int lda, int *Lwork)     \
    {                                                                                              \
        expect_lower(uplo);                                                                        \
        return measure(handle, (matrix){A, type, n, n}, lda, Lwork);                               \
    }                                                                                              \
    cusolverStatus_t cusolverDn##T##getrf_bufferSize(cusolverDnHandle_t handle, int m, int n,      \
                                                     Real *A, int lda, int *Lwork)                 \
    {                                                                                              \
        return measure(handle, (matrix){A, type, m, n}, lda, Lwork);                               \
    }                                                                                              \
    cusolverStatus_t cusolverDn##T##geqrf_bufferSize(cusolverDnHandle_t handle, int m, int n,      \
                                                     Real *A, int lda, int *lwork)                 \
    {                                                                                              \
        return measure(handle, (matrix){A, type, m, n}, lda, lwork);                               \
    }                                                                                              \
    cusolverStatus_t cusolverDn##T##potrf(cusolverDnHandle_t handle, cublasFillMode_t uplo, int n, \
                                          Real *A, int lda, Real *Workspace, int Lwork,            \
                                          int *devInfo)                                            \
    {                                                                                              \
        expect_lower(uplo);                                                                        \
        return launch(                                                                             \
            handle, (factorization){potrf, "cusolver_potrf", {A, type, n, n}, Workspace, devInfo}, \
            lda, Lwork);                                                                           \
    }                                                                                              \
    cusolverStatus_t cusolverDn##T##getrf(cusolverDnHandle_t handle, int m, int n, Real *A,        \
                                          int lda, Real *Workspace, int *devIpiv, int *devInfo)    \
    {                                                                                              \
        return launch(handle,                                                                      \
                      (factorization){                                                             \
                          getrf, "cusolver_getrf", {A, type, m, n}, Workspace, devInfo, devIpiv},  \
                      lda, workspace_count(m, n));                                                 \
    }                                                                                              \
    cusolverStatus_t cusolverDn##T##geqrf(cusolverDnHandle_t handle, int m, int n, Real *A,        \
                                          int lda, Real *TAU, Real *Workspace, int Lwork,          \
                                          int *devInfo)                                            \
    {                                                                                              \
        return launch(                                                                             \
            handle,                                                                                \
            (factorization){                                                                       \
                geqrf, "cusolver_geqrf", {A, type, m, n}, Workspace, devInfo, .taus = TAU},        \
            lda, Lwork);                                                                           \
    }

DEFINE_ROUTINES(S, float, CUDA_R_32F)
DEFINE_ROUTINES(D, double, CUDA_R_64F)
/* NOLINTEND(bugprone-macro-parentheses, readability-non-const-parameter) */
