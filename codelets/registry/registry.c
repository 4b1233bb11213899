#include "codelets/registry/registry.h"

#include <pthread.h>

#include "base/memory.h"
#include "codelets/cpu/lists.h"
#include "codelets/gpu/kernels.h"
#include "codelets/registry/adjoints.h"
#include "codelets/registry/custom.h"
#include "codelets/registry/widened.h"
#include "config.h"

/* Of two entries that rank alike, the earlier one is tried first. */
static const kernel *const lists[] = {
    reference_kernels,
    attention_kernels,
    factor_kernels,
    tiny_kernels,
    gemm_kernels,
    conv_kernels,
    blas_kernels,
#ifdef HAVE_ONEDNN
    onednn_kernels,
#endif
    baseline_kernels,
    sort_kernels,
    widened_kernels,
    reference_adjoint_kernels,
    adjoint_kernels,
    reference_fft_kernels,
    reference_sparse_kernels,
    baseline_sparse_kernels,
    fft_kernels,
#ifdef HAVE_X86_64
    avx2_sparse_kernels,
    avx2_kernels,
    avx512_kernels,
#endif
#ifdef HAVE_OPENCL
    opencl_kernels,
#endif
#ifdef HAVE_CUDA
    cuda_kernels,
    cuda_adjoint_kernels,
#endif
};

enum { MAX_ENTRIES_PER_PRIMITIVE = 32 };

/* Each primitive's entries, best first, ended by NULL. */
static const kernel *ranking[PRIMITIVE_COUNT][MAX_ENTRIES_PER_PRIMITIVE + 1];
static vector_level machine_level;
static pthread_once_t ranking_once = PTHREAD_ONCE_INIT;

static bool outranks(const kernel *a, const kernel *b)
{
    return a->backend != b->backend ? a->backend > b->backend : a->level > b->level;
}

static void rank_entry(const kernel *entry, int *counts)
{
    if (counts[entry->primitive] == MAX_ENTRIES_PER_PRIMITIVE)
        return; /* kernel_registry_check reports it */
    const kernel **entries = ranking[entry->primitive];
    int place = counts[entry->primitive]++;
    for (; place > 0 && outranks(entry, entries[place - 1]); place--)
        entries[place] = entries[place - 1];
    entries[place] = entry;
}

static void rank_entries(void)
{
    int counts[PRIMITIVE_COUNT] = {0};
    const kernel *entry = NULL;
    for (size_t index = 0; (entry = kernel_at(index)); index++)
        rank_entry(entry, counts);
#ifndef HAVE_CUDA
    /* A build without CUDA still plans for GPUs that a user describes. */
    for (entry = cuda_kernels; entry->launch; entry++)
        rank_entry(entry, counts);
    for (entry = cuda_adjoint_kernels; entry->launch; entry++)
        rank_entry(entry, counts);
#endif
    machine_level = vector_level_detect();
}

static bool is_within(const kernel *entry, kernel_limits limits)
{
    if (entry->device != DEVICE_CPU || limits.device != DEVICE_CPU)
        return entry->device == limits.device;
    return entry->backend <= limits.backend && entry->level <= limits.level &&
           entry->level <= machine_level;
}

const kernel *kernel_select(const step *step, kernel_limits limits, const kernel *after)
{
    if (step->primitive == PRIMITIVE_CUSTOM)
        return after ? NULL : custom_select(step, limits);
    pthread_once(&ranking_once, rank_entries);
    const kernel *const *entries = ranking[step->primitive];
    while (after && *entries && *entries++ != after)
        continue;
    for (; *entries; entries++) {
        const kernel *entry = *entries;
        if (is_within(entry, limits) && dtype_in(step_dtype(step), entry->types) &&
            !(step_dtypes(step) & DTYPES_STORAGE & ~entry->types) &&
            (!entry->applies || entry->applies(step)))
            return entry;
    }
    return NULL;
}

const kernel *kernel_at(size_t index)
{
    for (size_t list = 0; list < COUNT_OF(lists); list++)
        for (const kernel *entry = lists[list]; entry->run || entry->launch; entry++)
            if (index-- == 0)
                return entry;
    return NULL;
}

/* Whether nothing decides between two entries of one primitive. */
static bool entries_collide(const kernel *a, const kernel *b)
{
    return a->device == b->device && a->backend == b->backend && a->level == b->level &&
           a->applies == b->applies && (a->types & b->types);
}

static weft_error *check_primitive(primitive primitive)
{
    const char *name = primitive_names[primitive];
    const kernel *entries[MAX_ENTRIES_PER_PRIMITIVE];
    int count = 0;
    dtype_set tuned = 0;
    dtype_set reference = 0;
    const kernel *entry = NULL;
    for (size_t index = 0; (entry = kernel_at(index)); index++) {
        if (entry->primitive != primitive)
            continue;
        if (count == MAX_ENTRIES_PER_PRIMITIVE)
            return error_new(WEFT_INVALID, "%s has more than %d kernels", name, count);
        for (int i = 0; i < count; i++)
            if (entries_collide(entries[i], entry))
                return error_new(WEFT_INVALID, "%s has two %s kernels at the %s level", name,
                                 backend_name(entry->backend), vector_level_name(entry->level));
        entries[count++] = entry;
        *(entry->backend == BACKEND_REFERENCE ? &reference : &tuned) |= entry->types;
    }
    if (!reference || (tuned & ~reference))
        return error_new(WEFT_INVALID, "%s lacks a reference kernel for some type", name);
    return NULL;
}

weft_error *kernel_registry_check(void)
{
    for (primitive primitive = 0; primitive < PRIMITIVE_CUSTOM; primitive++)
        TRY(check_primitive(primitive));
    return NULL;
}
