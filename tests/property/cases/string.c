/* Cases for the ops on strings. A trial holds numbers, so its strings are their decimal digits, and
 * the expected values are arithmetic. */
#include "tests/property/cases.h"

#define BYTE DTYPE_BIT(WEFT_UINT8)

static array *cast_to(trial *t, array *x, weft_dtype dtype)
{
    apply(t, "Cast", x);
    set_int(t, "to", dtype);
    return copy_elements(result(t, dtype, x->shape), x);
}

static array *concat(trial *t, const op_case *test, array *x)
{
    array *first = cast_to(t, x, WEFT_STRING);
    array *second =
        cast_to(t, fresh(t, WEFT_UINT8, draw_partner(t, &x->shape), EXTREME), WEFT_STRING);
    apply(t, test->op, first);
    pass(t, second);
    array *y = result(t, WEFT_STRING, broadcast(first->shape, second->shape));
    FOR_EACH(i, &y->shape)
    {
        number tail = spread(second, &i);
        y->at[i.flat] = spread(first, &i) * (tail < 10 ? 10 : tail < 100 ? 100 : 1000) + tail;
    }
    return cast_to(t, y, WEFT_INT32);
}

static array *split(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, cast_to(t, x, WEFT_STRING));
    set_word(t, "delimiter", "1");
    int64_t most = draw(t, 0, 3);
    set_int(t, "maxsplit", most);
    result(t, WEFT_STRING, *SCALAR_SHAPE);
    array *counts = result(t, WEFT_INT64, x->shape);
    for (int64_t i = 0; i < x->count; i++) {
        int ones = 0;
        for (int rest = (int)x->at[i]; rest; rest /= 10)
            ones += rest % 10 == 1;
        counts->at[i] = min_int(ones, most) + 1;
    }
    return counts;
}

static array *normalize(trial *t, const op_case *test, array *x)
{
    (void)x;
    array *words = literal(t, WEFT_INT32, *SHAPE(draw(t, 1, 9)));
    list kept = {0};
    for (int64_t i = 0; i < words->count; i++) {
        words->at[i] = draw(t, i ? 0 : 3, 4);
        if (words->at[i] != 0 && words->at[i] != 2)
            append(&kept, (int64_t)words->at[i]);
    }
    apply(t, test->op, cast_to(t, words, WEFT_STRING));
    trial_attribute *stops = set(t, "stopwords", AS_WORDS);
    stops->words[0] = "2";
    stops->words[1] = "0";
    array *y = result(t, WEFT_STRING, *SHAPE(kept.count));
    for (int i = 0; i < kept.count; i++)
        y->at[i] = kept.items[i];
    t->shapes_from_data = true;
    return cast_to(t, y, WEFT_INT32);
}

static array *full_match(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, cast_to(t, x, WEFT_STRING));
    set_word(t, "pattern", "1|\\d?[05]");
    array *y = result(t, WEFT_BOOL, x->shape);
    for (int64_t i = 0; i < x->count; i++)
        y->at[i] = x->at[i] == 1 || (x->at[i] < 100 && (int)x->at[i] % 5 == 0);
    return y;
}

/* The vocabulary is 0, 1, (0, 1) and (1, 1), and the result lists them backwards. */
static array *vectorize(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int64_t shortest = draw(t, 1, 2), skip = draw(t, 0, 3),
            length = x->shape.dims[x->shape.rank - 1];
    bool binary = one_in(t, 3);
    set_word(t, "mode", binary ? "IDF" : "TF");
    set_int(t, "min_gram_length", shortest);
    set_int(t, "max_gram_length", 2);
    set_int(t, "max_skip_count", skip);
    set_ints(t, "pool_int64s", (list){6, {0, 1, 0, 1, 1, 1}});
    set_ints(t, "ngram_counts", (list){2, {0, 2}});
    set_ints(t, "ngram_indexes", (list){4, {3, 2, 1, 0}});
    array *y = result(t, WEFT_FLOAT32, with_dim(x->shape, x->shape.rank - 1, 4));
    for (int64_t i = 0; i < x->count; i++) {
        number *counts = y->at + i / length * 4;
        if (x->at[i] != 0 && x->at[i] != 1)
            continue;
        counts[3 - (int)x->at[i]] += shortest == 1;
        for (int64_t gap = 1; gap <= skip + 1 && i % length + gap < length; gap++)
            counts[1 - (int)x->at[i]] += x->at[i + gap] == 1;
    }
    for (int64_t i = 0; binary && i < y->count; i++)
        y->at[i] = y->at[i] > 0;
    return y;
}

static const op_case cases[] = {
    {"StringConcat", concat, 20, BYTE, EXTREME, NO_GRADIENT},
    {"StringSplit", split, 20, BYTE, EXTREME, NO_GRADIENT},
    {"StringNormalizer", normalize, 10, BYTE, ORDINARY, NO_GRADIENT},
    {"RegexFullMatch", full_match, 20, BYTE, EXTREME, NO_GRADIENT},
    {"TfIdfVectorizer", vectorize, 9, DTYPE_BIT(WEFT_INT32) | DTYPE_BIT(WEFT_INT64), TIED,
     NO_GRADIENT, 1, 2},
};

REGISTER_CASES(cases)
