#include "bench/gpu/networks.h"

#include <math.h>
#include <stdio.h>

#include "base/shape.h"

enum { OPSET = 20 };

typedef struct network {
    weft_graph *graph;
    weft_node *node; /* the latest, for its attributes */
    int value_count;
    uint64_t random;
    weft_error *error; /* the first */
} network;

typedef struct value {
    char name[24];
} value;

double random_real(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(*state >> 11) * 0x1p-52 - 1;
}

static value new_value(network *network)
{
    value result;
    (void)snprintf(result.name, sizeof result.name, "v%d", network->value_count++);
    return result;
}

static value constant(network *network, const weft_tensor *tensor)
{
    value result = new_value(network);
    weft_graph_constant(network->graph, result.name, tensor);
    return result;
}

static value scalar(network *network, float number)
{
    return constant(network, &(weft_tensor){WEFT_FLOAT32, {0}, &number});
}

static value weights(network *network, const weft_shape *shape, double mean, double deviation)
{
    weft_tensor tensor = {WEFT_FLOAT32, *shape};
    if (!network->error)
        network->error = weft_tensor_allocate(&tensor);
    if (network->error)
        return new_value(network);
    float *data = tensor.data;
    for (int64_t left = weft_tensor_count(&tensor); left > 0; left--)
        *data++ = (float)(mean + deviation * sqrt(3) * random_real(&network->random));
    value result = constant(network, &tensor);
    weft_tensor_free(&tensor);
    return result;
}

static value apply(network *network, const char *op, const char *const *inputs)
{
    value result = new_value(network);
    network->node = weft_graph_node(network->graph, op, inputs, WEFT_NAMES(result.name));
    return result;
}

static value unary(network *network, const char *op, value x)
{
    return apply(network, op, WEFT_NAMES(x.name));
}

static value binary(network *network, const char *op, value a, value b)
{
    return apply(network, op, WEFT_NAMES(a.name, b.name));
}

static value reshape(network *network, value x, weft_shape *shape)
{
    weft_tensor dims = {WEFT_INT64, {1, {shape->rank}}, shape->dims};
    return binary(network, "Reshape", x, constant(network, &dims));
}

static value transpose(network *network, value x, const weft_shape *order)
{
    value result = unary(network, "Transpose", x);
    weft_node_set_ints(network->node, "perm", order->dims, order->rank);
    return result;
}

static value linear(network *network, value x, int64_t inputs, int64_t outputs)
{
    value w = weights(network, SHAPE(inputs, outputs), 0, 1 / sqrt((double)inputs));
    value bias = weights(network, SHAPE(outputs), 0, 0.1);
    return binary(network, "Add", binary(network, "MatMul", x, w), bias);
}

static weft_error *finish(network *network, value result)
{
    weft_graph_output(network->graph, result.name, WEFT_FLOAT32, NULL);
    return network->error;
}

static void set_window(network *network, int64_t side, int64_t stride)
{
    int64_t pad = side / 2;
    weft_node_set_ints(network->node, "kernel_shape", (int64_t[]){side, side}, 2);
    weft_node_set_ints(network->node, "strides", (int64_t[]){stride, stride}, 2);
    weft_node_set_ints(network->node, "pads", (int64_t[]){pad, pad, pad, pad}, 4);
}

static value conv(network *network, value x, int64_t inputs, int64_t outputs, int64_t side,
                  int64_t stride)
{
    value w = weights(network, SHAPE(outputs, inputs, side, side), 0,
                      1 / sqrt((double)(inputs * side * side)));
    value bias = weights(network, SHAPE(outputs), 0, 0.1);
    value result = apply(network, "Conv", WEFT_NAMES(x.name, w.name, bias.name));
    set_window(network, side, stride);
    return result;
}

static value bottleneck(network *network, value x, int64_t inputs, int64_t width, int64_t stride)
{
    value y = unary(network, "Relu", conv(network, x, inputs, width, 1, 1));
    y = unary(network, "Relu", conv(network, y, width, width, 3, stride));
    y = conv(network, y, width, 4 * width, 1, 1);
    if (inputs != 4 * width)
        x = conv(network, x, inputs, 4 * width, 1, stride);
    return unary(network, "Relu", binary(network, "Add", y, x));
}

