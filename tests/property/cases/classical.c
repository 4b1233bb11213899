/* Cases for the ops of ai.onnx.ml, and for ImageDecoder. */
#include <stdio.h>

#include "tests/property/cases.h"

static array *binarize(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    number threshold = choose_float(t, "threshold", 0, -2, 2);
    array *y = result(t, x->dtype, x->shape);
    for (int64_t i = 0; i < x->count; i++)
        y->at[i] = x->at[i] > threshold;
    return y;
}

static array *extract(trial *t, const op_case *test, array *x)
{
    int64_t length = x->shape.dims[x->shape.rank - 1], count = draw(t, 1, 4);
    array *places = literal(t, WEFT_INT64, one_in(t, 2) ? *SHAPE(count) : *SHAPE(1, count));
    for (int64_t i = 0; i < count; i++)
        places->at[i] = draw(t, 0, length - 1);
    apply(t, test->op, x);
    pass(t, places);
    array *y = result(t, x->dtype,
                      x->shape.rank == 1 ? *SHAPE(1, count)
                                         : with_dim(x->shape, x->shape.rank - 1, count));
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = x->at[i / count * length + (int64_t)places->at[i % count]];
    return y;
}

static array *set_tensor(trial *t, const char *name, weft_dtype dtype, int64_t count)
{
    array *tensor = blank(t, dtype, *SHAPE(count));
    set(t, name, AS_TENSOR)->numbers = tensor;
    return tensor;
}

static array *encode(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    array *keys = set_tensor(t, "keys_tensor", x->dtype, draw(t, 1, 9));
    list values = {0};
    for (int64_t i = 0; i < keys->count; i++) {
        keys->at[i] = one_in(t, 5) && is_real(x->dtype) ? NAN : (number)draw(t, -3, 3);
        append(&values, 10 + i);
    }
    set_ints(t, "values_int64s", values);
    int64_t otherwise = one_in(t, 2) ? -1 : 7;
    if (otherwise != -1)
        set_int(t, "default_int64", otherwise);
    array *y = result(t, WEFT_INT64, x->shape);
    for (int64_t i = 0; i < x->count; i++) {
        y->at[i] = otherwise;
        for (int64_t k = 0; k < keys->count; k++)
            if (keys->at[k] == x->at[i] || (isnan(keys->at[k]) && isnan(x->at[i])))
                y->at[i] = values.items[k];
    }
    return y;
}

/* Two trees of one node each, with leaves 0 and 2 for true. The Python tests have deep ones. */
static array *stumps(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    array *modes = set_tensor(t, "nodes_modes", WEFT_UINT8, 2);
    array *splits = set_tensor(t, "nodes_splits", x->dtype, 2);
    array *weights = set_tensor(t, "leaf_weights", x->dtype, 4);
    list features = {0};
    for (int i = 0; i < 2; i++) {
        modes->at[i] = draw(t, 0, 5);
        splits->at[i] = draw(t, -1, 1);
        append(&features, draw(t, 0, x->shape.dims[1] - 1));
    }
    for (int i = 0; i < 4; i++)
        weights->at[i] = 1 << i;
    set_ints(t, "nodes_featureids", features);
    set_ints(t, "nodes_truenodeids", (list){2, {0, 2}});
    set_ints(t, "nodes_falsenodeids", (list){2, {1, 3}});
    set_ints(t, "nodes_trueleafs", (list){2, {1, 1}});
    set_ints(t, "nodes_falseleafs", (list){2, {1, 1}});
    set_ints(t, "leaf_targetids", (list){4, {0, 1, 0, 1}});
    set_ints(t, "tree_roots", (list){2, {0, 1}});
    set_int(t, "n_targets", 2);
    array *y = result(t, x->dtype, with_dim(x->shape, 1, 2));
    for (int64_t i = 0; i < y->count; i++) {
        int64_t tree = i % 2;
        number a = AT(x, i / 2, features.items[tree]), b = splits->at[tree];
        bool tests[] = {a <= b, a<b, a >= b, a> b, a == b, a != b && !isnan(a)};
        bool is_false = !tests[(int)modes->at[tree]];
        AT(y, i / 2, is_false) += weights->at[2 * tree + is_false];
    }
    return y;
}

/* A binary PPM file, which is a header and then the pixels. */
static array *decode(trial *t, const op_case *test, array *x)
{
    static const char *const formats[] = {"RGB", "BGR"};
    weft_shape shape = with_axis(x->shape, 2, 3);
    char header[32];
    int length =
        snprintf(header, sizeof header, "P6\n%d %d\n255\n", (int)shape.dims[1], (int)shape.dims[0]);
    array *file = literal(t, WEFT_UINT8, *SHAPE(length + shape_count(&shape)));
    for (int64_t i = 0; i < file->count; i++)
        file->at[i] = i < length ? header[i] : 64 + draw(t, 0, 191);
    apply(t, test->op, file);
    bool is_reversed = choose_word(t, "pixel_format", formats, 2);
    array *y = result(t, WEFT_UINT8, shape);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = file->at[length + (is_reversed ? i / 3 * 3 + 2 - i % 3 : i)];
    t->shapes_from_data = true;
    return y;
}

static const op_case cases[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", extract, 7, DTYPES_NUMBER, ORDINARY, NOT_EMPTY, 1},
    {"ai.onnx.ml.Binarizer", binarize, 7, DTYPES_REAL | DTYPES_SIGNED, TIED_NAN, NO_GRADIENT},
    {"ai.onnx.ml.LabelEncoder", encode, 7, DTYPES_REAL | DTYPES_SIGNED, TIED_NAN, NO_GRADIENT},
    {"ai.onnx.ml.TreeEnsemble", stumps, 7, DTYPES_REAL, TIED_NAN, NO_GRADIENT | NOT_EMPTY, 2, 2},
    {"ImageDecoder", decode, 20, DTYPE_BIT(WEFT_UINT8), ORDINARY, NO_GRADIENT | NOT_EMPTY, 2, 2},
};

REGISTER_CASES(cases)
