/* All the loops of one level for one type. level.h includes this once for each type, after
 * defining T, TYPE_NAME, DTYPE and, for a real type, T_IS_REAL. */

#define LANES ((int)(VECTOR_BYTES / sizeof(T)))

/* The type of sums and products. In double, a long sum of floats is accurate in any order. */
#ifdef T_IS_REAL
#define WIDE double
#else
#define WIDE T
#endif

#include "codelets/cpu/loops/move.h"

#define COMBINER add
#define TOTAL WIDE
#define IDENTITY 0
#define COMBINED(a, b) (DTYPE == WEFT_BOOL ? SCALAR_MAX(a, b) : (a) + (b))
#include "codelets/cpu/loops/combine.h"

#define COMBINER mul
#define TOTAL WIDE
#define IDENTITY 1
#define COMBINED(a, b) ((a) * (b))
#include "codelets/cpu/loops/combine.h"

#define COMBINER min
#define TOTAL T
#define IDENTITY TYPED(highest)
#define COMBINED(a, b) SCALAR_MIN(a, b)
#include "codelets/cpu/loops/combine.h"

#define COMBINER max
#define TOTAL T
#define IDENTITY TYPED(lowest)
#define COMBINED(a, b) SCALAR_MAX(a, b)
#include "codelets/cpu/loops/combine.h"

#include "codelets/cpu/loops/map.h"
#include "codelets/cpu/loops/rows.h"
#ifdef T_IS_REAL
#define LARGEST _Generic((T)0, float : FLT_MAX, default : DBL_MAX)
#include "codelets/cpu/loops/attention.h"
#endif

const typed_loops JOIN(LEVEL_NAME, TYPE_NAME) = {
    .size = sizeof(T),
    .functions = {[SCALAR_WHERE] = TYPED(map_where), SCALAR_FUNCTIONS(FUNCTION_ENTRY)},
    .casts = {ALL_DTYPES(CAST_ENTRY)},
#ifdef T_IS_REAL
    .pairs = {PAIR_ENTRIES(add), PAIR_ENTRIES(sub), PAIR_ENTRIES(mul)},
#endif
    .splat = TYPED(splat),
    .copy = TYPED(copy),
    .gather = TYPED(gather),
    .replace = TYPED(replace),
    .combine =
        {
            [SCALAR_ADD] = &TYPED(loops_add),
            [SCALAR_MUL] = &TYPED(loops_mul),
            [SCALAR_MIN] = &TYPED(loops_min),
            [SCALAR_MAX] = &TYPED(loops_max),
        },
    .prefix = TYPED(prefix),
    .rows =
        {
            [PRIMITIVE_ARGREDUCE] = TYPED(argreduce),
#ifdef T_IS_REAL
            [PRIMITIVE_SOFTMAX] = TYPED(softmax),
            [PRIMITIVE_NORMALIZE] = TYPED(normalize),
#endif
        },
#ifdef T_IS_REAL
    .attention = &TYPED(attention),
#endif
};

#undef DTYPE
#undef LANES
#undef T
#undef T_IS_REAL
#undef TYPE_NAME
#undef WIDE
