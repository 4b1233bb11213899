/* The element types: those that weft computes in, and those that it only stores.
 *
 * A storage type can be moved and cast. To compute with a narrow real, the graph widens it to
 * float32 and narrows the result (graph/program/lower.c, graph/ir/emit_node.c), so no arithmetic is
 * written for it. With an accelerator, the casts of the two 16-bit reals, the *halves*, become a
 * part of the steps beside them (sched/layout/halves.h). */
#pragma once

#include "weft.h"

/* X(enumerator, name, C type, lowest value, highest value) */
#define REAL_DTYPES(X)                                                                             \
    X(WEFT_FLOAT32, float32, float, -INFINITY, INFINITY)                                           \
    X(WEFT_FLOAT64, float64, double, -INFINITY, INFINITY)
#define INTEGER_DTYPES(X)                                                                          \
    X(WEFT_INT8, int8, int8_t, INT8_MIN, INT8_MAX)                                                 \
    X(WEFT_INT16, int16, int16_t, INT16_MIN, INT16_MAX)                                            \
    X(WEFT_INT32, int32, int32_t, INT32_MIN, INT32_MAX)                                            \
    X(WEFT_INT64, int64, int64_t, INT64_MIN, INT64_MAX)                                            \
    X(WEFT_UINT8, uint8, uint8_t, 0, UINT8_MAX)                                                    \
    X(WEFT_UINT16, uint16, uint16_t, 0, UINT16_MAX)                                                \
    X(WEFT_UINT32, uint32, uint32_t, 0, UINT32_MAX)                                                \
    X(WEFT_UINT64, uint64, uint64_t, 0, UINT64_MAX)
#define ALL_DTYPES(X) REAL_DTYPES(X) INTEGER_DTYPES(X) X(WEFT_BOOL, boolean, uint8_t, 0, 1)

enum { DTYPE_LIMIT = 32 };

typedef uint32_t dtype_set;

#define DTYPE_BIT(dtype) (1U << (dtype))
#define DTYPES_REAL (DTYPE_BIT(WEFT_FLOAT32) | DTYPE_BIT(WEFT_FLOAT64))
#define DTYPES_SIGNED                                                                              \
    (DTYPE_BIT(WEFT_INT8) | DTYPE_BIT(WEFT_INT16) | DTYPE_BIT(WEFT_INT32) | DTYPE_BIT(WEFT_INT64))
#define DTYPES_UNSIGNED                                                                            \
    (DTYPE_BIT(WEFT_UINT8) | DTYPE_BIT(WEFT_UINT16) | DTYPE_BIT(WEFT_UINT32) |                     \
     DTYPE_BIT(WEFT_UINT64))
#define DTYPES_INTEGER (DTYPES_SIGNED | DTYPES_UNSIGNED)
#define DTYPES_INDEX (DTYPE_BIT(WEFT_INT32) | DTYPE_BIT(WEFT_INT64))
#define DTYPES_NUMBER (DTYPES_REAL | DTYPES_INTEGER)
#define DTYPES_BOOL DTYPE_BIT(WEFT_BOOL)
#define DTYPES_BITS (DTYPES_INTEGER | DTYPES_BOOL)
#define DTYPES_ANY (DTYPES_NUMBER | DTYPES_BOOL)

#define DTYPES_HALF (DTYPE_BIT(WEFT_FLOAT16) | DTYPE_BIT(WEFT_BFLOAT16))
#define DTYPES_ANY_OR_HALF (DTYPES_ANY | DTYPES_HALF)
#define DTYPES_NUMBER_OR_HALF (DTYPES_NUMBER | DTYPES_HALF)
#define DTYPES_REAL_OR_HALF (DTYPES_REAL | DTYPES_HALF)
#define DTYPES_FLOAT8                                                                              \
    (DTYPE_BIT(WEFT_FLOAT8E4M3FN) | DTYPE_BIT(WEFT_FLOAT8E4M3FNUZ) | DTYPE_BIT(WEFT_FLOAT8E5M2) |  \
     DTYPE_BIT(WEFT_FLOAT8E5M2FNUZ))
#define DTYPES_FLOAT6 (DTYPE_BIT(WEFT_FLOAT6E2M3) | DTYPE_BIT(WEFT_FLOAT6E3M2))
#define DTYPES_NARROW_REAL                                                                         \
    (DTYPES_HALF | DTYPES_FLOAT8 | DTYPE_BIT(WEFT_FLOAT8E8M0) | DTYPES_FLOAT6 |                    \
     DTYPE_BIT(WEFT_FLOAT4E2M1))
#define DTYPES_NARROW_INTEGER                                                                      \
    (DTYPE_BIT(WEFT_INT4) | DTYPE_BIT(WEFT_UINT4) | DTYPE_BIT(WEFT_INT2) | DTYPE_BIT(WEFT_UINT2))
#define DTYPES_NARROW (DTYPES_NARROW_REAL | DTYPES_NARROW_INTEGER)
#define DTYPES_FLOATING (DTYPES_REAL | DTYPES_NARROW_REAL)
#define DTYPES_STRING DTYPE_BIT(WEFT_STRING)
#define DTYPES_STORAGE (DTYPES_NARROW | DTYPES_STRING)
#define DTYPES_STORED (DTYPES_ANY | DTYPES_STORAGE)

static inline bool dtype_in(weft_dtype dtype, dtype_set set)
{
    return (unsigned)dtype < DTYPE_LIMIT && (set & DTYPE_BIT(dtype));
}

/* How many bits an element takes in a file. */
int dtype_bits(weft_dtype dtype);
/* The lowest and the highest finite value of an integer type or a narrow real. */
double dtype_lowest(weft_dtype dtype);
double dtype_highest(weft_dtype dtype);
/* The unsigned integer type whose elements take as many bytes in memory. */
weft_dtype dtype_unsigned(weft_dtype dtype);

/* These read and write one element, at any alignment. A narrow real is rounded to the nearest, with
 * ties to even, and overflows to infinity or else to NaN, if it has either. A string counts as 0. A
 * real value stored as an integer is cut toward zero and held to the type's range, with NaN as 0;
 * an integer that does not fit wraps; bool is "not zero". */
double element_real(weft_dtype dtype, const void *data, int64_t index);
int64_t element_integer(weft_dtype dtype, const void *data, int64_t index);
void element_set_real(weft_dtype dtype, void *data, int64_t index, double value);
void element_set_integer(weft_dtype dtype, void *data, int64_t index, int64_t value);
