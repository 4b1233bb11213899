/* The driver's library: devices, contexts, addresses, modules, and the launches of their kernels.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda-stand-in/files.h"
#include "tests/cuda-stand-in/grid.h"
#include "tests/cuda-stand-in/image.h"
#include "tests/cuda-stand-in/machine.h"
#include "tests/cuda-stand-in/memory.h"
#include "tests/cuda-stand-in/streams.h"

/* The limits of every compute capability that weft supports. */
enum { MAX_SHARED_BYTES = 48 << 10, MAX_PARAMETER_BYTES = 4096 };
enum { MAX_GRID_SIDE = 65535, MAX_BLOCK_DEPTH = 64 };
/* The stand-in's own limit. */
enum { MAX_PARAMETERS = 128 };

struct CUfunc_st {
    int device;
    char name[sizeof((image *)NULL)->name];
    const kernel_description *kernel; /* NULL when the stand-in only counts */
};

struct CUmod_st {
    void *library;
    struct CUfunc_st entry;
};

typedef struct launch {
    CUfunction function;
    kernel_index grid_size, block_size;
    alignas(max_align_t) char values[MAX_PARAMETER_BYTES + MAX_PARAMETERS * alignof(max_align_t)];
} launch;

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = error == CUDA_ERROR_INVALID_IMAGE     ? "device kernel image is invalid"
            : error == CUDA_ERROR_INVALID_CONTEXT ? "invalid device context"
            : error == CUDA_ERROR_NOT_FOUND       ? "named symbol not found"
                                                  : "invalid argument";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return is_device(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    if (!is_device(dev))
        return CUDA_ERROR_INVALID_DEVICE;
    *uuid = (CUuuid){{'w', 'e', 'f', 't', (char)the_machine()->physical[dev]}};
    return CUDA_SUCCESS;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): cuda.h declares it so */
CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr)
{
    LOCKED;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const region *found = region_at((const void *)ptr);
    bool is_on_device = found && found->device != HOST;
    for (unsigned i = 0; i < numAttributes; i++) {
        int *value = data[i];
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *value = is_on_device ? CU_MEMORYTYPE_DEVICE : found ? CU_MEMORYTYPE_HOST : 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *value = is_on_device ? found->device : 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED)
            *value = 0;
        else
            misuse("the stand-in lacks the pointer attribute %d", attributes[i]);
    }
    return CUDA_SUCCESS;
}

/* Only their addresses matter. */
static char contexts[MAX_DEVICES];

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    LOCKED;
    device_select((int)((char *)ctx - contexts));
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    LOCKED;
    *pctx = thread_has_context() ? (CUcontext)&contexts[device_current()] : NULL;
    return CUDA_SUCCESS;
}

/* A kernel is linked with no library, so those that it calls must be in the global scope. */
static void *open_shared_object(const image *loaded)
{
    path file = temporary_file(loaded->shared_object, loaded->size);
    void *library = NULL;
    if (dlopen(LIBM_SO, RTLD_LAZY | RTLD_GLOBAL) && dlopen(own_library(), RTLD_LAZY | RTLD_GLOBAL))
        library = dlopen(file.text, RTLD_NOW);
    (void)remove(file.text);
    if (!library)
        misuse("cannot load kernel %s: %s", loaded->name, dlerror());
    return library;
}

static void check_limits(const struct CUfunc_st *function)
{
    const kernel_description *kernel = function->kernel;
    size_t bytes = 0;
    for (int i = 0; i < kernel->parameter_count; i++)
        bytes += kernel->parameters[i].size;
    if (bytes > MAX_PARAMETER_BYTES || kernel->parameter_count > MAX_PARAMETERS)
        misuse("kernel %s has %d parameters, of %zu bytes", function->name, kernel->parameter_count,
               bytes);
    if (kernel->shared_end - kernel->shared_begin > MAX_SHARED_BYTES)
        misuse("kernel %s has %td bytes of shared memory, and may have %d", function->name,
               kernel->shared_end - kernel->shared_begin, MAX_SHARED_BYTES);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    LOCKED;
    const struct image *loaded = image;
    bool runs = !the_machine()->only_counts;
    if (!thread_has_context())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (strcmp(loaded->magic, IMAGE_MAGIC) != 0 || (runs && !loaded->size))
        return CUDA_ERROR_INVALID_IMAGE;
    *module = allocate(1, sizeof **module);
    CUfunction entry = &(*module)->entry;
    entry->device = device_current();
    memcpy(entry->name, loaded->name, sizeof entry->name);
    if (runs) {
        (*module)->library = open_shared_object(loaded);
        entry->kernel = dlsym((*module)->library, "stand_in_kernel");
        check_limits(entry);
    }
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    *hfunc = &hmod->entry;
    return strcmp(name, "entry") == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule hmod)
{
    LOCKED;
    expect_current(hmod->entry.device, "a module");
    streams_finish(hmod->entry.device);
    if (hmod->library)
        (void)dlclose(hmod->library);
    free(hmod);
    return CUDA_SUCCESS;
}

static size_t room_for(kernel_parameter parameter)
{
    size_t unit = alignof(max_align_t);
    return (parameter.size + unit - 1) / unit * unit;
}

static void run_launch(int device, void *queued)
{
    launch *call = queued;
    const kernel_description *kernel = call->function->kernel;
    void *arguments[MAX_PARAMETERS];
    char *value = call->values;
    for (int i = 0; i < kernel->parameter_count; value += room_for(kernel->parameters[i++])) {
        void **pointer = arguments[i] = value;
        if (kernel->parameters[i].is_pointer && *pointer)
            *pointer = storage_of(device, *pointer, 0, call->function->name);
    }
    grid_run(kernel, call->function->name, arguments, call->grid_size, call->block_size);
}

static bool sizes_are_allowed(kernel_index grid, kernel_index block)
{
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    return grid.x && grid.y && grid.z && grid.x <= INT32_MAX && grid.y <= MAX_GRID_SIDE &&
           grid.z <= MAX_GRID_SIDE && threads && threads <= MAX_BLOCK_THREADS &&
           block.z <= MAX_BLOCK_DEPTH;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    LOCKED;
    launch call = {f, {gridDimX, gridDimY, gridDimZ}, {blockDimX, blockDimY, blockDimZ}};
    if (!thread_has_context())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!sizes_are_allowed(call.grid_size, call.block_size))
        return CUDA_ERROR_INVALID_VALUE;
    if (sharedMemBytes || extra)
        misuse("the stand-in has no dynamic shared memory, and no extra options for a launch");
    expect_current(f->device, "a kernel");
    char *value = call.values;
    for (int i = 0; f->kernel && i < f->kernel->parameter_count; i++) {
        memcpy(value, kernelParams[i], f->kernel->parameters[i].size);
        value += room_for(f->kernel->parameters[i]);
    }
    stream_launch(hStream, f->name, run_launch, &call, value - (char *)&call);
    return CUDA_SUCCESS;
}
