/* Cases for reductions, running sums and normalisations. */
#include "tests/property/cases.h"

/* `shape` with the axes of the set cut down to length 1. */
static weft_shape collapsed(weft_shape shape, axis_set axes)
{
    for (int axis = 0; axis < shape.rank; axis++)
        if (axes >> axis & 1)
            shape.dims[axis] = 1;
    return shape;
}

static weft_shape dropped(weft_shape shape, axis_set axes)
{
    for (int axis = shape.rank - 1; axis >= 0; axis--)
        if (axes >> axis & 1)
            shape = without_axis(shape, axis);
    return shape;
}

static axis_set axes_from(int first, int rank)
{
    return (1U << rank) - (1U << first);
}

/* Folds `function` over the axes, which keep length 1. */
static array *fold(trial *t, const array *x, axis_set axes, number (*function)(number, number),
                   number start)
{
    array *y = blank(t, x->dtype, collapsed(x->shape, axes));
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = start;
    FOR_EACH(i, &x->shape)
    {
        number *total = cell(y, i.at);
        *total = function(*total, x->at[i.flat]);
        if (!is_real(x->dtype))
            *total = stored(x->dtype, *total);
    }
    return y;
}

static array *average(trial *t, const array *x, axis_set axes)
{
    array *y = fold(t, x, axes, plus, 0);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] /= (number)x->count / y->count;
    return y;
}

/* Draws a Reduce op's axes. ReduceSum took them as an input five opsets before the others. */
static axis_set choose_axes(trial *t, const op_case *test, int rank)
{
    int input_since = test == op_case_find("ReduceSum") ? 13 : 18;
    bool may_skip = t->opset >= input_since && choose_flag(t, "noop_with_empty_axes", false);
    list axes = draw_axes(t, rank, draw_index(t, rank + 1));
    if (axes.count > 0 || (t->opset >= input_since && one_in(t, 2)))
        pass_list(t, "axes", spell_axes(t, axes, rank), input_since);
    axis_set set = axes.count > 0 || may_skip ? 0 : axes_from(0, rank);
    for (int k = 0; k < axes.count; k++)
        set |= 1U << axes.items[k];
    return set;
}

static number start_of(const op_case *test, weft_dtype dtype)
{
    if (test->binary == larger)
        return lowest_of(dtype);
    if (test->binary == smaller)
        return highest_of(dtype);
    return test->binary == times;
}

/* Folds the case's binary function and applies its unary one. With neither, averages. */
static array *reduce(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    axis_set axes = choose_axes(t, test, x->shape.rank);
    bool keep_axes = choose_flag(t, "keepdims", true);
    array *totals = test->binary ? fold(t, x, axes, test->binary, start_of(test, x->dtype))
                                 : average(t, x, axes);
    array *y = result(t, x->dtype, keep_axes ? totals->shape : dropped(x->shape, axes));
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = test->unary ? test->unary(totals->at[i]) : totals->at[i];
    return y;
}

static number plus_magnitude(number total, number a)
{
    return total + fabsl(a);
}

static number plus_square(number total, number a)
{
    return total + a * a;
}

static number plus_exponential(number total, number a)
{
    return total + expl(a);
}

static array *global_pool(trial *t, const op_case *test, array *x)
{
    axis_set axes = axes_from(2, x->shape.rank);
    array *y = test->binary ? fold(t, x, axes, test->binary, -INFINITY) : average(t, x, axes);
    apply(t, test->op, x);
    return copy_elements(result(t, x->dtype, y->shape), y);
}

static array *arg_reduce(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int axis = choose_axis(t, x->shape.rank, 0);
    bool keep_axis = choose_flag(t, "keepdims", true);
    bool last = t->opset >= 12 && choose_flag(t, "select_last_index", false);
    const array *best = fold(t, x, 1U << axis, test->binary, start_of(test, x->dtype));
    array *y = result(t, WEFT_INT64, keep_axis ? best->shape : without_axis(x->shape, axis));
    FOR_EACH(i, &best->shape)
    {
        int64_t index = last ? x->shape.dims[axis] - 1 : 0;
        while (*along(x, i, axis, index) != best->at[i.flat])
            index += last ? -1 : 1;
        y->at[i.flat] = index;
    }
    return y;
}

