/* Attention and its relatives. All work on [batch, heads, tokens, width]. */
#include <math.h>

#include "graph/ops/support.h"

enum { BATCH, HEADS, TOKENS, WIDTH };

/* Turns [batch, tokens, heads * width] into [batch, heads, tokens, width]. */
static node *split_heads(lowering *op, node *x, const char *what, int64_t heads)
{
    expect_rank(op, what, x, 3);
    const int64_t *dims = x->shape.dims;
    expect_multiple(op, "the hidden size", dims[2], heads);
    return emit_move_axis(emit_reshape(x, SHAPE(dims[0], dims[1], heads, dims[2] / heads)), 2,
                          HEADS);
}

static node *join_heads(node *x)
{
    return merge_axes_from(emit_move_axis(x, HEADS, 2), 2);
}

/* Reads an input by heads. If the first input has rank 4, all have an axis of heads; otherwise the
 * attribute `count` gives the number of heads. */
static node *read_heads(lowering *op, size_t index, const char *what, const char *count)
{
    node *x = op->inputs[index];
    if (op->inputs[0]->shape.rank == 3)
        return split_heads(op, x, what, op_count(op, count));
    expect_rank(op, what, x, 4);
    return x;
}

static void check_heads(lowering *op, const node *query, const node *key, const node *value)
{
    const int64_t *q = query->shape.dims, *k = key->shape.dims;
    expect_dtype(op, "the key", key, query->dtype);
    emit_check_type(value, DTYPES_REAL);
    expect_shape(op, "the key, by heads,", key, SHAPE(q[BATCH], k[HEADS], k[TOKENS], q[WIDTH]));
    expect_shape(op, "the value, by heads,", value,
                 SHAPE(q[BATCH], k[HEADS], k[TOKENS], value->shape.dims[WIDTH]));
    expect_multiple(op, "the number of query heads", q[HEADS], k[HEADS]);
}

/* A product in which each head of b serves several of a's. These become more rows of one matrix,
 * so that b is never repeated. */
static node *grouped_product(node *a, node *b)
{
    weft_shape grouped = a->shape, shape = a->shape;
    grouped.dims[HEADS] = b->shape.dims[HEADS];
    grouped.dims[TOKENS] *= a->shape.dims[HEADS] / b->shape.dims[HEADS];
    shape.dims[WIDTH] = b->shape.dims[WIDTH];
    return emit_reshape(emit_matmul(emit_reshape(a, &grouped), b), &shape);
}

static node *scaled_query(node *query, const attribute *scale)
{
    double factor = scale ? scale->floats[0] : 1 / sqrt((double)query->shape.dims[WIDTH]);
    return emit_binary(SCALAR_MUL, query, scalar_like(query, factor));
}

/* Attention */

static node *after_past(lowering *op, size_t index, node *x)
{
    node *past = op_optional(op, index);
    return past ? emit_concat((node *[]){past, x}, 2, TOKENS) : x;
}

/* What the masks do to the scores, in shapes that broadcast to theirs. Each may be NULL. */
typedef struct attention_masks {
    node *added;
    node *visible; /* bool */
    node *blind;   /* bool, of length 1 along the keys: the queries that see no key */
} attention_masks;

static void hide_unless(attention_masks *masks, node *visible)
{
    masks->visible = masks->visible ? emit_binary(SCALAR_AND, masks->visible, visible) : visible;
}

static void read_given_mask(lowering *op, const node *scores, attention_masks *masks)
{
    node *mask = op->inputs[3];
    bool chooses = mask->dtype == WEFT_BOOL;
    int last = mask->shape.rank - 1;
    int64_t keys = scores->shape.dims[WIDTH];
    if (!chooses)
        mask = emit_cast(mask, scores->dtype);
    /* From opset 24 on, a mask that is too short hides the remaining keys. */
    if (op->opset >= 24 && last >= 0 && mask->shape.dims[last] < keys) {
        node *hidden =
            emit_fill_along(mask, last, keys - mask->shape.dims[last], chooses ? 0 : -INFINITY);
        mask = emit_concat((node *[]){mask, hidden}, 2, last);
    }
    expect_broadcast(op, "attn_mask", mask, &scores->shape);
    *(chooses ? &masks->visible : &masks->added) = mask;
}

