/* The inner loops of the kernels in codelets/cpu/simd/, as templates that are compiled once for
 * each vector level. baseline.c, avx2.c and avx512.c define LEVEL, LEVEL_NAME and VECTOR_BYTES, and
 * include this file, which makes that level's tables of loops and its kernel entries.
 *
 * typed.h makes the loops of one type from map.h, combine.h, move.h, rows.h and attention.h.
 * activation.h and half.h add float32's own, and exponential.h and libmvec.h supply functions. */
#include <float.h>
#include <string.h>
#include <tgmath.h>

#include "base/memory.h"
#include "codelets/cpu/lists.h"
#include "codelets/cpu/loops/exponential.h"
#include "codelets/cpu/loops/libmvec.h"
#include "codelets/cpu/maps/map.h"
#include "codelets/cpu/simd/kernels.h"

#define PASTE(first, second) first##_##second
#define JOIN(first, second) PASTE(first, second)
#define TYPED(name) JOIN(name, TYPE_NAME)

/* For a function whose constant arguments must reach its loops before they are vectorised. */
#define SPECIALISED static inline __attribute__((always_inline))

/* A loop over the lanes of one chunk. With a constant count it leaves no scalar remainder. */
#define FOR_LANES(lane, count) _Pragma("omp simd") for (int lane = 0; lane < (count); lane++)
/* Some functions, such as fmod, have no vector form, and Clang would warn of each. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

#define DEFINE_RANGE(id, name, Type, low, high)                                                    \
    __attribute__((unused)) static const Type lowest_##name = (low), highest_##name = (high);
ALL_DTYPES(DEFINE_RANGE)

#define T float
#define TYPE_NAME float32
#define DTYPE WEFT_FLOAT32
#define T_IS_REAL
#include "codelets/cpu/loops/typed.h"

#define T double
#define TYPE_NAME float64
#define DTYPE WEFT_FLOAT64
#define T_IS_REAL
#include "codelets/cpu/loops/typed.h"

#define T int32_t
#define TYPE_NAME int32
#define DTYPE WEFT_INT32
#include "codelets/cpu/loops/typed.h"

#define T int64_t
#define TYPE_NAME int64
#define DTYPE WEFT_INT64
#include "codelets/cpu/loops/typed.h"

#define T uint8_t
#define TYPE_NAME boolean
#define DTYPE WEFT_BOOL
#include "codelets/cpu/loops/typed.h"

/* The rarer types are built once, which halves the time that the other levels take to compile. */
#ifdef LEVEL_HAS_ALL_TYPES
#define T int8_t
#define TYPE_NAME int8
#define DTYPE WEFT_INT8
#include "codelets/cpu/loops/typed.h"

#define T int16_t
#define TYPE_NAME int16
#define DTYPE WEFT_INT16
#include "codelets/cpu/loops/typed.h"

#define T uint8_t
#define TYPE_NAME uint8
#define DTYPE WEFT_UINT8
#include "codelets/cpu/loops/typed.h"

#define T uint16_t
#define TYPE_NAME uint16
#define DTYPE WEFT_UINT16
#include "codelets/cpu/loops/typed.h"

#define T uint32_t
#define TYPE_NAME uint32
#define DTYPE WEFT_UINT32
#include "codelets/cpu/loops/typed.h"

#define T uint64_t
#define TYPE_NAME uint64
#define DTYPE WEFT_UINT64
#include "codelets/cpu/loops/typed.h"
#endif

#include "codelets/cpu/loops/activation.h"
#include "codelets/cpu/loops/half.h"

extern const typed_loops baseline_int8, baseline_int16, baseline_uint8, baseline_uint16,
    baseline_uint32, baseline_uint64;

static const level_loops level = {
    VECTOR_BYTES,
    {
        [WEFT_FLOAT32] = &JOIN(LEVEL_NAME, float32),
        [WEFT_FLOAT64] = &JOIN(LEVEL_NAME, float64),
        [WEFT_INT32] = &JOIN(LEVEL_NAME, int32),
        [WEFT_INT64] = &JOIN(LEVEL_NAME, int64),
        [WEFT_BOOL] = &JOIN(LEVEL_NAME, boolean),
        [WEFT_INT8] = &baseline_int8,
        [WEFT_INT16] = &baseline_int16,
        [WEFT_UINT8] = &baseline_uint8,
        [WEFT_UINT16] = &baseline_uint16,
        [WEFT_UINT32] = &baseline_uint32,
        [WEFT_UINT64] = &baseline_uint64,
    },
    HALF_CASTS,
    QUICK_FUNCTIONS,
};

static weft_error *prepare_map(const step *step, kernel_setup *setup)
{
    return map_prepare(step, setup, &level);
}

static weft_error *prepare_attention(const step *step, kernel_setup *setup)
{
    return simd_prepare_attention(step, setup, &level, LEVEL);
}

static weft_error *prepare_loops(const step *step, kernel_setup *setup)
{
    setup->state = (void *)loops_of(&level, step_dtype(step));
    return NULL;
}

#define ENTRY(ID, types) PRIMITIVE_##ID, DTYPES_##types, DEVICE_CPU, BACKEND_SIMD, LEVEL

kernel_list JOIN(LEVEL_NAME, kernels) = {
    {ENTRY(MAP, STORED), .in_place = true, .prepare = prepare_map, .release = map_release,
     .run = map_run},
    {ENTRY(PIECEWISE, STORED), .in_place = true, .prepare = prepare_map, .release = map_release,
     .run = map_run},
    {ENTRY(COPY, STORED), .prepare = prepare_loops, .run = simd_copy},
    {ENTRY(CONCAT, STORED), .prepare = prepare_loops, .run = simd_concat},
    {ENTRY(EMBED, STORED), .prepare = prepare_loops, .run = simd_embed},
    {ENTRY(REDUCE, ANY), .prepare = prepare_loops, .run = simd_reduce},
    {ENTRY(ARGREDUCE, ANY), .prepare = prepare_loops, .run = simd_rows},
    {ENTRY(PREFIX, NUMBER), .in_place = true, .prepare = prepare_loops, .run = simd_prefix},
    {ENTRY(GATHER, STORED), .prepare = prepare_loops, .run = simd_gather},
    {ENTRY(SCATTER, STORED), .in_place = true, .prepare = prepare_loops, .run = simd_scatter},
    {ENTRY(POOL, ANY), .prepare = prepare_loops, .run = simd_pool},
    {ENTRY(UNFOLD, ANY_OR_HALF), .prepare = prepare_loops, .run = simd_unfold},
    {ENTRY(FOLD, NUMBER), .prepare = prepare_loops, .run = simd_fold},
    {ENTRY(SOFTMAX, REAL), .in_place = true, .prepare = prepare_loops, .run = simd_rows},
    {ENTRY(NORMALIZE, REAL), .in_place = true, .prepare = prepare_loops, .run = simd_rows},
    {ENTRY(ATTENTION, REAL), .prepare = prepare_attention, .release = memory_free,
     .run = simd_attention},
    {0},
};
