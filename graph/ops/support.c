#include "graph/ops/support.h"

#include <stdio.h>
#include <string.h>

const attribute *op_attribute(lowering *op, const char *name, attribute_kind kind)
{
    const attribute *found = model_attribute(op->source, name);
    if (found && found->kind != kind)
        LOWER_FAIL(op, "attribute '%s' is read as another kind than its row lists", name);
    return found;
}

void op_require(lowering *op, const char *name)
{
    if (!model_attribute(op->source, name))
        LOWER_FAIL(op, "attribute '%s' is missing", name);
}

int64_t op_int(lowering *op, const char *name, int64_t fallback)
{
    const attribute *found = op_attribute(op, name, ATTRIBUTE_INT);
    return found ? found->ints[0] : fallback;
}

int64_t op_bounded(lowering *op, const char *name, int64_t fallback, int64_t lowest,
                   int64_t highest)
{
    int64_t value = op_int(op, name, fallback);
    expect_range(op, name, value, lowest, highest);
    return value;
}

int64_t op_count(lowering *op, const char *name)
{
    op_require(op, name);
    return op_bounded(op, name, 0, 1, INT32_MAX);
}

weft_dtype op_dtype(lowering *op, const char *name, weft_dtype fallback)
{
    return (weft_dtype)op_bounded(op, name, fallback, 1, DTYPE_LIMIT - 1);
}

bool op_flag(lowering *op, const char *name, bool fallback)
{
    return op_bounded(op, name, fallback, 0, 1);
}

double op_real(lowering *op, const char *name, double fallback)
{
    const attribute *found = op_attribute(op, name, ATTRIBUTE_FLOAT);
    /* A default is a float too, so that writing it out changes nothing in float64. */
    return found ? found->floats[0] : (float)fallback;
}

int_list op_ints(lowering *op, const char *name)
{
    const attribute *found = op_attribute(op, name, ATTRIBUTE_INTS);
    return found ? (int_list){true, found->count, found->ints} : (int_list){0};
}

int op_choice(lowering *op, const char *name, const char *const *choices)
{
    const attribute *found = op_attribute(op, name, ATTRIBUTE_STRING);
    if (!found)
        return 0;
    for (int index = 0; choices[index]; index++)
        if (strcmp(choices[index], found->strings[0]) == 0)
            return index;
    char listed[256] = "";
    for (int index = 0; choices[index]; index++) {
        size_t length = strlen(listed);
        const char *joint = choices[index + 1] ? ", " : " or ";
        (void)snprintf(listed + length, sizeof listed - length, "%s%s", index ? joint : "",
                       choices[index]);
    }
    LOWER_FAIL(op, "unknown %s: expected %s, got '%s'", name, listed, found->strings[0]);
}

node *op_optional(const lowering *op, size_t index)
{
    return index < op->input_count ? op->inputs[index] : NULL;
}

node *op_required(lowering *op, size_t index)
{
    node *x = op_optional(op, index);
    if (!x)
        LOWER_FAIL(op, "input %zu is missing", index);
    return x;
}

node *op_operand(lowering *op, size_t index, const char *what, const weft_shape *shape)
{
    node *x = op_optional(op, index);
    if (x) {
        expect_dtype(op, what, x, op->inputs[0]->dtype);
        expect_shape(op, what, x, shape);
    }
    return x;
}

node *op_indices(lowering *op, size_t index, const char *what, const weft_shape *shape)
{
    node *x = op_optional(op, index);
    if (!x)
        return NULL;
    expect_integers(op, what, x);
    expect_shape(op, what, x, shape);
    return emit_cast(x, WEFT_INT64);
}

node *single_element(lowering *op, node *x, const char *what)
{
    if (node_count(x) != 1)
        LOWER_FAIL(op, "%s has the wrong shape: expected a scalar, got %s", what,
                   shape_text(&x->shape).text);
    return emit_reshape(x, SCALAR_SHAPE);
}

node *op_scalar(lowering *op, size_t index, const char *what)
{
    node *x = op_optional(op, index);
    if (!x)
        return NULL;
    expect_dtype(op, what, x, op->inputs[0]->dtype);
    return single_element(op, x, what);
}

int_list op_values(lowering *op, node *x, const char *what, size_t limit)
{
    if (!x)
        return (int_list){0};
    expect_integers(op, what, x);
    size_t count = (size_t)node_count(x);
    if (x->shape.rank > 1 || count > limit)
        LOWER_FAIL(op, "%s has the wrong shape: expected a vector of length %zu or less, got %s",
                   what, limit, shape_text(&x->shape).text);
    if (count == 0)
        return (int_list){.given = true};
    const void *data = lower_value(op, x);
    int64_t *items = graph_alloc(op->graph, count, sizeof *items);
    for (size_t index = 0; index < count; index++) {
        items[index] = element_integer(x->dtype, data, (int64_t)index);
        if (x->dtype == WEFT_UINT64 && items[index] < 0)
            items[index] = INT64_MAX;
    }
    return (int_list){true, count, items};
}

