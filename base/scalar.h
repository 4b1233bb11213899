/* The scalar functions: one entry each, from which every back end and the gradient are made.
 *
 * X(ID, name, arity, types, result, cost, real expression, integer expression, derivatives...)
 *
 * The arguments a, b and c all have the type T, one of DTYPES_<types>. The result is SAME or BOOL.
 * `cost` is the time in additions. The expressions are in the common subset of C (with <tgmath.h>
 * and wrapping integers), CUDA and OpenCL C; one that does not apply is 0. No integer expression
 * can trap: x / 0 and x mod 0 are 0, and the lowest value / -1 wraps to itself.
 *
 * Each argument has a derivative, written as a formula (graph/ir/formula.h) in a, b, c and the
 * result y. "0" says that nothing flows back. */
#pragma once

#include "base/dtype.h"

/* clang-format off */
#define SCALAR_IS_MINUS_ONE(x) ((T)-1 < (T)1 && (x) == (T)-1)
#define SCALAR_NEGATIVE(x)     ((x) < (T)1 && (x) != 0)
#define SCALAR_NEGATED(x)      ((T)(0 - (uint64_t)(x)))
#define SCALAR_QUOTIENT        (b == 0 ? 0 : SCALAR_IS_MINUS_ONE(b) ? SCALAR_NEGATED(a) : a / b)
#define SCALAR_REMAINDER       (b == 0 || SCALAR_IS_MINUS_ONE(b) ? 0 : a % b)
#define SCALAR_ROUNDS_DOWN(r)  ((r) != 0 && SCALAR_NEGATIVE(r) != SCALAR_NEGATIVE(b))
#define SCALAR_FLOORED(r)      ((r) != 0 && ((r) < 0) != (b < 0) ? (r) + b : (r))
#define SCALAR_MIN(p, q)       ((p) < (q) || (p) != (p) ? (p) : (q))
#define SCALAR_MAX(p, q)       ((p) > (q) || (p) != (p) ? (p) : (q))
/* GELU's form with tanh is x sigmoid(SLOPE x + BEND x^3). */
#define SCALAR_GELU_SLOPE      1.5957691216057308
#define SCALAR_GELU_BEND       0.07135481627260025
#define SCALAR_GELU_LOGIT(T, x) ((x) * ((T)SCALAR_GELU_SLOPE + (T)SCALAR_GELU_BEND * (x) * (x)))

