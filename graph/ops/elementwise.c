/* Ops that compute each element alone: arithmetic, functions, activations and comparisons. */
#include <float.h>
#include <math.h>

#include "graph/ops/strings.h"

static void lower_unary(lowering *op)
{
    op->outputs[0] = emit_unary(op->row->variant, op->inputs[0]);
}

static void lower_formula(lowering *op)
{
    op->outputs[0] = FORMULA(op->row->formula, op->inputs[0]);
}

/* Before opset 7, `axis` could align the second operand with any run of the first one's axes. */
static node *second_operand(lowering *op)
{
    node *a = op->inputs[0], *b = op->inputs[1];
    if (op->opset >= 7 || !op_flag(op, "broadcast", false))
        return b;
    int spare = a->shape.rank - b->shape.rank;
    if (spare > 0) {
        int64_t axis = op_int(op, "axis", spare);
        axis = axis < 0 ? op_axis(op, axis, a->shape.rank) : axis;
        expect_range(op, "axis", axis, 0, spare);
        b = extend_rank(b, a->shape.rank - (int)axis);
    }
    expect_broadcast(op, "B", b, &a->shape);
    return b;
}

static void lower_binary(lowering *op)
{
    op->outputs[0] = emit_binary(op->row->variant, op->inputs[0], second_operand(op));
}

static void lower_equal(lowering *op)
{
    if (op->inputs[0]->dtype == WEFT_STRING)
        op->outputs[0] = strings_equal(op, op->inputs[0], op->inputs[1]);
    else
        lower_binary(op);
}

static void lower_swapped(lowering *op)
{
    expect_dtype(op, "B", op->inputs[1], op->inputs[0]->dtype);
    op->outputs[0] = emit_binary(op->row->variant, second_operand(op), op->inputs[0]);
}

static void lower_mod(lowering *op)
{
    scalar_id function = op_flag(op, "fmod", false) ? SCALAR_FMOD : SCALAR_MOD;
    op->outputs[0] = emit_binary(function, op->inputs[0], op->inputs[1]);
}

/* A type that keeps the exponent's fraction, sign and parity. */
static weft_dtype power_dtype(const node *base, const node *exponent)
{
    if (base->dtype == exponent->dtype)
        return base->dtype;
    if (dtype_in(base->dtype, DTYPES_INTEGER) && dtype_in(exponent->dtype, DTYPES_INTEGER))
        return dtype_in(exponent->dtype, DTYPES_UNSIGNED) ? WEFT_UINT64 : WEFT_INT64;
    double value = 0;
    if (base->dtype == WEFT_FLOAT32 && node_is_uniform(exponent, &value) && (float)value == value)
        return WEFT_FLOAT32;
    return WEFT_FLOAT64;
}

static void lower_pow(lowering *op)
{
    node *base = op->inputs[0], *exponent = second_operand(op);
    if (exponent->dtype == WEFT_BOOL)
        LOWER_FAIL(op, "the exponent has the wrong type: expected a number, got bool");
    weft_dtype dtype = power_dtype(base, exponent);
    node *power = emit_binary(SCALAR_POW, emit_cast(base, dtype), emit_cast(exponent, dtype));
    op->outputs[0] = emit_cast(power, base->dtype);
}

static void lower_variadic(lowering *op)
{
    node *result = op->inputs[0];
    for (size_t index = 1; index < op->input_count; index++)
        result = emit_binary(op->row->variant, result, op_required(op, index));
    op->outputs[0] = result;
}

static void lower_mean(lowering *op)
{
    lower_variadic(op);
    node *sum = op->outputs[0];
    op->outputs[0] = emit_binary(SCALAR_DIV, sum, scalar_like(sum, (double)op->input_count));
}

/* An absent bound is the type's largest finite value, so it does clip an infinity. */
static node *clip_bound(lowering *op, const char *name, size_t index, double sign)
{
    node *x = op->inputs[0];
    if (!op_has_moved(op, name, index, 11))
        return scalar_like(x, op_real(op, name, sign * FLT_MAX));
    node *bound = op_scalar(op, index, name);
    return bound ? bound : scalar_like(x, sign * (x->dtype == WEFT_FLOAT32 ? FLT_MAX : DBL_MAX));
}

