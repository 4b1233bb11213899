/* cuBLAS: products and triangular solves, of column-major matrices. */
#include <cublas_v2.h>
#include <stdlib.h>

#include "tests/cuda-stand-in/machine.h"
#include "tests/cuda-stand-in/memory.h"
#include "tests/cuda-stand-in/products.h"
#include "tests/cuda-stand-in/reals.h"
#include "tests/cuda-stand-in/streams.h"

struct cublasContext {
    int device;
    cudaStream_t stream;
    cublasMath_t math;
};

cublasStatus_t cublasGetProperty(libraryPropertyType type, int *value)
{
    *value = type == MAJOR_VERSION   ? CUBLAS_VER_MAJOR
             : type == MINOR_VERSION ? CUBLAS_VER_MINOR
                                     : CUBLAS_VER_PATCH;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    LOCKED;
    *handle = allocate(1, sizeof **handle);
    (*handle)->device = device_enter();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    LOCKED;
    streams_finish(handle->device);
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId)
{
    handle->stream = streamId;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes)
{
    LOCKED;
    if (workspaceSizeInBytes)
        (void)storage_of(handle->device, workspace, workspaceSizeInBytes, "cuBLAS's workspace");
    return (uintptr_t)workspace % 256 ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    handle->math = mode;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_NOT_SUPPORTED ? "the requested functionality is not supported"
                                                 : "an unsupported value or parameter was passed";
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k,
                                          const void *alpha, const void *A, cudaDataType Atype,
                                          int lda, long long strideA, const void *B,
                                          cudaDataType Btype, int ldb, long long strideB,
                                          const void *beta, void *C, cudaDataType Ctype, int ldc,
                                          long long strideC, int batchCount,
                                          cublasComputeType_t computeType, cublasGemmAlgo_t algo)
{
    LOCKED;
    (void)algo;
    expect_current(handle->device, "a cuBLAS handle");
    cudaDataType scalars = Ctype == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F;
    product call = {{A, Atype, m, k, .batch_stride = strideA},
                    {B, Btype, n, k, .batch_stride = strideB},
                    {C, Ctype, m, n, .batch_stride = strideC},
                    .batch = batchCount,
                    real_load(scalars, alpha, 0),
                    real_load(scalars, beta, 0),
                    computeType == CUBLAS_COMPUTE_32F_FAST_TF32};
    if (!matrix_lay_out(&call.a, lda, transa == CUBLAS_OP_N) ||
        !matrix_lay_out(&call.b, ldb, transb != CUBLAS_OP_N) ||
        !matrix_lay_out(&call.c, ldc, true) || batchCount < 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (!product_has_supported_types(&call, computeType))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (!m || !n || !batchCount)
        return CUBLAS_STATUS_SUCCESS;
    if (real_size(Ctype) < sizeof(float) &&
        !(handle->math & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION))
        misuse("cuBLAS is left free to sum in 16 bits");
    call.d = call.c;
    product_launch(handle->device, handle->stream, "cublas_gemm", &call);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo)
{
    return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B,
                                      Btype, ldb, 0, beta, C, Ctype, ldc, 0, 1, computeType, algo);
}

/* x becomes the solution of a x = alpha x, or of x a = alpha x. The lines of a are its equations,
 * and those of x its right-hand sides. */
typedef struct solve {
    matrix a, x;
    double alpha;
    bool goes_down, is_unit;
} solve;

static void run_solve(int device, void *queued)
{
    const solve *call = queued;
    const matrix *a = &call->a, *x = &call->x;
    const void *triangle = matrix_storage(device, a, 1);
    void *sides = matrix_storage(device, x, 1);
    int64_t n = a->lines;
    double *equation = allocate(n, sizeof *equation),
           *known = allocate(n * x->lines, sizeof *known);
    for (int64_t done = 0; done < n; done++) {
        int64_t i = call->goes_down ? done : n - 1 - done, first = call->goes_down ? 0 : i + 1;
        for (int64_t k = first; k < first + done; k++)
            equation[k] = real_load(a->type, triangle, i * a->line_stride + k * a->term_stride);
        double pivot =
            call->is_unit ? 1 : real_load(a->type, triangle, i * (a->line_stride + a->term_stride));
        for (int64_t side = 0; side < x->lines; side++) {
            int64_t at = side * x->line_stride + i * x->term_stride;
            double rest = call->alpha * real_load(x->type, sides, at) -
                          real_dot(equation + first, known + side * n + first, done);
            real_store(x->type, sides, at, known[side * n + i] = rest / pivot);
        }
    }
    free(known);
    free(equation);
}

#define DEFINE_TRSM(name, Real, type)                                                              \
    cublasStatus_t name(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t uplo,       \
                        cublasOperation_t trans, cublasDiagType_t diag, int m, int n,              \
                        const Real *alpha, const Real *A, int lda, Real *B, int ldb)               \
    {                                                                                              \
        bool is_left = side == CUBLAS_SIDE_LEFT,                                                   \
             rows_are_equations = is_left == (trans == CUBLAS_OP_N);                               \
        solve call = {{A, type, is_left ? m : n, is_left ? m : n},                                 \
                      {B, type, is_left ? n : m, is_left ? m : n},                                 \
                      *alpha,                                                                      \
                      rows_are_equations == (uplo == CUBLAS_FILL_MODE_LOWER),                      \
                      diag == CUBLAS_DIAG_UNIT};                                                   \
        if (!matrix_lay_out(&call.a, lda, rows_are_equations) ||                                   \
            !matrix_lay_out(&call.x, ldb, !is_left))                                               \
            return CUBLAS_STATUS_INVALID_VALUE;                                                    \
        return launch_solve(handle, &call);                                                        \
    }

static cublasStatus_t launch_solve(cublasHandle_t handle, const solve *call)
{
    LOCKED;
    expect_current(handle->device, "a cuBLAS handle");
    (void)matrix_storage(handle->device, &call->a, 1);
    (void)matrix_storage(handle->device, &call->x, 1);
    stream_launch(handle->stream, "cublas_trsm", run_solve, call, sizeof *call);
    return CUBLAS_STATUS_SUCCESS;
}

/* NOLINTBEGIN(bugprone-macro-parentheses, readability-non-const-parameter) */
DEFINE_TRSM(cublasStrsm, float, CUDA_R_32F)
DEFINE_TRSM(cublasDtrsm, double, CUDA_R_64F)
/* NOLINTEND(bugprone-macro-parentheses, readability-non-const-parameter) */

/* StarPU is linked with these functions of the first cuBLAS interface, and weft never calls them.
 * Their header cannot be included beside the current one. */
#define NEVER_CALLED(name)                                                                         \
    void name(void);                                                                               \
    void name(void)                                                                                \
    {                                                                                              \
        misuse("the stand-in lacks " #name);                                                       \
    }

NEVER_CALLED(cublasInit)
NEVER_CALLED(cublasShutdown)
NEVER_CALLED(cublasSetKernelStream)