static array *cumulative_sum(trial *t, const op_case *test, array *x)
{
    int axis = draw_index(t, x->shape.rank);
    int64_t length = x->shape.dims[axis], spelling = spell(t, axis, x->shape.rank);
    apply(t, test->op, x);
    pass(t, literal_scalar(t, one_in(t, 2) ? WEFT_INT32 : WEFT_INT64, spelling));
    bool exclusive = choose_flag(t, "exclusive", false), reverse = choose_flag(t, "reverse", false);
    array *y = result(t, x->dtype, x->shape);
    weft_shape lines = with_dim(x->shape, axis, 1);
    FOR_EACH(i, &lines)
    {
        number total = 0;
        for (int64_t k = 0; k < length; k++) {
            int64_t index = reverse ? length - 1 - k : k;
            number next = total + *along(x, i, axis, index);
            *along(y, i, axis, index) = exclusive ? total : next;
            total = next;
        }
    }
    return y;
}

static array *log_cumulative_sum(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int axis = choose_axis(t, x->shape.rank, 0);
    array *y = result(t, x->dtype, x->shape);
    FOR_EACH(i, &x->shape)
    {
        number total = 0;
        for (int64_t k = 0; k <= i.at[axis]; k++)
            total += expl(*along(x, i, axis, k));
        y->at[i.flat] = logl(total);
    }
    return y;
}

/* Before opset 13 the axis stood for itself and all that follow it. */
static array *softmax(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int axis = choose_axis(t, x->shape.rank, t->opset >= 13 ? -1 : 1);
    axis_set axes = t->opset >= 13 ? 1U << axis : axes_from(axis, x->shape.rank);
    const array *peaks = fold(t, x, axes, larger, -INFINITY);
    array *y = result(t, x->dtype, x->shape);
    FOR_EACH(i, &x->shape)
    y->at[i.flat] = x->at[i.flat] - *cell(peaks, i.at);
    const array *totals = fold(t, y, axes, plus_exponential, 0);
    FOR_EACH(i, &x->shape)
    {
        y->at[i.flat] -= logl(*cell(totals, i.at));
        if (test->unary)
            y->at[i.flat] = test->unary(y->at[i.flat]);
    }
    return y;
}

/* With a tiny epsilon, a few close values make derivatives and later ops ill conditioned. */
static number choose_epsilon(trial *t)
{
    if (!t->chained && t->script.order == 0)
        return choose_float(t, "epsilon", 1e-5F, 1e-3, 0.5);
    float epsilon = draw_float(t, 0.1, 0.5);
    set_float(t, "epsilon", epsilon);
    return epsilon;
}

typedef struct statistics {
    const array *mean, *variance;
} statistics;

static statistics moments_of(trial *t, const array *x, axis_set axes)
{
    const array *mean = average(t, x, axes);
    array *squares = blank(t, x->dtype, x->shape);
    FOR_EACH(i, &x->shape)
    squares->at[i.flat] = plus_square(0, x->at[i.flat] - spread(mean, &i));
    return (statistics){mean, average(t, squares, axes)};
}

static array *normalise(trial *t, const array *x, statistics m, number epsilon, const array *scale,
                        const array *bias)
{
    array *y = result(t, x->dtype, x->shape);
    FOR_EACH(i, &x->shape)
    {
        number deviation = x->at[i.flat] - spread(m.mean, &i);
        y->at[i.flat] = deviation / sqrtl(spread(m.variance, &i) + epsilon) * spread(scale, &i) +
                        (bias ? spread(bias, &i) : 0);
    }
    return y;
}

/* Passes a vector with an element for each channel. Returns it shaped to broadcast against x. */
static const array *pass_channels(trial *t, const array *x, domain domain)
{
    const array *vector = pass(t, operand(t, x->dtype, *SHAPE(x->shape.dims[1]), domain));
    weft_shape shape = collapsed(x->shape, ~2U);
    return copy_elements(blank(t, x->dtype, shape), vector);
}

static array *batch_normalization(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    const array *scale = pass_channels(t, x, ORDINARY), *bias = pass_channels(t, x, ORDINARY);
    statistics running;
    running.mean = pass_channels(t, x, ORDINARY);
    running.variance = pass_channels(t, x, POSITIVE);
    if (t->opset < 7)
        set_int(t, "is_test", 1);
    return normalise(t, x, running, choose_epsilon(t), scale, bias);
}

