/* Cases for the Fourier transforms, windows and filters. */
#include <complex.h>

#include "tests/property/cases.h"

typedef long double complex phasor;

static const number turn = 6.283185307179586476925286766559005768L;

/* exp(sign 2 pi i k / length) for each k. */
static const phasor *circle(trial *t, int64_t length, int sign)
{
    phasor *points = trial_alloc(t, (size_t)length, sizeof *points);
    for (int64_t k = 0; k < length; k++)
        points[k] = cexpl(sign * turn * I * k / length);
    return points;
}

/* The number at `index` along an axis, which is 0 past the end. */
static phasor sample_at(const array *x, cursor i, int axis, int64_t index)
{
    int last = x->shape.rank - 1;
    if (index >= x->shape.dims[axis])
        return 0;
    i.at[last] = 0;
    const number *parts = along(x, i, axis, index);
    return parts[0] + (x->shape.dims[last] == 2 ? parts[1] : 0) * I;
}

static number part_of(phasor value, const cursor *i)
{
    return i->at[i->shape->rank - 1] ? cimagl(value) : creall(value);
}

static array *discrete_fourier(trial *t, const op_case *test, array *x)
{
    /* Too long for one matrix: with small factors, prime, and twice a prime. */
    static const int64_t long_lengths[] = {72, 77, 128, 67, 134};
    int64_t given =
        one_in(t, 5) ? long_lengths[draw_index(t, COUNT_OF(long_lengths))] : draw(t, 2, 9);
    weft_shape shape = *SHAPE(draw(t, 1, 2), 1, 1);
    int axis = draw_index(t, 2);
    shape = with_axis(without_axis(shape, 1), axis, given);
    bool inverse = one_in(t, 2), one_sided = one_in(t, 2), stated = one_in(t, 2);
    shape.dims[2] = one_sided ? 1 + inverse : draw(t, 1, 2);
    x = fresh(t, x->dtype, shape, UNIT);
    apply(t, test->op, x);
    set_int(t, "inverse", inverse);
    set_int(t, "onesided", one_sided);
    int64_t length = inverse && one_sided ? 2 * (given - 1) : given;
    length = stated ? max_int(length + draw(t, -2, 2), 1) : length;
    pass(t, stated ? literal_scalar(t, WEFT_INT64, length) : NULL);
    if (axis != 1 && t->opset >= 20)
        pass(t, literal_scalar(t, WEFT_INT64, spell(t, axis, 3)));
    else if (axis != 1)
        set_int(t, "axis", spell(t, axis, 3));
    shape.dims[2] = inverse && one_sided ? 1 : 2;
    array *y =
        result(t, x->dtype, with_dim(shape, axis, one_sided && !inverse ? length / 2 + 1 : length));
    const phasor *roots = circle(t, length, inverse ? 1 : -1);
    FOR_EACH(i, &y->shape)
    {
        phasor sum = 0;
        for (int64_t k = 0; k < length; k++) {
            bool mirrors = inverse && one_sided && 2 * k > length;
            sum += (mirrors ? conjl(sample_at(x, i, axis, length - k)) : sample_at(x, i, axis, k)) *
                   roots[k * i.at[axis] % length];
        }
        y->at[i.flat] = part_of(sum, &i) / (inverse ? length : 1);
    }
    return y;
}

static array *short_time_fourier(trial *t, const op_case *test, array *x)
{
    int64_t length = draw(t, 1, 8), step = draw(t, 1, 5), samples = length + draw(t, 0, 9);
    weft_shape shape = *SHAPE(draw(t, 1, 2), samples, 1);
    apply(t, test->op, NULL);
    bool one_sided = choose_flag(t, "onesided", true);
    x = pass(t, fresh(t, x->dtype, with_dim(shape, 2, one_sided ? 1 : draw(t, 1, 2)), ORDINARY));
    pass(t, literal_scalar(t, WEFT_INT64, step));
    const array *taper = pass(t, one_in(t, 2) ? fresh(t, x->dtype, *SHAPE(length), UNIT) : NULL);
    if (one_in(t, 2) || !taper)
        pass(t, literal_scalar(t, WEFT_INT64, length));
    array *y = result(t, x->dtype,
                      *SHAPE(shape.dims[0], (samples - length) / step + 1,
                             one_sided ? length / 2 + 1 : length, 2));
    const phasor *roots = circle(t, length, -1);
    FOR_EACH(i, &y->shape)
    for (int64_t k = 0; k < length; k++)
        y->at[i.flat] +=
            (taper ? taper->at[k] : 1) *
            part_of(sample_at(x, i, 1, i.at[1] * step + k) * roots[k * i.at[2] % length], &i);
    return y;
}

