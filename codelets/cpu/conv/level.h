/* A template: the convolution routines of one vector level, under the name ROUTINES. The file that
 * includes it defines a `vector` of LANES floats, and the operations that differ between levels. */
#include <math.h>

#define load INTRINSIC(loadu)
#define store INTRINSIC(storeu)
#define splat INTRINSIC(set1)
#define multiply_add INTRINSIC(fmadd)
#define smaller INTRINSIC(min)
#define larger INTRINSIC(max)

/* How many lanes of a vector are in use, where `left` channels remain. */
INLINE int first_lanes(int64_t left)
{
    return (int)min_int(left, LANES);
}

/* NaN stays NaN, since the instruction gives its second argument if either is one. */
INLINE vector relu(vector x)
{
    return INTRINSIC(max)(splat(0), x);
}

/* The epilogue and the store of one vector, `offset` elements into the result. */
INLINE void finish_vector(const target *result, int64_t offset, int lanes, vector sum)
{
    if (result->residual)
        sum += load_part((const float *)result->residual + offset, lanes);
    store_part((float *)result->data + offset, lanes, result->relu ? relu(sum) : sum);
}

INLINE vector bias_at(const target *result, int64_t column, int lanes)
{
    return result->bias ? load_part((const float *)result->bias + column, lanes) : splat(0);
}

#include "codelets/cpu/conv/strip_loops.h"
#include "codelets/cpu/conv/winograd_loops.h"

const conv_routines ROUTINES = {.strips = strips,
                                .transform_patch = transform_patch,
                                .transform_weights = transform_weights,
                                .sums_are_accurate = sums_are_accurate,
                                .transform_sums = transform_sums};
