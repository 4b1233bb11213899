#include "codelets/cuda/fused.h"

#include <cublasLt.h>
#include <pthread.h>

#include "base/library.h"
#include "base/memory.h"

enum { MAX_ALGORITHMS = 4096 };

/* cuBLASLt can be told the alignment of each matrix but not of the bias, which it may read in
 * vectors of this size. */
enum { BIAS_ALIGNMENT = 16 };

#define LT_FUNCTIONS(X)                                                                            \
    X(Create)                                                                                      \
    X(Destroy)                                                                                     \
    X(MatmulDescCreate)                                                                            \
    X(MatmulDescDestroy)                                                                           \
    X(MatmulDescSetAttribute)                                                                      \
    X(MatrixLayoutCreate)                                                                          \
    X(MatrixLayoutDestroy)                                                                         \
    X(MatrixLayoutSetAttribute)                                                                    \
    X(MatmulPreferenceCreate)                                                                      \
    X(MatmulPreferenceDestroy)                                                                     \
    X(MatmulPreferenceSetAttribute)                                                                \
    X(MatmulAlgoGetHeuristic)                                                                      \
    X(Matmul)

static struct {
#define POINTER(name) __typeof__ (&cublasLt##name)(name);
    LT_FUNCTIONS(POINTER)
} lt;
static bool loaded;

static void load(void)
{
#define ENTRY(name) {"cublasLt" #name, &lt.name},
    static const library_function functions[] = {LT_FUNCTIONS(ENTRY)};
    loaded = library_bind_optional("cublasLt", CUBLAS_VER_MAJOR, functions, COUNT_OF(functions));
}

struct fused_cache {
    cublasLtHandle_t handle; /* NULL without cuBLASLt */
    table algorithms;        /* by key_of */
};

typedef struct algorithm {
    bool exists;
    cublasLtMatmulAlgo_t method;
} algorithm;

enum { A, B, C, MATRIX_COUNT };

/* One product's descriptors. It keeps its first failure, after which nothing more is asked. */
typedef struct description {
    column_product product;
    blas_types types;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t matrices[MATRIX_COUNT];
    cublasStatus_t status;
} description;

#define UNLESS_FAILED(made, call) ((made)->status = (made)->status ? (made)->status : (call))
#define SET(made, Kind, owner, name, Type, value)                                                  \
    UNLESS_FAILED(made, lt.Kind##SetAttribute(owner, name, &(Type){value}, sizeof(Type)))

static void describe_matrix(description *made, int index, column_matrix matrix, int rows,
                            int columns)
{
    cublasLtMatrixLayout_t *layout = &made->matrices[index];
    cudaDataType type = index == C ? made->types.result : made->types.factors;
    UNLESS_FAILED(made, lt.MatrixLayoutCreate(
                            layout, type, (uint64_t)(matrix.transposed ? columns : rows),
                            (uint64_t)(matrix.transposed ? rows : columns), matrix.leading));
    if (made->product.batch == 1)
        return;
    SET(made, MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t,
        made->product.batch);
    SET(made, MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
        matrix.batch_stride);
}

static description describe(const device_product *product)
{
    description made = {column_product_of(product), blas_types_of(product)};
    const column_product *call = &made.product;
    void *bias = cuda_address(product->epilogue.bias);
    uint32_t epilogue = product->epilogue.relu
                            ? (bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU)
                            : (bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT);
    made.status = lt.MatmulDescCreate(&made.operation, made.types.arithmetic, made.types.scalars);
    SET(&made, MatmulDesc, made.operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
        blas_form_of(call->a));
    SET(&made, MatmulDesc, made.operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
        blas_form_of(call->b));
    SET(&made, MatmulDesc, made.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t, epilogue);
    if (bias)
        SET(&made, MatmulDesc, made.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, void *, bias);
    describe_matrix(&made, A, call->a, call->m, call->k);
    describe_matrix(&made, B, call->b, call->k, call->n);
    describe_matrix(&made, C, call->c, call->m, call->n);
    return made;
}

static void description_free(description *made)
{
    for (int i = 0; i < MATRIX_COUNT; i++)
        if (made->matrices[i])
            lt.MatrixLayoutDestroy(made->matrices[i]);
    if (made->operation)
        lt.MatmulDescDestroy(made->operation);
}

/* What cuBLASLt calls C, and multiplies by beta. */
static device_pointer addend_of(const device_product *product)
{
    return product->epilogue.residual.buffer ? product->epilogue.residual : product->c.data;
}

/* Takes the heuristic's first algorithm that sums in full precision, and in a fixed order. */
static algorithm choose(cublasLtHandle_t handle, description *made, const device_product *product)
{
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        device_pointer data;
    } alignments[] = {{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, product->b.data},
                      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, product->a.data},
                      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, addend_of(product)},
                      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, product->c.data}};
    cublasLtMatmulPreference_t wishes = NULL;
    UNLESS_FAILED(made, lt.MatmulPreferenceCreate(&wishes));
    SET(made, MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
        cuda_workspace_of(product->workspace).bytes);
    SET(made, MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
        CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    for (size_t i = 0; i < COUNT_OF(alignments); i++)
        SET(made, MatmulPreference, wishes, alignments[i].name, uint32_t,
            (uint32_t)cuda_alignment(alignments[i].data));
    const cublasLtMatrixLayout_t *matrices = made->matrices;
    cublasLtMatmulHeuristicResult_t best = {0};
    int count = 0;
    UNLESS_FAILED(made,
                  lt.MatmulAlgoGetHeuristic(handle, made->operation, matrices[A], matrices[B],
                                            matrices[C], matrices[C], wishes, 1, &best, &count));
    if (wishes)
        lt.MatmulPreferenceDestroy(wishes);
    return (algorithm){!made->status && count && !best.state, best.algo};
}

