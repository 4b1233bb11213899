/* Quantised ops. Their products are exact: they are taken in int32, after the zero points. */
#include "graph/ops/casts.h"

#define BYTES (DTYPE_BIT(WEFT_INT8) | DTYPE_BIT(WEFT_UINT8))
#define QUANTIZED                                                                                  \
    (BYTES | DTYPE_BIT(WEFT_INT16) | DTYPE_BIT(WEFT_UINT16) | DTYPES_NARROW_INTEGER |              \
     DTYPES_FLOAT8 | DTYPES_FLOAT6 | DTYPE_BIT(WEFT_FLOAT4E2M1))

/* Spreads a scale or a zero point, given for each block along an axis, over x. */
static node *over_blocks(lowering *op, const char *what, node *values, const node *x, int axis)
{
    int64_t length = x->shape.dims[axis];
    int64_t size = min_int(op_bounded(op, "block_size", 0, 1, INT64_MAX), max_int(length, 1));
    weft_shape shape = x->shape;
    shape.dims[axis] = divide_up(length, size);
    expect_shape(op, what, values, &shape);
    return emit_slice_axis(repeat_each(values, axis, size), axis, 0, 1, length);
}

/* One value, or one for each index along an axis of x, in a shape that broadcasts to x's. */
static node *along_axis(lowering *op, const char *what, node *values, const node *x, int64_t axis)
{
    if (node_count(values) == 1)
        return emit_reshape(values, SCALAR_SHAPE);
    int place = op_axis(op, axis, x->shape.rank);
    expect_shape(op, what, values, SHAPE(x->shape.dims[place]));
    return extend_rank(values, x->shape.rank - place);
}

/* Returns the scale or the zero point of QuantizeLinear or DequantizeLinear, in a shape that
 * broadcasts against the first input; or 0 if it is left out. */
static node *parameter(lowering *op, size_t index, weft_dtype dtype)
{
    const char *what = index == 1 ? "the scale" : "the zero point";
    node *values = op_optional(op, index), *x = op->inputs[0];
    if (!values)
        return emit_real(op->graph, dtype, 0);
    values = emit_cast(emit_widen(values), dtype);
    int64_t axis = op_int(op, "axis", 1);
    if (op_int(op, "block_size", 0) && node_count(values) != 1)
        return over_blocks(op, what, values, x, op_axis(op, axis, x->shape.rank));
    return along_axis(op, what, values, x, axis);
}

/* Rounds x to this precision, and widens it again for computing. */
static node *rounded_to(node *x, weft_dtype precision)
{
    return emit_widen(emit_cast(x, precision));
}

static node *to_integers(node *scaled, node *zero, weft_dtype dtype)
{
    return emit_cast(FORMULA("round(a) + b", scaled, emit_cast(zero, scaled->dtype)), dtype);
}

static void lower_quantize(lowering *op)
{
    node *scale = op->inputs[1], *zero = op_optional(op, 2);
    weft_dtype dtype = op_type_attribute(op, "output_dtype", zero ? zero->dtype : WEFT_UINT8);
    expect_type_in(op, "the result", dtype, QUANTIZED);
    if (zero)
        expect_dtype(op, "the zero point", zero, dtype);
    /* A scale that is an integer or a power of two has no precision to divide in. */
    bool divides = dtype_in(scale->dtype, DTYPES_REAL | DTYPES_HALF);
    weft_dtype precision =
        op_type_attribute(op, "precision", divides ? scale->dtype : WEFT_FLOAT32);
    expect_type_in(op, "the precision", precision, DTYPES_REAL | DTYPES_HALF);
    node *x = rounded_to(op->inputs[0], precision);
    node *scaled = rounded_to(
        emit_binary(SCALAR_DIV, x, rounded_to(parameter(op, 1, x->dtype), precision)), precision);
    node *shift = parameter(op, 2, x->dtype);
    op->outputs[0] =
        dtype_in(dtype, DTYPES_NARROW_REAL)
            ? op_convert(op, zero ? emit_binary(SCALAR_ADD, scaled, shift) : scaled, dtype)
            : to_integers(scaled, shift, dtype);
}

