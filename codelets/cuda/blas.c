#include "codelets/cuda/blas.h"

static weft_error *cublas_error(cublasStatus_t status)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return NULL;
    return error_new(status == CUBLAS_STATUS_ALLOC_FAILED ? WEFT_MEMORY : WEFT_SYSTEM,
                     "cuBLAS failed: %s", cublasGetStatusString(status));
}

/* With too small a workspace, cuBLAS reports a failed allocation. */
weft_error *blas_outcome(cublasStatus_t status, bool *done)
{
    *done = status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_ARCH_MISMATCH &&
            status != CUBLAS_STATUS_ALLOC_FAILED;
    return *done ? cublas_error(status) : NULL;
}

blas_types blas_types_of(const device_product *product)
{
    static const float singles[] = {1, 0, NAN};
    static const double doubles[] = {1, 0, NAN};
    weft_dtype dtype = product->dtype;
    if (dtype == WEFT_FLOAT64)
        return (blas_types){CUDA_R_64F,  CUDA_R_64F,  CUDA_R_64F, CUBLAS_COMPUTE_64F,
                            &doubles[0], &doubles[1], &doubles[2]};
    cudaDataType factors = dtype == WEFT_FLOAT16    ? CUDA_R_16F
                           : dtype == WEFT_BFLOAT16 ? CUDA_R_16BF
                                                    : CUDA_R_32F;
    bool rounds = dtype == WEFT_FLOAT32 && product->allow_tf32;
    return (blas_types){factors,     product->is_widened ? CUDA_R_32F : factors,
                        CUDA_R_32F,  rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                        &singles[0], &singles[1],
                        &singles[2]};
}

/* By default cuBLAS may keep the parts of a long sum in the result's type, which may be a half. */
static weft_error *start(cublasHandle_t *result, cudaStream_t stream)
{
    cublasHandle_t handle = NULL;
    TRY(cublas_error(cublasCreate(&handle)));
    cublasStatus_t status = cublasSetStream(handle, stream);
    if (!status)
        status = cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    if (status)
        cublasDestroy(handle);
    else
        *result = handle;
    return cublas_error(status);
}

static weft_error *make_ready(cublasHandle_t *handle, cudaStream_t stream, library_workspace given)
{
    if (!*handle)
        TRY(start(handle, stream));
    cuda_workspace workspace = cuda_workspace_of(given);
    return cublas_error(cublasSetWorkspace(*handle, workspace.data, workspace.bytes));
}

/* With a beta of 0, c is not read. */
static cublasStatus_t gemm(cublasHandle_t handle, column_product call, blas_types types)
{
    column_matrix a = call.a;
    column_matrix b = call.b;
    column_matrix c = call.c;
    if (call.batch == 1)
        return cublasGemmEx(handle, blas_form_of(a), blas_form_of(b), call.m, call.n, call.k,
                            types.one, a.data, types.factors, a.leading, b.data, types.factors,
                            b.leading, types.zero, c.data, types.result, c.leading,
                            types.arithmetic, CUBLAS_GEMM_DEFAULT);
    return cublasGemmStridedBatchedEx(
        handle, blas_form_of(a), blas_form_of(b), call.m, call.n, call.k, types.one, a.data,
        types.factors, a.leading, a.batch_stride, b.data, types.factors, b.leading, b.batch_stride,
        types.zero, c.data, types.result, c.leading, c.batch_stride, call.batch, types.arithmetic,
        CUBLAS_GEMM_DEFAULT);
}

weft_error *blas_multiply(cublasHandle_t *handle, cudaStream_t stream,
                          const device_product *product, bool *done)
{
    TRY(make_ready(handle, stream, product->workspace));
    return blas_outcome(gemm(*handle, column_product_of(product), blas_types_of(product)), done);
}

/* Read by columns, both matrices are transposed, which turns the side and the triangle around. A
 * refusal cannot pass the work on, since x may be partly solved by then. */
weft_error *blas_substitute(cublasHandle_t *handle, cudaStream_t stream,
                            const device_substitution *substitution, bool *done)
{
    TRY(make_ready(handle, stream, substitution->workspace));
    cublasSideMode_t side = substitution->from_right ? CUBLAS_SIDE_LEFT : CUBLAS_SIDE_RIGHT;
    cublasFillMode_t triangle =
        substitution->upper ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
    cublasDiagType_t diagonal = substitution->unit ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
    int m = (int)substitution->columns, n = (int)substitution->rows,
        order = substitution->from_right ? m : n;
    void *a = cuda_address(substitution->a), *x = cuda_address(substitution->x);
    cublasStatus_t status = substitution->dtype == WEFT_FLOAT32
                                ? cublasStrsm(*handle, side, triangle, CUBLAS_OP_N, diagonal, m, n,
                                              &(float){1}, a, order, x, m)
                                : cublasDtrsm(*handle, side, triangle, CUBLAS_OP_N, diagonal, m, n,
                                              &(double){1}, a, order, x, m);
    *done = true;
    return cublas_error(status);
}
