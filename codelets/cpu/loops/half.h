/* Casts between float32 and the two 16-bit reals, without branches so that they vectorise. They
 * give what base/minifloat.h gives. */

typedef union float_bits {
    float real;
    uint32_t bits;
} float_bits;

#define BITS_OF(value) ((float_bits){.real = (value)}.bits)
#define REAL_OF(value) ((float_bits){.bits = (value)}.real)
#define INFINITY_BITS 0x7f800000U

static inline uint32_t select_bits(bool first, uint32_t a, uint32_t b)
{
    return b ^ ((a ^ b) & -(uint32_t)first);
}

static inline float float16_widened(uint32_t code)
{
    uint32_t magnitude = code & 0x7fff;
    uint32_t normal = (magnitude << 13) + select_bits(magnitude >= 0x7c00, 224 << 23, 112 << 23);
    uint32_t subnormal = BITS_OF((float)(int32_t)magnitude * 0x1p-24F);
    return REAL_OF((code & 0x8000) << 16 | select_bits(magnitude < 0x400, subnormal, normal));
}

static inline uint32_t float16_narrowed(float value)
{
    uint32_t magnitude = BITS_OF(value) & INT32_MAX;
    uint32_t normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* Adding 0.5 rounds to a multiple of 2^-24, which is the unit of a subnormal float16. */
    uint32_t subnormal = BITS_OF(REAL_OF(magnitude) + 0.5F) - BITS_OF(0.5F);
    uint32_t code = select_bits(magnitude < BITS_OF(0x1p-14F), subnormal, normal);
    code = select_bits(magnitude >= BITS_OF(0x1p16F), 0x7c00, code);
    return (BITS_OF(value) >> 16 & 0x8000) | select_bits(magnitude > INFINITY_BITS, 0x7e00, code);
}

static inline uint32_t bfloat16_narrowed(float value)
{
    uint32_t bits = BITS_OF(value);
    return select_bits((bits & INT32_MAX) > INFINITY_BITS, (bits >> 16 & 0x8000) | 0x7fc0,
                       (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float bfloat16_widened(uint32_t code)
{
    return REAL_OF(code << 16);
}

#define T uint16_t
DEFINE_MAP_LOOP(widen_float16, 1, float, uint16_t, float16_widened(a))
DEFINE_MAP_LOOP(widen_bfloat16, 1, float, uint16_t, bfloat16_widened(a))
DEFINE_MAP_LOOP(narrow_float16, 1, uint16_t, float, float16_narrowed(a))
DEFINE_MAP_LOOP(narrow_bfloat16, 1, uint16_t, float, bfloat16_narrowed(a))
#undef T

/* clang-format off */
#define HALF_CASTS \
    .widen = {[WEFT_FLOAT16] = widen_float16, [WEFT_BFLOAT16] = widen_bfloat16}, \
    .narrow = {[WEFT_FLOAT16] = narrow_float16, [WEFT_BFLOAT16] = narrow_bfloat16}
/* clang-format on */