static void lower_dequantize(lowering *op)
{
    node *x = op->inputs[0], *scale = op->inputs[1], *zero = op_optional(op, 2);
    expect_type_in(op, "the scale", scale->dtype, DTYPES_FLOATING);
    if (zero)
        expect_dtype(op, "the zero point", zero, x->dtype);
    weft_dtype dtype = op_type_attribute(op, "output_dtype", scale->dtype);
    if (dtype == WEFT_FLOAT8E8M0)
        LOWER_FAIL(op, "with a scale of type float8e8m0, output_dtype must name another type");
    expect_type_in(op, "the result", dtype, DTYPES_REAL | DTYPES_HALF);
    weft_dtype wide = weft_dtype_wide(dtype);
    node *y = FORMULA("(a - b) * c", emit_cast(emit_widen(x), wide), parameter(op, 2, wide),
                      parameter(op, 1, wide));
    op->outputs[0] = emit_cast(y, dtype);
}

static void lower_dynamic_quantize(lowering *op)
{
    node *x = op->inputs[0];
    axis_set all = axes_from(0, x->shape.rank);
    node *low = FORMULA("min(a, 0)", emit_remove_axes(emit_reduce(SCALAR_MIN, x, all), all));
    node *high = FORMULA("max(a, 0)", emit_remove_axes(emit_reduce(SCALAR_MAX, x, all), all));
    node *scale = FORMULA("where(equal(a, b), 1, (b - a) / 255)", low, high);
    node *zero = emit_cast(FORMULA("round(-a / b)", low, scale), WEFT_UINT8);
    op->outputs[0] = to_integers(emit_binary(SCALAR_DIV, x, scale), zero, WEFT_UINT8);
    op->outputs[1] = scale;
    op->outputs[2] = zero;
}

/* Products */

/* A factor's scale or zero point. A vector runs along `axis`; any other shape broadcasts. */
static node *for_factor(lowering *op, const char *what, node *values, const node *x, int axis)
{
    if (values->shape.rank <= 1 || node_count(values) == 1)
        return along_axis(op, what, values, x, axis);
    expect_broadcast(op, what, values, &x->shape);
    return values;
}

/* Input `index` less its zero point, which is input `zero_index`. */
static node *centred(lowering *op, size_t index, size_t zero_index, int axis)
{
    node *x = op->inputs[index], *zero = op_optional(op, zero_index);
    expect_type_in(op, "a factor", x->dtype, BYTES | DTYPES_FLOAT8);
    weft_dtype exact = dtype_in(x->dtype, BYTES) ? WEFT_INT32 : WEFT_FLOAT32;
    if (!zero)
        return emit_cast(x, exact);
    expect_dtype(op, "a zero point", zero, x->dtype);
    return emit_binary(SCALAR_SUB, emit_cast(x, exact),
                       for_factor(op, "a zero point", emit_cast(zero, exact), x, axis));
}

/* Calls Conv's lowering function, which reads this node's attributes. */
static node *convolve(lowering *op, node *x, node *weights, node *bias)
{
    lowering inner = *op;
    inner.entry = op_find("", "Conv", op->opset);
    inner.inputs = (node *[]){x, weights, bias};
    inner.input_count = 3;
    inner.entry->lower(&inner);
    return inner.outputs[0];
}

/* Quantises a product. The op's inputs are each factor with its scale and zero point, then the
 * result's scale and zero point. The factors' scales run along the two given axes of the
 * product. */
