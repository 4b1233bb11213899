/* Cases for the random ops, with distributions that allow one outcome. They check types, shapes and
 * attributes; tests/unit/test_random.c checks the distributions. */
#include <string.h>

#include "tests/property/cases.h"

static weft_dtype choose_type(trial *t, weft_dtype preset, dtype_set types)
{
    if (dtype_in(preset, types) && one_in(t, 2))
        return preset;
    weft_dtype dtype = draw_type(t, types);
    set_int(t, "dtype", dtype);
    return dtype;
}

static array *one_point(trial *t, const op_case *test, array *x)
{
    bool is_like = strstr(test->op, "Like"), is_normal = strstr(test->op, "Normal");
    apply(t, test->op, is_like ? x : NULL);
    if (!is_like)
        set_ints(t, "shape", list_of_dims(&x->shape));
    float point = draw_float(t, -3, 3);
    set_float(t, is_normal ? "mean" : "low", point);
    set_float(t, is_normal ? "scale" : "high", is_normal ? 0 : point);
    choose_float(t, "seed", 0, 0, 100);
    array *y = result(t, choose_type(t, is_like ? x->dtype : WEFT_FLOAT32, DTYPES_REAL), x->shape);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = point;
    return y;
}

static array *bernoulli(trial *t, const op_case *test, array *x)
{
    array *chances = literal(t, x->dtype, x->shape);
    for (int64_t i = 0; i < chances->count; i++)
        chances->at[i] = one_in(t, 2);
    apply(t, test->op, chances);
    return copy_elements(result(t, choose_type(t, x->dtype, DTYPES_ANY), x->shape), chances);
}

static array *multinomial(trial *t, const op_case *test, array *x)
{
    int64_t classes = x->shape.dims[1], samples = draw(t, 1, 5);
    array *logits = literal(t, x->dtype, x->shape);
    apply(t, test->op, logits);
    set_int(t, "sample_size", samples);
    array *y = result(t, choose_type(t, WEFT_INT32, DTYPE_BIT(WEFT_INT32) | DTYPE_BIT(WEFT_INT64)),
                      with_dim(x->shape, 1, samples));
    for (int64_t i = 0; i < x->shape.dims[0]; i++) {
        int64_t only = draw(t, 0, classes - 1);
        for (int64_t j = 0; j < classes; j++)
            logits->at[i * classes + j] = j == only ? draw_float(t, -9, 9) : -INFINITY;
        for (int64_t j = 0; j < samples; j++)
            y->at[i * samples + j] = only;
    }
    return y;
}

static array *dropout(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    if (t->opset < 7)
        set_int(t, "is_test", 1);
    if (t->opset < 12) {
        choose_float(t, "ratio", 0.5F, 0, 0.9);
    } else if (!one_in(t, 4)) {
        bool training = one_in(t, 2);
        pass(t, literal_scalar(t, WEFT_FLOAT32, training ? 0 : 0.75));
        pass(t, literal_scalar(t, WEFT_BOOL, training));
    }
    array *y = copy_elements(result(t, x->dtype, x->shape), x);
    array *mask = expose(t, result(t, t->opset < 10 ? x->dtype : WEFT_BOOL, x->shape));
    for (int64_t i = 0; i < mask->count; i++)
        mask->at[i] = 1;
    return y;
}

static const op_case cases[] = {
    {"Bernoulli", bernoulli, 15, DTYPES_REAL, ORDINARY, NO_GRADIENT},
    {"Multinomial", multinomial, 7, DTYPES_REAL, ORDINARY, NO_GRADIENT | NOT_EMPTY, 2, 2},
    {"RandomNormal", one_point, 6, DTYPES_REAL, ORDINARY, NO_GRADIENT},
    {"RandomNormalLike", one_point, 6, DTYPES_ANY, ORDINARY, NO_GRADIENT},
    {"RandomUniform", one_point, 6, DTYPES_REAL, ORDINARY, NO_GRADIENT},
    {"RandomUniformLike", one_point, 6, DTYPES_ANY, ORDINARY, NO_GRADIENT},
    {"Dropout", dropout, 6, DTYPES_REAL, EXTREME},
};

REGISTER_CASES(cases)
