#include "codelets/cuda/libcuda.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/library.h"
#include "base/memory.h"

struct libcuda libcuda;

weft_error *libcuda_load(void)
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

weft_error *libcuda_error(CUresult status, const char *action)
{
    if (status == CUDA_SUCCESS)
        return NULL;
    const char *text = NULL;
    libcuda.cuGetErrorString(status, &text);
    return error_new(status == CUDA_ERROR_OUT_OF_MEMORY ? WEFT_MEMORY : WEFT_SYSTEM,
                     "CUDA cannot %s: %s", action, text ? text : "unknown error");
}

weft_error *libcuda_find_device(const void *address, int *ordinal)
{
    TRY(libcuda_load());
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0, is_managed = 0;
    void *values[] = {&type, &is_managed, ordinal};
    CUresult status =
        libcuda.cuPointerGetAttributes(COUNT_OF(names), names, values, (CUdeviceptr)address);
    /* These two mean that no context has the address, as in a process that has not used CUDA. */
    if (status != CUDA_ERROR_NOT_INITIALIZED && status != CUDA_ERROR_INVALID_CONTEXT)
        TRY(libcuda_error(status, "look up an address"));
    if (status != CUDA_SUCCESS || (type != CU_MEMORYTYPE_DEVICE && !is_managed))
        *ordinal = -1;
    return NULL;
}