int64_t op_single_value(lowering *op, node *x, const char *what)
{
    int_list list = op_values(op, single_element(op, x, what), what, 1);
    return list.count ? list.items[0] : 0;
}

bool op_has_moved(lowering *op, const char *name, size_t index, int since)
{
    bool moved = op->opset >= since;
    if (!moved && op_optional(op, index))
        LOWER_FAIL(op, "%s is an attribute in opset %d, but was given as an input", name,
                   op->opset);
    return moved;
}

int_list op_moved_ints(lowering *op, const char *name, size_t index, int since, size_t limit)
{
    if (op_has_moved(op, name, index, since))
        return op_values(op, op_optional(op, index), name, limit);
    int_list list = op_ints(op, name);
    if (list.count > limit)
        LOWER_FAIL(op, "%s has the wrong length: expected %zu or less, got %zu", name, limit,
                   list.count);
    return list;
}

int op_axis(lowering *op, int64_t axis, int rank)
{
    if (rank == 0)
        LOWER_FAIL(op, "axis is out of range: a scalar has none, got %" PRId64, axis);
    expect_range(op, "axis", axis, -rank, rank - 1);
    return (int)(axis < 0 ? axis + rank : axis);
}

axis_list op_axes(lowering *op, int_list list, int rank)
{
    axis_list axes = {0};
    for (size_t index = 0; index < (list.given ? list.count : (size_t)rank); index++) {
        int axis = list.given ? op_axis(op, list.items[index], rank) : (int)index;
        if (axes.set & 1U << axis)
            LOWER_FAIL(op, "axis %d is listed twice", axis);
        axes.set |= 1U << axis;
        axes.items[axes.count++] = axis;
    }
    return axes;
}

axis_set op_reduced_axes(lowering *op, int_list list, int rank)
{
    axis_set axes = list.count ? 0 : axes_from(0, rank);
    for (size_t index = 0; index < list.count; index++)
        axes |= 1U << op_axis(op, list.items[index], rank);
    return axes;
}

weft_shape op_shape(lowering *op, int_list dims)
{
    weft_shape shape = {0};
    for (size_t index = 0; index < dims.count; index++)
        op_append_dim(op, &shape, dims.items[index]);
    graph_check(op->graph, shape_check(&shape));
    return shape;
}

void op_append_dim(lowering *op, weft_shape *shape, int64_t dim)
{
    if (shape->rank == MAX_RANK)
        LOWER_UNSUPPORTED(op, "the result's rank is past the limit of %d", MAX_RANK);
    shape->dims[shape->rank++] = dim;
}

void expect_length(lowering *op, const char *what, size_t count, size_t expected)
{
    if (count != expected)
        LOWER_FAIL(op, "%s has the wrong length: expected %zu, got %zu", what, expected, count);
}

void expect_range(lowering *op, const char *what, int64_t value, int64_t lowest, int64_t highest)
{
    if (value < lowest || value > highest)
        LOWER_FAIL(op, "%s is out of range: expected %" PRId64 " to %" PRId64 ", got %" PRId64,
                   what, lowest, highest, value);
}

void expect_multiple(lowering *op, const char *what, int64_t value, int64_t factor)
{
    if (factor <= 0 || value % factor != 0)
        LOWER_FAIL(op, "%s does not divide: expected a multiple of %" PRId64 ", got %" PRId64, what,
                   factor, value);
}

void expect_rank(lowering *op, const char *what, const node *x, int rank)
{
    if (x->shape.rank != rank)
        LOWER_FAIL(op, "%s has the wrong shape: expected rank %d, got %s", what, rank,
                   shape_text(&x->shape).text);
}

void expect_dtype(lowering *op, const char *what, const node *x, weft_dtype dtype)
{
    if (x->dtype != dtype)
        LOWER_FAIL(op, "%s has the wrong type: expected %s, got %s", what, weft_dtype_name(dtype),
                   weft_dtype_name(x->dtype));
}

void expect_type_in(lowering *op, const char *what, weft_dtype dtype, dtype_set types)
{
    if (!dtype_in(dtype, types))
        LOWER_FAIL(op, "%s cannot be of type %s", what, weft_dtype_name(dtype));
}

void expect_integers(lowering *op, const char *what, const node *x)
{
    if (!dtype_in(x->dtype, DTYPES_INTEGER))
        LOWER_FAIL(op, "%s has the wrong type: expected integers, got %s", what,
                   weft_dtype_name(x->dtype));
}

void expect_shape(lowering *op, const char *what, const node *x, const weft_shape *shape)
{
    if (!shape_equal(&x->shape, shape))
        LOWER_FAIL(op, "%s has the wrong shape: expected %s, got %s", what, shape_text(shape).text,
                   shape_text(&x->shape).text);
}

void expect_broadcast(lowering *op, const char *what, const node *x, const weft_shape *shape)
{
    weft_shape joined;
    if (!shape_broadcast(&x->shape, shape, &joined) || !shape_equal(&joined, shape))
        LOWER_FAIL(op, "%s has the wrong shape: expected one that broadcasts to %s, got %s", what,
                   shape_text(shape).text, shape_text(&x->shape).text);
}