static void lower_clip(lowering *op)
{
    node *low = clip_bound(op, "min", 1, -1), *high = clip_bound(op, "max", 2, 1);
    op->outputs[0] = emit_map(SCALAR_CLIP, (node *const[]){op->inputs[0], low, high});
}

static void lower_erf(lowering *op)
{
    node *x = op->inputs[0];
    op->outputs[0] = emit_cast(emit_unary(SCALAR_ERF, as_real(x)), x->dtype);
}

static void lower_gelu(lowering *op)
{
    static const char *const forms[] = {"none", "tanh", NULL};
    static const char *const formulas[] = {
        "0.5 * a * (1 + erf(a * 0.7071067811865476))",
        "0.5 * a * (1 + tanh(0.7978845608028654 * (a + 0.044715 * (a * a * a))))"};
    op->outputs[0] = FORMULA(formulas[op_choice(op, "approximate", forms)], op->inputs[0]);
}

static void lower_hard_sigmoid(lowering *op)
{
    node *x = op->inputs[0];
    node *alpha = scalar_like(x, op_real(op, "alpha", 0.2));
    node *beta = scalar_like(x, op_real(op, "beta", 0.5));
    op->outputs[0] = FORMULA("clip(a * b + c, 0, 1)", x, alpha, beta);
}

static void lower_leaky_relu(lowering *op)
{
    node *x = op->inputs[0];
    node *slope = scalar_like(x, op_real(op, "alpha", 0.01));
    op->outputs[0] = FORMULA("where(less_equal(a, 0), a * b, a)", x, slope);
}

static void lower_is_inf(lowering *op)
{
    node *x = op->inputs[0];
    /* Nothing equals NaN. */
    node *negative = scalar_like(x, op_flag(op, "detect_negative", true) ? -INFINITY : NAN);
    node *positive = scalar_like(x, op_flag(op, "detect_positive", true) ? INFINITY : NAN);
    op->outputs[0] = FORMULA("or(equal(a, b), equal(a, c))", x, negative, positive);
}

static void lower_not(lowering *op)
{
    op->outputs[0] = emit_binary(SCALAR_XOR, op->inputs[0], scalar_like(op->inputs[0], 1));
}

static void lower_where(lowering *op)
{
    op->outputs[0] = emit_where(op->inputs[0], op->inputs[1], op->inputs[2]);
}

static void lower_complement(lowering *op)
{
    node *x = op->inputs[0];
    op->outputs[0] = emit_binary(SCALAR_XOR, x, emit_integer(op->graph, x->dtype, -1));
}

/* A power of two past the type's width wraps to 0, so both directions then give 0. */
static void lower_shift(lowering *op)
{
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    op_require(op, "direction");
    expect_dtype(op, "Y", op->inputs[1], op->inputs[0]->dtype);
    scalar_id function = op_choice(op, "direction", directions) ? SCALAR_DIV : SCALAR_MUL;
    op->outputs[0] = emit_binary(function, op->inputs[0], FORMULA("pow(2, a)", op->inputs[1]));
}

