/* What planning, kernels and prices must agree on about Fourier transforms. */
#pragma once

#include "base/step.h"

/* A pass takes time in proportion to its radix. Beyond this one, a convolution is quicker. */
enum { FOURIER_LARGEST_RADIX = 127 };

/* For n > 1. */
static inline int64_t least_prime_factor(int64_t n)
{
    for (int64_t factor = 2; factor * factor <= n; factor++)
        if (n % factor == 0)
            return factor;
    return n;
}

static inline bool fourier_is_smooth(int64_t length)
{
    while (length > FOURIER_LARGEST_RADIX && least_prime_factor(length) <= FOURIER_LARGEST_RADIX)
        length /= least_prime_factor(length);
    return length <= FOURIER_LARGEST_RADIX;
}

/* The arithmetic instructions for each complex element, in all of the passes together. */
static inline double fourier_operations(int64_t length)
{
    double operations = 0;
    for (; length > 1; length /= least_prime_factor(length))
        operations += length % 2 ? 4 + (double)least_prime_factor(length) : 3.5;
    return operations;
}

/* How many transforms an fft step makes. Each is of one line of its operands. */
static inline double step_fourier_lines(const step *step)
{
    const weft_shape *shape = &step->operands[1].shape;
    return (double)shape_count(shape) / (double)shape->dims[step_fourier_axis(step)];
}

/* Whether its input or its result is real, and so is half as many complex elements. */
static inline bool step_fourier_is_halved(const step *step)
{
    return step->fourier.length % 2 == 0 &&
           (step->operand_count == 2 || step->operands[0].shape.dims[step_parts_axis(step)] == 1);
}

/* The complex elements that go through the passes. */
static inline double step_fourier_elements(const step *step)
{
    return step_fourier_lines(step) * step->fourier.length / (1 + step_fourier_is_halved(step));
}

/* The bytes of its lines as a device transforms them: complex, and of the full length. */
static inline double step_fourier_dense_bytes(const step *step)
{
    return step_fourier_lines(step) * step->fourier.length * 2 *
           (double)weft_dtype_size(step_dtype(step));
}
