/* Ops that change an element's type. */
#include "graph/ops/casts.h"

#include <math.h>

#include "graph/ops/strings.h"

weft_dtype op_type_attribute(lowering *op, const char *name, weft_dtype fallback)
{
    int64_t number = op_int(op, name, 0);
    if (!number && fallback)
        return fallback;
    op_require(op, name);
    expect_range(op, name, number, 1, DTYPE_LIMIT - 1);
    weft_dtype dtype = (weft_dtype)number;
    if (!weft_dtype_size(dtype))
        LOWER_UNSUPPORTED(op, "type %s is not supported", weft_dtype_name(dtype));
    return dtype;
}

/* Clips the real x to the finite values of an integer type or a narrow real. NaN stays. */
static node *held_to_range(node *x, weft_dtype dtype)
{
    return FORMULA("clip(a, b, c)", x, scalar_like(x, dtype_lowest(dtype)),
                   scalar_like(x, dtype_highest(dtype)));
}

/* Converts to float8e8m0. A cast finds the nearest power of two, from which the other roundings are
 * one step at most. */
static node *to_power_of_two(lowering *op, node *x)
{
    static const char *const modes[] = {"up", "down", "nearest", NULL};
    static const char *const corrections[] = {"where(less(b, a), 2 * b, b)",
                                              "where(less(a, b), 0.5 * b, b)", "b"};
    node *size = emit_unary(SCALAR_ABS, emit_cast(x, WEFT_FLOAT64));
    node *held = held_to_range(size, WEFT_FLOAT8E8M0);
    if (!op_flag(op, "saturate", true))
        held = FORMULA("where(equal(a, b), a, c)", size, held, scalar_like(size, NAN));
    node *nearest = emit_cast(emit_cast(held, WEFT_FLOAT8E8M0), WEFT_FLOAT64);
    return emit_cast(FORMULA(corrections[op_choice(op, "round_mode", modes)], held, nearest),
                     WEFT_FLOAT8E8M0);
}

node *op_convert(lowering *op, node *x, weft_dtype dtype)
{
    if (x->dtype == dtype)
        return x;
    if (dtype == WEFT_STRING)
        return strings_from_numbers(op, x);
    if (x->dtype == WEFT_STRING)
        x = strings_to_numbers(op, x, dtype);
    x = emit_widen(x);
    if (dtype == WEFT_FLOAT8E8M0)
        return to_power_of_two(op, x);
    if (dtype_in(dtype, DTYPES_FLOAT8) && op_flag(op, "saturate", true))
        x = held_to_range(as_real(x), dtype);
    /* ONNX leaves a real that is out of range undefined, and its own examples give 0 here. */
    if (dtype_in(dtype, DTYPES_NARROW_INTEGER) && dtype_in(x->dtype, DTYPES_REAL)) {
        x = emit_cast(x, WEFT_INT32);
        x = FORMULA("where(equal(a, b), a, 0)", x, held_to_range(x, dtype));
    }
    return emit_cast(x, dtype);
}

static void lower_cast(lowering *op)
{
    op->outputs[0] = op_convert(op, op->inputs[0], op_type_attribute(op, "to", WEFT_UNDEFINED));
}

static void lower_cast_like(lowering *op)
{
    op->outputs[0] = op_convert(op, op->inputs[0], op->inputs[1]->dtype);
}

/* A BitCast goes by way of unsigned integers, because casts between those keep the low bits. */
static void lower_bit_cast(lowering *op)
{
    node *x = op->inputs[0];
    weft_dtype dtype = op_type_attribute(op, "to", WEFT_UNDEFINED);
    if (x->dtype == WEFT_STRING || dtype == WEFT_STRING ||
        dtype_bits(dtype) != dtype_bits(x->dtype))
        LOWER_FAIL(op, "expected two numeric types of one width, got %s and %s",
                   weft_dtype_name(x->dtype), weft_dtype_name(dtype));
    weft_dtype plain = dtype_bits(dtype) == 4 ? WEFT_UINT4 : dtype_unsigned(dtype);
    x = (dtype_in(x->dtype, DTYPES_FLOATING) ? emit_reinterpret : emit_cast)(x, plain);
    op->outputs[0] = (dtype_in(dtype, DTYPES_FLOATING) ? emit_reinterpret : emit_cast)(x, dtype);
}

const op_entry casts_ops[] = {
    {"Cast", NULL, 6, 0, 1, 1, 1, DTYPES_ANY, 0, 0, lower_cast,
     "Converts; a real becomes an integer toward zero, held to its range, with NaN as 0",
     .signature = "_ -> to", .attributes = "int saturate>=19 to; string round_mode>=24"},
    {"CastLike", NULL, 15, 0, 2, 2, 1, DTYPES_ANY, 0, 0, lower_cast_like,
     "Converts to the type of another tensor", .signature = "_ T -> T",
     .attributes = "int saturate>=19; string round_mode>=24"},
    {"BitCast", NULL, 26, 0, 1, 1, 1, DTYPES_ANY, 0, OP_PIECEWISE, lower_bit_cast,
     "The same bits as another type of the same width", .signature = "_ -> to",
     .attributes = "int to"},
    {0},
};
