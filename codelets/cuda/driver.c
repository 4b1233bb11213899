/* The CUDA driver, which implements the table of codelets/gpu/device_driver.h: memory and streams
 * through the runtime (runtime.h), kernels through NVRTC (compiler.h), products through cuBLAS, and
 * convolutions through cuDNN (convolution.h and graph.h). layout.h restates steps for those two. */
#include <cublas_v2.h>
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "base/library.h"
#include "base/memory.h"
#include "codelets/cuda/compiler.h"
#include "codelets/cuda/convolution.h"
#include "codelets/cuda/layout.h"
#include "codelets/cuda/runtime.h"
#include "config.h"

typedef struct gpu {
    int ordinal;
    int architecture;
    cudaStream_t stream;
    bool owns_stream;
    cublasHandle_t cublas; /* this and the convolver are made at first use */
    convolver *convolver;
} gpu;

typedef struct cuda_program {
    CUmodule module;
    CUfunction entry;
} cuda_program;

/* The runtime cannot load compiled code before CUDA 12.8. libcuda can, but it comes with the GPU's
 * driver. So it is opened at run time, or weft would not start on a machine without a GPU. */
#define LIBCUDA_FUNCTIONS(X)                                                                       \
    X(cuGetErrorString)                                                                            \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleUnload)                                                                              \
    X(cuLaunchKernel)

static struct {
#define POINTER(name) __typeof__ (&(name))(name);
    LIBCUDA_FUNCTIONS(POINTER)
} libcuda;

static weft_error *libcuda_load(void)
{
#define ENTRY(name) {#name, &libcuda.name},
    static const library_function functions[] = {LIBCUDA_FUNCTIONS(ENTRY)};
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;
    weft_error *error = NULL;
    pthread_mutex_lock(&lock);
    if (!loaded)
        error = library_bind(dlopen("libcuda.so.1", RTLD_LAZY), "the CUDA driver", functions,
                             COUNT_OF(functions));
    loaded = !error;
    pthread_mutex_unlock(&lock);
    return error;
}

static weft_error *libcuda_error(CUresult status, const char *action)
{
    if (status == CUDA_SUCCESS)
        return NULL;
    const char *text = NULL;
    libcuda.cuGetErrorString(status, &text);
    return error_new(status == CUDA_ERROR_OUT_OF_MEMORY ? WEFT_MEMORY : WEFT_SYSTEM,
                     "CUDA cannot %s: %s", action, text ? text : "unknown error");
}

/* CUDA acts on the calling thread's device, and a device may pass from thread to thread. This also
 * makes current the context that `libcuda` needs. */
static weft_error *enter(const gpu *gpu)
{
    return cuda_error(cudaSetDevice(gpu->ordinal), "select its device");
}

static weft_error *finish(void *context)
{
    const gpu *gpu = context;
    TRY(enter(gpu));
    return cuda_error(cudaStreamSynchronize(gpu->stream), "finish its work");
}

static weft_error *describe(gpu *gpu, device_traits *traits)
{
    struct cudaDeviceProp properties;
    TRY(cuda_error(cudaGetDeviceProperties(&properties, gpu->ordinal), "describe its device"));
    gpu->architecture = properties.major * 10 + properties.minor;
    *traits = (device_traits){
        .types = DTYPES_ANY_OR_HALF, .group_limit = DEVICE_GROUP_SIZE, .has_wide_atomics = true};
    (void)snprintf(traits->name, sizeof traits->name, "%.*s", (int)sizeof traits->name - 1,
                   properties.name);
    int version = cuda_compiler_version();
    (void)snprintf(traits->version, sizeof traits->version, "sm_%d, NVRTC %d.%d", gpu->architecture,
                   version / 100, version % 100);
    return NULL;
}

static weft_error *describe_unopened(void *id, int ordinal, device_traits *traits)
{
    (void)id;
    TRY(libcuda_load());
    return describe(&(gpu){ordinal}, traits);
}

static weft_error *attach(gpu *gpu, const device_handles *handles, device_traits *traits)
{
    if (handles)
        TRY(cuda_error(cudaGetDevice(&gpu->ordinal), "find the worker's device"));
    TRY(enter(gpu));
    TRY(describe(gpu, traits));
    gpu->owns_stream = !handles;
    if (gpu->owns_stream)
        return cuda_error(cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking),
                          "make a stream");
    gpu->stream = handles->queue;
    return NULL;
}

