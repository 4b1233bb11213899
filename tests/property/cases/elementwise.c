/* Cases for the ops that work on each element by itself. */
#include "tests/property/cases.h"

static array *map(trial *t, weft_dtype dtype, number (*function)(number), const array *x)
{
    array *y = result(t, dtype, x->shape);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = function(x->at[i]);
    return y;
}

static array *zip(trial *t, weft_dtype dtype, number (*function)(number, number), const array *a,
                  const array *b)
{
    array *y = result(t, dtype, broadcast(a->shape, b->shape));
    FOR_EACH(i, &y->shape)
    y->at[i.flat] = function(spread(a, &i), spread(b, &i));
    return y;
}

array *combine(trial *t, const char *op, number (*function)(number, number), array *a, array *b)
{
    apply(t, op, a);
    return zip(t, a->dtype, function, a, pass(t, b));
}

static array *unary(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    return map(t, x->dtype, test->unary, x);
}

/* Passes a second operand, and returns it in a shape that lines up with x from the right. Before
 * opset 7 it broadcast on request alone, to a run of x's axes that could start anywhere. */
static array *pass_second(trial *t, const array *x, weft_dtype dtype, domain domain)
{
    if (t->opset >= 7)
        return pass(t, operand(t, dtype, draw_partner(t, &x->shape), domain));
    if (x->shape.rank == 0 || !choose_flag(t, "broadcast", false))
        return pass(t, operand(t, dtype, x->shape, domain));
    int begin = draw_index(t, x->shape.rank), end = (int)draw(t, begin + 1, x->shape.rank);
    if (end < x->shape.rank || one_in(t, 2))
        set_int(t, "axis", begin);
    array *b = pass(t, operand(t, dtype, joined(*SCALAR_SHAPE, &x->shape, begin, end), domain));
    weft_shape aligned = b->shape;
    for (; end < x->shape.rank; end++)
        aligned = with_axis(aligned, aligned.rank, 1);
    return copy_elements(blank(t, dtype, aligned), b);
}

static array *binary(trial *t, const op_case *test, array *x)
{
    if (t->opset >= 7 && test->domain == test->second_domain && one_in(t, 2)) {
        array *first = operand(t, x->dtype, draw_partner(t, &x->shape), test->domain);
        return combine(t, test->op, test->binary, first, x);
    }
    apply(t, test->op, x);
    return zip(t, x->dtype, test->binary, x, pass_second(t, x, x->dtype, test->second_domain));
}

static array *comparison(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    return zip(t, WEFT_BOOL, test->binary, x, pass_second(t, x, x->dtype, test->domain));
}

static array *variadic(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    const group *inputs = &t->body->last->inputs;
    weft_shape shape = x->shape;
    for (int64_t more = draw(t, 0, 3); more > 0; more--) {
        weft_shape next = t->opset >= 8 ? draw_partner(t, &shape) : shape;
        shape = broadcast(shape, pass(t, operand(t, x->dtype, next, test->domain))->shape);
    }
    array *y = result(t, x->dtype, shape);
    FOR_EACH(i, &shape)
    {
        y->at[i.flat] = spread(x, &i);
        for (int k = 1; k < inputs->count; k++)
            y->at[i.flat] = test->binary(y->at[i.flat], spread(inputs->items[k], &i));
    }
    return y;
}

static array *mean(trial *t, const op_case *test, array *x)
{
    array *y = variadic(t, test, x);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] /= t->body->last->inputs.count;
    return y;
}

/* clang-format off */
#define UNARY(name, expression)  static number name(number a) { return expression; }
#define BINARY(name, expression) static number name(number a, number b) { return expression; }

