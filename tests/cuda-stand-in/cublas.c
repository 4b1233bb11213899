/* cuBLAS: products of column-major matrices. */
#include <cublas_v2.h>
#include <stdlib.h>

#include "tests/cuda-stand-in/machine.h"
#include "tests/cuda-stand-in/memory.h"
#include "tests/cuda-stand-in/reals.h"
#include "tests/cuda-stand-in/streams.h"

struct cublasContext {
    int device;
    cudaStream_t stream;
};

/* A batch of matrices, whose lines are a product's rows or its columns. Strides count elements. */
typedef struct matrix {
    const void *address;
    cudaDataType type;
    int64_t lines, terms;
    int64_t line_stride, term_stride, batch_stride;
} matrix;

/* c = alpha a b + beta c. The lines of a and c are rows, and those of b are columns. */
typedef struct product {
    matrix a, b, c;
    int batch;
    double alpha, beta;
    bool rounds_to_tf32;
} product;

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

const char *cublasGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_NOT_SUPPORTED ? "the requested functionality is not supported"
                                                 : "an unsupported value or parameter was passed";
}

static void *storage_of_matrix(int device, const matrix *of, int batch)
{
    if (!of->lines || !of->terms)
        return NULL;
    size_t size = real_size(of->type);
    if ((uintptr_t)of->address % size)
        misuse("cuBLAS is given a matrix that is not aligned to its elements");
    int64_t last = (batch - 1) * of->batch_stride + (of->lines - 1) * of->line_stride +
                   (of->terms - 1) * of->term_stride;
    return storage_of(device, of->address, (last + 1) * size, "cuBLAS");
}

/* One matrix of a factor, line after line, for the caller to free. */
static double *load_lines(int device, const product *call, const matrix *factor, int number)
{
    const void *storage = storage_of_matrix(device, factor, call->batch);
    double *lines = allocate(factor->lines * factor->terms, sizeof *lines);
    for (int64_t line = 0; line < factor->lines; line++)
        for (int64_t term = 0; term < factor->terms; term++) {
            double value = real_load(factor->type, storage,
                                     number * factor->batch_stride + line * factor->line_stride +
                                         term * factor->term_stride);
            lines[line * factor->terms + term] = call->rounds_to_tf32 ? real_as_tf32(value) : value;
        }
    return lines;
}

static void run_product(int device, void *queued)
{
    const product *call = queued;
    const matrix *c = &call->c;
    void *result = storage_of_matrix(device, c, call->batch);
    int64_t depth = call->a.terms;
    for (int number = 0; number < call->batch; number++) {
        double *rows = load_lines(device, call, &call->a, number);
        double *columns = load_lines(device, call, &call->b, number);
        for (int64_t j = 0; j < c->terms; j++)
            for (int64_t i = 0; i < c->lines; i++) {
                int64_t at = number * c->batch_stride + j * c->term_stride + i;
                double kept = call->beta == 0 ? 0 : call->beta * real_load(c->type, result, at);
                double sum = real_dot(rows + i * depth, columns + j * depth, depth);
                real_store(c->type, result, at, call->alpha * sum + kept);
            }
        free(rows);
        free(columns);
    }
}

/* The combinations in the table of cublasGemmEx that sum in float32 or float64. */
static bool types_are_supported(const product *call, cublasComputeType_t arithmetic)
{
    cudaDataType factors = call->a.type;
    cudaDataType result = call->c.type;
    if (factors != call->b.type)
        return false;
    if (arithmetic == CUBLAS_COMPUTE_64F || arithmetic == CUBLAS_COMPUTE_64F_PEDANTIC)
        return factors == CUDA_R_64F && result == CUDA_R_64F;
    if (arithmetic == CUBLAS_COMPUTE_32F || arithmetic == CUBLAS_COMPUTE_32F_PEDANTIC)
        return factors != CUDA_R_64F && (result == factors || result == CUDA_R_32F);
    return arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32 && factors == CUDA_R_32F &&
           result == CUDA_R_32F;
}

/* False if the sizes are invalid. `lines_adjoin` says that the lines are the stored rows. */
static bool lay_out(matrix *of, int leading, bool lines_adjoin)
{
    of->line_stride = lines_adjoin ? 1 : leading;
    of->term_stride = lines_adjoin ? leading : 1;
    return of->lines >= 0 && of->terms >= 0 && leading >= 1 &&
           leading >= (lines_adjoin ? of->lines : of->terms);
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
                    batchCount,
                    real_load(scalars, alpha, 0),
                    real_load(scalars, beta, 0),
                    computeType == CUBLAS_COMPUTE_32F_FAST_TF32};
    if (!lay_out(&call.a, lda, transa == CUBLAS_OP_N) ||
        !lay_out(&call.b, ldb, transb != CUBLAS_OP_N) || !lay_out(&call.c, ldc, true) ||
        batchCount < 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (!types_are_supported(&call, computeType))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (!m || !n || !batchCount)
        return CUBLAS_STATUS_SUCCESS;
    /* The bounds are checked now too, for when the stand-in only counts. */
    (void)storage_of_matrix(handle->device, &call.a, batchCount);
    (void)storage_of_matrix(handle->device, &call.b, batchCount);
    (void)storage_of_matrix(handle->device, &call.c, batchCount);
    stream_launch(handle->stream, "cublas_gemm", run_product, &call, sizeof call);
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
