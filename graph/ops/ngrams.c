/* TfIdfVectorizer, which counts on the host. An n-gram is identified by the digest of its
 * tokens. */
#include <stdlib.h>
#include <string.h>

#include "graph/ops/strings.h"

typedef struct gram {
    digest key;
    size_t number; /* in the pool */
} gram;

typedef struct vocabulary {
    gram *grams; /* sorted */
    size_t count;
    int_list places; /* in the result, by a gram's number */
    int64_t shortest, longest, skip;
} vocabulary;

static digest with_token(digest key, weft_dtype dtype, const void *tokens, int64_t index)
{
    if (dtype == WEFT_STRING)
        return digest_join(key, digest_of_text(string_at(tokens, index)));
    int64_t token = element_integer(dtype, tokens, index);
    return digest_add(key, &token, sizeof token);
}

static int compare_grams(const void *first, const void *second)
{
    return memcmp(&((const gram *)first)->key, &((const gram *)second)->key, sizeof(digest));
}

static void read_pool(lowering *op, vocabulary *vocabulary)
{
    bool is_text = op->inputs[0]->dtype == WEFT_STRING;
    const char *name = is_text ? "pool_strings" : "pool_int64s";
    op_require(op, name);
    const attribute *pool = op_attribute(op, name, is_text ? ATTRIBUTE_STRINGS : ATTRIBUTE_INTS);
    const void *tokens = is_text ? (const void *)pool->strings : pool->ints;
    int_list starts = op_ints(op, "ngram_counts");
    int64_t total = (int64_t)pool->count;
    vocabulary->grams = graph_alloc(op->graph, pool->count, sizeof(gram));
    for (size_t level = 0; level < starts.count; level++) {
        int64_t length = (int64_t)level + 1, begin = starts.items[level];
        int64_t end = level + 1 < starts.count ? starts.items[level + 1] : total;
        expect_range(op, "ngram_counts", begin, 0, total);
        expect_range(op, "ngram_counts", end, begin, total);
        for (; begin + length <= end; begin += length, vocabulary->count++) {
            gram *next = &vocabulary->grams[vocabulary->count];
            next->number = vocabulary->count;
            for (int64_t i = begin; i < begin + length; i++)
                next->key = with_token(next->key, is_text ? WEFT_STRING : WEFT_INT64, tokens, i);
        }
    }
    qsort(vocabulary->grams, vocabulary->count, sizeof(gram), compare_grams);
    vocabulary->longest = min_int(vocabulary->longest, (int64_t)starts.count);
}

static vocabulary read_vocabulary(lowering *op)
{
    vocabulary vocabulary = {.places = op_ints(op, "ngram_indexes"),
                             .shortest = op_int(op, "min_gram_length", 0),
                             .longest = op_int(op, "max_gram_length", 0),
                             .skip = op_int(op, "max_skip_count", 0)};
    expect_range(op, "min_gram_length", vocabulary.shortest, 1, vocabulary.longest);
    expect_range(op, "max_skip_count", vocabulary.skip, 0, INT64_MAX);
    read_pool(op, &vocabulary);
    expect_length(op, "ngram_indexes", vocabulary.places.count, vocabulary.count);
    return vocabulary;
}

/* Counts the grams that start at token `first` and end before `end`. */
static void count_from(const vocabulary *vocabulary, weft_dtype dtype, const void *tokens,
                       int64_t first, int64_t end, float *counts)
{
    for (int64_t skip = 0; skip <= vocabulary->skip && first + skip < end; skip++) {
        gram wanted = {0};
        for (int64_t length = 1, at = first; length <= vocabulary->longest && at < end;
             length++, at += skip + 1) {
            wanted.key = with_token(wanted.key, dtype, tokens, at);
            /* A single token is the same gram at every skip. */
            if (length < vocabulary->shortest || (length == 1 && skip))
                continue;
            const gram *found = bsearch(&wanted, vocabulary->grams, vocabulary->count,
                                        sizeof wanted, compare_grams);
            if (found)
                counts[vocabulary->places.items[found->number]]++;
        }
    }
}

/* Applies the weights by their place in the result, as ONNX's own evaluator does. */
static node *weighted(lowering *op, node *counts, int64_t width)
{
    enum { TF, IDF, TFIDF };
    static const char *const modes[] = {"TF", "IDF", "TFIDF", NULL};
    int mode = op_choice(op, "mode", modes);
    const attribute *weights = op_attribute(op, "weights", ATTRIBUTE_FLOATS);
    if (mode == IDF)
        counts = FORMULA("min(a, 1)", counts);
    if (mode == TF || !weights || !weights->count)
        return counts;
    expect_length(op, "weights", weights->count, (size_t)width);
    return emit_binary(SCALAR_MUL, counts,
                       emit_constant(op->graph, WEFT_FLOAT32, SHAPE(width), weights->floats));
}

static void lower_vectorizer(lowering *op)
{
    node *x = op->inputs[0];
    weft_shape shape = x->shape;
    expect_range(op, "the input's rank", shape.rank, 1, 2);
    const void *tokens = lower_value(op, x);
    vocabulary vocabulary = read_vocabulary(op);
    int64_t length = shape.dims[shape.rank - 1], width = 0;
    for (size_t i = 0; i < vocabulary.count; i++) {
        expect_range(op, "ngram_indexes", vocabulary.places.items[i], 0, INT32_MAX);
        width = max_int(width, vocabulary.places.items[i] + 1);
    }
    shape.dims[shape.rank - 1] = width;
    graph_check(op->graph, shape_check(&shape));
    float *counts = graph_alloc(op->graph, (size_t)shape_count(&shape), sizeof *counts);
    for (int64_t i = 0; i < node_count(x); i++)
        count_from(&vocabulary, x->dtype, tokens, i, (i / length + 1) * length,
                   counts + i / length * width);
    op->outputs[0] = weighted(op, emit_constant(op->graph, WEFT_FLOAT32, &shape, counts), width);
}

const op_entry ngrams_ops[] = {
    {"TfIdfVectorizer", NULL, 9, 0, 1, 1, 1,
     DTYPES_STRING | DTYPE_BIT(WEFT_INT32) | DTYPE_BIT(WEFT_INT64), 1, OP_PIECEWISE,
     lower_vectorizer, "Counts the n-grams of a vocabulary in each row",
     .signature = "_ -> float32",
     .attributes = "int max_gram_length max_skip_count min_gram_length; ints ngram_counts "
                   "ngram_indexes pool_int64s; floats weights; string mode; strings pool_strings"},
    {0},
};
