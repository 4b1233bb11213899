/* Cases for attention and its relatives. */
#include "tests/property/cases.h"

/* A tensor of [batch, heads, tokens, width], which may be packed as [batch, tokens, the rest]. */
typedef struct headed {
    array *data;
    weft_shape shape;
} headed;

static weft_shape outward_shape(weft_shape shape, bool packed)
{
    return packed ? *SHAPE(shape.dims[0], shape.dims[2], shape.dims[1] * shape.dims[3]) : shape;
}

static headed pass_heads(trial *t, weft_dtype dtype, weft_shape shape, bool packed)
{
    return (headed){pass(t, fresh(t, dtype, outward_shape(shape, packed), UNIT)), shape};
}

static headed result_heads(trial *t, weft_dtype dtype, weft_shape shape, bool packed)
{
    return (headed){result(t, dtype, outward_shape(shape, packed)), shape};
}

static number *feature(headed x, int64_t sample, int64_t head, int64_t token, int64_t k)
{
    if (x.data->shape.rank == 4)
        return &AT(x.data, sample, head, token, k);
    return &AT(x.data, sample, token,
               (x.shape.dims[1] > 1 ? head : 0) * x.shape.dims[3] + (x.shape.dims[3] > 1 ? k : 0));
}

static array *present(trial *t, const array *past, headed x)
{
    int64_t length = past ? past->shape.dims[2] : 0;
    array *y = result(t, x.data->dtype, with_dim(x.shape, 2, length + x.shape.dims[2]));
    FOR_EACH(i, &y->shape)
    y->at[i.flat] = past && i.at[2] < length
                        ? *cell(past, i.at)
                        : *feature(x, i.at[0], i.at[1], i.at[2] - length, i.at[3]);
    return expose(t, y);
}

typedef struct drawn_masks {
    const array *given, *lengths;
    bool causal;
    int64_t past, queries;
    int64_t left, right; /* the window's sides, or -1 */
} drawn_masks;

static const array *pass_mask(trial *t, weft_dtype dtype, weft_shape scores)
{
    if (one_in(t, 3))
        return pass(t, NULL);
    weft_shape head = without_axis(scores, 3), shape = draw_narrower(t, &head);
    int64_t length = t->opset >= 24 && one_in(t, 3) ? draw(t, 1, scores.dims[3]) : scores.dims[3];
    shape = with_axis(shape, shape.rank, length);
    return pass(t, fresh(t, one_in(t, 2) ? WEFT_BOOL : dtype, shape, ORDINARY));
}

static int64_t choose_window(trial *t, const char *name)
{
    if (t->opset < 25 || one_in(t, 2))
        return -1;
    int64_t size = draw(t, -1, 2);
    set_int(t, name, size);
    return size;
}

static number bias_of(const drawn_masks *m, const cursor *i)
{
    int64_t length = m->lengths ? (int64_t)m->lengths->at[i->at[0]] : INT64_MAX;
    int64_t ahead = i->at[3] - i->at[2] - (m->lengths ? length - m->queries : m->past);
    if (i->at[3] >= length || (m->causal && ahead > 0) || (m->right >= 0 && ahead > m->right) ||
        (m->left >= 0 && -ahead > m->left))
        return -INFINITY;
    if (!m->given)
        return 0;
    if (i->at[3] >= m->given->shape.dims[m->given->shape.rank - 1])
        return -INFINITY;
    return m->given->dtype == WEFT_BOOL ? logl(spread(m->given, i)) : spread(m->given, i);
}

