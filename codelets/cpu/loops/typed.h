/* All the loops of one level for one type. level.h includes this once for each type, after
 * defining T, TYPE_NAME, DTYPE and, for a real type, T_IS_REAL. */

#define LANES ((int)(VECTOR_BYTES / sizeof(T)))

#ifdef T_IS_REAL
#define TOTAL double
#else
#define TOTAL T
#endif

#include "codelets/cpu/loops/combine.h"
#include "codelets/cpu/loops/map.h"
#include "codelets/cpu/loops/move.h"
#include "codelets/cpu/loops/rows.h"

const typed_loops JOIN(LEVEL_NAME, TYPE_NAME) = {
    .size = sizeof(T),
    .functions = {[SCALAR_WHERE] = TYPED(map_where), SCALAR_FUNCTIONS(FUNCTION_ROW)},
    .casts = {ALL_DTYPES(CAST_ROW)},
    .splat = TYPED(splat),
    .copy = TYPED(copy),
    .gather = TYPED(gather),
    .reduce = {COMBINERS(REDUCE_ROW)},
    .update = {[SCALAR_CAST] = TYPED(replace), COMBINERS(UPDATE_ROW)},
    .start_totals = TYPED(start_totals),
    .store_totals = TYPED(store_totals),
    .rows =
        {
            [PRIMITIVE_ARGREDUCE] = TYPED(argreduce),
            [PRIMITIVE_PREFIX] = TYPED(prefix),
#ifdef T_IS_REAL
            [PRIMITIVE_SOFTMAX] = TYPED(softmax),
            [PRIMITIVE_NORMALIZE] = TYPED(normalize),
#endif
        },
};

#undef DTYPE
#undef LANES
#undef T
#undef T_IS_REAL
#undef TOTAL
#undef TYPE_NAME
