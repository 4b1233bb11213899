/* Shapes, and the sizes that follow from them. */
#pragma once

#include "weft.h"

enum { MAX_RANK = WEFT_MAX_RANK };

/* A shape's dimensions, zeros aside, multiply to no more than this, so that counts, byte sizes
 * and offsets of a checked shape cannot overflow. */
#define MAX_ELEMENTS (INT64_C(1) << 56)

/* SHAPE(2, 3) is a pointer to that shape. */
#define SHAPE(...)                                                                                 \
    (&(weft_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define SCALAR_SHAPE (&(weft_shape){0})

/* Bit i stands for axis i. */
typedef uint32_t axis_set;

weft_error *shape_check(const weft_shape *shape);
/* Fails unless a caller's buffer has the type and the shape of what is to be written there. */
weft_error *buffer_check(const weft_tensor *given, weft_dtype dtype, const weft_shape *shape);
/* The product of the dimensions from `begin` up to `end`. */
int64_t shape_span(const weft_shape *shape, int begin, int end);
int64_t shape_count(const weft_shape *shape);
bool shape_equal(const weft_shape *a, const weft_shape *b);
/* NumPy's rule. False when the shapes do not fit together. `result` may be `a` or `b`. */
bool shape_broadcast(const weft_shape *a, const weft_shape *b, weft_shape *result);
size_t shape_bytes(const weft_shape *shape, weft_dtype dtype);
/* Fails, with both figures, when a tensor of this size would pass the limit. */
weft_error *bytes_check(double bytes, size_t limit);

/* Short texts for messages, returned by value: printf("%s", shape_text(shape).text). */
typedef struct short_text {
    char text[MAX_RANK * 21 + 4];
} short_text;

short_text shape_text(const weft_shape *shape); /* [8,3] */
short_text bytes_text(double bytes);            /* 1.5 GiB */

static inline int64_t min_int(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max_int(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t clamp_int(int64_t value, int64_t lowest, int64_t highest)
{
    return min_int(max_int(value, lowest), highest);
}

static inline int64_t common_divisor(int64_t a, int64_t b)
{
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* For a >= 0 and b > 0. */
static inline int64_t divide_up(int64_t a, int64_t b)
{
    return a / b + (a % b != 0);
}

/* What makes a vector the entries of a sparse matrix (graph/ir/emit_sparse.h). */
typedef struct sparse_form {
    uint32_t pattern; /* says where the entries lie; 0 for a tensor that is not sparse */
    bool is_transposed;
} sparse_form;

/* A range of elements or of bytes. */
typedef struct extent {
    int64_t begin, end;
} extent;

static inline int64_t extent_length(extent range)
{
    return range.end - range.begin;
}

static inline extent extent_meet(extent a, extent b)
{
    return (extent){max_int(a.begin, b.begin), min_int(a.end, b.end)};
}

static inline bool extents_overlap(extent a, extent b)
{
    return extent_length(extent_meet(a, b)) > 0;
}