UNARY(negative, -a)
UNARY(sign, isnan(a) ? a : (a > 0) - (a < 0))
UNARY(reciprocal, 1 / a)
UNARY(inverse_root, 1 / sqrtl(a))
UNARY(relu, larger(a, 0))
UNARY(sigmoid, 1 / (1 + expl(-a)))
UNARY(softplus, log1pl(expl(a)))
UNARY(hard_swish, a * smaller(larger(a / 6 + 0.5L, 0), 1))
UNARY(gelu_exact, a * erfcl(-a / sqrtl(2)) / 2)
UNARY(gelu_tanh, a * (1 + tanhl(sqrtl(2 / M_PIl) * (a + 0.044715L * a * a * a))) / 2)
UNARY(is_zero, a == 0)
UNARY(is_nan, isnan(a) != 0)
BINARY(minus, a - b)
BINARY(over, a / b)
BINARY(floored_quotient, floorl(a / b))
BINARY(floored_remainder, a - floorl(a / b) * b)
BINARY(equal, a == b)
BINARY(unequal, a != b)
BINARY(less, a < b)
BINARY(greater, a > b)
BINARY(at_most, a <= b)
BINARY(at_least, a >= b)
/* clang-format on */

static array *mod(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    bool must_truncate = is_real(x->dtype) && t->opset < 28;
    if (must_truncate)
        set_int(t, "fmod", 1);
    bool truncated = must_truncate || choose_flag(t, "fmod", false);
    array *divisor = pass_second(t, x, x->dtype, NONZERO);
    return zip(t, x->dtype, truncated ? fmodl : floored_remainder, x, divisor);
}

/* Exporters' favourite exponents have fast paths, and the whole ones take negative bases. */
static array *power(trial *t, const op_case *test, array *x)
{
    static const double favourites[] = {0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 1.5};
    weft_dtype dtype = t->opset >= 12 && one_in(t, 3) ? draw_type(t, test->types) : x->dtype;
    bool whole = !is_real(x->dtype) || !is_real(dtype);
    double favourite = favourites[draw_index(t, whole ? 5 : (int)COUNT_OF(favourites))];
    if (t->opset >= 7 && (whole || one_in(t, 2))) {
        array *base = favourite == rint(favourite) ? fresh(t, x->dtype, x->shape, NONZERO) : x;
        return combine(t, test->op, powl, base, literal_scalar(t, dtype, favourite));
    }
    apply(t, test->op, x);
    return zip(t, x->dtype, powl, x, pass_second(t, x, dtype, ORDINARY));
}

static array *gelu(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    bool approximate = choose_word(t, "approximate", WEFT_NAMES("none", "tanh"), 2);
    return map(t, x->dtype, approximate ? gelu_tanh : gelu_exact, x);
}

static array *gelu_gated(trial *t, const op_case *test, array *x)
{
    array *y = gelu(t, test, x);
    const array *value = pass(t, operand(t, x->dtype, x->shape, ORDINARY));
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] *= value->at[i];
    return y;
}

static array *same_shapes(trial *t, const op_case *test, array *x)
{
    return combine(t, test->op, test->binary, x, operand(t, x->dtype, x->shape, test->domain));
}

static array *leaky_relu(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    number alpha = choose_float(t, "alpha", 0.01F, -1.5, 1.5);
    array *y = result(t, x->dtype, x->shape);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = x->at[i] < 0 ? alpha * x->at[i] : x->at[i];
    return y;
}

static array *hard_sigmoid(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    number alpha = choose_float(t, "alpha", 0.2F, -1, 1);
    number beta = choose_float(t, "beta", 0.5F, 0.1, 0.9);
    array *y = result(t, x->dtype, x->shape);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = smaller(larger(alpha * x->at[i] + beta, 0), 1);
    return y;
}

static number clip_bound(trial *t, const char *name, weft_dtype dtype, number absent)
{
    if (one_in(t, 4)) {
        if (t->opset >= 11)
            pass(t, NULL);
        return absent;
    }
    if (t->opset >= 11)
        return pass(t, fresh(t, dtype, *SCALAR_SHAPE, ORDINARY))->at[0];
    float bound = draw_float(t, -2, 2);
    set_float(t, name, bound);
    return bound;
}

/* The bounds are drawn apart: where they cross, the specification lets the upper one win. */
static array *clip(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    number low = clip_bound(t, "min", x->dtype, -INFINITY);
    number high = clip_bound(t, "max", x->dtype, INFINITY);
    array *y = result(t, x->dtype, x->shape);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = smaller(larger(x->at[i], low), high);
    return y;
}