static void attend(trial *t, headed y, headed query, const array *key, const array *value,
                   const drawn_masks *m)
{
    int64_t width = query.shape.dims[3], group = query.shape.dims[1] / key->shape.dims[1];
    number scale = choose_float(t, "scale", 0, 0.2, 2), cap = choose_float(t, "softcap", 0, 0.5, 2);
    /* A masked score is infinite, and has no derivative to compare. */
    int shown = t->script.order ? draw_index(t, 2) * 3 : draw_index(t, 4);
    set_int(t, "qk_matmul_output_mode", shown);
    array *scores = expose(t, result(t, key->dtype, with_dim(query.shape, 3, key->shape.dims[2])));
    array *powers = blank(t, key->dtype, scores->shape);
    array *totals = blank(t, key->dtype, with_dim(scores->shape, 3, 1));
    FOR_EACH(i, &scores->shape)
    {
        number product = 0;
        for (int64_t k = 0; k < width; k++)
            product += *feature(query, i.at[0], i.at[1], i.at[2], k) *
                       AT(key, i.at[0], i.at[1] / group, i.at[3], k);
        product *= scale != 0 ? scale : 1 / sqrtl(width);
        number capped = cap != 0 ? cap * tanhl(product / cap) : product,
               masked = capped + bias_of(m, &i);
        scores->at[i.flat] = shown == 0 ? product : shown == 1 ? capped : masked;
        *cell(totals, i.at) += powers->at[i.flat] = expl(masked);
    }
    FOR_EACH(i, &scores->shape)
    {
        number weight = spread(totals, &i) > 0 ? powers->at[i.flat] / spread(totals, &i) : 0;
        scores->at[i.flat] = shown == 3 ? weight : scores->at[i.flat];
        for (int64_t k = 0; k < y.shape.dims[3]; k++)
            *feature(y, i.at[0], i.at[1], i.at[2], k) +=
                weight * AT(value, i.at[0], i.at[1] / group, i.at[3], k);
    }
}

static array *attention(trial *t, const op_case *test, array *x)
{
    int64_t batch = draw(t, 1, 2), heads = draw(t, 1, 2), group = draw(t, 1, 3),
            tokens = draw(t, 1, 4);
    weft_shape queries = *SHAPE(batch, heads * group, draw(t, 1, 4), x->shape.dims[0]);
    weft_shape keys = *SHAPE(batch, heads, tokens, x->shape.dims[0]),
               values = with_dim(keys, 3, draw(t, 1, 4));
    bool packed = one_in(t, 2);
    apply(t, test->op, NULL);
    if (packed) {
        set_int(t, "q_num_heads", heads * group);
        set_int(t, "kv_num_heads", heads);
    }
    headed query = pass_heads(t, x->dtype, queries, packed),
           key = pass_heads(t, x->dtype, keys, packed);
    headed value = pass_heads(t, x->dtype, values, packed);
    drawn_masks m = {.past = one_in(t, 2) ? draw(t, 1, 3) : 0, .queries = queries.dims[2]};
    m.causal = choose_flag(t, "is_causal", false);
    m.left = choose_window(t, "left_window_size");
    m.right = choose_window(t, "right_window_size");
    m.given = pass_mask(t, x->dtype, with_dim(queries, 3, m.past + tokens));
    const array *past_key =
        pass(t, m.past ? fresh(t, x->dtype, with_dim(keys, 2, m.past), UNIT) : NULL);
    const array *past_value =
        pass(t, m.past ? fresh(t, x->dtype, with_dim(values, 2, m.past), UNIT) : NULL);
    if (t->opset >= 24 && !m.past && one_in(t, 2)) {
        array *lengths = pass(t, literal(t, WEFT_INT64, *SHAPE(batch)));
        for (int64_t i = 0; i < batch; i++)
            lengths->at[i] = draw(t, 0, tokens);
        m.lengths = lengths;
    }
    headed y = result_heads(t, x->dtype, with_dim(queries, 3, values.dims[3]), packed);
    const array *all_keys = present(t, past_key, key);
    attend(t, y, query, all_keys, present(t, past_value, value), &m);
    return y.data;
}

static array *rotary_embedding(trial *t, const op_case *test, array *x)
{
    int64_t pairs = draw(t, 1, 4), spare = 2 * draw(t, 0, 1), batch = draw(t, 1, 2);
    weft_shape shape = *SHAPE(batch, draw(t, 1, 3), x->shape.dims[0], 2 * pairs + spare);
    bool packed = one_in(t, 2), indexed = one_in(t, 2);
    apply(t, test->op, NULL);
    if (packed)
        set_int(t, "num_heads", shape.dims[1]);
    if (spare)
        set_int(t, "rotary_embedding_dim", 2 * pairs);
    bool interleaved = choose_flag(t, "interleaved", false);
    headed input = pass_heads(t, x->dtype, shape, packed);
    weft_shape cache = indexed ? *SHAPE(5, pairs) : *SHAPE(batch, shape.dims[2], pairs);
    const array *cosines = pass(t, fresh(t, x->dtype, cache, UNIT));
    const array *sines = pass(t, fresh(t, x->dtype, cache, UNIT));
    array *places = indexed ? pass(t, literal(t, WEFT_INT64, *SHAPE(batch, shape.dims[2]))) : NULL;
    for (int64_t i = 0; places && i < places->count; i++)
        places->at[i] = draw(t, 0, 4);
    headed y = result_heads(t, x->dtype, shape, packed);
    copy_elements(y.data, input.data);
    weft_shape turns = with_dim(shape, 3, pairs);
    FOR_EACH(i, &turns)
    {
        int64_t token = i.at[0] * shape.dims[2] + i.at[2],
                first = interleaved ? 2 * i.at[3] : i.at[3];
        int64_t angle = (places ? (int64_t)places->at[token] : token) * pairs + i.at[3];
        number *a = feature(y, i.at[0], i.at[1], i.at[2], first),
               *b = a + (interleaved ? 1 : pairs);
        number old = *a;
        *a = cosines->at[angle] * old - sines->at[angle] * *b;
        *b = sines->at[angle] * old + cosines->at[angle] * *b;
    }
    return y.data;
}

