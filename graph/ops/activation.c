/* The activations that are formulas rather than scalar functions. */
#include "graph/ops/support.h"

static node *parameter(lowering *op, const char *name, double fallback)
{
    return scalar_like(op->inputs[0], op_real(op, name, fallback));
}

/* Applies the entry's formula to x and alpha. */
static void lower_activation(lowering *op)
{
    op->outputs[0] = FORMULA(op->entry->formula, op->inputs[0], parameter(op, "alpha", 1));
}

static void lower_gelu(lowering *op)
{
    static const char *const forms[] = {"none", "tanh", NULL};
    static const char *const formulas[] = {
        "0.5 * a * (1 + erf(a * 0.7071067811865476))",
        "0.5 * a * (1 + tanh(0.7978845608028654 * (a + 0.044715 * (a * a * a))))"};
    op->outputs[0] = FORMULA(formulas[op_choice(op, "approximate", forms)], op->inputs[0]);
}

/* Applies the entry's formula, or else GELU, to the first input, and multiplies by the second. */
static void lower_gated(lowering *op)
{
    node *value = op_operand(op, 1, "B", &op->inputs[0]->shape);
    (op->entry->formula ? lower_activation : lower_gelu)(op);
    op->outputs[0] = emit_binary(SCALAR_MUL, op->outputs[0], value);
}

static void lower_selu(lowering *op)
{
    op->outputs[0] = FORMULA("c * where(less_equal(a, 0), b * expm1(a), a)", op->inputs[0],
                             parameter(op, "alpha", 1.6732632423543772),
                             parameter(op, "gamma", 1.0507009873554805));
}

static void lower_shrink(lowering *op)
{
    node *x = as_real(op->inputs[0]);
    node *y =
        FORMULA("where(less(a, -b), a + c, where(less(b, a), a - c, 0))", x,
                scalar_like(x, op_real(op, "lambd", 0.5)), scalar_like(x, op_real(op, "bias", 0)));
    op->outputs[0] = emit_cast(y, op->inputs[0]->dtype);
}

static void lower_parametric_relu(lowering *op)
{
    node *x = op->inputs[0], *slope = op->inputs[1];
    /* Before opset 7 a vector had one slope for each channel. */
    if (op->opset < 7 && slope->shape.rank == 1)
        slope = extend_rank(slope, x->shape.rank - 1);
    expect_dtype(op, "slope", slope, x->dtype);
    expect_broadcast(op, "slope", slope, &x->shape);
    op->outputs[0] = FORMULA("where(less_equal(a, 0), a * b, a)", x, slope);
}

/* clang-format off */
#define ACTIVATION(name, since, takes, text, description) \
    {name, NULL, since, 0, 1, 1, 1, DTYPES_REAL, 0, 0, lower_activation, description, \
     .formula = (text), .attributes = (takes)}
/* clang-format on */

const op_entry activation_ops[] = {
    ACTIVATION("Elu", 6, "float alpha", "where(less(a, 0), b * expm1(a), a)",
               "x, or alpha (exp(x) - 1) where it is negative"),
    ACTIVATION("Celu", 12, "float alpha", "where(less(a, 0), b * expm1(a / b), a)",
               "x, or alpha (exp(x / alpha) - 1) where it is negative"),
    ACTIVATION("ThresholdedRelu", 10, "float alpha", "where(less(b, a), a, 0)",
               "x above alpha, and otherwise 0"),
    ACTIVATION("Softsign", 1, NULL, "a / (1 + abs(a))", "x / (1 + abs(x))"),
    ACTIVATION("Mish", 18, NULL, "a * tanh(softplus(a))", "x tanh(softplus(x))"),
    ACTIVATION("Swish", 24, "float alpha", "a * sigmoid(b * a)", "x sigmoid(alpha x)"),
    {"SwiGLU", NULL, 28, 0, 2, 2, 1, DTYPES_REAL, 0, 0, lower_gated, "Swish(A) B",
     .formula = "a * sigmoid(b * a)", .attributes = "float alpha"},
    {"Gelu", NULL, 20, 0, 1, 1, 1, DTYPES_REAL, 0, 0, lower_gelu,
     "x times its normal probability, exact or by tanh", .attributes = "string approximate"},
    {"GeGLU", NULL, 29, 0, 2, 2, 1, DTYPES_REAL, 0, 0, lower_gated, "Gelu(A) B",
     .attributes = "string approximate"},
    {"Selu", NULL, 6, 0, 1, 1, 1, DTYPES_REAL, 0, 0, lower_selu, "Elu, scaled by gamma",
     .attributes = "float alpha gamma"},
    {"Shrink", NULL, 9, 0, 1, 1, 1, DTYPES_NUMBER, 0, 0, lower_shrink,
     "0 within lambd of zero, and otherwise x moved toward zero by a bias",
     .attributes = "float bias lambd"},
    {"PRelu", NULL, 6, 0, 2, 2, 1, DTYPES_NUMBER, 0, 0, lower_parametric_relu,
     "x, scaled by a tensor of slopes where it is negative"},
    {0},
};