static array *where(trial *t, const op_case *test, array *x)
{
    array *other = operand(t, x->dtype, draw_partner(t, &x->shape), test->domain);
    weft_shape both = broadcast(x->shape, other->shape);
    array *condition = fresh(t, WEFT_BOOL, draw_partner(t, &both), ORDINARY);
    bool x_first = one_in(t, 2);
    apply(t, test->op, condition);
    const array *yes = pass(t, x_first ? x : other), *no = pass(t, x_first ? other : x);
    array *y = result(t, x->dtype, broadcast(both, condition->shape));
    FOR_EACH(i, &y->shape)
    y->at[i.flat] = spread(spread(condition, &i) != 0 ? yes : no, &i);
    return y;
}

static array *test_nan(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    return map(t, WEFT_BOOL, is_nan, x);
}

static array *test_infinite(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    bool below = choose_flag(t, "detect_negative", true);
    bool above = choose_flag(t, "detect_positive", true);
    array *y = result(t, WEFT_BOOL, x->shape);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = isinf(x->at[i]) && (x->at[i] < 0 ? below : above);
    return y;
}

static array *cast_to(trial *t, const char *op, array *x, bool by_example)
{
    weft_dtype dtype = draw_type(t, t->script.order > 0 ? DTYPES_REAL : DTYPES_ANY);
    /* A real that does not fit an integer type has no defined result. */
    if (is_real(x->dtype) && dtype_in(dtype, DTYPES_INTEGER))
        x = fresh(t, x->dtype, x->shape, lowest_of(dtype) < 0 ? SPREAD : POSITIVE);
    apply(t, op, x);
    if (by_example)
        pass(t, fresh(t, dtype, draw_shape(t, 0, 2, true), ORDINARY));
    else
        set_int(t, "to", dtype);
    return copy_elements(result(t, dtype, x->shape), x);
}

static array *cast(trial *t, const op_case *test, array *x)
{
    return cast_to(t, test->op, x, false);
}

static array *cast_like(trial *t, const op_case *test, array *x)
{
    return cast_to(t, test->op, x, true);
}

#define REAL DTYPES_REAL
#define NUMBER DTYPES_NUMBER
#define SIGNED (DTYPES_REAL | DTYPES_SIGNED)
#define POWERS (DTYPES_REAL | DTYPE_BIT(WEFT_INT32) | DTYPE_BIT(WEFT_INT64))

