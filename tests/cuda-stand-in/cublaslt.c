/* cuBLASLt: products of column-major matrices, with a bias and a ReLU. Its heuristic has one
 * algorithm, which counts on the alignments that it was promised. With float64 it has no epilogue.
 */
#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda-stand-in/machine.h"
#include "tests/cuda-stand-in/memory.h"
#include "tests/cuda-stand-in/products.h"
#include "tests/cuda-stand-in/reals.h"

enum { LEFT, RIGHT, ADDEND, RESULT, MATRIX_COUNT };
enum { WORKSPACE_BYTES = 1024, WORKSPACE_ALIGNMENT = 256, DEFAULT_ALIGNMENT = 256 };

struct cublasLtContext {
    int device;
};

typedef struct operation {
    cublasComputeType_t arithmetic;
    cudaDataType scalars;
    int32_t forms[2];
    uint32_t epilogue;
    const void *bias;
} operation;

typedef struct matrix_layout {
    cudaDataType type;
    int64_t rows, columns, leading;
    int32_t batch;
    int64_t batch_stride;
} matrix_layout;

/* An algorithm is a copy of the preferences that it was chosen by. */
typedef struct preferences {
    uint64_t workspace_bytes;
    uint32_t reductions, alignments[MATRIX_COUNT];
} preferences;

_Static_assert(sizeof(preferences) <= sizeof(cublasLtMatmulAlgo_t), "an algorithm holds them");

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    LOCKED;
    *lightHandle = duplicate(&(struct cublasLtContext){device_enter()}, sizeof **lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType)
{
    *matmulDesc =
        duplicate(&(operation){computeType, scaleType, .epilogue = CUBLASLT_EPILOGUE_DEFAULT},
                  sizeof(operation));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld)
{
    *matLayout = duplicate(&(matrix_layout){type, (int64_t)rows, (int64_t)cols, ld, 1},
                           sizeof(matrix_layout));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref)
{
    preferences defaults = {0, CUBLASLT_REDUCTION_SCHEME_MASK};
    for (int i = 0; i < MATRIX_COUNT; i++)
        defaults.alignments[i] = DEFAULT_ALIGNMENT;
    *pref = duplicate(&defaults, sizeof defaults);
    return CUBLAS_STATUS_SUCCESS;
}

#define DEFINE_DESTROY(name, Type, parameter)                                                      \
    cublasStatus_t cublasLt##name(Type parameter)                                                  \
    {                                                                                              \
        free(parameter);                                                                           \
        return CUBLAS_STATUS_SUCCESS;                                                              \
    }

DEFINE_DESTROY(Destroy, cublasLtHandle_t, lightHandle)
DEFINE_DESTROY(MatmulDescDestroy, cublasLtMatmulDesc_t, matmulDesc)
DEFINE_DESTROY(MatrixLayoutDestroy, cublasLtMatrixLayout_t, matLayout)
DEFINE_DESTROY(MatmulPreferenceDestroy, cublasLtMatmulPreference_t, pref)