static weft_error *open_gpu(const device_handles *handles, device_traits *traits, void **context)
{
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess || count == 0)
        return error_new(WEFT_UNSUPPORTED, "there is no CUDA device: %s",
                         cudaGetErrorString(status ? status : cudaErrorNoDevice));
    TRY(libcuda_load());
    gpu *gpu = memory_zeroed(1, sizeof *gpu);
    if (!gpu)
        return error_no_memory();
    weft_error *error = attach(gpu, handles, traits);
    if (error)
        memory_free(gpu);
    else
        *context = gpu;
    return error;
}

static void close_gpu(void *context)
{
    gpu *gpu = context;
    weft_error_free(finish(gpu));
#ifdef HAVE_CUDNN
    convolver_free(gpu->convolver);
#endif
    if (gpu->cublas)
        cublasDestroy(gpu->cublas);
    if (gpu->owns_stream)
        cudaStreamDestroy(gpu->stream);
    memory_free(gpu);
}

static weft_error *allocate(void *context, size_t bytes, void **buffer)
{
    TRY(enter(context));
    return error_context(cuda_error(cudaMalloc(buffer, bytes), "allocate memory"), "%s",
                         bytes_text((double)bytes).text);
}

/* cudaFree does not promise to wait for the kernels that use the buffer. */
static void free_buffer(void *context, void *buffer)
{
    weft_error_free(finish(context));
    cudaFree(buffer);
}

static weft_error *transfer(const gpu *gpu, void *to, const void *from, size_t bytes,
                            enum cudaMemcpyKind direction)
{
    TRY(enter(gpu));
    return cuda_error(cudaMemcpyAsync(to, from, bytes, direction, gpu->stream), "copy memory");
}

static weft_error *upload(void *context, device_pointer to, const void *from, size_t bytes)
{
    TRY(transfer(context, cuda_address(to), from, bytes, cudaMemcpyHostToDevice));
    return finish(context);
}

static weft_error *download(void *context, void *to, device_pointer from, size_t bytes)
{
    TRY(transfer(context, to, cuda_address(from), bytes, cudaMemcpyDeviceToHost));
    return finish(context);
}

static weft_error *copy(void *context, device_pointer to, device_pointer from, size_t bytes)
{
    return transfer(context, cuda_address(to), cuda_address(from), bytes, cudaMemcpyDeviceToDevice);
}

static weft_error *clear(void *context, device_pointer to, size_t bytes)
{
    const gpu *gpu = context;
    TRY(enter(gpu));
    return cuda_error(cudaMemsetAsync(cuda_address(to), 0, bytes, gpu->stream), "clear memory");
}

static weft_error *compile(void *context, const char *source, void **binary, size_t *size)
{
    const gpu *gpu = context;
    return cuda_compile(source, gpu->architecture, binary, size);
}

static void unload(void *context, void *loaded)
{
    cuda_program *program = loaded;
    weft_error_free(finish(context));
    if (program->module)
        libcuda.cuModuleUnload(program->module);
    memory_free(program);
}

/* The binary says its own size, and CUDA trusts it: the cache must hand back only whole ones. */
static weft_error *load(void *context, const void *binary, size_t size, void **result)
{
    (void)size;
    TRY(enter(context));
    cuda_program *program = memory_zeroed(1, sizeof *program);
    if (!program)
        return error_no_memory();
    CUresult status = libcuda.cuModuleLoadData(&program->module, binary);
    if (status == CUDA_SUCCESS)
        status = libcuda.cuModuleGetFunction(&program->entry, program->module, DEVICE_ENTRY);
    if (status == CUDA_SUCCESS)
        *result = program;
    else
        unload(context, program);
    return libcuda_error(status, "load a kernel");
}

/* Every CUDA device has the registers for a full group of any kernel. */
static weft_error *group_limit(void *context, void *loaded, int *limit)
{
    (void)context, (void)loaded;
    *limit = DEVICE_GROUP_SIZE;
    return NULL;
}

