#include "codelets/registry/registry.h"

#include <pthread.h>

#include "base/memory.h"
#include "codelets/cpu/lists.h"
#include "codelets/gpu/kernels.h"
#include "codelets/registry/custom.h"
#include "config.h"

/* Of two rows that rank alike, the earlier one is tried first. */
static const kernel *const lists[] = {
    reference_kernels, attention_kernels, factor_kernels, gemm_kernels, conv_kernels, blas_kernels,
#ifdef HAVE_ONEDNN
    onednn_kernels,
#endif
    baseline_kernels,  sort_kernels,
#ifdef HAVE_X86_64
    avx2_kernels,      avx512_kernels,
#endif
#ifdef HAVE_OPENCL
    opencl_kernels,
#endif
#ifdef HAVE_CUDA
    cuda_kernels,
#endif
};

enum { MAX_ROWS_PER_PRIMITIVE = 32 };

/* Each primitive's rows, best first, ended by NULL. */
static const kernel *ranking[PRIMITIVE_COUNT][MAX_ROWS_PER_PRIMITIVE + 1];
static vector_level machine_level;
static pthread_once_t ranking_once = PTHREAD_ONCE_INIT;

static bool outranks(const kernel *a, const kernel *b)
{
    return a->backend != b->backend ? a->backend > b->backend : a->level > b->level;
}

static void rank_rows(void)
{
    int counts[PRIMITIVE_COUNT] = {0};
    const kernel *row = NULL;
    for (size_t index = 0; (row = kernel_at(index)); index++) {
        if (counts[row->primitive] == MAX_ROWS_PER_PRIMITIVE)
            continue; /* kernel_registry_check reports it */
        const kernel **rows = ranking[row->primitive];
        int place = counts[row->primitive]++;
        for (; place > 0 && outranks(row, rows[place - 1]); place--)
            rows[place] = rows[place - 1];
        rows[place] = row;
    }
    machine_level = vector_level_detect();
}

static bool is_within(const kernel *row, kernel_limits limits)
{
    if (row->device != DEVICE_CPU || limits.device != DEVICE_CPU)
        return row->device == limits.device;
    return row->backend <= limits.backend && row->level <= limits.level &&
           row->level <= machine_level;
}

const kernel *kernel_select(const step *step, kernel_limits limits, const kernel *after)
{
    if (step->primitive == PRIMITIVE_CUSTOM)
        return after ? NULL : custom_select(step, limits);
    pthread_once(&ranking_once, rank_rows);
    const kernel *const *rows = ranking[step->primitive];
    while (after && *rows && *rows++ != after)
        continue;
    for (; *rows; rows++) {
        const kernel *row = *rows;
        if (is_within(row, limits) && dtype_in(step_dtype(step), row->types) &&
            !(step_dtypes(step) & DTYPES_STORAGE & ~row->types) &&
            (!row->applies || row->applies(step)))
            return row;
    }
    return NULL;
}

const kernel *kernel_at(size_t index)
{
    for (size_t list = 0; list < COUNT_OF(lists); list++)
        for (const kernel *row = lists[list]; row->run || row->launch; row++)
            if (index-- == 0)
                return row;
    return NULL;
}

/* Whether nothing decides between two rows of one primitive. */
static bool rows_collide(const kernel *a, const kernel *b)
{
    return a->device == b->device && a->backend == b->backend && a->level == b->level &&
           a->applies == b->applies && (a->types & b->types);
}

static weft_error *check_primitive(primitive primitive)
{
    const char *name = primitive_names[primitive];
    const kernel *rows[MAX_ROWS_PER_PRIMITIVE];
    int count = 0;
    dtype_set tuned = 0;
    dtype_set reference = 0;
    const kernel *row = NULL;
    for (size_t index = 0; (row = kernel_at(index)); index++) {
        if (row->primitive != primitive)
            continue;
        if (count == MAX_ROWS_PER_PRIMITIVE)
            return error_new(WEFT_INVALID, "%s has more than %d kernels", name, count);
        for (int i = 0; i < count; i++)
            if (rows_collide(rows[i], row))
                return error_new(WEFT_INVALID, "%s has two %s kernels at the %s level", name,
                                 backend_name(row->backend), vector_level_name(row->level));
        rows[count++] = row;
        *(row->backend == BACKEND_REFERENCE ? &reference : &tuned) |= row->types;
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
