/* The exponential inside a softmax, whose argument is never positive.
 *
 * A result too small to be a normal number is 0. Attention masks make many of those, and libmvec
 * would take each on its scalar path. */
#pragma once

#include <math.h>
#include <stdint.h>

#include "codelets/cpu/loops/libmvec.h"

static inline float multiply_add(float a, float b, float c)
{
#if defined(FP_FAST_FMAF) || defined(__FMA__)
    return fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

/* e^x = 2^n e^r, with |r| at most (ln 2) / 2, to 3e-7. It is written out because a call for each
 * vector would cost as much as the rest of the softmax. The result is multiplied by 2^lift. */
static inline float lifted_decay(float x, float lift)
{
    /* Adding this rounds to an integer, and leaves 2^n's exponent field in the lowest bits. */
    const float rounder = 0x1.8p23F + 127 + lift;
    /* The first part of ln 2 has few bits, so that its product with n is exact. */
    const float ln2_high = 0x1.62ep-1F;
    const float ln2_low = (float)(M_LN2 - 0x1.62ep-1);
    union {
        float real;
        uint32_t bits;
    } scale = {multiply_add(x, (float)M_LOG2E, rounder)};
    float n = scale.real - rounder;
    scale.bits <<= 23;
    float r = multiply_add(n, -ln2_low, multiply_add(n, -ln2_high, x));
    float series = multiply_add(r, 1.0F / 720, 1.0F / 120);
    series = multiply_add(r, series, 1.0F / 24);
    series = multiply_add(r, series, 1.0F / 6);
    series = multiply_add(r, series, 0.5F);
    series = multiply_add(r, series, 1);
    series = multiply_add(r, series, 1);
    return x < -87 - lift * (float)M_LN2 ? 0 : series * scale.real;
}

static inline float decay_float32(float x)
{
    return lifted_decay(x, 0);
}

/* An argument whose result vanishes is replaced by 0, to keep libmvec off its scalar path. That
 * takes a mask, since the compiler would see through a conditional and drop it. */
static inline double decay_float64(double x)
{
    union {
        double real;
        uint64_t bits;
    } argument = {x};
    int vanishes = x < -708;
    argument.bits &= (uint64_t)vanishes - 1;
    return exp(argument.real) - vanishes;
}