/* An algorithm that refuses when it is run is not asked again. */
static weft_error *run(cublasLtHandle_t handle, const description *made,
                       const device_product *product, const void *alpha, cudaStream_t stream,
                       algorithm *chosen)
{
    const cublasLtMatrixLayout_t *matrices = made->matrices;
    const void *beta = product->epilogue.residual.buffer ? made->types.one : made->types.zero;
    cuda_workspace workspace = cuda_workspace_of(product->workspace);
    return blas_outcome(lt.Matmul(handle, made->operation, alpha, made->product.a.data, matrices[A],
                                  made->product.b.data, matrices[B], beta,
                                  cuda_address(addend_of(product)), matrices[C],
                                  made->product.c.data, matrices[C], &chosen->method,
                                  workspace.data, workspace.bytes, stream),
                        &chosen->exists);
}

/* cuBLASLt does not promise that ReLU keeps a NaN. So a new algorithm is run once with an alpha of
 * NaN, and is dropped unless that comes through. */
static weft_error *probe_relu(cublasLtHandle_t handle, const description *made,
                              const device_product *product, cudaStream_t stream, algorithm *chosen)
{
    TRY(run(handle, made, product, made->types.nan, stream, chosen));
    if (!chosen->exists)
        return NULL;
    return cuda_element_is_nan(made->product.c.data,
                               product->is_widened ? WEFT_FLOAT32 : product->dtype, stream,
                               &chosen->exists);
}

static digest key_of(const device_product *p)
{
    const device_matrix *matrices[] = {&p->a, &p->b, &p->c};
    const int64_t words[] = {p->dtype,
                             p->batch,
                             p->m,
                             p->n,
                             p->k,
                             p->allow_tf32,
                             p->workspace.bytes,
                             p->is_widened,
                             p->epilogue.relu,
                             cuda_alignment(p->epilogue.bias),
                             cuda_alignment(p->epilogue.residual)};
    digest key = digest_of(words, sizeof words);
    for (size_t i = 0; i < COUNT_OF(matrices); i++) {
        const device_matrix *x = matrices[i];
        const int64_t more[] = {cuda_alignment(x->data), x->leading, x->batch_stride,
                                x->transposed};
        key = digest_add(key, more, sizeof more);
    }
    return key;
}

static void forget_algorithms(fused_cache *cache)
{
    for (size_t i = 0; i < cache->algorithms.capacity; i++)
        memory_free(cache->algorithms.entries[i].value);
    table_free(&cache->algorithms);
    cache->algorithms = (table){0};
}

static weft_error *add_algorithm(fused_cache *cache, description *made,
                                 const device_product *product, cudaStream_t stream)
{
    algorithm chosen = choose(cache->handle, made, product);
    if (chosen.exists && product->epilogue.relu)
        TRY(probe_relu(cache->handle, made, product, stream, &chosen));
    if (cache->algorithms.count == MAX_ALGORITHMS)
        forget_algorithms(cache);
    algorithm *kept = memory_zeroed(1, sizeof *kept);
    if (!kept || !table_put(&cache->algorithms, key_of(product), kept)) {
        memory_free(kept);
        return error_no_memory();
    }
    *kept = chosen;
    return NULL;
}

static weft_error *multiply(fused_cache *cache, description *made, const device_product *product,
                            cudaStream_t stream, bool *done)
{
    digest key = key_of(product);
    if (!table_get(&cache->algorithms, key))
        TRY(add_algorithm(cache, made, product, stream));
    algorithm *chosen = table_get(&cache->algorithms, key);
    if (made->status || !chosen->exists)
        return NULL;
    TRY(run(cache->handle, made, product, made->types.one, stream, chosen));
    *done = chosen->exists;
    return NULL;
}

weft_error *fused_multiply(fused_cache **cache, cudaStream_t stream, const device_product *product,
                           bool *done)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (product->epilogue.bias.buffer && cuda_alignment(product->epilogue.bias) < BIAS_ALIGNMENT)
        return NULL;
    if (!*cache) {
        *cache = memory_zeroed(1, sizeof **cache);
        if (!*cache)
            return error_no_memory();
        pthread_once(&once, load);
        cublasLtHandle_t handle = NULL;
        (*cache)->handle = loaded && lt.Create(&handle) == CUBLAS_STATUS_SUCCESS ? handle : NULL;
    }
    if (!(*cache)->handle)
        return NULL;
    description made = describe(product);
    weft_error *error = multiply(*cache, &made, product, stream, done);
    description_free(&made);
    return error;
}

void fused_cache_free(fused_cache *cache)
{
    if (!cache)
        return;
    forget_algorithms(cache);
    if (cache->handle)
        lt.Destroy(cache->handle);
    memory_free(cache);
}
