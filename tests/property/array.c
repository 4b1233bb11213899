#include "tests/property/array.h"

#include <stdio.h>
#include <string.h>

#include "tests/support/harness.h"

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    FAIL("the trial has run out of %s", what);
    test_stop();
}

void *trial_alloc(trial *t, size_t count, size_t size)
{
    void *memory = arena_alloc(&t->arena, count, size);
    require(memory, "memory");
    return memory;
}

void add(group *to, array *x)
{
    require(to->count < GROUP_LIMIT, "room in a group");
    to->items[to->count++] = x;
}

void append(list *to, int64_t item)
{
    require(to->count < LIST_LIMIT, "room in a list");
    to->items[to->count++] = item;
}

list list_of_dims(const weft_shape *shape)
{
    list dims = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        append(&dims, shape->dims[axis]);
    return dims;
}

array *blank(trial *t, weft_dtype dtype, weft_shape shape)
{
    array *x = trial_alloc(t, 1, sizeof *x);
    *x = (array){.dtype = dtype, .shape = shape, .count = shape_count(&shape), .scale = t->peak};
    (void)snprintf(x->name, sizeof x->name, "v%d", t->position.names++);
    x->at = trial_alloc(t, (size_t)x->count + 1, sizeof *x->at);
    t->largest_count = max_int(t->largest_count, x->count);
    return x;
}

array *copy_elements(array *to, const array *from)
{
    memcpy(to->at, from->at, (size_t)to->count * sizeof *to->at);
    return to;
}

weft_shape broadcast(weft_shape a, weft_shape b)
{
    weft_shape longer = a.rank > b.rank ? a : b;
    const weft_shape *shorter = a.rank > b.rank ? &b : &a;
    int64_t *tail = longer.dims + longer.rank - shorter->rank;
    for (int axis = 0; axis < shorter->rank; axis++)
        if (tail[axis] == 1)
            tail[axis] = shorter->dims[axis];
    return longer;
}

weft_shape with_dim(weft_shape shape, int axis, int64_t length)
{
    shape.dims[axis] = length;
    return shape;
}

weft_shape joined(weft_shape head, const weft_shape *shape, int begin, int end)
{
    require(head.rank + end - begin <= MAX_RANK, "axes");
    for (int axis = begin; axis < end; axis++)
        head.dims[head.rank++] = shape->dims[axis];
    return head;
}

weft_shape with_axis(weft_shape shape, int axis, int64_t length)
{
    weft_shape head = joined(*SCALAR_SHAPE, &shape, 0, axis);
    return joined(joined(head, SHAPE(length), 0, 1), &shape, axis, shape.rank);
}

weft_shape without_axis(weft_shape shape, int axis)
{
    return joined(joined(*SCALAR_SHAPE, &shape, 0, axis), &shape, axis + 1, shape.rank);
}

static const struct {
    number lowest, highest;
} limits[DTYPE_LIMIT] = {
#define LIMITS(dtype, name, type, lowest, highest) [dtype] = {lowest, highest},
    ALL_DTYPES(LIMITS)
#undef LIMITS
};

number lowest_of(weft_dtype dtype)
{
    return limits[dtype].lowest;
}

number highest_of(weft_dtype dtype)
{
    return limits[dtype].highest;
}

number stored(weft_dtype dtype, number value)
{
    if (dtype == WEFT_BOOL)
        return value != 0;
    if (is_real(dtype))
        return dtype == WEFT_FLOAT32 ? (float)value : (double)value;
    number period = highest_of(dtype) - lowest_of(dtype) + 1;
    value = fmodl(truncl(value), period);
    if (value < lowest_of(dtype))
        return value + period;
    return value > highest_of(dtype) ? value - period : value;
}