/* clang-format off */
#define UNARY(name, domain, since, types, flags, ID, description) \
    {name, domain, since, 0, 1, 1, 1, DTYPES_##types, 0, flags, lower_unary, description, \
     SCALAR_##ID}
#define FUNCTION(name, since, ID, description) UNARY(name, NULL, since, REAL, 0, ID, description)
#define BINARY(name, since, types, flags, lower, ID, description) \
    {name, NULL, since, 0, 2, 2, 1, DTYPES_##types, 0, OP_BROADCASTS | (flags), lower, \
     description, SCALAR_##ID}
#define MANY(name, types, lower, ID, description) \
    {name, NULL, 6, 0, 1, VARIADIC, 1, DTYPES_##types, 0, OP_BROADCASTS, lower, description, \
     SCALAR_##ID}
/* clang-format on */

const op_row elementwise_ops[] = {
    BINARY("Add", 6, NUMBER, 0, lower_binary, ADD, "Sum"),
    BINARY("Sub", 6, NUMBER, 0, lower_binary, SUB, "Difference"),
    BINARY("Mul", 6, NUMBER, 0, lower_binary, MUL, "Product"),
    BINARY("Div", 6, NUMBER, 0, lower_binary, DIV,
           "Quotient; for integers it is cut toward zero, and x / 0 is 0"),
    BINARY("Mod", 10, NUMBER, 0, lower_mod, MOD, "Remainder; for integers x mod 0 is 0"),
    BINARY("Pow", 1, NUMBER, 0, lower_pow, POW, "Power, of the base's type"),
    {"FloorDiv", DOMAIN_WEFT, 1, 0, 2, 2, 1, DTYPES_NUMBER, 0, OP_BROADCASTS | OP_PIECEWISE,
     lower_binary, "Quotient rounded down; for integers x / 0 is 0", SCALAR_FLOOR_DIV},
    MANY("Sum", NUMBER, lower_variadic, ADD, "Sum of any number of tensors"),
    MANY("Mean", REAL, lower_mean, ADD, "Mean of any number of tensors"),
    MANY("Min", NUMBER, lower_variadic, MIN, "Least of any number of tensors; NaN wins"),
    MANY("Max", NUMBER, lower_variadic, MAX, "Greatest of any number of tensors; NaN wins"),
    {"Clip", NULL, 6, 0, 1, 3, 1, DTYPES_NUMBER, 0, 0, lower_clip, "Holds values between bounds"},

    UNARY("Neg", NULL, 6, NUMBER, 0, NEG, "Negation"),
    UNARY("Abs", NULL, 6, NUMBER, 0, ABS, "Absolute value"),
    UNARY("Sign", NULL, 9, NUMBER, OP_PIECEWISE, SIGN, "-1, 0 or 1"),
    UNARY("Floor", NULL, 6, REAL, OP_PIECEWISE, FLOOR, "Rounds down"),
    UNARY("Ceil", NULL, 6, REAL, OP_PIECEWISE, CEIL, "Rounds up"),
    UNARY("Round", NULL, 11, REAL, OP_PIECEWISE, ROUND, "Rounds, with halves to even"),
    UNARY("RoundAway", DOMAIN_WEFT, 1, REAL, OP_PIECEWISE, ROUND_AWAY,
          "Rounds, with halves away from zero"),
    {"Reciprocal", NULL, 6, 0, 1, 1, 1, DTYPES_REAL, 0, 0, lower_formula, "1 / x",
     .formula = "1 / a"},

    FUNCTION("Sqrt", 6, SQRT, "Square root"),
    FUNCTION("Exp", 6, EXP, "Exponential"),
    FUNCTION("Log", 6, LOG, "Natural logarithm"),
    FUNCTION("Sin", 7, SIN, "Sine"),
    FUNCTION("Cos", 7, COS, "Cosine"),
    FUNCTION("Tan", 7, TAN, "Tangent"),
    FUNCTION("Asin", 7, ASIN, "Inverse sine"),
    FUNCTION("Acos", 7, ACOS, "Inverse cosine"),
    FUNCTION("Atan", 7, ATAN, "Inverse tangent"),
    FUNCTION("Sinh", 9, SINH, "Hyperbolic sine"),
    FUNCTION("Cosh", 9, COSH, "Hyperbolic cosine"),
    FUNCTION("Tanh", 6, TANH, "Hyperbolic tangent"),
    FUNCTION("Asinh", 9, ASINH, "Inverse hyperbolic sine"),
    FUNCTION("Acosh", 9, ACOSH, "Inverse hyperbolic cosine"),
    FUNCTION("Atanh", 9, ATANH, "Inverse hyperbolic tangent"),
    {"Erf", NULL, 9, 0, 1, 1, 1, DTYPES_NUMBER, 0, 0, lower_erf, "Error function"},
    UNARY("Erfc", DOMAIN_WEFT, 1, REAL, 0, ERFC, "1 - erf(x), accurate for large x"),
    UNARY("Expm1", DOMAIN_WEFT, 1, REAL, 0, EXPM1, "exp(x) - 1, accurate near 0"),
    UNARY("Log1p", DOMAIN_WEFT, 1, REAL, 0, LOG1P, "log(1 + x), accurate near 0"),
    UNARY("Rsqrt", DOMAIN_WEFT, 1, REAL, 0, RSQRT, "1 / sqrt(x)"),

    UNARY("Relu", NULL, 6, NUMBER, 0, RELU, "max(x, 0)"),
    FUNCTION("Sigmoid", 6, SIGMOID, "Logistic function"),
    FUNCTION("Softplus", 1, SOFTPLUS, "log(1 + exp(x)), without overflow"),
    {"LeakyRelu", NULL, 6, 0, 1, 1, 1, DTYPES_REAL, 0, 0, lower_leaky_relu,
     "x, scaled by alpha where it is negative"},
    {"Gelu", NULL, 20, 0, 1, 1, 1, DTYPES_REAL, 0, 0, lower_gelu,
     "x times its normal probability, exact or by tanh"},
    {"HardSigmoid", NULL, 6, 0, 1, 1, 1, DTYPES_REAL, 0, 0, lower_hard_sigmoid,
     "alpha x + beta, held between 0 and 1"},
    {"HardSwish", NULL, 14, 0, 1, 1, 1, DTYPES_REAL, 0, 0, lower_formula,
     "x times its hard sigmoid", .formula = "hard_swish(a)"},

    BINARY("Equal", 1, ANY, OP_PIECEWISE, lower_equal, EQUAL, "a = b"),
    BINARY("Less", 1, NUMBER, OP_PIECEWISE, lower_binary, LESS, "a < b"),
    BINARY("LessOrEqual", 12, NUMBER, OP_PIECEWISE, lower_binary, LESS_EQUAL, "a <= b"),
    BINARY("Greater", 1, NUMBER, OP_PIECEWISE, lower_swapped, LESS, "a > b"),
    BINARY("GreaterOrEqual", 12, NUMBER, OP_PIECEWISE, lower_swapped, LESS_EQUAL, "a >= b"),
    {"IsNaN", NULL, 9, 0, 1, 1, 1, DTYPES_REAL, 0, OP_PIECEWISE, lower_formula, "Whether x is NaN",
     .formula = "not_equal(a, a)"},
    {"IsInf", NULL, 10, 0, 1, 1, 1, DTYPES_REAL, 0, OP_PIECEWISE, lower_is_inf,
     "Whether x is infinite"},
    BINARY("And", 1, BOOL, OP_PIECEWISE, lower_binary, AND, "Logical and"),
    BINARY("Or", 1, BOOL, OP_PIECEWISE, lower_binary, OR, "Logical or"),
    BINARY("Xor", 1, BOOL, OP_PIECEWISE, lower_binary, XOR, "Logical exclusive or"),
    {"Not", NULL, 1, 0, 1, 1, 1, DTYPES_BOOL, 0, OP_PIECEWISE, lower_not, "Logical negation"},
    {"Where", NULL, 9, 0, 3, 3, 1, DTYPES_BOOL, 0, OP_BROADCASTS, lower_where,
     "Chooses between two tensors of any one type, by a condition"},

    BINARY("BitwiseAnd", 18, INTEGER, OP_PIECEWISE, lower_binary, AND, "And, bit by bit"),
    BINARY("BitwiseOr", 18, INTEGER, OP_PIECEWISE, lower_binary, OR, "Or, bit by bit"),
    BINARY("BitwiseXor", 18, INTEGER, OP_PIECEWISE, lower_binary, XOR, "Exclusive or, bit by bit"),
    {"BitwiseNot", NULL, 18, 0, 1, 1, 1, DTYPES_INTEGER, 0, OP_PIECEWISE, lower_complement,
     "Flips every bit"},
    {"BitShift", NULL, 11, 0, 2, 2, 1, DTYPES_UNSIGNED, 0, OP_BROADCASTS | OP_PIECEWISE,
     lower_shift, "Moves the bits left or right; by the type's width or more, gives 0"},
    {0},
};