/* One token's update of the column of the state that the cursor (sample, head, token, column)
 * names. */
static void write_column(array *state, const cursor *i, headed key, headed value, headed decay,
                         headed rate)
{
    int64_t sample = i->at[0], head = i->at[1], token = i->at[2];
    number known = 0, written = *feature(value, sample, head, token, i->at[3]);
    for (int64_t k = 0; k < key.shape.dims[3]; k++) {
        *along(state, *i, 2, k) *= decay.data ? expl(*feature(decay, sample, head, token, k)) : 1;
        known += *along(state, *i, 2, k) * *feature(key, sample, head, token, k);
    }
    if (rate.data)
        written = *feature(rate, sample, head, token, 0) * (written - known);
    for (int64_t k = 0; k < key.shape.dims[3]; k++)
        *along(state, *i, 2, k) += *feature(key, sample, head, token, k) * written;
}

static array *linear_attention(trial *t, const op_case *test, array *x)
{
    int64_t heads = draw(t, 1, 2), group = draw(t, 1, 2), width = draw(t, 1, 3),
            batch = draw(t, 1, 2);
    weft_shape keys = *SHAPE(batch, heads, draw(t, 0, 6), width),
               values = with_dim(keys, 3, draw(t, 1, 3));
    apply(t, test->op, NULL);
    set_int(t, "q_num_heads", heads * group);
    set_int(t, "kv_num_heads", heads);
    int rule =
        choose_word(t, "update_rule", WEFT_NAMES("gated_delta", "gated", "delta", "linear"), 4);
    number scale = choose_float(t, "scale", 0, 0.2, 2);
    headed query = pass_heads(t, x->dtype, with_dim(keys, 1, heads * group), true);
    headed key = pass_heads(t, x->dtype, keys, true), value = pass_heads(t, x->dtype, values, true);
    weft_shape states = with_dim(values, 2, width), by_head = with_dim(keys, 3, 1);
    const array *past = pass(t, one_in(t, 2) ? fresh(t, x->dtype, states, UNIT) : NULL);
    headed decay = rule < 2 ? pass_heads(t, x->dtype, one_in(t, 2) ? keys : by_head, true)
                            : (headed){pass(t, NULL)};
    headed rate = {0};
    if (rule % 2 == 0)
        rate = pass_heads(t, x->dtype, with_dim(by_head, 1, one_in(t, 2) ? 1 : heads), true);
    headed y = result_heads(t, x->dtype, with_dim(values, 1, heads * group), true);
    array *state = expose(t, result(t, x->dtype, states));
    if (past)
        copy_elements(state, past);
    FOR_EACH(i, &values)
    {
        write_column(state, &i, key, value, decay, rate);
        for (int64_t head = i.at[1] * group; head < (i.at[1] + 1) * group; head++)
            for (int64_t k = 0; k < width; k++)
                *feature(y, i.at[0], head, i.at[2], i.at[3]) +=
                    (scale != 0 ? scale : 1 / sqrtl(width)) *
                    *feature(query, i.at[0], head, i.at[2], k) * *along(state, i, 2, k);
    }
    return y.data;
}

/* Element `place` of the sequence, where the places below 0 are the past's. */
static number history(const array *past, const array *x, const cursor *i, int64_t place)
{
    return place >= 0 ? *along(x, *i, 2, place)
           : past     ? *along(past, *i, 2, past->shape.dims[2] + place)
                      : 0;
}