static node *requantize(lowering *op, node *product, int first_axis, int second_axis)
{
    const struct {
        size_t input;
        int axis;
    } places[] = {{1, first_axis}, {4, second_axis}, {6, first_axis}};
    node *scales[COUNT_OF(places)], *zero = op->inputs[7];
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        node *scale = op->inputs[places[i].input];
        expect_type_in(op, "a scale", scale->dtype, DTYPES_REAL | DTYPES_HALF);
        scales[i] =
            for_factor(op, "a scale", emit_cast(scale, WEFT_FLOAT32), product, places[i].axis);
    }
    expect_type_in(op, "the result", zero->dtype, BYTES | DTYPES_FLOAT8);
    node *scaled = FORMULA("a * (b * c / d)", emit_cast(product, WEFT_FLOAT32), scales[0],
                           scales[1], scales[2]);
    node *shift = for_factor(op, "a zero point", emit_widen(zero), product, first_axis);
    return dtype_in(zero->dtype, BYTES)
               ? to_integers(scaled, shift, zero->dtype)
               : op_convert(op, FORMULA("a + b", scaled, shift), zero->dtype);
}

static void lower_matmul_integer(lowering *op)
{
    op->outputs[0] = emit_matmul(centred(op, 0, 2, -2), centred(op, 1, 3, -1));
}

static void lower_conv_integer(lowering *op)
{
    op->outputs[0] = convolve(op, centred(op, 0, 2, 0), centred(op, 1, 3, 0), NULL);
}

static void lower_linear_matmul(lowering *op)
{
    node *product = emit_matmul(centred(op, 0, 2, -2), centred(op, 3, 5, -1));
    op->outputs[0] = requantize(op, product, op->inputs[3]->shape.rank > 1 ? -2 : -1, -1);
}

static void lower_linear_conv(lowering *op)
{
    node *product = convolve(op, centred(op, 0, 2, 0), centred(op, 3, 5, 0), op_optional(op, 8));
    op->outputs[0] = requantize(op, product, 0, 1);
}

const op_entry quantized_ops[] = {
    {"QuantizeLinear", NULL, 10, 0, 2, 3, 1, DTYPES_REAL | DTYPES_HALF | DTYPE_BIT(WEFT_INT32), 0,
     OP_PIECEWISE, lower_quantize,
     "round(x / scale) + zero point, for the tensor, an axis or blocks",
     .signature = "_ _ T -> output_dtype|T|uint8",
     .attributes = "int axis>=13 block_size>=21 output_dtype>=21 precision>=23 saturate>=19"},
    {"DequantizeLinear", NULL, 10, 0, 2, 3, 1, QUANTIZED | DTYPE_BIT(WEFT_INT32), 0, 0,
     lower_dequantize, "(x - zero point) scale, for the tensor, an axis or blocks",
     .signature = "T U T -> output_dtype|U",
     .attributes = "int axis>=13 block_size>=21 output_dtype>=23"},
    {"DynamicQuantizeLinear", NULL, 11, 0, 1, 1, 3, DTYPES_REAL, 0, 0, lower_dynamic_quantize,
     "Quantises to uint8 over the tensor's own range", .signature = "T -> uint8 T uint8"},
    {"MatMulInteger", NULL, 10, 0, 2, 4, 1, BYTES, 1, OP_PIECEWISE, lower_matmul_integer,
     "Matrix product of bytes less their zero points, in int32", .signature = "_ -> int32"},
    {"ConvInteger", NULL, 10, 0, 2, 4, 1, BYTES, 3, OP_PIECEWISE, lower_conv_integer,
     "Convolution of bytes less their zero points, in int32", .signature = "_ -> int32",
     .attributes = "int group; ints dilations kernel_shape pads strides; string auto_pad"},
    {"QLinearMatMul", NULL, 10, 0, 8, 8, 1, BYTES | DTYPES_FLOAT8, 1, OP_PIECEWISE,
     lower_linear_matmul, "Quantised matrix product", .signature = "T U T V U V U W -> W"},
    {"QLinearConv", NULL, 10, 0, 8, 9, 1, BYTES, 3, OP_PIECEWISE, lower_linear_conv,
     "Quantised convolution", .signature = "_ _ _ _ _ _ _ T _ -> T",
     .attributes = "int group; ints dilations kernel_shape pads strides; string auto_pad"},
    {0},
};