/* Reads the size of a sliding window; -1 means no bound. */
static int64_t read_window(lowering *op, const char *name)
{
    return min_int(op_bounded(op, name, -1, -1, INT64_MAX), MAX_ELEMENTS);
}

static node *blind_queries(const attention_masks *masks)
{
    node *seen = masks->visible;
    if (masks->added)
        seen =
            FORMULA(seen ? "and(not_equal(a, -inf), b)" : "not_equal(a, -inf)", masks->added, seen);
    if (!seen)
        return NULL;
    if (seen->shape.rank > 0)
        seen = emit_reduce(SCALAR_MAX, seen, 1U << (seen->shape.rank - 1));
    return emit_binary(SCALAR_XOR, seen, scalar_like(seen, 1));
}

static attention_masks read_masks(lowering *op, const node *scores, int64_t past_length)
{
    const int64_t *dims = scores->shape.dims;
    attention_masks masks = {0};
    if (op_optional(op, 3))
        read_given_mask(op, scores, &masks);
    node *keys = emit_iota(op->graph, dims[WIDTH]);
    node *offset = scalar_like(keys, (double)past_length);
    node *lengths = op_indices(op, 6, "nonpad_kv_seqlen", SHAPE(dims[BATCH]));
    if (lengths) {
        lengths = extend_rank(lengths, 4);
        hide_unless(&masks, FORMULA("less(a, b)", keys, lengths));
    }
    /* Without past_key, the caller keeps the cache, and the queries are the last of a sample's
     * keys. */
    if (lengths && !op_optional(op, 4))
        offset = FORMULA("a - b", lengths, scalar_like(keys, (double)dims[TOKENS]));
    node *places = emit_binary(SCALAR_ADD, places_along(scores, TOKENS), offset);
    int64_t left = read_window(op, "left_window_size"),
            right = read_window(op, "right_window_size");
    right = op_flag(op, "is_causal", false) ? 0 : right;
    if (left >= 0)
        hide_unless(&masks,
                    FORMULA("less_equal(b - c, a)", keys, places, scalar_like(keys, (double)left)));
    if (right >= 0)
        hide_unless(&masks, FORMULA("less_equal(a, b + c)", keys, places,
                                    scalar_like(keys, (double)right)));
    /* Under the right bound alone, every query sees the first key. */
    if (op_optional(op, 3) || lengths || left >= 0)
        masks.blind = blind_queries(&masks);
    return masks;
}

static node *masked(node *scores, attention_masks masks)
{
    scores = masks.added ? emit_binary(SCALAR_ADD, scores, masks.added) : scores;
    return masks.visible ? FORMULA("where(b, a, -inf)", scores, masks.visible) : scores;
}

/* Lets each query that sees no key see the first one, since a softmax over no keys would put NaN in
 * every gradient. Its result is cleared after the product with the values, so that
 * graph/passes/patterns.c still finds the attention. */
static attention_masks with_sight(const node *scores, attention_masks masks)
{
    if (masks.blind && masks.added)
        masks.added = FORMULA("where(b, 0, a)", masks.added, masks.blind);
    if (masks.blind && masks.visible)
        masks.visible = FORMULA("or(b, and(c, equal(a, 0)))", places_along(scores, WIDTH),
                                masks.visible, masks.blind);
    return masks;
}

static node *cleared(node *x, attention_masks masks)
{
    return masks.blind ? FORMULA("where(b, 0, a)", x, masks.blind) : x;
}