static number hann(number angle)
{
    return powl(sinl(angle / 2), 2);
}

static number blackman(number angle)
{
    return hann(angle) - 0.16L * hann(2 * angle);
}

static weft_dtype choose_output_type(trial *t, const array *x)
{
    if (x->dtype != WEFT_FLOAT32)
        set_int(t, "output_datatype", x->dtype);
    return x->dtype;
}

static array *taper(trial *t, const op_case *test, array *x)
{
    int64_t size = draw(t, 2, 20);
    apply(t, test->op, literal_scalar(t, WEFT_INT32, size));
    bool periodic = choose_flag(t, "periodic", true);
    array *y = result(t, choose_output_type(t, x), *SHAPE(size));
    for (int64_t i = 0; i < size; i++)
        y->at[i] = test->unary(turn * i / (periodic ? size : size - 1));
    return y;
}

static array *hamming(trial *t, const op_case *test, array *x)
{
    array *y = taper(t, test, x);
    number alpha = t->opset >= 29 ? choose_float(t, "alpha", 0.54F, 0.5, 1) : 25.0L / 46;
    number beta = t->opset >= 29 ? choose_float(t, "beta", 0.46F, 0, 0.4) : 21.0L / 46;
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = alpha - beta * y->at[i];
    return y;
}

static array *mel_weights(trial *t, const op_case *test, array *x)
{
    enum { RATE = 8000 };
    int64_t bands = draw(t, 1, 8), length = draw(t, 8, 64), edges[10] = {0};
    apply(t, test->op, literal_scalar(t, WEFT_INT32, bands));
    pass(t, literal_scalar(t, WEFT_INT32, length));
    pass(t, literal_scalar(t, WEFT_INT32, RATE));
    number low =
        2595 *
        log10l(1 + pass(t, literal_scalar(t, WEFT_FLOAT32, draw_float(t, 0, 500)))->at[0] / 700);
    number high =
        2595 *
        log10l(1 +
               pass(t, literal_scalar(t, WEFT_FLOAT32, draw_float(t, 2000, 4000)))->at[0] / 700);
    for (int64_t k = 0; k < bands + 2; k++)
        edges[k] = (int64_t)((length + 1) * 700 *
                             (powl(10, (low + k * (high - low) / (bands + 2)) / 2595) - 1) / RATE);
    array *y = result(t, choose_output_type(t, x), *SHAPE(length / 2 + 1, bands));
    FOR_EACH(i, &y->shape)
    {
        const int64_t *edge = edges + i.at[1];
        int64_t bin = i.at[0], foot = bin < edge[1] ? edge[0] : edge[2];
        y->at[i.flat] = bin > edge[0] && bin < edge[2] ? (number)(bin - foot) / (edge[1] - foot)
                                                       : bin == edge[1];
    }
    return y;
}

static const op_case cases[] = {
    {"DFT", discrete_fourier, 17, DTYPES_REAL, ORDINARY, 0, 0, 1},
    {"STFT", short_time_fourier, 17, DTYPES_REAL, ORDINARY, 0, 0, 1},
    {"HannWindow", taper, 17, DTYPES_REAL, ORDINARY, NO_GRADIENT, .unary = hann},
    {"HammingWindow", hamming, 17, DTYPES_REAL, ORDINARY, NO_GRADIENT, .unary = cosl},
    {"BlackmanWindow", taper, 17, DTYPES_REAL, ORDINARY, NO_GRADIENT, .unary = blackman},
    {"MelWeightMatrix", mel_weights, 17, DTYPES_REAL, ORDINARY, NO_GRADIENT},
};

REGISTER_CASES(cases)