weft_error *resnet50_create(weft_model **model)
{
    static const int block_counts[] = {3, 4, 6, 3};
    weft_error *error = weft_model_create(OPSET, model);
    if (error)
        return error;
    network network = {weft_model_graph(*model)};
    weft_graph_input(network.graph, "x", WEFT_FLOAT32, "batch,3,side,side");
    int64_t channels = 64;
    value x = unary(&network, "Relu", conv(&network, (value){"x"}, 3, channels, 7, 2));
    x = unary(&network, "MaxPool", x);
    set_window(&network, 3, 2);
    for (int stage = 0; stage < 4; stage++)
        for (int block = 0; block < block_counts[stage]; block++) {
            int64_t width = INT64_C(64) << stage;
            x = bottleneck(&network, x, channels, width, stage > 0 && block == 0 ? 2 : 1);
            channels = 4 * width;
        }
    x = unary(&network, "Flatten", unary(&network, "GlobalAveragePool", x));
    return finish(&network, linear(&network, x, channels, 1000));
}

enum { LAYERS = 6, HEADS = 12, HEAD_WIDTH = 32, WIDTH = HEADS * HEAD_WIDTH, HIDDEN = 4 * WIDTH };

static value add_and_normalize(network *network, value a, value b)
{
    value sum = binary(network, "Add", a, b);
    value scale = weights(network, SHAPE(WIDTH), 1, 0.1);
    value bias = weights(network, SHAPE(WIDTH), 0, 0.1);
    return apply(network, "LayerNormalization", WEFT_NAMES(sum.name, scale.name, bias.name));
}

static value heads(network *network, value x, const weft_shape *order)
{
    value split =
        reshape(network, linear(network, x, WIDTH, WIDTH), SHAPE(0, 0, HEADS, HEAD_WIDTH));
    return transpose(network, split, order);
}

static value attention(network *network, value x, value mask)
{
    value queries = heads(network, x, SHAPE(0, 2, 1, 3));
    value keys = heads(network, x, SHAPE(0, 2, 3, 1));
    value values = heads(network, x, SHAPE(0, 2, 1, 3));
    value scores = binary(network, "MatMul", queries, keys);
    scores = binary(network, "Div", scores, scalar(network, sqrtf(HEAD_WIDTH)));
    scores = unary(network, "Softmax", binary(network, "Add", scores, mask));
    value mixed = transpose(network, binary(network, "MatMul", scores, values), SHAPE(0, 2, 1, 3));
    return linear(network, reshape(network, mixed, SHAPE(0, 0, WIDTH)), WIDTH, WIDTH);
}

static value token_input(network *network, value input)
{
    weft_graph_input(network->graph, input.name, WEFT_INT64, "batch,tokens");
    return input;
}

static value embedding(network *network, value input, int64_t rows)
{
    value table = weights(network, SHAPE(rows, WIDTH), 0, 1);
    return binary(network, "Gather", table, token_input(network, input));
}

/* 0 for a token, and a large negative number for padding. */
static value attention_mask(network *network)
{
    value mask = unary(network, "Cast", token_input(network, (value){"attention_mask"}));
    weft_node_set_int(network->node, "to", WEFT_FLOAT32);
    mask = binary(network, "Sub", mask, scalar(network, 1));
    mask = binary(network, "Mul", mask, scalar(network, 1e30F));
    return reshape(network, mask, SHAPE(0, 1, 1, TOKEN_COUNT));
}

weft_error *minilm_create(weft_model **model)
{
    weft_error *error = weft_model_create(OPSET, model);
    if (error)
        return error;
    network network = {weft_model_graph(*model)};
    value x = embedding(&network, (value){"input_ids"}, VOCABULARY);
    value mask = attention_mask(&network);
    x = binary(&network, "Add", x, embedding(&network, (value){"token_type_ids"}, 2));
    x = add_and_normalize(&network, x, weights(&network, SHAPE(TOKEN_COUNT, WIDTH), 0, 1));
    for (int layer = 0; layer < LAYERS; layer++) {
        x = add_and_normalize(&network, attention(&network, x, mask), x);
        value hidden = unary(&network, "Gelu", linear(&network, x, WIDTH, HIDDEN));
        x = add_and_normalize(&network, linear(&network, hidden, HIDDEN, WIDTH), x);
    }
    return finish(&network, x);
}