static void lower_attention(lowering *op)
{
    node *query = read_heads(op, 0, "Q", "q_num_heads");
    node *new_key = read_heads(op, 1, "K", "kv_num_heads");
    if (!op_optional(op, 4) != !op_optional(op, 5))
        LOWER_FAIL(op, "expected both past_key and past_value, or neither");
    node *key = op->outputs[1] = after_past(op, 4, new_key);
    node *value = op->outputs[2] = after_past(op, 5, read_heads(op, 2, "V", "kv_num_heads"));
    check_heads(op, query, key, value);

    enum { PRODUCT, CAPPED, MASKED, WEIGHTS, STEP_COUNT };
    node *scores[STEP_COUNT];
    query = scaled_query(query, op_attribute(op, "scale", ATTRIBUTE_FLOAT));
    scores[PRODUCT] = scores[CAPPED] = grouped_product(query, emit_move_axis(key, WIDTH, TOKENS));
    double cap = op_real(op, "softcap", 0);
    if (cap > 0)
        scores[CAPPED] = FORMULA("b * tanh(a / b)", scores[PRODUCT], scalar_like(query, cap));
    attention_masks masks =
        read_masks(op, scores[CAPPED], key->shape.dims[TOKENS] - new_key->shape.dims[TOKENS]);
    scores[MASKED] = masked(scores[CAPPED], masks);
    bool widens = op_int(op, "softmax_precision", 0) == WEFT_FLOAT64;
    node *logits = emit_cast(masked(scores[CAPPED], with_sight(scores[CAPPED], masks)),
                             widens ? WEFT_FLOAT64 : query->dtype);
    node *weights = emit_cast(emit_softmax(logits, WIDTH, false), query->dtype);
    scores[WEIGHTS] = cleared(weights, masks);

    node *y = cleared(grouped_product(weights, emit_cast(value, query->dtype)), masks);
    op->outputs[0] = op->inputs[0]->shape.rank == 3 ? join_heads(y) : y;
    op->outputs[3] = scores[op_bounded(op, "qk_matmul_output_mode", PRODUCT, PRODUCT, WEIGHTS)];
}

static void lower_flex_attention(lowering *op)
{
    node *query = op->inputs[0], *key = op->inputs[1], *value = op->inputs[2];
    expect_rank(op, "Q", query, 4);
    expect_rank(op, "K", key, 4);
    expect_rank(op, "V", value, 4);
    check_heads(op, query, key, value);
    weft_dtype precision = op_dtype(op, "softmax_precision", query->dtype);
    if (!dtype_in(precision, DTYPES_REAL | DTYPES_HALF))
        LOWER_FAIL(op, "softmax_precision cannot be %s", weft_dtype_name(precision));
    node *scores = grouped_product(scaled_query(query, op_attribute(op, "scale", ATTRIBUTE_FLOAT)),
                                   emit_move_axis(key, WIDTH, TOKENS));
    scores = emit_widen(lower_modifier(op, "score_mod", emit_cast(scores, precision)));
    node *weights = emit_cast(emit_softmax(scores, WIDTH, false), precision);
    weights = emit_widen(lower_modifier(op, "prob_mod", weights));
    op->outputs[0] = grouped_product(weights, emit_cast(value, weights->dtype));
}

/* Rotary embedding */

/* The cosines or the sines, as [batch, 1, tokens, pairs]. */
static node *read_angles(lowering *op, size_t index, const char *what, const weft_shape *shape)
{
    node *cache = op->inputs[index], *positions = op_optional(op, 3);
    expect_dtype(op, what, cache, op->inputs[0]->dtype);
    expect_rank(op, what, cache, positions ? 2 : 3);
    if (positions) {
        expect_integers(op, "position_ids", positions);
        expect_rank(op, "position_ids", positions, 2);
        cache = emit_take(cache, unsigned_index(positions, cache->shape.dims[0]), 0);
    }
    expect_shape(op, what, cache, SHAPE(cache->shape.dims[0], shape->dims[1], shape->dims[2]));
    expect_broadcast(op, what, cache, shape);
    return emit_insert_axis(cache, HEADS);
}

static void lower_rotary_embedding(lowering *op)
{
    node *x = read_heads(op, 0, "X", "num_heads");
    const int64_t *dims = x->shape.dims;
    int64_t turned = op_bounded(op, "rotary_embedding_dim", 0, 0, dims[WIDTH]);
    turned = turned ? turned : dims[WIDTH];
    expect_multiple(op, "the rotated width", turned, 2);
    int64_t pairs = turned / 2;
    const weft_shape *angles = SHAPE(dims[BATCH], dims[TOKENS], pairs);
    node *cosines = read_angles(op, 1, "cos_cache", angles);
    node *sines = read_angles(op, 2, "sin_cache", angles);

    bool interleaved = op_flag(op, "interleaved", false);
    node *first = emit_slice_axis(x, WIDTH, 0, 1 + interleaved, pairs);
    node *second = emit_slice_axis(x, WIDTH, interleaved ? 1 : pairs, 1 + interleaved, pairs);
    node *halves[] = {FORMULA("a * c - b * d", first, second, cosines, sines),
                      FORMULA("a * d + b * c", first, second, cosines, sines)};
    node *parts[] = {merge_axes_from(stack(halves, 2, WIDTH + interleaved), WIDTH),
                     emit_slice_axis(x, WIDTH, turned, 1, dims[WIDTH] - turned)};
    node *y = emit_concat(parts, 2, WIDTH);
    op->outputs[0] = op->inputs[0]->shape.rank == 3 ? join_heads(y) : y;
}

