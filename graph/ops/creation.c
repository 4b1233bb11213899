/* Ops that make a tensor from attributes, from a shape or from a few scalars. */
#include <math.h>

#include "graph/ops/support.h"

static node *constant_from(lowering *op, const attribute *value)
{
    bool list = value->kind == ATTRIBUTE_INTS || value->kind == ATTRIBUTE_FLOATS ||
                value->kind == ATTRIBUTE_STRINGS;
    const weft_shape *shape = list ? SHAPE((int64_t)value->count) : SCALAR_SHAPE;
    if (value->kind == ATTRIBUTE_TENSOR)
        return emit_stored(op->graph, value->tensor);
    if (value->kind == ATTRIBUTE_INT || value->kind == ATTRIBUTE_INTS)
        return emit_constant(op->graph, WEFT_INT64, shape, value->ints);
    if (value->kind == ATTRIBUTE_STRING || value->kind == ATTRIBUTE_STRINGS)
        return emit_constant(op->graph, WEFT_STRING, shape, (const void *)value->strings);
    return emit_constant(op->graph, WEFT_FLOAT32, shape, value->floats);
}

static void lower_constant(lowering *op)
{
    static const struct {
        const char *name;
        attribute_kind kind;
    } forms[] = {{"value", ATTRIBUTE_TENSOR},         {"value_int", ATTRIBUTE_INT},
                 {"value_ints", ATTRIBUTE_INTS},      {"value_float", ATTRIBUTE_FLOAT},
                 {"value_floats", ATTRIBUTE_FLOATS},  {"value_string", ATTRIBUTE_STRING},
                 {"value_strings", ATTRIBUTE_STRINGS}};
    if (op->source->attribute_count != 1)
        LOWER_FAIL(op, "wrong number of attributes: expected 1, got %zu",
                   op->source->attribute_count);
    for (size_t form = 0; form < COUNT_OF(forms); form++) {
        const attribute *value = op_attribute(op, forms[form].name, forms[form].kind);
        if (value) {
            op->outputs[0] = constant_from(op, value);
            return;
        }
    }
    LOWER_UNSUPPORTED(op, "attribute '%s' is not supported", op->source->attributes[0].name);
}

static node *fill_value(lowering *op)
{
    const attribute *value = op_attribute(op, "value", ATTRIBUTE_TENSOR);
    if (!value)
        return emit_real(op->graph, WEFT_FLOAT32, 0);
    const model_tensor *tensor = value->tensor;
    expect_length(op, "value", (size_t)shape_count(&tensor->shape), 1);
    return emit_constant(op->graph, tensor->dtype, SCALAR_SHAPE, tensor->bytes);
}

static void lower_constant_of_shape(lowering *op)
{
    node *value = fill_value(op);
    weft_shape shape = op_shape(op, op_values(op, op->inputs[0], "shape", MAX_RANK));
    op->outputs[0] = emit_broadcast(value, &shape);
}

/* ceil((limit - start) / delta) as a float64, not finite where delta is 0. */
static node *range_length(node *start, node *limit, node *delta)
{
    if (dtype_in(start->dtype, DTYPES_REAL))
        return FORMULA("ceil((b - a) / c)", emit_cast(start, WEFT_FLOAT64),
                       emit_cast(limit, WEFT_FLOAT64), emit_cast(delta, WEFT_FLOAT64));
    /* The distance between two int64 values may need all of a uint64. */
    node *low = FORMULA("where(less(c, 0), b, a)", start, limit, delta);
    node *high = FORMULA("where(less(c, 0), a, b)", start, limit, delta);
    node *stride = emit_cast(emit_unary(SCALAR_ABS, emit_cast(delta, WEFT_INT64)), WEFT_UINT64);
    node *length =
        FORMULA("where(d, (b - a - 1) / c + 1, 0)", emit_cast(low, WEFT_UINT64),
                emit_cast(high, WEFT_UINT64), stride, emit_binary(SCALAR_LESS, low, high));
    return FORMULA("where(b, a, inf)", emit_cast(length, WEFT_FLOAT64),
                   emit_cast(delta, WEFT_BOOL));
}

static void lower_range(lowering *op)
{
    node *start = op_scalar(op, 0, "start"), *limit = op_scalar(op, 1, "limit");
    node *delta = op_scalar(op, 2, "delta");
    double length = *(const double *)lower_value(op, range_length(start, limit, delta));
    if (!isfinite(length))
        LOWER_FAIL(op, "the range has no length: expected finite bounds and a delta other than 0");
    if (length > (double)MAX_ELEMENTS)
        graph_fail(op->graph, WEFT_MEMORY, "a range of %g values is larger than any memory",
                   length);
    node *steps = emit_cast(emit_iota(op->graph, (int64_t)fmax(length, 0)), start->dtype);
    op->outputs[0] = FORMULA("a + b * c", start, steps, delta);
}

static int shape_bound(int64_t bound, int rank)
{
    return (int)clamp_int(bound < 0 ? bound + rank : bound, 0, rank);
}

static void lower_shape(lowering *op)
{
    const weft_shape *shape = &op->inputs[0]->shape;
    int start = shape_bound(op_int(op, "start", 0), shape->rank);
    int end = shape_bound(op_int(op, "end", shape->rank), shape->rank);
    op->outputs[0] = int_vector(op->graph, shape->dims + start, (size_t)max_int(end - start, 0));
}

static void lower_size(lowering *op)
{
    op->outputs[0] = emit_integer(op->graph, WEFT_INT64, node_count(op->inputs[0]));
}

const op_entry creation_ops[] = {
    {"Constant", NULL, 1, 0, 0, 0, 1, DTYPES_ANY, 0, OP_PIECEWISE, lower_constant,
     "A tensor held in an attribute", .signature = "-> *",
     .attributes = "int value_int>=12; ints value_ints>=12; float value_float>=12; floats "
                   "value_floats>=12; string value_string>=12; strings value_strings>=12; tensor "
                   "sparse_value>=11 value"},
    {"ConstantOfShape", NULL, 9, 0, 1, 1, 1, DTYPES_INTEGER, 0, OP_PIECEWISE,
     lower_constant_of_shape, "One value of any type, in a given shape",
     .signature = "_ -> value|float32", .attributes = "tensor value"},
    {"Range", NULL, 11, 0, 3, 3, 1, DTYPES_REAL | DTYPES_SIGNED, 0, 0, lower_range,
     "Evenly spaced values up to a limit", .attributes = "int stash_type>=27"},
    {"Shape", NULL, 1, 0, 1, 1, 1, DTYPES_ANY, 0, OP_PIECEWISE, lower_shape,
     "A tensor's dimensions", .signature = "_ -> int64", .attributes = "int end>=15 start>=15"},
    {"Size", NULL, 1, 0, 1, 1, 1, DTYPES_ANY, 0, OP_PIECEWISE, lower_size,
     "A tensor's number of elements", .signature = "_ -> int64"},
    {0},
};