static cublasStatus_t set(void *field, size_t size, const void *value, size_t given_size)
{
    if (!value || size != given_size)
        misuse("a cuBLASLt attribute of %zu bytes is given %zu", size, given_size);
    memcpy(field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

#define SET(field) set(&own->field, sizeof own->field, buf, sizeInBytes)

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes)
{
    operation *own = (operation *)matmulDesc;
    if (attr == CUBLASLT_MATMUL_DESC_TRANSA || attr == CUBLASLT_MATMUL_DESC_TRANSB)
        return SET(forms[attr == CUBLASLT_MATMUL_DESC_TRANSB]);
    if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE)
        return SET(epilogue);
    if (attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
        return SET(bias);
    misuse("the stand-in lacks cuBLASLt's attribute %d of a product", attr);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes)
{
    matrix_layout *own = (matrix_layout *)matLayout;
    if (attr == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
        return SET(batch);
    if (attr == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
        return SET(batch_stride);
    misuse("the stand-in lacks cuBLASLt's attribute %d of a matrix", attr);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes)
{
    preferences *own = (preferences *)pref;
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return SET(workspace_bytes);
    if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return SET(reductions);
    if (attr >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES &&
        attr <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)
        return SET(alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES]);
    misuse("the stand-in lacks cuBLASLt's preference %d", attr);
}

/* Fills in all of a product but its addresses and its scalars. */
static cublasStatus_t read_product(const operation *how, const cublasLtMatrixLayout_t *layouts,
                                   product *call)
{
    *call = (product){.rounds_to_tf32 = how->arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32,
                      .has_relu = how->epilogue & CUBLASLT_EPILOGUE_RELU};
    matrix *const matrices[] = {&call->a, &call->b, &call->c, &call->d};
    for (int i = 0; i < MATRIX_COUNT; i++) {
        const matrix_layout *given = (const matrix_layout *)layouts[i];
        bool lines_adjoin = i > RIGHT || (how->forms[i] == CUBLAS_OP_N) == (i == LEFT);
        *matrices[i] = (matrix){NULL, given->type, lines_adjoin ? given->rows : given->columns,
                                lines_adjoin ? given->columns : given->rows,
                                .batch_stride = given->batch_stride};
        if (!matrix_lay_out(matrices[i], given->leading, lines_adjoin) ||
            (i && given->batch != call->batch))
            return CUBLAS_STATUS_INVALID_VALUE;
        call->batch = given->batch;
    }
    bool is_wide = call->a.type == CUDA_R_64F, has_bias = how->epilogue & CUBLASLT_EPILOGUE_BIAS;
    if (call->a.terms != call->b.terms || call->c.lines != call->a.lines ||
        call->c.terms != call->b.lines || call->d.lines != call->c.lines ||
        call->d.terms != call->c.terms || has_bias != !!how->bias)
        return CUBLAS_STATUS_INVALID_VALUE;
    call->bias = (matrix){how->bias, call->d.type, has_bias ? call->d.lines : 0, 1, 1};
    bool is_supported =
        product_has_supported_types(call, how->arithmetic) && call->d.type == call->c.type &&
        how->scalars == (is_wide ? CUDA_R_64F : CUDA_R_32F) &&
        how->epilogue <= (is_wide ? CUBLASLT_EPILOGUE_DEFAULT : CUBLASLT_EPILOGUE_RELU_BIAS);
    return is_supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount)
{
    LOCKED;
    expect_current(lightHandle->device, "a cuBLASLt handle");
    preferences chosen = *(const preferences *)preference;
    product call;
    cublasStatus_t status =
        read_product((const operation *)operationDesc,
                     (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, &call);
    if (status == CUBLAS_STATUS_INVALID_VALUE || requestedAlgoCount < 1)
        misuse("cuBLASLt is given matrices that do not fit together");
    *returnAlgoCount = !status;
    if (status)
        return status;
    if (real_size(call.d.type) < sizeof(float) &&
        (chosen.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE))
        misuse("cuBLASLt is left free to sum in 16 bits");
    chosen.workspace_bytes = chosen.workspace_bytes < WORKSPACE_BYTES ? 0 : WORKSPACE_BYTES;
    heuristicResultsArray[0] =
        (cublasLtMatmulHeuristicResult_t){.workspaceSize = chosen.workspace_bytes};
    memcpy(&heuristicResultsArray[0].algo, &chosen, sizeof chosen);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream)
{
    LOCKED;
    expect_current(lightHandle->device, "a cuBLASLt handle");
    const operation *how = (const operation *)computeDesc;
    preferences chosen;
    memcpy(&chosen, algo, sizeof chosen);
    product call;
    cublasStatus_t status =
        read_product(how, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, &call);
    if (status)
        return status;
    if (workspaceSizeInBytes < chosen.workspace_bytes || (uintptr_t)workspace % WORKSPACE_ALIGNMENT)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (workspaceSizeInBytes)
        (void)storage_of(lightHandle->device, workspace, workspaceSizeInBytes,
                         "cuBLASLt's workspace");
    const void *addresses[] = {call.a.address = A, call.b.address = B, call.c.address = C,
                               call.d.address = D};
    for (int i = 0; i < MATRIX_COUNT; i++)
        if (!chosen.alignments[i] || (uintptr_t)addresses[i] % chosen.alignments[i])
            misuse("a matrix lacks the alignment that cuBLASLt was promised");
    if ((uintptr_t)how->bias % 16)
        misuse("cuBLASLt may read a bias in vectors of 16 bytes, and this one is not aligned");
    call.alpha = real_load(how->scalars, alpha, 0);
    call.beta = real_load(how->scalars, beta, 0);
    product_launch(lightHandle->device, stream, "cublaslt_matmul", &call);
    return CUBLAS_STATUS_SUCCESS;
}
