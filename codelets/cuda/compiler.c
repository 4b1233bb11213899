#include "codelets/cuda/compiler.h"

#include <nvrtc.h>
#include <stdio.h>

#include "base/memory.h"

static weft_error *nvrtc_error(nvrtcResult status)
{
    if (status == NVRTC_SUCCESS)
        return NULL;
    return error_new(status == NVRTC_ERROR_OUT_OF_MEMORY ? WEFT_MEMORY : WEFT_SYSTEM,
                     "NVRTC failed: %s", nvrtcGetErrorString(status));
}

/* The newest architecture that the compiler knows, up to the wanted one. */
static weft_error *nearest_architecture(int wanted, int *nearest)
{
    int count = 0;
    TRY(nvrtc_error(nvrtcGetNumSupportedArchs(&count)));
    int *known = memory_zeroed(count, sizeof *known);
    if (!known)
        return error_no_memory();
    weft_error *error = nvrtc_error(nvrtcGetSupportedArchs(known));
    *nearest = 0;
    for (int i = 0; i < count; i++)
        if (known[i] <= wanted && known[i] > *nearest)
            *nearest = known[i];
    memory_free(known);
    if (!error && !*nearest)
        error = error_new(WEFT_UNSUPPORTED, "compute capability %d.%d is too old for CUDA %d",
                          wanted / 10, wanted % 10, cuda_compiler_version() / 100);
    return error;
}

/* The program's log, machine code and PTX are each read by a pair of such functions. */
typedef nvrtcResult size_getter(nvrtcProgram program, size_t *size);
typedef nvrtcResult bytes_getter(nvrtcProgram program, char *bytes);

static weft_error *read_out(nvrtcProgram program, size_getter *get_size, bytes_getter *get_bytes,
                            void **result, size_t *size)
{
    TRY(nvrtc_error(get_size(program, size)));
    char *bytes = memory_zeroed(*size + 1, 1);
    if (!bytes)
        return error_no_memory();
    weft_error *error = nvrtc_error(get_bytes(program, bytes));
    if (error)
        memory_free(bytes);
    else
        *result = bytes;
    return error;
}

static weft_error *refusal(nvrtcProgram program, nvrtcResult status)
{
    void *log = NULL;
    size_t size = 0;
    TRY(read_out(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog, &log, &size));
    weft_error *error = error_new(WEFT_SYSTEM, "NVRTC cannot compile a kernel (%s): %s",
                                  nvrtcGetErrorString(status), (const char *)log);
    memory_free(log);
    return error;
}

weft_error *cuda_compile(const char *source, int architecture, void **binary, size_t *size)
{
    int nearest = 0;
    TRY(nearest_architecture(architecture, &nearest));
    bool native = nearest == architecture;
    char target[48];
    (void)snprintf(target, sizeof target, "--gpu-architecture=%s_%d", native ? "sm" : "compute",
                   nearest);
    const char *const options[] = {target, "--fmad=false", "--prec-div=true", "--prec-sqrt=true",
                                   "--ftz=false"};

    nvrtcProgram program = NULL;
    TRY(nvrtc_error(nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL)));
    nvrtcResult status = nvrtcCompileProgram(program, COUNT_OF(options), options);
    weft_error *error = NULL;
    if (status != NVRTC_SUCCESS)
        error = refusal(program, status);
    else if (native)
        error = read_out(program, nvrtcGetCUBINSize, nvrtcGetCUBIN, binary, size);
    else
        error = read_out(program, nvrtcGetPTXSize, nvrtcGetPTX, binary, size);
    nvrtcDestroyProgram(&program);
    return error;
}

int cuda_compiler_version(void)
{
    int major = 0;
    int minor = 0;
    nvrtcVersion(&major, &minor);
    return major * 100 + minor;
}
