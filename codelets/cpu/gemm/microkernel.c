#include "codelets/cpu/gemm/microkernel.h"

#include <string.h>

#include "config.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(index, count) _Pragma("GCC unroll 8") for (int index = 0; index < (count); index++)

enum { FEW_ROWS = 2, CACHE_LINE = 64 };

/* Into the second-level cache. The address may lie past the end of what it was derived from. */
INLINE void prefetch_far(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

/* The bytes of the next panel to ask for at each step, so that all tiles together cover it. */
INLINE int64_t prefetch_pace(int64_t rows, int64_t panel_row_bytes)
{
    return min_int(CACHE_LINE, divide_up(panel_row_bytes, divide_up(rows, TILE_ROWS)));
}

INLINE void prefetch_result(const target *result, int64_t row, int bytes)
{
    int64_t offset = row * result->row_stride * result->item;
    UNROLLED (line, (bytes + CACHE_LINE - 1) / CACHE_LINE)
        __builtin_prefetch(result->data + offset + line * CACHE_LINE, 1);
    if (result->residual)
        UNROLLED (line, (bytes + CACHE_LINE - 1) / CACHE_LINE)
            __builtin_prefetch(result->residual + offset + line * CACHE_LINE);
}

#define LEVELLED(name) name##_baseline
#define TARGET
#define VECTOR_BYTES 16
#define PANEL_VECTORS 2
#include "codelets/cpu/gemm/microkernel_level.h"

#ifdef HAVE_X86_64
#define LEVELLED(name) name##_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define VECTOR_BYTES 32
#define PANEL_VECTORS 2
#include "codelets/cpu/gemm/microkernel_level.h"

#define LEVELLED(name) name##_avx512
#define TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma")))
#define VECTOR_BYTES 64
#define PANEL_VECTORS 4
#include "codelets/cpu/gemm/microkernel_level.h"
#endif

const tile_routines *tile_routines_for(weft_dtype dtype, vector_level level)
{
    static const tile_routines *const *const levels[] = {
        routines_baseline,
#ifdef HAVE_X86_64
        routines_avx2,
        routines_avx512,
#endif
    };
    return levels[level][dtype];
}