#define SCALAR_FUNCTIONS(X) \
    X(ADD, add, 2, NUMBER, SAME, 1, a + b, a + b, "1", "1") \
    X(SUB, sub, 2, NUMBER, SAME, 1, a - b, a - b, "1", "-1") \
    X(MUL, mul, 2, NUMBER, SAME, 1, a * b, a * b, "b", "a") \
    X(DIV, div, 2, NUMBER, SAME, 3, a / b, SCALAR_QUOTIENT, "1 / b", "-y / b") \
    /* The chain rule's product: a zero cotangent gives zero, even against an infinite slope. */ \
    X(CHAIN, chain, 2, REAL, SAME, 1, a == 0 ? 0 : a * b, 0, "b", "a") \
    X(FLOOR_DIV, floor_div, 2, NUMBER, SAME, 30, \
      b == 0 ? a / b : rint((a - SCALAR_FLOORED(fmod(a, b))) / b), \
      SCALAR_QUOTIENT - SCALAR_ROUNDS_DOWN(SCALAR_REMAINDER), "0", "0") \
    X(FMOD, fmod, 2, NUMBER, SAME, 30, fmod(a, b), SCALAR_REMAINDER, "1", "-round((a - y) / b)") \
    X(MOD, mod, 2, NUMBER, SAME, 30, SCALAR_FLOORED(fmod(a, b)), \
      SCALAR_REMAINDER + (SCALAR_ROUNDS_DOWN(SCALAR_REMAINDER) ? b : 0), "1", "-floor_div(a, b)") \
    X(POW, pow, 2, NUMBER, SAME, 30, pow(a, b), \
      scalar_integer_power((uint64_t)a, (uint64_t)b, SCALAR_NEGATIVE(b)), \
      "chain(b, pow(a, b - 1))", "where(equal(a, 0), 0, y * log(a))") \
    X(NEG, neg, 1, NUMBER, SAME, 1, -a, -a, "-1") \
    X(ABS, abs, 1, NUMBER, SAME, 1, fabs(a), SCALAR_NEGATIVE(a) ? SCALAR_NEGATED(a) : a, "sign(a)") \
    X(SIGN, sign, 1, NUMBER, SAME, 1, a > 0 ? 1 : a < 0 ? -1 : a, (a > 0) - SCALAR_NEGATIVE(a), "0") \
    X(FLOOR, floor, 1, REAL, SAME, 1, floor(a), 0, "0") \
    X(CEIL, ceil, 1, REAL, SAME, 1, ceil(a), 0, "0") \
    X(ROUND, round, 1, REAL, SAME, 1, rint(a), 0, "0") \
    X(ROUND_AWAY, round_away, 1, REAL, SAME, 3, round(a), 0, "0") \
    X(EXP, exp, 1, REAL, SAME, 8, exp(a), 0, "y") \
    X(EXPM1, expm1, 1, REAL, SAME, 10, expm1(a), 0, "exp(a)") \
    X(LOG, log, 1, REAL, SAME, 8, log(a), 0, "1 / a") \
    X(LOG1P, log1p, 1, REAL, SAME, 10, log1p(a), 0, "1 / (1 + a)") \
    X(SQRT, sqrt, 1, REAL, SAME, 3, sqrt(a), 0, "0.5 / y") \
    /* The root in a norm, whose subgradient at the origin is 0. */ \
    X(NORM_ROOT, norm_root, 1, REAL, SAME, 3, sqrt(a), 0, "where(equal(a, 0), 0, 0.5 / y)") \
    X(RSQRT, rsqrt, 1, REAL, SAME, 5, 1 / sqrt(a), 0, "-0.5 * y / a") \
    X(SIN, sin, 1, REAL, SAME, 10, sin(a), 0, "cos(a)") \
    X(COS, cos, 1, REAL, SAME, 10, cos(a), 0, "-sin(a)") \
    X(TAN, tan, 1, REAL, SAME, 14, tan(a), 0, "1 + y * y") \
    X(ASIN, asin, 1, REAL, SAME, 14, asin(a), 0, "rsqrt((1 - a) * (1 + a))") \
    X(ACOS, acos, 1, REAL, SAME, 14, acos(a), 0, "-rsqrt((1 - a) * (1 + a))") \
    X(ATAN, atan, 1, REAL, SAME, 14, atan(a), 0, "1 / (1 + a * a)") \
    X(SINH, sinh, 1, REAL, SAME, 14, sinh(a), 0, "cosh(a)") \
    X(COSH, cosh, 1, REAL, SAME, 14, cosh(a), 0, "sinh(a)") \
    X(TANH, tanh, 1, REAL, SAME, 10, tanh(a), 0, "1 - y * y") \
    X(ASINH, asinh, 1, REAL, SAME, 20, asinh(a), 0, "rsqrt(a * a + 1)") \
    X(ACOSH, acosh, 1, REAL, SAME, 20, acosh(a), 0, "rsqrt((a - 1) * (a + 1))") \
    X(ATANH, atanh, 1, REAL, SAME, 20, atanh(a), 0, "1 / ((1 - a) * (1 + a))") \
    X(ERF, erf, 1, REAL, SAME, 10, erf(a), 0, "1.1283791670955126 * exp(-a * a)") \
    X(ERFC, erfc, 1, REAL, SAME, 20, erfc(a), 0, "-1.1283791670955126 * exp(-a * a)") \
    X(SIGMOID, sigmoid, 1, REAL, SAME, 11, 1 / (1 + exp(-a)), 0, "y * (1 - y)") \
    X(SOFTPLUS, softplus, 1, REAL, SAME, 20, (a > 0 ? a : 0) + log1p(exp(-fabs(a))), 0, "sigmoid(a)") \
    /* Only planning makes these two: their longer forms are what is differentiated and exported. */ \
    X(GELU, gelu, 1, REAL, SAME, 12, a * (erfc(a * (T)-0.7071067811865476) / 2), 0, NULL) \
    X(GELU_TANH, gelu_tanh, 1, REAL, SAME, 10, a / (1 + exp(-SCALAR_GELU_LOGIT(T, a))), 0, NULL) \
    X(RELU, relu, 1, NUMBER, SAME, 1, a < 0 ? 0 : a, a > 0 ? a : 0, "less(0, y)") \
    X(HARD_SWISH, hard_swish, 1, REAL, SAME, 3, \
      a * (a < -3 ? 0 : a > 3 ? 1 : (a + 3) * ((T)1 / 6)), 0, \
      "where(less(a, -3), 0, where(less(3, a), 1, a / 3 + 0.5))") \
    X(MIN, min, 2, ANY, SAME, 1, SCALAR_MIN(a, b), a < b ? a : b, \
      "where(equal(a, b), 0.5, less(a, b))", "where(equal(a, b), 0.5, less(b, a))") \
    X(MAX, max, 2, ANY, SAME, 1, SCALAR_MAX(a, b), a > b ? a : b, \
      "where(equal(a, b), 0.5, less(b, a))", "where(equal(a, b), 0.5, less(a, b))") \
    X(CLIP, clip, 3, NUMBER, SAME, 2, SCALAR_MIN(SCALAR_MAX(a, b), c), \
      (a > b ? a : b) < c ? (a > b ? a : b) : c, \
      "and(less_equal(b, a), less_equal(a, c))", "and(less(a, b), less_equal(b, c))", \
      "less(c, max(a, b))") \
    X(EQUAL, equal, 2, ANY, BOOL, 1, a == b, a == b, "0", "0") \
    X(NOT_EQUAL, not_equal, 2, ANY, BOOL, 1, a != b, a != b, "0", "0") \
    X(LESS, less, 2, ANY, BOOL, 1, a < b, a < b, "0", "0") \
    X(LESS_EQUAL, less_equal, 2, ANY, BOOL, 1, a <= b, a <= b, "0", "0") \
    /* One round of the hash that random numbers come from. */ \
    X(SCRAMBLE, scramble, 2, INTEGER, SAME, 2, 0, \
      ((uint64_t)a ^ ((uint64_t)a >> 32)) * (uint64_t)b, "0", "0") \
    X(AND, and, 2, BITS, SAME, 1, 0, a & b, "0", "0") \
    X(OR, or, 2, BITS, SAME, 1, 0, a | b, "0", "0") \
    X(XOR, xor, 2, BITS, SAME, 1, 0, a ^ b, "0", "0")
/* clang-format on */

typedef enum scalar_id {
#define SCALAR_ENUMERATOR(ID, ...) SCALAR_##ID,
    SCALAR_FUNCTIONS(SCALAR_ENUMERATOR)
    /* These two mix types, so each back end writes them itself. */
    SCALAR_WHERE, /* a ? b : c, where a is bool */
    SCALAR_CAST,  /* converts as element_set_real and element_set_integer do */
    SCALAR_COUNT
} scalar_id;

enum { MAX_ARITY = 3 };

typedef struct scalar_entry {
    const char *name;
    int arity;
    dtype_set types;
    bool gives_bool;
    int cost;
    const char *derivatives[MAX_ARITY];
} scalar_entry;

extern const scalar_entry scalar_table[SCALAR_COUNT];

/* Wraps like repeated multiplication. A negative power is 0, unless the base is 1 or -1. */
static inline uint64_t scalar_integer_power(uint64_t base, uint64_t power, bool negative)
{
    if (negative && base != 1 && base != UINT64_MAX)
        return 0;
    uint64_t result = 1;
    for (; power; power >>= 1, base *= base)
        if (power & 1)
            result *= base;
    return result;
}
