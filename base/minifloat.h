/* Binary floating-point formats of up to 16 bits, converted exactly. */
#pragma once

#include <stdint.h>

typedef enum minifloat_specials {
    SPECIALS_IEEE,              /* the top exponent holds the infinities and NaN */
    SPECIALS_LAST_IS_NAN,       /* no infinity; NaN has every bit of the magnitude set */
    SPECIALS_MINUS_ZERO_IS_NAN, /* no infinity, and one zero */
    SPECIALS_NONE
} minifloat_specials;

/* A format with no mantissa holds powers of two alone: it has no sign and no zero. */
typedef struct minifloat {
    int exponent_bits, mantissa_bits, bias;
    minifloat_specials specials;
} minifloat;

double minifloat_decode(const minifloat *format, unsigned code);
/* Rounds to the nearest value, with ties to even; between powers of two alone, ties go up. A value
 * that is too large becomes infinity if the format has it, or else NaN, or else the highest value.
 * In a format without NaN, a NaN becomes -0. */
uint16_t minifloat_encode(const minifloat *format, double value);
double minifloat_highest(const minifloat *format);
