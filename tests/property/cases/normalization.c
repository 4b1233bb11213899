/* Cases for the less common normalisations, Hardmax and CumProd. */
#include "tests/property/cases.h"

/* Of the `count` elements from `first` on, the mean of (element - centre) ^ power. */
static number moment(const number *first, int64_t count, number centre, int power)
{
    number sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (first[i] - centre) * (power == 2 ? first[i] - centre : 1);
    return sum / count;
}

static array *rms_normalization(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int axis = choose_axis(t, x->shape.rank, -1);
    number epsilon = choose_float(t, "epsilon", 1e-5F, 0.01, 1);
    weft_shape tail = joined(*SCALAR_SHAPE, &x->shape, axis, x->shape.rank);
    const array *scale = pass(t, fresh(t, x->dtype, draw_narrower(t, &tail), ORDINARY));
    array *y = result(t, x->dtype, x->shape);
    int64_t size = shape_count(&tail);
    number power = 0;
    FOR_EACH(i, &x->shape)
    {
        power = i.flat % size ? power : moment(x->at + i.flat, size, 0, 2);
        y->at[i.flat] = x->at[i.flat] / sqrtl(power + epsilon) * spread(scale, &i);
    }
    return y;
}

static array *group_normalization(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int64_t channels = x->shape.dims[1], groups = draw(t, 1, channels);
    while (channels % groups != 0)
        groups--;
    set_int(t, "num_groups", groups);
    number epsilon = draw_float(t, 0.01, 1), mean = 0, variance = 0;
    set_float(t, "epsilon", (float)epsilon);
    int64_t scales = t->opset >= 21 ? channels : groups,
            size = x->count / x->shape.dims[0] / groups;
    const array *scale = pass(t, fresh(t, x->dtype, *SHAPE(scales), ORDINARY));
    const array *bias = pass(t, fresh(t, x->dtype, *SHAPE(scales), ORDINARY));
    array *y = result(t, x->dtype, x->shape);
    FOR_EACH(i, &x->shape)
    {
        if (i.flat % size == 0) {
            mean = moment(x->at + i.flat, size, 0, 1);
            variance = moment(x->at + i.flat, size, mean, 2);
        }
        int64_t k = i.at[1] * scales / channels;
        y->at[i.flat] =
            (x->at[i.flat] - mean) / sqrtl(variance + epsilon) * scale->at[k] + bias->at[k];
    }
    return y;
}

static array *mean_variance_normalization(trial *t, const op_case *test, array *x)
{
    bool usual = x->shape.rank == 4 && one_in(t, 2);
    list axes =
        usual ? (list){3, {0, 2, 3}} : draw_axes(t, x->shape.rank, (int)draw(t, 1, x->shape.rank));
    /* A group of two or three can have almost no variance, which float32 cannot then resolve. */
    x = fresh(t, x->dtype, with_dim(x->shape, (int)axes.items[0], draw(t, 6, 8)), ORDINARY);
    apply(t, test->op, x);
    if (!usual)
        set_ints(t, "axes", spell_axes(t, axes, x->shape.rank));
    number epsilon = t->opset >= 29 ? choose_float(t, "epsilon", 1e-9F, 1e-3, 0.5) : 1e-9L;
    weft_shape groups = x->shape;
    for (int k = 0; k < axes.count; k++)
        groups.dims[axes.items[k]] = 1;
    array *mean = blank(t, x->dtype, groups), *variance = blank(t, x->dtype, groups);
    number share = (number)mean->count / x->count;
    FOR_EACH(i, &x->shape)
    *cell(mean, i.at) += share * x->at[i.flat];
    FOR_EACH(i, &x->shape)
    *cell(variance, i.at) += share * powl(x->at[i.flat] - spread(mean, &i), 2);
    array *y = result(t, x->dtype, x->shape);
    FOR_EACH(i, &x->shape)
    y->at[i.flat] = (x->at[i.flat] - spread(mean, &i)) / (sqrtl(spread(variance, &i)) + epsilon);
    return y;
}

