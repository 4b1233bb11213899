/* Ops that compute each element alone: arithmetic, functions, activations and comparisons. */
#include <float.h>
#include <math.h>

#include "graph/ops/strings.h"

static void lower_unary(lowering *op)
{
    op->outputs[0] = emit_unary(op->entry->variant, op->inputs[0]);
}

static void lower_formula(lowering *op)
{
    op->outputs[0] = FORMULA(op->entry->formula, op->inputs[0]);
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
    op->outputs[0] = emit_binary(op->entry->variant, op->inputs[0], second_operand(op));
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
    op->outputs[0] = emit_binary(op->entry->variant, second_operand(op), op->inputs[0]);
}

static void lower_mod(lowering *op)
{
    scalar_id function = op_flag(op, "fmod", false) ? SCALAR_FMOD : SCALAR_MOD;
    op->outputs[0] = emit_binary(function, op->inputs[0], op->inputs[1]);
}

/* Returns a type to compute the power in, which keeps the exponent's fraction, sign and parity. */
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
        result = emit_binary(op->entry->variant, result, op_required(op, index));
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
    /* An infinity that is not to be detected is replaced by NaN, which nothing equals. */
    node *negative = scalar_like(x, op_flag(op, "detect_negative", true) ? -INFINITY : NAN);
    node *positive = scalar_like(x, op_flag(op, "detect_positive", true) ? INFINITY : NAN);
    op->outputs[0] = FORMULA("or(equal(a, b), equal(a, c))", x, negative, positive);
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

/* A shift multiplies or divides by a power of two. That power is 0 if the count is negative or past
 * the type's width, and then so is the result. A negative value is shifted right as its complement
 * is. */
static void lower_shift(lowering *op)
{
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    node *x = op->inputs[0];
    op_require(op, "direction");
    expect_dtype(op, "Y", op->inputs[1], x->dtype);
    const char *right =
        dtype_in(x->dtype, DTYPES_SIGNED) ? "where(less(a, 0), -1 - (-1 - a) / b, a / b)" : "a / b";
    op->outputs[0] = FORMULA(op_choice(op, "direction", directions) ? right : "a * b", x,
                             FORMULA("pow(2, a)", op->inputs[1]));
}

static void lower_apply_cotangent(lowering *op)
{
    node *value = op->inputs[0], *cotangent = op->inputs[1];
    expect_dtype(op, "the cotangent", cotangent, value->dtype);
    if (!shape_equal(&cotangent->shape, &value->shape))
        LOWER_FAIL(op, "the cotangent has shape %s, and the value %s",
                   shape_text(&cotangent->shape).text, shape_text(&value->shape).text);
    op->outputs[0] = emit_binary(SCALAR_MUL, value, cotangent);
}

