#include "codelets/kernel.h"

#include <string.h>

#include "base/fork.h"
#include "base/memory.h"
#include "config.h"

/* GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX512F hides a feature of the processor from a process. */
#if defined(HAVE_X86_64) && __has_include(<sys/platform/x86.h>)
#include <sys/platform/x86.h>
#define IS_VISIBLE(feature) CPU_FEATURE_ACTIVE(feature)
#else
#define IS_VISIBLE(feature) true
#endif

weft_error *kernel_keep_state(kernel_setup *setup, const void *state, size_t bytes)
{
    setup->state = memory_zeroed(1, bytes);
    if (!setup->state)
        return error_no_memory();
    memcpy(setup->state, state, bytes);
    return NULL;
}

/* OpenBLAS and oneDNN take locks of their own, which a child of fork must not inherit held. */
weft_error *kernel_run(const kernel *kernel, const kernel_call *call)
{
    if (kernel->backend < BACKEND_BLAS)
        return kernel->run(call);
    fork_hold();
    weft_error *error = kernel->run(call);
    fork_release();
    return error;
}

vector_level vector_level_detect(void)
{
#ifdef HAVE_X86_64
    /* These tests also see whether the operating system saves the wide registers. */
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && IS_VISIBLE(AVX2)) {
        bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
        return avx512 && IS_VISIBLE(AVX512F) ? VECTOR_AVX512 : VECTOR_AVX2;
    }
#endif
    return VECTOR_BASELINE;
}

const char *vector_level_name(vector_level level)
{
    static const char *const names[] = {"baseline", "avx2", "avx512"};
    return (size_t)level < COUNT_OF(names) ? names[level] : "unknown";
}

int vector_level_named(const char *name)
{
    for (int level = VECTOR_BASELINE; level <= VECTOR_AVX512; level++)
        if (!strcmp(name, vector_level_name(level)))
            return level;
    return -1;
}

const char *backend_name(backend backend)
{
    switch (backend) {
    case BACKEND_REFERENCE:
        return "reference";
    case BACKEND_SIMD:
        return "simd";
    case BACKEND_BLAS:
        return "blas";
    case BACKEND_ONEDNN:
        return "onednn";
    case BACKEND_OPENCL:
        return "opencl";
    case BACKEND_CUDA:
        return "cuda";
    }
    return "unknown";
}

const char *device_kind_name(device_kind kind)
{
    static const char *const names[DEVICE_KIND_COUNT] = {"cpu", "opencl", "cuda"};
    return (size_t)kind < COUNT_OF(names) ? names[kind] : "unknown";
}
