/* The arrays, lists and shapes of a trial. Arrays belong to the trial's arena. */
#pragma once

#include "tests/property/trial.h"

void *trial_alloc(trial *t, size_t count, size_t size);
void add(group *to, array *x);
void append(list *to, int64_t item);
list list_of_dims(const weft_shape *shape);
/* A named array that is neither an input nor a result yet. */
array *blank(trial *t, weft_dtype dtype, weft_shape shape);

/* Walking over arrays. */

typedef struct cursor {
    const weft_shape *shape;
    int64_t flat, count;
    int64_t at[MAX_RANK];
} cursor;

#define FOR_EACH(i, over)                                                                          \
    for (cursor i = {(over), 0, shape_count(over), {0}}; (i).flat < (i).count; advance(&(i)))

static inline void advance(cursor *i)
{
    i->flat++;
    for (int axis = i->shape->rank - 1; axis >= 0 && ++i->at[axis] == i->shape->dims[axis]; axis--)
        i->at[axis] = 0;
}

static inline int64_t offset_of(const weft_shape *shape, const int64_t *at)
{
    int64_t offset = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        offset = offset * shape->dims[axis] + (shape->dims[axis] == 1 ? 0 : at[axis]);
    return offset;
}

/* The element at these coordinates. Any coordinate will do on an axis of length 1. */
static inline number *cell(const array *x, const int64_t *at)
{
    return &x->at[offset_of(&x->shape, at)];
}

#define AT(x, ...) (*cell(x, (int64_t[MAX_RANK]){__VA_ARGS__}))

/* The element of `x` that broadcasting puts under the cursor. */
static inline number spread(const array *x, const cursor *i)
{
    return *cell(x, i->at + i->shape->rank - x->shape.rank);
}

/* The element under the cursor, but at `index` along `axis`. */
static inline number *along(const array *x, cursor i, int axis, int64_t index)
{
    i.at[axis] = index;
    return cell(x, i.at);
}

static inline bool is_real(weft_dtype dtype)
{
    return dtype_in(dtype, DTYPES_REAL);
}

weft_shape broadcast(weft_shape a, weft_shape b);
weft_shape with_dim(weft_shape shape, int axis, int64_t length);
weft_shape with_axis(weft_shape shape, int axis, int64_t length);
weft_shape without_axis(weft_shape shape, int axis);
/* `head`, followed by the axes of `shape` from `begin` up to `end`. */
weft_shape joined(weft_shape head, const weft_shape *shape, int begin, int end);
array *copy_elements(array *to, const array *from);

number lowest_of(weft_dtype dtype);
number highest_of(weft_dtype dtype);
/* `value` as an element: a real is rounded, and an integer is cut toward zero and wraps. */
number stored(weft_dtype dtype, number value);