/* clang-format off */
#define UNARY(name, domain, since, types, flags, ID, description) \
    {name, domain, since, 0, 1, 1, 1, DTYPES_##types, 0, flags, lower_unary, description, \
     SCALAR_##ID}
#define FUNCTION(name, since, ID, description) UNARY(name, NULL, since, REAL, 0, ID, description)
#define BINARY(name, since, types, flags, lower, ID, description, ...) \
    {name, NULL, since, 0, 2, 2, 1, DTYPES_##types, 0, OP_BROADCASTS | (flags), lower, \
     description, SCALAR_##ID, __VA_ARGS__}
#define OLD_BROADCAST .attributes = "int axis<7 broadcast<7"
#define PREDICATE(name, since, types, lower, ID, description, ...) \
    BINARY(name, since, types, OP_PIECEWISE, lower, ID, description, .signature = "T -> bool", \
           __VA_ARGS__)
#define BITWISE(name, ID, description) \
    BINARY(name, 18, INTEGER, OP_PIECEWISE, lower_binary, ID, description, .attributes = NULL)
#define MANY(name, types, lower, ID, description) \
    {name, NULL, 6, 0, 1, VARIADIC, 1, DTYPES_##types, 0, OP_BROADCASTS, lower, description, \
     SCALAR_##ID}
/* clang-format on */

const op_entry elementwise_ops[] = {
    BINARY("Add", 6, NUMBER, 0, lower_binary, ADD, "Sum", OLD_BROADCAST),
    BINARY("Sub", 6, NUMBER, 0, lower_binary, SUB, "Difference", OLD_BROADCAST),
    BINARY("Mul", 6, NUMBER, 0, lower_binary, MUL, "Product", OLD_BROADCAST),
    BINARY("Div", 6, NUMBER, 0, lower_binary, DIV,
           "Quotient; for integers it is cut toward zero, and x / 0 is 0", OLD_BROADCAST),
    BINARY("Mod", 10, NUMBER, 0, lower_mod, MOD, "Remainder; for integers x mod 0 is 0",
           .attributes = "int fmod"),
    BINARY("Pow", 1, NUMBER, 0, lower_pow, POW, "Power, of the base's type",
           .signature = "T _ -> T", OLD_BROADCAST),
    {"FloorDiv", DOMAIN_WEFT, 1, 0, 2, 2, 1, DTYPES_NUMBER, 0, OP_BROADCASTS | OP_PIECEWISE,
     lower_binary, "Quotient rounded down; for integers x / 0 is 0", SCALAR_FLOOR_DIV},
    {"ApplyCotangent", DOMAIN_WEFT, 1, 0, 2, 2, 1, DTYPES_REAL, 0, 0, lower_apply_cotangent,
     "A value times its cotangent, which has the same shape"},
    MANY("Sum", NUMBER, lower_variadic, ADD, "Sum of any number of tensors"),
    MANY("Mean", REAL, lower_mean, ADD, "Mean of any number of tensors"),
    MANY("Min", NUMBER, lower_variadic, MIN, "Least of any number of tensors; NaN wins"),
    MANY("Max", NUMBER, lower_variadic, MAX, "Greatest of any number of tensors; NaN wins"),
    {"Clip", NULL, 6, 0, 1, 3, 1, DTYPES_NUMBER, 0, 0, lower_clip, "Holds values between bounds",
     .attributes = "float max<11 min<11"},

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
    FUNCTION("Expm1", 29, EXPM1, "exp(x) - 1, accurate near 0"),
    FUNCTION("Log1p", 29, LOG1P, "log(1 + x), accurate near 0"),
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
     "x, scaled by alpha where it is negative", .attributes = "float alpha"},
    {"HardSigmoid", NULL, 6, 0, 1, 1, 1, DTYPES_REAL, 0, 0, lower_hard_sigmoid,
     "alpha x + beta, held between 0 and 1", .attributes = "float alpha beta"},
    FUNCTION("HardSwish", 14, HARD_SWISH, "x times its hard sigmoid"),

    PREDICATE("Equal", 1, ANY, lower_equal, EQUAL, "a = b", OLD_BROADCAST),
    PREDICATE("Less", 1, NUMBER, lower_binary, LESS, "a < b", OLD_BROADCAST),
    PREDICATE("LessOrEqual", 12, NUMBER, lower_binary, LESS_EQUAL, "a <= b", .attributes = NULL),
    PREDICATE("Greater", 1, NUMBER, lower_swapped, LESS, "a > b", OLD_BROADCAST),
    PREDICATE("GreaterOrEqual", 12, NUMBER, lower_swapped, LESS_EQUAL, "a >= b",
              .attributes = NULL),
    {"IsNaN", NULL, 9, 0, 1, 1, 1, DTYPES_REAL, 0, OP_PIECEWISE, lower_formula, "Whether x is NaN",
     .formula = "not_equal(a, a)", .signature = "_ -> bool"},
    {"IsInf", NULL, 10, 0, 1, 1, 1, DTYPES_REAL, 0, OP_PIECEWISE, lower_is_inf,
     "Whether x is infinite", .signature = "_ -> bool",
     .attributes = "int detect_negative detect_positive"},
    PREDICATE("And", 1, BOOL, lower_binary, AND, "Logical and", OLD_BROADCAST),
    PREDICATE("Or", 1, BOOL, lower_binary, OR, "Logical or", OLD_BROADCAST),
    PREDICATE("Xor", 1, BOOL, lower_binary, XOR, "Logical exclusive or", OLD_BROADCAST),
    {"Not", NULL, 1, 0, 1, 1, 1, DTYPES_BOOL, 0, OP_PIECEWISE, lower_complement, "Logical negation",
     .signature = "_ -> bool"},
    {"Where", NULL, 9, 0, 3, 3, 1, DTYPES_BOOL, 0, OP_BROADCASTS, lower_where,
     "Chooses between two tensors of any one type, by a condition", .signature = "_ T -> T"},

    BITWISE("BitwiseAnd", AND, "And, bit by bit"),
    BITWISE("BitwiseOr", OR, "Or, bit by bit"),
    BITWISE("BitwiseXor", XOR, "Exclusive or, bit by bit"),
    {"BitwiseNot", NULL, 18, 0, 1, 1, 1, DTYPES_INTEGER, 0, OP_PIECEWISE, lower_complement,
     "Flips every bit"},
    {"BitShift", NULL, 11, 0, 2, 2, 1, DTYPES_INTEGER, 0, OP_BROADCASTS | OP_PIECEWISE, lower_shift,
     "Moves the bits left, or right with copies of the sign", .attributes = "string direction"},
    {0},
};
