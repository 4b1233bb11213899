/* Cases for the activations with parameters, and for the ops on bits. */
#include "tests/property/cases.h"

static number elu(number a, number alpha)
{
    return a < 0 ? alpha * (expl(a) - 1) : a;
}

static number celu(number a, number alpha)
{
    return larger(a, 0) + smaller(alpha * (expl(a / alpha) - 1), 0);
}

static number thresholded(number a, number alpha)
{
    return a > alpha ? a : 0;
}

static number swish(number a, number alpha)
{
    return a / (1 + expl(-alpha * a));
}

static number softsign(number a)
{
    return a / (1 + fabsl(a));
}

static number mish(number a)
{
    return a * tanhl(logl(1 + expl(a)));
}

static array *activation(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    number alpha = test->binary ? choose_float(t, "alpha", 1, 0.3, 2) : 0;
    array *y = result(t, x->dtype, x->shape);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = test->binary ? test->binary(x->at[i], alpha) : test->unary(x->at[i]);
    return y;
}

static array *swish_gated(trial *t, const op_case *test, array *x)
{
    array *y = activation(t, test, x);
    const array *value = pass(t, operand(t, x->dtype, x->shape, ORDINARY));
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] *= value->at[i];
    return y;
}

static array *selu(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    number alpha = choose_float(t, "alpha", 1.67326319217681884765625F, 0.3, 2);
    number gamma = choose_float(t, "gamma", 1.05070102214813232421875F, 0.3, 2);
    array *y = result(t, x->dtype, x->shape);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = gamma * elu(x->at[i], alpha);
    return y;
}

static array *shrink(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    number edge = choose_float(t, "lambd", 0.5F, 0.5, 1.5),
           bias = choose_float(t, "bias", 0, -1, 0.5);
    array *y = result(t, x->dtype, x->shape);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = x->at[i] < -edge ? x->at[i] + bias : x->at[i] > edge ? x->at[i] - bias : 0;
    return y;
}

static array *parametric_relu(trial *t, const op_case *test, array *x)
{
    bool by_channel = t->opset < 7 && x->shape.rank >= 2;
    weft_shape shape = by_channel ? *SHAPE(x->shape.dims[1]) : draw_narrower(t, &x->shape);
    apply(t, test->op, x);
    const array *slope = pass(t, fresh(t, x->dtype, shape, ORDINARY));
    array *y = result(t, x->dtype, x->shape);
    FOR_EACH(i, &y->shape)
    {
        number factor = by_channel ? slope->at[i.at[1]] : spread(slope, &i);
        y->at[i.flat] = x->at[i.flat] * (x->at[i.flat] < 0 ? factor : 1);
    }
    return y;
}

static number bits_and(number a, number b)
{
    return (number)((__int128)a & (__int128)b);
}

static number bits_or(number a, number b)
{
    return (number)((__int128)a | (__int128)b);
}

static number bits_xor(number a, number b)
{
    return (number)((__int128)a ^ (__int128)b);
}

static number bits_not(number a)
{
    return (number) ~(__int128)a;
}

static number shifted_left(number a, number b)
{
    return b < 0 || b >= 64 ? 0 : (number)((uint64_t)(__int128)a << (int)b);
}

static number shifted_right(number a, number b)
{
    return (number)((__int128)a >> (b < 0 || b > 64 ? 64 : (int)b));
}

static array *bitwise(trial *t, const op_case *test, array *x)
{
    return combine(t, test->op, test->binary, x,
                   fresh(t, x->dtype, draw_partner(t, &x->shape), EXTREME));
}

static array *shift(trial *t, const op_case *test, array *x)
{
    bool left = one_in(t, 2);
    array *counts =
        fresh(t, x->dtype, draw_partner(t, &x->shape), one_in(t, 2) ? SPREAD : ORDINARY);
    array *y = combine(t, test->op, left ? shifted_left : shifted_right, x, counts);
    set_word(t, "direction", left ? "LEFT" : "RIGHT");
    return y;
}

static const op_case cases[] = {
    {"Elu", activation, 6, DTYPES_REAL, EXTREME, KINKED, .binary = elu},
    {"Celu", activation, 12, DTYPES_REAL, EXTREME, KINKED, .binary = celu},
    {"ThresholdedRelu", activation, 10, DTYPES_REAL, EXTREME, KINKED, .binary = thresholded},
    {"Swish", activation, 24, DTYPES_REAL, ORDINARY, .binary = swish},
    {"SwiGLU", swish_gated, 28, DTYPES_REAL, ORDINARY, .binary = swish},
    {"Softsign", activation, 6, DTYPES_REAL, EXTREME, .unary = softsign},
    {"Mish", activation, 18, DTYPES_REAL, EXTREME, .unary = mish},
    {"Selu", selu, 6, DTYPES_REAL, EXTREME, KINKED},
    {"Shrink", shrink, 9, DTYPES_NUMBER, ORDINARY, KINKED},
    {"PRelu", parametric_relu, 6, DTYPES_NUMBER, ORDINARY, KINKED},
    {"BitwiseAnd", bitwise, 18, DTYPES_INTEGER, EXTREME, .binary = bits_and},
    {"BitwiseOr", bitwise, 18, DTYPES_INTEGER, EXTREME, .binary = bits_or},
    {"BitwiseXor", bitwise, 18, DTYPES_INTEGER, EXTREME, .binary = bits_xor},
    {"BitwiseNot", activation, 18, DTYPES_INTEGER, EXTREME, .unary = bits_not},
    {"BitShift", shift, 11, DTYPES_INTEGER, EXTREME},
};

REGISTER_CASES(cases)