/* Linear attention */

/* Returns the decay or beta, token by token, or NULL if the update rule has none. The input's last
 * axis has the length `other`, or else the number of heads. */
static node **read_gate(lowering *op, size_t index, const char *what, bool used, const node *key,
                        int64_t other)
{
    node *gate = op_optional(op, index);
    if (!gate != !used)
        LOWER_FAIL(op, "the update rule %s %s", used ? "needs" : "takes no", what);
    if (!gate)
        return NULL;
    const int64_t *dims = key->shape.dims;
    expect_rank(op, what, gate, 3);
    int64_t length = gate->shape.dims[2] == other ? other : dims[HEADS];
    op_operand(op, index, what, SHAPE(dims[BATCH], dims[TOKENS], length));
    gate = split_heads(op, gate, what, length == 1 ? 1 : dims[HEADS]);
    return unstack(op, emit_insert_axis(gate, WIDTH + 1), TOKENS);
}

/* Reads the query, the key and the value by heads. The key gets one head for each of the
 * value's. */
static void read_linear_heads(lowering *op, node **query, node **key, node **value)
{
    int64_t key_heads = op_count(op, "kv_num_heads"), value_heads = op_int(op, "v_num_heads", 0);
    expect_range(op, "v_num_heads", value_heads, 0, INT32_MAX);
    *query = split_heads(op, op->inputs[0], "query", op_count(op, "q_num_heads"));
    *key = split_heads(op, op->inputs[1], "key", key_heads);
    *value = split_heads(op, op->inputs[2], "value", value_heads ? value_heads : key_heads);
    if (value_heads) {
        expect_range(op, "q_num_heads, beside v_num_heads,", (*query)->shape.dims[HEADS], key_heads,
                     key_heads);
        expect_multiple(op, "v_num_heads", value_heads, key_heads);
        *query = repeat_each(*query, HEADS, value_heads / key_heads);
        *key = repeat_each(*key, HEADS, value_heads / key_heads);
    }
    check_heads(op, *query, *key, *value);
    expect_length(op, "query", (size_t)(*query)->shape.dims[TOKENS],
                  (size_t)(*key)->shape.dims[TOKENS]);
}

static void lower_linear_attention(lowering *op)
{
    enum { GATED_DELTA, GATED, DELTA, LINEAR };
    static const char *const rules[] = {"gated_delta", "gated", "delta", "linear", NULL};
    int rule = op_choice(op, "update_rule", rules);
    node *query = NULL, *key = NULL, *value = NULL;
    read_linear_heads(op, &query, &key, &value);
    const int64_t *dims = key->shape.dims;
    const weft_shape *shape =
        SHAPE(dims[BATCH], dims[HEADS], dims[WIDTH], value->shape.dims[WIDTH]);
    node *past = op_optional(op, 3);
    if (past)
        expect_shape(op, "past_state", past, shape);
    node *state = past ? emit_cast(past, key->dtype) : emit_fill(op->graph, key->dtype, shape, 0);

    node **decays = read_gate(op, 4, "decay", rule <= GATED, key, dims[HEADS] * dims[WIDTH]);
    node **rates = read_gate(op, 5, "beta", rule == GATED_DELTA || rule == DELTA, key, 1);
    bool scaled = op_real(op, "scale", 0) != 0;
    query = scaled_query(query, scaled ? op_attribute(op, "scale", ATTRIBUTE_FLOAT) : NULL);
    /* Each token's query, key and value is a matrix of one row. */
    node **rows = unstack(op, emit_insert_axis(query, WIDTH), TOKENS);
    node **keys = unstack(op, emit_insert_axis(key, WIDTH), TOKENS);
    node **values = unstack(op, emit_insert_axis(value, WIDTH), TOKENS);
    node **states = graph_alloc(op->graph, (size_t)dims[TOKENS], sizeof(node *));
    for (int64_t token = 0; token < dims[TOKENS]; token++) {
        node *written = values[token];
        if (decays)
            state = FORMULA("a * b", state, emit_unary(SCALAR_EXP, decays[token]));
        if (rates)
            written =
                FORMULA("c * (a - b)", written, emit_matmul(keys[token], state), rates[token]);
        state = FORMULA("a + b * c", state, emit_move_axis(keys[token], WIDTH, TOKENS), written);
        rows[token] = grouped_product(rows[token], state);
        states[token] = state;
    }
    node *y = dims[TOKENS] ? emit_concat(rows, (size_t)dims[TOKENS], TOKENS)
                           : grouped_product(query, state);
    op->outputs[0] = join_heads(y);
    op->outputs[1] = state;
    if (op->output_count > 2)
        op->outputs[2] = dims[TOKENS] ? stack(states, (size_t)dims[TOKENS], 1)
                                      : emit_slice_axis(emit_insert_axis(state, 1), 1, 0, 1, 0);
}