static weft_error *launch(void *context, void *loaded, int64_t group_count, int group_size,
                          device_arguments *arguments)
{
    const gpu *gpu = context;
    const cuda_program *program = loaded;
    TRY(enter(gpu));
    return libcuda_error(libcuda.cuLaunchKernel(program->entry, (unsigned)group_count, 1, 1,
                                                (unsigned)group_size, 1, 1, 0, gpu->stream,
                                                arguments->values, NULL),
                         "launch a kernel");
}

static weft_error *cublas_error(cublasStatus_t status)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return NULL;
    return error_new(status == CUBLAS_STATUS_ALLOC_FAILED ? WEFT_MEMORY : WEFT_SYSTEM,
                     "cuBLAS failed: %s", cublasGetStatusString(status));
}

static weft_error *start_cublas(gpu *gpu)
{
    cublasHandle_t handle = NULL;
    TRY(cublas_error(cublasCreate(&handle)));
    weft_error *error = cublas_error(cublasSetStream(handle, gpu->stream));
    if (error)
        cublasDestroy(handle);
    else
        gpu->cublas = handle;
    return error;
}

static cublasOperation_t form_of(column_matrix matrix)
{
    return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

static cublasStatus_t gemm(cublasHandle_t handle, const device_product *product)
{
    /* Alpha and beta, in the type of the sums. With beta 0, c is not read. */
    static const float singles[] = {1, 0};
    static const double doubles[] = {1, 0};
    bool single = product->dtype == WEFT_FLOAT32;
    const void *alpha = single ? (const void *)&singles[0] : &doubles[0];
    const void *beta = single ? (const void *)&singles[1] : &doubles[1];
    cudaDataType type = single ? CUDA_R_32F : CUDA_R_64F;
    cublasComputeType_t arithmetic = !single               ? CUBLAS_COMPUTE_64F
                                     : product->allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                           : CUBLAS_COMPUTE_32F;
    column_product call = column_product_of(product);
    column_matrix a = call.a;
    column_matrix b = call.b;
    column_matrix c = call.c;
    if (call.batch == 1)
        return cublasGemmEx(handle, form_of(a), form_of(b), call.m, call.n, call.k, alpha, a.data,
                            type, a.leading, b.data, type, b.leading, beta, c.data, type, c.leading,
                            arithmetic, CUBLAS_GEMM_DEFAULT);
    return cublasGemmStridedBatchedEx(handle, form_of(a), form_of(b), call.m, call.n, call.k, alpha,
                                      a.data, type, a.leading, a.batch_stride, b.data, type,
                                      b.leading, b.batch_stride, beta, c.data, type, c.leading,
                                      c.batch_stride, call.batch, arithmetic, CUBLAS_GEMM_DEFAULT);
}

static weft_error *multiply(void *context, const device_product *product, bool *done)
{
    gpu *gpu = context;
    TRY(enter(gpu));
    if (!gpu->cublas)
        TRY(start_cublas(gpu));
    cuda_workspace workspace = cuda_workspace_of(product->workspace);
    TRY(cublas_error(cublasSetWorkspace(gpu->cublas, workspace.data, workspace.bytes)));
    cublasStatus_t status = gemm(gpu->cublas, product);
    /* With too small a workspace, cuBLAS reports a failed allocation. */
    *done = status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_ALLOC_FAILED;
    return *done ? cublas_error(status) : NULL;
}

#ifdef HAVE_CUDNN
static weft_error *convolve(void *context, const device_convolution *convolution, bool *done)
{
    gpu *gpu = context;
    TRY(enter(gpu));
    if (!gpu->convolver)
        TRY(convolver_create(gpu->stream, &gpu->convolver));
    return convolver_run(gpu->convolver, convolution, done);
}
#endif

const device_driver cuda_driver = {
    .describe = describe_unopened,
    .open = open_gpu,
    .close = close_gpu,
    .allocate = allocate,
    .free = free_buffer,
    .upload = upload,
    .download = download,
    .copy = copy,
    .clear = clear,
    .finish = finish,
    .compile = compile,
    .load = load,
    .unload = unload,
    .group_limit = group_limit,
    .launch = launch,
    .multiply = multiply,
#ifdef HAVE_CUDNN
    .convolve = convolve,
#endif
};
