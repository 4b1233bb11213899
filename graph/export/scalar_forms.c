/* Each scalar function as a standard ONNX op, or as a formula in those that are. */
#include "graph/export/forms.h"

/* `usual` serves reals, and integers and bools that have no form of their own. */
static const struct {
    scalar_form usual, integer, boolean;
} scalar_forms[SCALAR_COUNT] = {
    [SCALAR_ADD] = {{"Add"}},
    [SCALAR_SUB] = {{"Sub"}},
    [SCALAR_MUL] = {{"Mul"}},
    [SCALAR_DIV] = {{"Div"}},
    [SCALAR_CHAIN] = {{NULL, "where(equal(a, 0), 0, a * b)"}},
    [SCALAR_FLOOR_DIV] = {{NULL, "where(equal(b, 0), a / b, round((a - mod(a, b)) / b))"},
                          {NULL, "a / b - not_equal(mod(a, b), a - a / b * b)"}},
    [SCALAR_FMOD] = {{"Mod"}, {NULL, "a - a / b * b"}},
    [SCALAR_MOD] = {{NULL, "fmod(a, b) + where(less(sign(fmod(a, b)) * sign(b), 0), b, 0)"},
                    {"Mod"}},
    [SCALAR_POW] = {{"Pow"}},
    [SCALAR_NEG] = {{"Neg"}, {NULL, "0 - a"}},
    [SCALAR_ABS] = {{"Abs"}},
    [SCALAR_SIGN] = {{"Sign"}},
    [SCALAR_FLOOR] = {{"Floor"}},
    [SCALAR_CEIL] = {{"Ceil"}},
    [SCALAR_ROUND] = {{"Round"}},
    [SCALAR_ROUND_AWAY] = {{NULL,
                            "where(equal(abs(a - round(a)), 0.5), a + sign(a) / 2, round(a))"}},
    [SCALAR_EXP] = {{"Exp"}},
    /* Near 0 these two divide out the rounding of the value that is close to 1. */
    [SCALAR_EXPM1] = {{NULL, "where(equal(exp(a), 1), a, where(less(abs(a), 1), "
                             "(exp(a) - 1) * a / log(exp(a)), exp(a) - 1))"}},
    [SCALAR_LOG1P] = {{NULL, "where(equal(1 + a, 1), a, where(less(abs(a), 1), "
                             "log(1 + a) * a / (1 + a - 1), log(1 + a)))"}},
    [SCALAR_LOG] = {{"Log"}},
    [SCALAR_SQRT] = {{"Sqrt"}},
    [SCALAR_NORM_ROOT] = {{"Sqrt"}},
    [SCALAR_RSQRT] = {{NULL, "1 / sqrt(a)"}},
    [SCALAR_SIN] = {{"Sin"}},
    [SCALAR_COS] = {{"Cos"}},
    [SCALAR_TAN] = {{"Tan"}},
    [SCALAR_ASIN] = {{"Asin"}},
    [SCALAR_ACOS] = {{"Acos"}},
    [SCALAR_ATAN] = {{"Atan"}},
    [SCALAR_SINH] = {{"Sinh"}},
    [SCALAR_COSH] = {{"Cosh"}},
    [SCALAR_TANH] = {{"Tanh"}},
    [SCALAR_ASINH] = {{"Asinh"}},
    [SCALAR_ACOSH] = {{"Acosh"}},
    [SCALAR_ATANH] = {{"Atanh"}},
    [SCALAR_ERF] = {{"Erf"}},
    /* The tail, which the difference would lose, is Legendre's continued fraction. */
    [SCALAR_ERFC] = {{NULL, "where(less(2, a), 0.5641895835477563 * min(a, 30) * exp(-a * a) / "
                            "(a * a + 0.5 - 0.5 / (a * a + 2.5 - 3 / (a * a + 4.5 - 7.5 / (a * "
                            "a + 6.5 - 14 / (a * a + 8.5 - 22.5 / (a * a + 10.5 - 33 / (a * a +"
                            " 12.5 - 45.5 / (a * a + 14.5 - 60 / (a * a + 16.5 - 76.5 / (a * a "
                            "+ 18.5 - 95 / (a * a + 20.5 - 115.5 / (a * a + 22.5 - 138 / (a * a"
                            " + 24.5 - 162.5 / (a * a + 26.5 - 189 / (a * a + "
                            "28.5))))))))))))))), 1 - erf(a))"}},
    [SCALAR_SIGMOID] = {{"Sigmoid"}},
    [SCALAR_SOFTPLUS] = {{"Softplus"}},
    [SCALAR_RELU] = {{"Relu"}, {NULL, "max(a, 0)"}},
    [SCALAR_HARD_SWISH] = {{NULL, "a * clip(a / 6 + 0.5, 0, 1)"}},
    [SCALAR_MIN] = {{"Min"}, .boolean = {"And"}},
    [SCALAR_MAX] = {{"Max"}, .boolean = {"Or"}},
    [SCALAR_CLIP] = {{NULL, "min(max(a, b), c)"}},
    [SCALAR_EQUAL] = {{"Equal"}},
    [SCALAR_NOT_EQUAL] = {{NULL, "xor(equal(a, b), h)"}, .boolean = {"Xor"}},
    [SCALAR_LESS] = {{"Less"}, .boolean = {NULL, "and(xor(a, h), b)"}},
    [SCALAR_LESS_EQUAL] = {{"LessOrEqual"}, .boolean = {NULL, "or(xor(a, h), b)"}},
    [SCALAR_AND] = {{"BitwiseAnd"}, .boolean = {"And"}},
    [SCALAR_OR] = {{"BitwiseOr"}, .boolean = {"Or"}},
    [SCALAR_XOR] = {{"BitwiseXor"}, .boolean = {"Xor"}},
    [SCALAR_WHERE] = {{"Where"}, .boolean = {NULL, "or(and(a, b), and(xor(a, h), c))"}},
    [SCALAR_CAST] = {{"Cast"}},
};

scalar_form scalar_form_of(const node *x)
{
    weft_dtype dtype = x->inputs[x->input_count - 1]->dtype;
    scalar_form own = dtype == WEFT_BOOL ? scalar_forms[x->parameters->function].boolean
                                         : scalar_forms[x->parameters->function].integer;
    bool has_own = dtype_in(dtype, DTYPES_BITS) && (own.op || own.formula);
    return has_own ? own : scalar_forms[x->parameters->function].usual;
}