static array *lp_normalization(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int axis = choose_axis(t, x->shape.rank, -1);
    bool absolute = one_in(t, 2);
    if (absolute)
        set_int(t, "p", 1);
    array *y = result(t, x->dtype, x->shape),
          *sums = blank(t, x->dtype, with_dim(x->shape, axis, 1));
    FOR_EACH(i, &x->shape)
    *cell(sums, i.at) += absolute ? fabsl(x->at[i.flat]) : x->at[i.flat] * x->at[i.flat];
    FOR_EACH(i, &x->shape)
    {
        number sum = spread(sums, &i);
        y->at[i.flat] = sum == 0 ? 0 : x->at[i.flat] / (absolute ? sum : sqrtl(sum));
    }
    return y;
}

static array *local_response(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int64_t size = draw(t, 1, 6);
    set_int(t, "size", size);
    number alpha = choose_float(t, "alpha", 1e-4F, 0.1, 1),
           beta = choose_float(t, "beta", 0.75F, 0.3, 2);
    number bias = choose_float(t, "bias", 1, 0.5, 2);
    array *y = result(t, x->dtype, x->shape);
    FOR_EACH(i, &x->shape)
    {
        number sum = 0;
        int64_t last = min_int(i.at[1] + size / 2, x->shape.dims[1] - 1);
        for (int64_t k = max_int(i.at[1] - (size - 1) / 2, 0); k <= last; k++)
            sum += *along(x, i, 1, k) * *along(x, i, 1, k);
        y->at[i.flat] = x->at[i.flat] / powl(bias + alpha / size * sum, beta);
    }
    return y;
}

static array *hardmax(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int axis = choose_axis(t, x->shape.rank, t->opset < 13 ? 1 : -1);
    array lines = *x;
    if (t->opset < 13)
        lines.shape = joined(joined(*SCALAR_SHAPE, &x->shape, 0, axis),
                             SHAPE(shape_span(&x->shape, axis, x->shape.rank)), 0, 1);
    array *y = result(t, x->dtype, x->shape);
    FOR_EACH(i, &lines.shape)
    {
        int64_t best = 0;
        for (int64_t k = 0; k < lines.shape.dims[axis]; k++)
            best = *along(&lines, i, axis, k) > *along(&lines, i, axis, best) ? k : best;
        y->at[i.flat] = best == i.at[axis];
    }
    return y;
}

static array *cumulative_product(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int axis = draw_index(t, x->shape.rank);
    pass(t, literal_scalar(t, WEFT_INT32, spell(t, axis, x->shape.rank)));
    bool reverse = choose_flag(t, "reverse", false), exclusive = choose_flag(t, "exclusive", false);
    array *y = result(t, x->dtype, x->shape);
    FOR_EACH(i, &x->shape)
    {
        y->at[i.flat] = 1;
        for (int64_t k = 0; k < x->shape.dims[axis]; k++)
            if (k == i.at[axis] ? !exclusive : (k > i.at[axis]) == reverse)
                y->at[i.flat] *= *along(x, i, axis, k);
    }
    return y;
}

static const op_case cases[] = {
    {"RMSNormalization", rms_normalization, 23, DTYPES_REAL, NONZERO, 0, 1},
    {"GroupNormalization", group_normalization, 18, DTYPES_REAL, ORDINARY, NOT_EMPTY, 2},
    {"MeanVarianceNormalization", mean_variance_normalization, 9, DTYPES_REAL, ORDINARY, NOT_EMPTY,
     1},
    {"LpNormalization", lp_normalization, 6, DTYPES_REAL, TIED, KINKED, 1},
    {"LRN", local_response, 6, DTYPES_REAL, ORDINARY, 0, 3},
    {"Hardmax", hardmax, 6, DTYPES_REAL, TIED, NO_GRADIENT, 1},
    {"CumProd", cumulative_product, 26, DTYPES_NUMBER, FACTORS, 0, 1},
};

REGISTER_CASES(cases)
