/* Cases for the quantised ops and BitCast. Scales are powers of two, so that no rounding is in
 * doubt and ties are common. */
#include <string.h>

#include "tests/property/cases.h"

#define BYTES (DTYPE_BIT(WEFT_INT8) | DTYPE_BIT(WEFT_UINT8))
#define SMALL_INTEGERS (BYTES | DTYPE_BIT(WEFT_INT16) | DTYPE_BIT(WEFT_UINT16))
#define FLOAT32 DTYPE_BIT(WEFT_FLOAT32)

/* Takes one draw for any number of elements, so that later draws do not depend on the shape. */
static array *powers_of_two(trial *t, weft_shape shape, int least, int most)
{
    array *x = literal(t, WEFT_FLOAT32, shape);
    uint64_t seed = (uint64_t)draw(t, 0, INT32_MAX);
    for (int64_t i = 0; i < x->count; i++)
        x->at[i] = ldexpl(1, least + (int)(mix(seed, (uint64_t)i) % (uint64_t)(most - least + 1)));
    return x;
}

static number saturated(weft_dtype dtype, number value)
{
    return smaller(larger(value, lowest_of(dtype)), highest_of(dtype));
}

/* Parameters for the whole tensor, for each index along an axis, or for each block. */
typedef struct granularity {
    array *scale, *zero;
    int axis;
    int64_t block;
} granularity;

static granularity apply_with_parameters(trial *t, const char *op, array *x, weft_dtype quantized)
{
    int form = x->shape.rank ? draw_index(t, 3) : 0;
    granularity g = {.axis = form ? draw_index(t, x->shape.rank) : 0,
                     .block = form == 2 ? draw(t, 1, 4) : 0};
    weft_shape shape = form == 0 ? *SCALAR_SHAPE
                       : g.block == 0
                           ? *SHAPE(x->shape.dims[g.axis])
                           : with_dim(x->shape, g.axis, divide_up(x->shape.dims[g.axis], g.block));
    g.scale = powers_of_two(t, shape, -8, 0);
    g.zero = fresh(t, quantized, shape, EXTREME);
    apply(t, op, x);
    pass(t, g.scale);
    pass(t, g.zero);
    set_int(t, "axis", spell(t, g.axis, max_int(x->shape.rank, 1)));
    set_int(t, "block_size", g.block);
    return g;
}

static number parameter_at(const granularity *g, const array *values, cursor i)
{
    if (g->block)
        return *along(values, i, g->axis, i.at[g->axis] / g->block);
    return values->at[values->shape.rank ? i.at[g->axis] : 0];
}

static array *quantize(trial *t, const op_case *test, array *x)
{
    weft_dtype dtype = draw_type(t, SMALL_INTEGERS);
    granularity g = apply_with_parameters(t, test->op, x, dtype);
    array *y = result(t, dtype, x->shape);
    FOR_EACH(i, &x->shape)
    y->at[i.flat] = saturated(dtype, rintl(x->at[i.flat] / parameter_at(&g, g.scale, i)) +
                                         parameter_at(&g, g.zero, i));
    return y;
}

static array *dequantize(trial *t, const op_case *test, array *x)
{
    granularity g = apply_with_parameters(t, test->op, x, x->dtype);
    array *y = result(t, WEFT_FLOAT32, x->shape);
    FOR_EACH(i, &x->shape)
    y->at[i.flat] = (x->at[i.flat] - parameter_at(&g, g.zero, i)) * parameter_at(&g, g.scale, i);
    return y;
}

static array *quantize_dynamically(trial *t, const op_case *test, array *x)
{
    float low = 0, high = 0;
    for (int64_t i = 0; i < x->count; i++) {
        low = fminf(low, (float)x->at[i]);
        high = fmaxf(high, (float)x->at[i]);
    }
    float scale = high > low ? (high - low) / 255 : 1, zero = rintf(-low / scale);
    apply(t, test->op, x);
    array *y = result(t, WEFT_UINT8, x->shape);
    expose(t, result(t, WEFT_FLOAT32, *SCALAR_SHAPE))->at[0] = scale;
    expose(t, result(t, WEFT_UINT8, *SCALAR_SHAPE))->at[0] = zero;
    for (int64_t i = 0; i < x->count; i++)
        y->at[i] = saturated(WEFT_UINT8, rintf((float)x->at[i] / scale) + zero);
    return y;
}

/* A product's two factors. The second has parameters for each output channel, or one for all. */
typedef struct quantized_operands {
    array *x, *x_scale, *x_zero, *w, *w_scale, *w_zero, *y_scale, *y_zero;
} quantized_operands;

static number for_channel(const array *values, int64_t channel)
{
    return values->at[values->shape.rank ? channel : 0];
}

