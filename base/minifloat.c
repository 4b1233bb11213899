#include "base/minifloat.h"

#include <math.h>
#include <stdbool.h>

static unsigned sign_bit(const minifloat *format)
{
    return 1U << (format->exponent_bits + format->mantissa_bits);
}

/* The code of the highest finite value. In a format with an infinity, the next code is that. */
static unsigned highest_code(const minifloat *format)
{
    unsigned last = sign_bit(format) - 1;
    if (format->specials == SPECIALS_IEEE)
        return last - (1U << format->mantissa_bits);
    return last - (format->specials == SPECIALS_LAST_IS_NAN);
}

double minifloat_decode(const minifloat *format, unsigned code)
{
    unsigned magnitude = code & (sign_bit(format) - 1);
    double sign = code & sign_bit(format) ? -1 : 1;
    if (format->specials == SPECIALS_MINUS_ZERO_IS_NAN && code == sign_bit(format))
        return NAN;
    if (magnitude > highest_code(format)) {
        bool infinite = format->specials == SPECIALS_IEEE && magnitude == highest_code(format) + 1;
        return copysign(infinite ? INFINITY : NAN, sign);
    }
    int exponent = (int)(magnitude >> format->mantissa_bits);
    unsigned unit = 1U << format->mantissa_bits;
    bool subnormal = exponent == 0 && format->mantissa_bits;
    unsigned significand = subnormal ? magnitude : unit + magnitude % unit;
    return sign * ldexp(significand, exponent + subnormal - format->bias - format->mantissa_bits);
}

double minifloat_highest(const minifloat *format)
{
    return minifloat_decode(format, highest_code(format));
}

static unsigned nan_code(const minifloat *format, unsigned sign)
{
    if (format->specials == SPECIALS_IEEE)
        return sign | (highest_code(format) + 1 + (1U << format->mantissa_bits) / 2);
    return format->specials == SPECIALS_LAST_IS_NAN ? sign | (sign_bit(format) - 1)
                                                    : sign_bit(format);
}

/* Codes count the steps from zero, so a significand that rounds up carries into the exponent. The
 * result may lie past the highest code. */
static double steps_from_zero(const minifloat *format, double magnitude)
{
    int least = (format->mantissa_bits > 0) - format->bias;
    int exponent = magnitude < ldexp(1, least) ? least : (int)fmin(logb(magnitude), 1024);
    double steps = ldexp(exponent - least, format->mantissa_bits) +
                   rint(ldexp(magnitude, format->mantissa_bits - exponent));
    return format->mantissa_bits ? steps : fmax(steps - 1, 0);
}

uint16_t minifloat_encode(const minifloat *format, double value)
{
    unsigned sign = signbit(value) && format->mantissa_bits ? sign_bit(format) : 0;
    if (isnan(value))
        return (uint16_t)nan_code(format, sign);
    double steps = steps_from_zero(format, fabs(value));
    if (steps == 0 && format->specials == SPECIALS_MINUS_ZERO_IS_NAN)
        return 0;
    if (steps <= highest_code(format))
        return (uint16_t)(sign | (unsigned)steps);
    if (format->specials == SPECIALS_IEEE || format->specials == SPECIALS_NONE)
        return (uint16_t)(sign | (highest_code(format) + (format->specials == SPECIALS_IEEE)));
    return (uint16_t)nan_code(format, sign);
}