static array *causal_convolution(trial *t, const op_case *test, array *x)
{
    int64_t taps = draw(t, 1, 4), channels = x->shape.dims[1];
    int64_t dilation = t->opset >= 29 ? draw(t, 1, 3) : 1, reach = (taps - 1) * dilation;
    weft_shape kept = with_dim(x->shape, 2, reach);
    apply(t, test->op, x);
    if (dilation > 1)
        set_int(t, "dilation", dilation);
    bool gated = choose_word(t, "activation", WEFT_NAMES("none", "silu", "swish"), 3);
    const array *weights = pass(t, fresh(t, x->dtype, *SHAPE(channels, 1, taps), UNIT));
    const array *bias = pass(t, one_in(t, 2) ? fresh(t, x->dtype, *SHAPE(channels), UNIT) : NULL);
    const array *past = pass(t, one_in(t, 2) ? fresh(t, x->dtype, kept, ORDINARY) : NULL);
    array *y = result(t, x->dtype, x->shape), *state = expose(t, result(t, x->dtype, kept));
    FOR_EACH(i, &x->shape)
    {
        number sum = bias ? bias->at[i.at[1]] : 0;
        for (int64_t k = 0; k < taps; k++)
            sum +=
                AT(weights, i.at[1], 0, k) * history(past, x, &i, i.at[2] + k * dilation - reach);
        y->at[i.flat] = gated ? sum / (1 + expl(-sum)) : sum;
    }
    FOR_EACH(i, &kept)
    state->at[i.flat] = history(past, x, &i, x->shape.dims[2] + i.at[2] - reach);
    return y;
}

/* Now and then gives the node a body that multiplies by a value from outside. */
static number modifier(trial *t, const char *name, array *factor)
{
    if (one_in(t, 3))
        return 1;
    body *outer = t->body, *inner = trial_alloc(t, 1, sizeof *inner);
    set(t, name, AS_BODY)->body = inner;
    t->body = inner;
    add(&inner->inputs, blank(t, factor->dtype, *SHAPE(1)));
    apply(t, "Mul", inner->inputs.items[0]);
    pass(t, factor);
    add(&inner->outputs, result(t, factor->dtype, *SHAPE(1)));
    t->body = outer;
    return factor->at[0];
}

static array *flex_attention(trial *t, const op_case *test, array *x)
{
    int64_t heads = x->shape.dims[1], group = draw(t, 1, 2), width = x->shape.dims[3];
    weft_shape queries = with_dim(with_dim(x->shape, 1, heads * group), 2, draw(t, 1, 3));
    array *gain = fresh(t, x->dtype, *SCALAR_SHAPE, UNIT);
    array *share = fresh(t, x->dtype, *SCALAR_SHAPE, UNIT);
    array *query = fresh(t, x->dtype, queries, UNIT);
    apply(t, test->op, query);
    pass(t, x);
    const array *value = pass(t, fresh(t, x->dtype, with_dim(x->shape, 3, draw(t, 1, 3)), UNIT));
    number after = modifier(t, "prob_mod", share), scale = choose_float(t, "scale", 0, 0.2, 2);
    scale = (scale != 0 ? scale : 1 / sqrtl(width)) * modifier(t, "score_mod", gain);
    array *y = result(t, x->dtype, with_dim(queries, 3, value->shape.dims[3]));
    FOR_EACH(i, &y->shape)
    {
        number total = 0;
        for (int64_t token = 0; token < x->shape.dims[2]; token++) {
            number score = 0;
            for (int64_t k = 0; k < width; k++)
                score += *along(query, i, 3, k) * AT(x, i.at[0], i.at[1] / group, token, k);
            total += expl(score * scale);
            y->at[i.flat] +=
                expl(score * scale) * AT(value, i.at[0], i.at[1] / group, token, i.at[3]);
        }
        y->at[i.flat] *= after / total;
    }
    return y;
}

static const op_case cases[] = {
    {"Attention", attention, 23, DTYPES_REAL, ORDINARY, NOT_EMPTY, 1, 1},
    {"ai.onnx.preview.FlexAttention", flex_attention, 13, DTYPES_REAL, UNIT, NOT_EMPTY, 4, 4},
    {"RotaryEmbedding", rotary_embedding, 23, DTYPES_REAL, ORDINARY, 0, 1, 1},
    {"LinearAttention", linear_attention, 27, DTYPES_REAL, ORDINARY, 0, 1, 1},
    {"CausalConvWithState", causal_convolution, 27, DTYPES_REAL, ORDINARY, 0, 3, 3},
};

REGISTER_CASES(cases)
