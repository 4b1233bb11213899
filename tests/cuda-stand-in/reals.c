#include "tests/cuda-stand-in/reals.h"

#include <math.h>

#include "tests/cuda-stand-in/kernel.h"
#include "tests/cuda-stand-in/machine.h"

/* A binary format as in IEEE 754, by its numbers of bits. */
typedef struct format {
    int exponent, fraction;
} format;

static const format float16 = {5, 10}, bfloat16 = {8, 7}, tf32 = {8, 10};

static int bias_of(format of)
{
    return (1 << (of.exponent - 1)) - 1;
}

static uint32_t encode(format to, double value)
{
    uint32_t sign = signbit(value) ? 1U << (to.exponent + to.fraction) : 0;
    uint32_t infinity = ((1U << to.exponent) - 1) << to.fraction;
    if (!isfinite(value))
        return sign | infinity | (isnan(value) ? 1U << (to.fraction - 1) : 0);
    int lowest = 1 - bias_of(to);
    int exponent = ilogb(value) < lowest ? lowest : ilogb(value);
    /* The leading bit, and a carry out of the fraction, add to the exponent's field. */
    double bits =
        ldexp(exponent - lowest, to.fraction) + rint(ldexp(fabs(value), to.fraction - exponent));
    return sign | (bits < infinity ? (uint32_t)bits : infinity);
}

static double decode(format from, uint32_t bits)
{
    uint32_t one = 1U << from.fraction;
    uint32_t fraction = bits % one;
    int highest = (1 << from.exponent) - 1;
    int field = (int)(bits / one) & highest;
    int scale = (field ? field : 1) - bias_of(from) - from.fraction;
    double size = field < highest ? ldexp(fraction + (field ? one : 0), scale)
                  : fraction      ? NAN
                                  : INFINITY;
    return bits >> (from.exponent + from.fraction) ? -size : size;
}

unsigned short stand_in_to_float16(double value)
{
    return encode(float16, value);
}

unsigned short stand_in_to_bfloat16(double value)
{
    return encode(bfloat16, value);
}

double stand_in_from_float16(unsigned short bits)
{
    return decode(float16, bits);
}

double stand_in_from_bfloat16(unsigned short bits)
{
    return decode(bfloat16, bits);
}

double real_as_tf32(double value)
{
    return decode(tf32, encode(tf32, value));
}

size_t real_size(cudaDataType type)
{
    if (type == CUDA_R_16F || type == CUDA_R_16BF)
        return sizeof(uint16_t);
    if (type != CUDA_R_32F && type != CUDA_R_64F)
        misuse("the stand-in lacks the data type %d", type);
    return type == CUDA_R_32F ? sizeof(float) : sizeof(double);
}

double real_load(cudaDataType type, const void *elements, int64_t index)
{
    if (type == CUDA_R_32F)
        return ((const float *)elements)[index];
    if (type == CUDA_R_64F)
        return ((const double *)elements)[index];
    return decode(type == CUDA_R_16F ? float16 : bfloat16, ((const uint16_t *)elements)[index]);
}

void real_store(cudaDataType type, void *elements, int64_t index, double value)
{
    if (type == CUDA_R_32F)
        ((float *)elements)[index] = (float)value;
    else if (type == CUDA_R_64F)
        ((double *)elements)[index] = value;
    else
        ((uint16_t *)elements)[index] = encode(type == CUDA_R_16F ? float16 : bfloat16, value);
}

double real_dot(const double *a, const double *b, int64_t count)
{
    enum { LANES = 8 };
    double sums[LANES] = {0};
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
#pragma GCC unroll 8
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    double sum = 0;
    for (; i < count; i++)
        sum += a[i] * b[i];
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

double real_relu(cudaDataType type, double value)
{
    return value > 0 || (isnan(value) && type != CUDA_R_16BF) ? value : 0;
}

void real_show_relu(cudaDataType type, void *result)
{
    if (the_machine()->only_counts)
        real_store(type, result, 0, real_relu(type, NAN));
}