static array *instance_normalization(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    const array *scale = pass_channels(t, x, ORDINARY), *bias = pass_channels(t, x, ORDINARY);
    statistics m = moments_of(t, x, axes_from(2, x->shape.rank));
    return normalise(t, x, m, choose_epsilon(t), scale, bias);
}

static array *layer_normalization(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int rank = x->shape.rank, axis = choose_axis(t, rank, -1);
    weft_shape layer = joined(*SCALAR_SHAPE, &x->shape, axis, rank);
    if (one_in(t, 4))
        layer = draw_narrower(t, &x->shape);
    const array *scale = pass(t, operand(t, x->dtype, layer, ORDINARY));
    const array *bias = pass(t, one_in(t, 3) ? NULL : operand(t, x->dtype, layer, ORDINARY));
    number epsilon = choose_epsilon(t);
    statistics m = moments_of(t, x, axes_from(axis, rank));
    array *y = normalise(t, x, m, epsilon, scale, bias);
    if (one_in(t, 3)) {
        /* These two have the type that stash_type names, whatever x's is. */
        expose(t, copy_elements(result(t, WEFT_FLOAT32, m.mean->shape), m.mean));
        array *inverse = expose(t, result(t, WEFT_FLOAT32, m.mean->shape));
        for (int64_t i = 0; i < inverse->count; i++)
            inverse->at[i] = 1 / sqrtl(m.variance->at[i] + epsilon);
    }
    return y;
}

#define REAL DTYPES_REAL
#define SUMS                                                                                       \
    (DTYPES_REAL | DTYPE_BIT(WEFT_INT32) | DTYPE_BIT(WEFT_INT64) | DTYPE_BIT(WEFT_UINT32) |        \
     DTYPE_BIT(WEFT_UINT64))
#define ORDERED (SUMS | DTYPE_BIT(WEFT_INT8) | DTYPE_BIT(WEFT_UINT8) | DTYPES_BOOL)

static const op_case cases[] = {
    {"ReduceSum", reduce, 6, SUMS, ORDINARY, CHAINS, .binary = plus},
    {"ReduceMean", reduce, 6, SUMS, ORDINARY, CHAINS | NOT_EMPTY},
    {"ReduceProd", reduce, 6, SUMS, FACTORS, .binary = times},
    {"ReduceMax", reduce, 6, ORDERED, EXTREME, CHAINS | KINKED, .binary = larger},
    {"ReduceMin", reduce, 6, ORDERED, EXTREME, CHAINS | KINKED, .binary = smaller},
    {"ReduceL1", reduce, 6, SUMS, .binary = plus_magnitude},
    {"ReduceL2", reduce, 6, SUMS, .unary = sqrtl, .binary = plus_square},
    {"ReduceSumSquare", reduce, 6, SUMS, .binary = plus_square},
    {"ReduceLogSum", reduce, 6, REAL, POSITIVE, .unary = logl, .binary = plus},
    {"ReduceLogSumExp", reduce, 6, REAL, SPREAD, .unary = logl, .binary = plus_exponential},
    {"GlobalAveragePool", global_pool, 6, REAL, ORDINARY, CHAINS | NOT_EMPTY, 3, 5},
    {"GlobalMaxPool", global_pool, 6, REAL, ORDINARY, NOT_EMPTY, 3, 5, .binary = larger},
    {"ArgMax", arg_reduce, 6, DTYPES_NUMBER, TIED, NOT_EMPTY | NO_GRADIENT, 1, .binary = larger},
    {"ArgMin", arg_reduce, 6, DTYPES_NUMBER, TIED, NOT_EMPTY | NO_GRADIENT, 1, .binary = smaller},
    {"CumSum", cumulative_sum, 11, SUMS, ORDINARY, CHAINS, 1},
    {"LogCumSumExp", log_cumulative_sum, 29, REAL, SPREAD, 0, 1},
    {"Softmax", softmax, 6, REAL, ORDINARY, CHAINS, 1, .unary = expl},
    {"LogSoftmax", softmax, 6, REAL, SPREAD, CHAINS, 1},
    {"BatchNormalization", batch_normalization, 6, REAL, ORDINARY, CHAINS, 2, 5},
    {"InstanceNormalization", instance_normalization, 6, REAL, ORDINARY, CHAINS | NOT_EMPTY, 3, 5},
    {"LayerNormalization", layer_normalization, 17, REAL, ORDINARY, CHAINS | NOT_EMPTY, 1},
};

REGISTER_CASES(cases)
