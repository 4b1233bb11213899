#include "codelets/cpu/reference/element.h"

#include <inttypes.h>
#include <tgmath.h>

#define STORE_SAME(expression) *same = (T)(expression)
#define STORE_BOOL(expression) result.boolean = (expression)
#define CASE(ID, kind, expression)                                                                 \
    case SCALAR_##ID:                                                                              \
        STORE_##kind(expression);                                                                  \
        break;
#define REAL_CASE(ID, name, arity, types, kind, cost, real, integer, ...) CASE(ID, kind, real)
#define INTEGER_CASE(ID, name, arity, types, kind, cost, real, integer, ...) CASE(ID, kind, integer)

#define DEFINE_APPLY(name, Type, CASES)                                                            \
    static element apply_##name(scalar_id function, const element *arguments)                      \
    {                                                                                              \
        typedef Type T;                                                                            \
        const T a = arguments[0].name;                                                             \
        const T b = arguments[1].name;                                                             \
        const T c = arguments[2].name;                                                             \
        element result = {.uint64 = 0};                                                            \
        T *same = &result.name;                                                                    \
        switch (function) {                                                                        \
            SCALAR_FUNCTIONS(CASES)                                                                \
        default:                                                                                   \
            break;                                                                                 \
        }                                                                                          \
        return result;                                                                             \
    }
#define DEFINE_REAL_APPLY(id, name, T, lowest, highest) DEFINE_APPLY(name, T, REAL_CASE)
#define DEFINE_INTEGER_APPLY(id, name, T, lowest, highest) DEFINE_APPLY(name, T, INTEGER_CASE)

REAL_DTYPES(DEFINE_REAL_APPLY)
INTEGER_DTYPES(DEFINE_INTEGER_APPLY)
DEFINE_APPLY(boolean, uint8_t, INTEGER_CASE)

element element_apply(scalar_id function, weft_dtype dtype, const element *arguments)
{
#define APPLY_ENTRY(id, name, T, lowest, highest) [id] = apply_##name,
    static element (*const apply[DTYPE_LIMIT])(scalar_id,
                                               const element *) = {ALL_DTYPES(APPLY_ENTRY)};
    /* A sum of bools is 0 or 1 as well. */
    if (dtype == WEFT_BOOL && function == SCALAR_ADD)
        function = SCALAR_OR;
    return apply[dtype](function, arguments);
}

element element_cast(weft_dtype to, weft_dtype from, element value)
{
    element result = {.uint64 = 0};
    if (from == to)
        result = value;
    else if (from == WEFT_UINT64 && to == WEFT_FLOAT32)
        result.float32 = (float)value.uint64; /* by way of double it would round twice */
    else if (from == WEFT_UINT64 && dtype_in(to, DTYPES_NARROW_REAL) && value.int64 < 0)
        element_set_real(to, &result, 0,
                         (double)(value.uint64 >> 11 | !!(value.uint64 << 53)) * 2048);
    else if (dtype_in(from, DTYPES_FLOATING) || to == WEFT_FLOAT64)
        element_set_real(to, &result, 0, element_real(from, &value, 0));
    else
        element_set_integer(to, &result, 0, element_integer(from, &value, 0));
    return result;
}

element element_identity(scalar_id combine, weft_dtype dtype)
{
    double value = combine == SCALAR_MIN   ? INFINITY
                   : combine == SCALAR_MAX ? -INFINITY
                                           : combine == SCALAR_MUL;
    if (dtype == WEFT_BOOL)
        value = value > 0;
    return element_cast(dtype, WEFT_FLOAT64, (element){.float64 = value});
}

weft_error *index_error(int64_t index, int64_t length)
{
    return error_new(WEFT_NUMERIC,
                     "index %" PRId64 " is out of range for an axis of length %" PRId64, index,
                     length);
}