static quantized_operands apply_product(trial *t, const char *op, array *x, weft_shape weights,
                                        int64_t channels)
{
    weft_shape each = one_in(t, 2) ? *SHAPE(channels) : *SCALAR_SHAPE;
    quantized_operands f = {x, .x_zero = fresh(t, x->dtype, *SCALAR_SHAPE, EXTREME)};
    f.w = fresh(t, draw_type(t, BYTES), weights, EXTREME);
    f.w_zero = fresh(t, f.w->dtype, each, EXTREME);
    if (strstr(op, "Integer")) {
        apply(t, op, x);
        pass(t, f.w);
        pass(t, f.x_zero);
        pass(t, f.w_zero);
        return f;
    }
    f.x_scale = powers_of_two(t, *SCALAR_SHAPE, -4, 0);
    f.w_scale = powers_of_two(t, each, -4, 0);
    f.y_scale = powers_of_two(t, *SCALAR_SHAPE, 0, 4);
    f.y_zero = fresh(t, draw_type(t, BYTES), *SCALAR_SHAPE, ORDINARY);
    array *rest[] = {f.x_scale, f.x_zero, f.w, f.w_scale, f.w_zero, f.y_scale, f.y_zero};
    apply(t, op, x);
    for (size_t i = 0; i < COUNT_OF(rest); i++)
        pass(t, rest[i]);
    return f;
}

static number term(const quantized_operands *f, int64_t in_x, int64_t in_w, int64_t channel)
{
    return (f->x->at[in_x] - f->x_zero->at[0]) * (f->w->at[in_w] - for_channel(f->w_zero, channel));
}

static number finished(const quantized_operands *f, number sum, int64_t channel)
{
    if (!f->y_zero)
        return sum;
    sum *= f->x_scale->at[0] * for_channel(f->w_scale, channel) / f->y_scale->at[0];
    return saturated(f->y_zero->dtype, rintl(sum) + f->y_zero->at[0]);
}

static array *matmul(trial *t, const op_case *test, array *x)
{
    int last = x->shape.rank - 1;
    int64_t depth = x->shape.dims[last], width = draw(t, 1, 5);
    quantized_operands f = apply_product(t, test->op, x, *SHAPE(depth, width), width);
    array *y = result(t, f.y_zero ? f.y_zero->dtype : WEFT_INT32, with_dim(x->shape, last, width));
    for (int64_t i = 0; i < y->count; i++) {
        number sum = 0;
        for (int64_t k = 0; k < depth; k++)
            sum += term(&f, i / width * depth + k, k * width + i % width, i % width);
        y->at[i] = finished(&f, sum, i % width);
    }
    return y;
}

/* Along one axis, with padding, which must count as the zero point. */
static array *convolve(trial *t, const op_case *test, array *x)
{
    int64_t channels = x->shape.dims[1], length = x->shape.dims[2];
    int64_t filters = draw(t, 1, 4), taps = draw(t, 1, 3), pad = draw(t, taps - 1, 2);
    quantized_operands f = apply_product(t, test->op, x, *SHAPE(filters, channels, taps), filters);
    array *bias =
        f.y_zero && one_in(t, 2) ? pass(t, fresh(t, WEFT_INT32, *SHAPE(filters), ORDINARY)) : NULL;
    set_ints(t, "pads", (list){2, {pad, 0}});
    array *y = result(t, f.y_zero ? f.y_zero->dtype : WEFT_INT32,
                      *SHAPE(x->shape.dims[0], filters, length + pad - taps + 1));
    FOR_EACH(i, &y->shape)
    {
        number sum = bias ? bias->at[i.at[1]] : 0;
        for (int64_t k = 0; k < channels * taps; k++) {
            int64_t at = i.at[2] + k % taps - pad;
            if (at >= 0)
                sum += term(&f, (i.at[0] * channels + k / taps) * length + at,
                            i.at[1] * channels * taps + k, i.at[1]);
        }
        y->at[i.flat] = finished(&f, sum, i.at[1]);
    }
    return y;
}

static array *bit_cast(trial *t, const op_case *test, array *x)
{
    bool single = x->dtype == WEFT_FLOAT32;
    weft_dtype dtype = single ? WEFT_INT32 : WEFT_UINT64;
    apply(t, test->op, x);
    set_int(t, "to", dtype);
    array *y = result(t, dtype, x->shape);
    for (int64_t i = 0; i < x->count; i++) {
        union {
            float single;
            double real;
            int32_t narrow;
            uint64_t wide;
        } bits = {.real = (double)x->at[i]};
        if (single)
            bits.single = (float)x->at[i];
        y->at[i] = single ? (number)bits.narrow : (number)bits.wide;
    }
    return y;
}

static const op_case cases[] = {
    {"QuantizeLinear", quantize, 21, FLOAT32, ORDINARY, NO_GRADIENT},
    {"DequantizeLinear", dequantize, 21, SMALL_INTEGERS, EXTREME, NO_GRADIENT},
    {"DynamicQuantizeLinear", quantize_dynamically, 11, FLOAT32, ORDINARY, NO_GRADIENT},
    {"MatMulInteger", matmul, 10, BYTES, EXTREME, NO_GRADIENT, 2},
    {"QLinearMatMul", matmul, 10, BYTES, EXTREME, NO_GRADIENT, 2},
    {"ConvInteger", convolve, 10, BYTES, EXTREME, NO_GRADIENT | NOT_EMPTY, 3, 3},
    {"QLinearConv", convolve, 10, BYTES, EXTREME, NO_GRADIENT | NOT_EMPTY, 3, 3},
    {"BitCast", bit_cast, 26, DTYPES_REAL, POSITIVE, NO_GRADIENT},
};

REGISTER_CASES(cases)
