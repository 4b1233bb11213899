/* Casts to and from the 16-bit reals, beyond those of float16 that each prelude has. */

FUNCTION float widen_bfloat16(uint16_t bits)
{
    return FLOAT_OF_BITS((uint32_t)bits << 16);
}

FUNCTION uint16_t narrow_bfloat16(float value)
{
    uint32_t bits = BITS_OF_FLOAT(value);
    return (value != value ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* A type with more bits than float32 is first rounded to odd: cut toward zero, with the last bit
 * set if anything was lost. Rounding that to a 16-bit real is the same as rounding once. */

FUNCTION float odd_of_uint64(uint64_t value)
{
    float scale = 1;
    for (; value >> 24; scale *= 2)
        value = value >> 1 | (value & 1);
    return (float)(uint32_t)value * scale;
}

FUNCTION float odd_of_int64(int64_t value)
{
    float size = odd_of_uint64(value < 0 ? 0 - (uint64_t)value : (uint64_t)value);
    return value < 0 ? -size : size;
}

#if !defined(__OPENCL_VERSION__) || defined(cl_khr_fp64)
FUNCTION float odd_of_float64(double value)
{
    float nearest = (float)value;
    if (nearest == value || value != value)
        return nearest;
    return FLOAT_OF_BITS((BITS_OF_FLOAT(nearest) - (fabs((double)nearest) > fabs(value))) | 1);
}
#endif
