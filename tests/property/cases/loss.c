/* Cases for the losses. */
#include "tests/property/cases.h"

static array *likelihood(trial *t, const array *logarithms)
{
    enum { MEAN, SUM, NONE };
    int reduction = choose_word(t, "reduction", WEFT_NAMES("mean", "sum", "none"), 3);
    int64_t classes = logarithms->shape.dims[1];
    int64_t ignored = one_in(t, 2) ? draw(t, -2, classes) : INT32_MIN;
    if (ignored != INT32_MIN)
        set_int(t, "ignore_index", ignored);
    weft_shape samples = with_dim(logarithms->shape, 1, 1);
    weft_dtype label_type = one_in(t, 2) ? WEFT_INT32 : WEFT_INT64;
    array *labels = pass(t, literal(t, label_type, without_axis(samples, 1)));
    const array *weights =
        one_in(t, 2) ? pass(t, fresh(t, logarithms->dtype, *SHAPE(classes), POSITIVE)) : NULL;
    array *y = result(t, logarithms->dtype, reduction == NONE ? labels->shape : *SCALAR_SHAPE);
    number total_weight = 0;
    FOR_EACH(i, &samples)
    {
        int64_t label = draw(t, 0, classes - 1);
        labels->at[i.flat] = label = one_in(t, 4) && ignored != INT32_MIN ? ignored : label;
        if (label == ignored)
            continue;
        number weight = weights ? weights->at[label] : 1;
        y->at[reduction == NONE ? i.flat : 0] -= weight * *along(logarithms, i, 1, label);
        total_weight += weight;
    }
    if (reduction == MEAN)
        y->at[0] /= total_weight;
    return y;
}

static array *negative_log_likelihood(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    return likelihood(t, x);
}

static array *cross_entropy(trial *t, const op_case *test, array *x)
{
    array *logarithms = blank(t, x->dtype, x->shape);
    FOR_EACH(i, &x->shape)
    {
        number sum = 0;
        for (int64_t k = 0; k < x->shape.dims[1]; k++)
            sum += expl(*along(x, i, 1, k));
        logarithms->at[i.flat] = x->at[i.flat] - logl(sum);
    }
    apply(t, test->op, x);
    array *y = likelihood(t, logarithms);
    if (one_in(t, 2))
        expose(t, copy_elements(result(t, x->dtype, x->shape), logarithms));
    return y;
}

static const op_case cases[] = {
    {"NegativeLogLikelihoodLoss", negative_log_likelihood, 12, DTYPES_REAL, ORDINARY, NOT_EMPTY, 2},
    {"SoftmaxCrossEntropyLoss", cross_entropy, 12, DTYPES_REAL, ORDINARY, NOT_EMPTY, 2},
};

REGISTER_CASES(cases)
