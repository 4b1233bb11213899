#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/memory.h"

weft_error *shape_check(const weft_shape *shape)
{
    if (shape->rank < 0 || shape->rank > MAX_RANK)
        return error_new(WEFT_UNSUPPORTED, "rank %d is outside the limit of 0 to %d", shape->rank,
                         MAX_RANK);
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0)
            return error_new(WEFT_INVALID, "shape %s has a negative dimension",
                             shape_text(shape).text);
        if (__builtin_mul_overflow(count, max_int(shape->dims[axis], 1), &count) ||
            count > MAX_ELEMENTS)
            return error_new(
                WEFT_MEMORY,
                "a tensor of shape %s is larger than any memory: the limit is 2^56 elements",
                shape_text(shape).text);
    }
    return NULL;
}

int64_t shape_span(const weft_shape *shape, int begin, int end)
{
    int64_t count = 1;
    for (int axis = begin; axis < end; axis++)
        count *= shape->dims[axis];
    return count;
}

int64_t shape_count(const weft_shape *shape)
{
    return shape_span(shape, 0, shape->rank);
}

size_t shape_bytes(const weft_shape *shape, weft_dtype dtype)
{
    return (size_t)shape_count(shape) * weft_dtype_size(dtype);
}

bool shape_equal(const weft_shape *a, const weft_shape *b)
{
    if (a->rank != b->rank)
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->dims[axis] != b->dims[axis])
            return false;
    return true;
}

bool shape_broadcast(const weft_shape *a, const weft_shape *b, weft_shape *result)
{
    weft_shape joined = a->rank > b->rank ? *a : *b;
    const weft_shape *shorter = a->rank > b->rank ? b : a;
    for (int axis = 0; axis < shorter->rank; axis++) {
        int64_t *dim = &joined.dims[joined.rank - shorter->rank + axis];
        if (*dim == 1)
            *dim = shorter->dims[axis];
        else if (shorter->dims[axis] != 1 && shorter->dims[axis] != *dim)
            return false;
    }
    *result = joined;
    return true;
}

short_text shape_text(const weft_shape *shape)
{
    short_text result = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank && axis < MAX_RANK; axis++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                                   axis ? "," : "", shape->dims[axis]);
    result.text[length] = ']';
    return result;
}

short_text bytes_text(double bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    short_text result;
    (void)snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, bytes, units[unit]);
    return result;
}

weft_error *bytes_check(double bytes, size_t limit)
{
    if (bytes <= (double)limit)
        return NULL;
    return error_new(WEFT_MEMORY, "needs %s of memory, and the limit is %s", bytes_text(bytes).text,
                     bytes_text((double)limit).text);
}

weft_error *buffer_check(const weft_tensor *given, weft_dtype dtype, const weft_shape *shape)
{
    if (given->dtype == dtype && shape_equal(&given->shape, shape))
        return NULL;
    return error_new(WEFT_INVALID, "expected a buffer for %s %s, got %s %s", weft_dtype_name(dtype),
                     shape_text(shape).text, weft_dtype_name(given->dtype),
                     shape_text(&given->shape).text);
}