static const op_case cases[] = {
    {"Abs", unary, 6, NUMBER, EXTREME, CHAINS | KINKED, .unary = fabsl},
    {"Neg", unary, 6, SIGNED, EXTREME, CHAINS, .unary = negative},
    {"Sign", unary, 9, NUMBER, EXTREME, .unary = sign},
    {"Floor", unary, 6, REAL, EXTREME, .unary = floorl},
    {"Ceil", unary, 6, REAL, EXTREME, .unary = ceill},
    {"Round", unary, 11, REAL, EXTREME, .unary = rintl},
    {"ai.weft.RoundAway", unary, 6, REAL, EXTREME, .unary = roundl},
    {"Reciprocal", unary, 6, REAL, NONZERO, .unary = reciprocal},
    {"Sqrt", unary, 6, REAL, POSITIVE, .unary = sqrtl},
    {"ai.weft.Rsqrt", unary, 6, REAL, POSITIVE, .unary = inverse_root},
    {"Exp", unary, 6, REAL, EXTREME, .unary = expl},
    {"Expm1", unary, 29, REAL, EXTREME, .unary = expm1l},
    {"ai.weft.Expm1", unary, 6, REAL, EXTREME, .unary = expm1l},
    {"Log", unary, 6, REAL, POSITIVE, .unary = logl},
    {"Log1p", unary, 29, REAL, UNIT, .unary = log1pl},
    {"ai.weft.Log1p", unary, 6, REAL, UNIT, .unary = log1pl},
    {"Sin", unary, 7, REAL, EXTREME, CHAINS, .unary = sinl},
    {"Cos", unary, 7, REAL, EXTREME, CHAINS, .unary = cosl},
    {"Tan", unary, 7, REAL, UNIT, .unary = tanl},
    {"Asin", unary, 7, REAL, UNIT, .unary = asinl},
    {"Acos", unary, 7, REAL, UNIT, .unary = acosl},
    {"Atan", unary, 7, REAL, EXTREME, CHAINS, .unary = atanl},
    {"Sinh", unary, 9, REAL, EXTREME, .unary = sinhl},
    {"Cosh", unary, 9, REAL, EXTREME, .unary = coshl},
    {"Tanh", unary, 6, REAL, EXTREME, CHAINS, .unary = tanhl},
    {"Asinh", unary, 9, REAL, EXTREME, .unary = asinhl},
    {"Acosh", unary, 9, REAL, ABOVE_ONE, .unary = acoshl},
    {"Atanh", unary, 9, REAL, UNIT, .unary = atanhl},
    {"Erf", unary, 9, REAL, EXTREME, CHAINS, .unary = erfl},
    {"ai.weft.Erfc", unary, 6, REAL, EXTREME, .unary = erfcl},
    {"Sigmoid", unary, 6, REAL, EXTREME, CHAINS, .unary = sigmoid},
    {"Softplus", unary, 6, REAL, EXTREME, .unary = softplus},
    {"Relu", unary, 6, SIGNED, EXTREME, CHAINS | KINKED, .unary = relu},
    {"HardSwish", unary, 14, REAL, EXTREME, CHAINS | KINKED, .unary = hard_swish},
    {"Not", unary, 6, DTYPES_BOOL, .unary = is_zero},
    {"Gelu", gelu, 20, REAL, ORDINARY, CHAINS},
    {"GeGLU", gelu_gated, 29, REAL, ORDINARY},
    {"LeakyRelu", leaky_relu, 6, REAL, EXTREME, CHAINS | KINKED},
    {"HardSigmoid", hard_sigmoid, 6, REAL, EXTREME, CHAINS | KINKED},
    {"Clip", clip, 6, NUMBER, ORDINARY, CHAINS | KINKED},
    {"IsNaN", test_nan, 9, REAL, EXTREME, NO_GRADIENT},
    {"IsInf", test_infinite, 10, REAL, EXTREME, NO_GRADIENT},
    {"Cast", cast, 6, DTYPES_ANY, EXTREME},
    {"CastLike", cast_like, 15, DTYPES_ANY, EXTREME},

    {"Add", binary, 6, NUMBER, EXTREME, CHAINS, .binary = plus, .second_domain = EXTREME},
    {"Sub", binary, 6, NUMBER, EXTREME, CHAINS, .binary = minus, .second_domain = EXTREME},
    {"Mul", binary, 6, NUMBER, ORDINARY, CHAINS, .binary = times},
    {"ai.weft.ApplyCotangent", same_shapes, 7, REAL, ORDINARY, .binary = times},
    {"Div", binary, 6, NUMBER, EXTREME, CHAINS, .binary = over, .second_domain = NONZERO},
    {"ai.weft.FloorDiv", binary, 7, NUMBER, .binary = floored_quotient, .second_domain = NONZERO},
    {"Mod", mod, 10, NUMBER},
    {"Pow", power, 6, POWERS, POSITIVE},
    {"And", binary, 6, DTYPES_BOOL, .binary = smaller},
    {"Or", binary, 6, DTYPES_BOOL, .binary = larger},
    {"Xor", binary, 6, DTYPES_BOOL, .binary = unequal},
    {"Equal", comparison, 11, DTYPES_ANY, TIED_NAN, NO_GRADIENT, .binary = equal},
    {"Less", comparison, 6, NUMBER, EXTREME, NO_GRADIENT, .binary = less},
    {"Greater", comparison, 6, NUMBER, TIED_NAN, NO_GRADIENT, .binary = greater},
    {"LessOrEqual", comparison, 12, NUMBER, TIED_NAN, NO_GRADIENT, .binary = at_most},
    {"GreaterOrEqual", comparison, 12, NUMBER, EXTREME, NO_GRADIENT, .binary = at_least},

    {"Sum", variadic, 6, REAL, EXTREME, CHAINS, .binary = plus},
    {"Mean", mean, 6, REAL, EXTREME, CHAINS, .binary = plus},
    {"Max", variadic, 6, NUMBER, EXTREME, CHAINS | KINKED, .binary = larger},
    {"Min", variadic, 6, NUMBER, EXTREME, CHAINS | KINKED, .binary = smaller},
    {"Where", where, 9, DTYPES_ANY, EXTREME, CHAINS},
};

REGISTER_CASES(cases)
