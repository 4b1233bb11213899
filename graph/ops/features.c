/* The ops of ai.onnx.ml that prepare features. */
#include <stdio.h>

#include "graph/ops/strings.h"

static void lower_binarizer(lowering *op)
{
    node *x = as_real(op->inputs[0]);
    node *above = FORMULA("less(b, a)", x, scalar_like(x, op_real(op, "threshold", 0)));
    op->outputs[0] = emit_cast(above, op->inputs[0]->dtype);
}

/* A vector gives a matrix of one row, as in ONNX Runtime. */
static void lower_feature_extractor(lowering *op)
{
    node *x = op->inputs[0], *places = op->inputs[1];
    expect_integers(op, "the indices", places);
    x = x->shape.rank == 1 ? emit_insert_axis(x, 0) : x;
    int last = x->shape.rank - 1;
    op->outputs[0] =
        emit_take(x, unsigned_index(merge_axes_from(places, 0), x->shape.dims[last]), last);
}

/* LabelEncoder */

/* The keys, the values and the default are each in one of four attributes, with these endings. */
static const struct label_form {
    const char *ending;
    attribute_kind list, single;
    weft_dtype dtype;
} label_forms[] = {
    {"tensor", ATTRIBUTE_TENSOR, ATTRIBUTE_TENSOR},
    {"int64", ATTRIBUTE_INTS, ATTRIBUTE_INT, WEFT_INT64},
    {"float", ATTRIBUTE_FLOATS, ATTRIBUTE_FLOAT, WEFT_FLOAT32},
    {"string", ATTRIBUTE_STRINGS, ATTRIBUTE_STRING, WEFT_STRING},
};

/* The vector in the attribute of this form, or NULL. */
static node *read_form(lowering *op, const char *stem, const struct label_form *form, bool is_list)
{
    short_text name;
    (void)snprintf(name.text, sizeof name.text, "%s_%s%s", stem, form->ending,
                   is_list && form->dtype ? "s" : "");
    const attribute *given = op_attribute(op, name.text, is_list ? form->list : form->single);
    if (!given)
        return NULL;
    if (!form->dtype)
        return merge_axes_from(emit_stored(op->graph, given->tensor), 0);
    return emit_constant(op->graph, form->dtype, SHAPE((int64_t)given->count), given->ints);
}

static node *read_labels(lowering *op, const char *stem)
{
    for (size_t i = 0; i < COUNT_OF(label_forms); i++) {
        node *labels = read_form(op, stem, &label_forms[i], true);
        if (labels)
            return labels;
    }
    LOWER_FAIL(op, "expected %s as a tensor, or as a list of int64s, floats or strings", stem);
}

static node *read_default(lowering *op, weft_dtype dtype)
{
    static const char *const unused[] = {"_Unused"};
    for (size_t i = 0; i < COUNT_OF(label_forms); i++) {
        node *given = read_form(op, "default", &label_forms[i], false);
        if (given && (!label_forms[i].dtype || given->dtype == dtype))
            return emit_reshape(single_element(op, given, "the default"), SHAPE(1));
    }
    if (dtype == WEFT_STRING)
        return emit_constant(op->graph, dtype, SHAPE(1), (const void *)unused);
    return emit_fill(op->graph, dtype, SHAPE(1), dtype_in(dtype, DTYPES_FLOATING) ? -0.0 : -1);
}

/* Strings are looked up by their digests. */
static node *as_numbers(lowering *op, node *x)
{
    if (x->dtype != WEFT_STRING)
        return x;
    const void *texts = lower_value(op, x);
    uint64_t *digests = graph_alloc(op->graph, (size_t)node_count(x), sizeof *digests);
    for (int64_t i = 0; i < node_count(x); i++)
        digests[i] = digest_of_text(string_at(texts, i)).low;
    return emit_constant(op->graph, WEFT_INT64, &x->shape, digests);
}

/* For each element of x, the place of the last equal key, or else the number of keys. It is a
 * binary search, in which NaN is the greatest and equals itself. */
static node *places_among(node *x, node *keys)
{
    int64_t count = node_count(keys);
    node *places = emit_fill(x->graph, WEFT_INT64, &x->shape, 0);
    if (!count)
        return places;
    node *order = emit_sort(keys, 0, false), *sorted = emit_take(keys, order, 0);
    node *end = emit_integer(x->graph, WEFT_INT64, count);
    for (int64_t span = count; span > 1; span = divide_up(span, 2)) {
        node *next =
            FORMULA("min(a + b, c - 1)", places, emit_integer(x->graph, WEFT_INT64, span / 2), end);
        node *onward =
            FORMULA("or(less_equal(b, a), not_equal(a, a))", x, emit_take(sorted, next, 0));
        places = emit_where(onward, next, places);
    }
    node *found = FORMULA("or(equal(a, b), and(not_equal(a, a), not_equal(b, b)))", x,
                          emit_take(sorted, places, 0));
    return emit_where(found, emit_take(order, places, 0), end);
}

static void lower_label_encoder(lowering *op)
{
    node *keys = read_labels(op, "keys"), *values = read_labels(op, "values");
    expect_dtype(op, "the input", op->inputs[0], keys->dtype);
    expect_length(op, "values", (size_t)node_count(values), (size_t)node_count(keys));
    node *places = places_among(as_numbers(op, op->inputs[0]), as_numbers(op, keys));
    op->outputs[0] = emit_take(
        emit_concat((node *[]){values, read_default(op, values->dtype)}, 2, 0), places, 0);
}

const op_entry features_ops[] = {
    {"ArrayFeatureExtractor", DOMAIN_ML, 1, 0, 2, 2, 1, DTYPES_ANY, 1, 0, lower_feature_extractor,
     "Reads features along the last axis, by index", .signature = "T _ -> T"},
    {"Binarizer", DOMAIN_ML, 1, 0, 1, 1, 1, DTYPES_NUMBER, 0, OP_PIECEWISE, lower_binarizer,
     "1 above a threshold, and otherwise 0", .attributes = "float threshold"},
    {"LabelEncoder", DOMAIN_ML, 2, 0, 1, 1, 1, DTYPES_NUMBER | DTYPES_STRING, 0, OP_PIECEWISE,
     lower_label_encoder, "Looks each element up in a table", .signature = "_ -> *",
     .attributes = "int default_int64; ints keys_int64s values_int64s; float default_float; "
                   "floats keys_floats values_floats; string default_string; strings "
                   "keys_strings values_strings; tensor default_tensor>=4 keys_tensor>=4 "
                   "values_tensor>=4"},
    {0},
};
