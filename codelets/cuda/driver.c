/* The CUDA driver, which implements the table of codelets/gpu/device_driver.h: memory and streams
 * through the runtime (runtime.h), and kernels through NVRTC (compiler.h) and libcuda (libcuda.h).
 * The libraries are in:
 *
 *   blas.h, fused.h              products and solves by cuBLAS, and with an epilogue by cuBLASLt
 *   convolution.h, attention.h   graphs for cuDNN, made with graph.h and run by engines.h
 *   solver.h                     factorisations by cuSOLVER
 *   fourier.h                    transforms by cuFFT
 *   layout.h                     steps, restated for all of those */
#include <stdio.h>

#include "base/memory.h"
#include "codelets/cuda/compiler.h"
#include "codelets/cuda/fourier.h"
#include "codelets/cuda/fused.h"
#include "codelets/cuda/libcuda.h"
#include "codelets/cuda/solver.h"
#include "config.h"
#ifdef HAVE_CUDNN
#include "codelets/cuda/attention.h"
#include "codelets/cuda/convolution.h"
#endif

typedef struct gpu {
    int ordinal;
    int architecture;
    cudaStream_t stream;
    bool owns_stream;
    /* Each library's state is made at its first use. */
    cublasHandle_t cublas;
    fused_cache *fused;
    struct engine_cache *engines;
    solver *solver;
    fourier_plans *fourier;
} gpu;

typedef struct cuda_program {
    CUmodule module;
    CUfunction entry;
} cuda_program;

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
    *traits = (device_traits){.types = DTYPES_ANY_OR_HALF,
                              .group_limit = DEVICE_GROUP_SIZE,
                              .has_wide_atomics = true,
                              .library_types = DTYPES_REAL_OR_HALF};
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
    engine_cache_free(gpu->engines);
#endif
#ifdef HAVE_CUSOLVER
    solver_free(gpu->solver);
#endif
#ifdef HAVE_CUFFT
    fourier_plans_free(gpu->fourier);
#endif
    fused_cache_free(gpu->fused);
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

static weft_error *multiply(void *context, const device_product *product, bool *done)
{
    gpu *gpu = context;
    TRY(enter(gpu));
    return device_epilogue_is_empty(product->epilogue)
               ? blas_multiply(&gpu->cublas, gpu->stream, product, done)
               : fused_multiply(&gpu->fused, gpu->stream, product, done);
}

static weft_error *substitute(void *context, const device_substitution *substitution, bool *done)
{
    gpu *gpu = context;
    TRY(enter(gpu));
    return blas_substitute(&gpu->cublas, gpu->stream, substitution, done);
}

#ifdef HAVE_CUSOLVER
static weft_error *factor(void *context, const device_factorization *factorization, bool *done)
{
    gpu *gpu = context;
    TRY(enter(gpu));
    return solver_factor(&gpu->solver, gpu->stream, factorization, done);
}
#endif

#ifdef HAVE_CUFFT
static weft_error *transform(void *context, const device_transform *transform, bool *done)
{
    gpu *gpu = context;
    TRY(enter(gpu));
    return fourier_transform(&gpu->fourier, gpu->stream, transform, done);
}
#endif

#ifdef HAVE_CUDNN
static weft_error *enter_cudnn(gpu *gpu)
{
    TRY(enter(gpu));
    return gpu->engines ? NULL : engine_cache_create(gpu->stream, gpu->architecture, &gpu->engines);
}

static weft_error *convolve(void *context, const device_convolution *convolution, bool *done)
{
    gpu *gpu = context;
    TRY(enter_cudnn(gpu));
    return cuda_convolve(gpu->engines, convolution, done);
}

static weft_error *attend(void *context, const device_attention *attention, bool *done)
{
    gpu *gpu = context;
    TRY(enter_cudnn(gpu));
    return cuda_attend(gpu->engines, attention, done);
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
    .substitute = substitute,
#ifdef HAVE_CUSOLVER
    .factor = factor,
#endif
#ifdef HAVE_CUFFT
    .transform = transform,
#endif
#ifdef HAVE_CUDNN
    .convolve = convolve,
    .attend = attend,
#endif
};