static void lower_causal_convolution(lowering *op)
{
    static const char *const activations[] = {"none", "silu", "swish", NULL};
    node *x = op->inputs[0], *weights = op->inputs[1];
    expect_rank(op, "input", x, 3);
    expect_rank(op, "weight", weights, 3);
    int64_t channels = x->shape.dims[1], length = x->shape.dims[2], taps = weights->shape.dims[2];
    op_operand(op, 1, "weight", SHAPE(channels, 1, taps));
    expect_range(op, "the kernel's length", taps, 1, INT32_MAX);
    int64_t dilation = op_bounded(op, "dilation", 1, 1, INT32_MAX);
    const weft_shape *kept = SHAPE(x->shape.dims[0], channels, (taps - 1) * dilation);
    node *past = op_operand(op, 3, "past_state", kept);
    x = emit_concat((node *[]){past ? past : emit_fill(op->graph, x->dtype, kept, 0), x}, 2, 2);
    node *y = channels ? emit_conv(channels_last(x), channels_last(weights),
                                   &(window){1, {taps}, {1}, {dilation}}, &length, channels)
                       : channels_last(op->inputs[0]);
    node *bias = op_operand(op, 2, "bias", SHAPE(channels));
    y = bias ? emit_binary(SCALAR_ADD, y, bias) : y;
    y = op_choice(op, "activation", activations) ? FORMULA("a * sigmoid(a)", y) : y;
    op->outputs[0] = channels_second(y);
    op->outputs[1] = emit_slice_axis(x, 2, length, 1, kept->dims[2]);
}

const op_entry attention_ops[] = {
    {"Attention", NULL, 23, 0, 3, 7, 4, DTYPES_REAL, 3, 0, lower_attention,
     "Scaled dot-product attention, with grouped heads, masks and a cache",
     .signature = "T T U _ T U _ -> T T U T",
     .attributes = "int is_causal kv_num_heads left_window_size>=25 q_num_heads "
                   "qk_matmul_output_mode right_window_size>=25 softmax_precision; float scale "
                   "softcap"},
    {"FlexAttention", DOMAIN_PREVIEW, 1, 0, 3, 3, 1, DTYPES_REAL, 4, OP_TAKES_MODIFIERS,
     lower_flex_attention, "Attention whose scores and weights each pass through a body",
     .attributes = "int softmax_precision; float scale; graph prob_mod score_mod"},
    {"RotaryEmbedding", NULL, 23, 0, 3, 4, 1, DTYPES_REAL, 3, 0, lower_rotary_embedding,
     "Turns pairs of features by an angle for each position", .signature = "T T T _ -> T",
     .attributes = "int interleaved num_heads rotary_embedding_dim"},
    {"LinearAttention", NULL, 27, 0, 3, 6, 3, DTYPES_REAL, 3, 0, lower_linear_attention,
     "Attention through a recurrent state, with optional decay and the delta rule",
     .signature = "T T T U T -> T U|T",
     .attributes = "int chunk_size kv_num_heads q_num_heads v_num_heads>=29; float scale; string "
                   "update_rule"},
    {"CausalConvWithState", NULL, 27, 0, 2, 4, 2, DTYPES_REAL, 3, 0, lower_causal_convolution,
     "Convolves each channel with its own past, and carries the last inputs on",
     .attributes = "int dilation>=29; string activation"},
    {0},
};
