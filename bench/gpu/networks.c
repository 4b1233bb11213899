#include "bench/gpu/networks.h"

#include <math.h>
#include <stdio.h>

#include "base/error.h"
#include "base/shape.h"

enum { OPSET = 20 };

typedef struct builder {
    weft_graph *graph;
    weft_dtype dtype;
    weft_node *node; /* the latest, for its attributes */
    int value_count;
    uint64_t random;
    weft_error *error; /* the first */
} builder;

typedef struct symbol {
    char name[24];
} symbol;

double random_real(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(*state >> 11) * 0x1p-52 - 1;
}

static symbol new_value(builder *net)
{
    symbol result;
    (void)snprintf(result.name, sizeof result.name, "v%d", net->value_count++);
    return result;
}

static symbol constant(builder *net, const weft_tensor *tensor)
{
    symbol result = new_value(net);
    weft_graph_constant(net->graph, result.name, tensor);
    return result;
}

static symbol scalar(builder *net, double number)
{
    double room = 0;
    weft_tensor tensor = {net->dtype, {0}, &room};
    weft_tensor_set(&tensor, 0, number);
    return constant(net, &tensor);
}

static symbol weights(builder *net, const weft_shape *shape, double mean, double deviation)
{
    weft_tensor tensor = {net->dtype, *shape};
    if (!net->error)
        net->error = weft_tensor_allocate(&tensor);
    if (net->error)
        return new_value(net);
    for (int64_t i = 0, count = weft_tensor_count(&tensor); i < count; i++)
        weft_tensor_set(&tensor, i, mean + deviation * sqrt(3) * random_real(&net->random));
    symbol result = constant(net, &tensor);
    weft_tensor_free(&tensor);
    return result;
}

static symbol apply(builder *net, const char *op, const char *const *inputs)
{
    symbol result = new_value(net);
    net->node = weft_graph_node(net->graph, op, inputs, WEFT_NAMES(result.name));
    return result;
}

static symbol unary(builder *net, const char *op, symbol x)
{
    return apply(net, op, WEFT_NAMES(x.name));
}

static symbol binary(builder *net, const char *op, symbol a, symbol b)
{
    return apply(net, op, WEFT_NAMES(a.name, b.name));
}

static symbol integers(builder *net, weft_shape *list)
{
    return constant(net, &(weft_tensor){WEFT_INT64, {1, {list->rank}}, list->dims});
}

static symbol reshape(builder *net, symbol x, weft_shape *shape)
{
    return binary(net, "Reshape", x, integers(net, shape));
}

static symbol transpose(builder *net, symbol x, const weft_shape *order)
{
    symbol result = unary(net, "Transpose", x);
    weft_node_set_ints(net->node, "perm", order->dims, order->rank);
    return result;
}

static symbol linear(builder *net, symbol x, int64_t inputs, int64_t outputs)
{
    symbol w = weights(net, SHAPE(inputs, outputs), 0, 1 / sqrt((double)inputs));
    symbol bias = weights(net, SHAPE(outputs), 0, 0.1);
    return binary(net, "Add", binary(net, "MatMul", x, w), bias);
}

static weft_error *finish(builder *net, symbol result)
{
    weft_graph_output(net->graph, result.name, net->dtype, NULL);
    return net->error;
}

static void set_window(builder *net, int64_t side, int64_t stride)
{
    int64_t pad = side / 2;
    weft_node_set_ints(net->node, "kernel_shape", (int64_t[]){side, side}, 2);
    weft_node_set_ints(net->node, "strides", (int64_t[]){stride, stride}, 2);
    weft_node_set_ints(net->node, "pads", (int64_t[]){pad, pad, pad, pad}, 4);
}

static symbol conv(builder *net, symbol x, int64_t inputs, int64_t outputs, int64_t side,
                   int64_t stride)
{
    symbol w = weights(net, SHAPE(outputs, inputs, side, side), 0,
                       1 / sqrt((double)(inputs * side * side)));
    symbol bias = weights(net, SHAPE(outputs), 0, 0.1);
    symbol result = apply(net, "Conv", WEFT_NAMES(x.name, w.name, bias.name));
    set_window(net, side, stride);
    return result;
}

static symbol bottleneck(builder *net, symbol x, int64_t inputs, int64_t width, int64_t stride)
{
    symbol y = unary(net, "Relu", conv(net, x, inputs, width, 1, 1));
    y = unary(net, "Relu", conv(net, y, width, width, 3, stride));
    y = conv(net, y, width, 4 * width, 1, 1);
    if (inputs != 4 * width)
        x = conv(net, x, inputs, 4 * width, 1, stride);
    return unary(net, "Relu", binary(net, "Add", y, x));
}

weft_error *resnet50_create(weft_dtype dtype, weft_model **model)
{
    static const int block_counts[] = {3, 4, 6, 3};
    TRY(weft_model_create(OPSET, model));
    builder net = {weft_model_graph(*model), dtype};
    weft_graph_input(net.graph, "x", dtype, "batch,3,side,side");
    int64_t channels = 64;
    symbol x = unary(&net, "Relu", conv(&net, (symbol){"x"}, 3, channels, 7, 2));
    x = unary(&net, "MaxPool", x);
    set_window(&net, 3, 2);
    for (int stage = 0; stage < 4; stage++)
        for (int block = 0; block < block_counts[stage]; block++) {
            int64_t width = INT64_C(64) << stage;
            x = bottleneck(&net, x, channels, width, stage > 0 && block == 0 ? 2 : 1);
            channels = 4 * width;
        }
    x = unary(&net, "Flatten", unary(&net, "GlobalAveragePool", x));
    return finish(&net, linear(&net, x, channels, CLASS_COUNT));
}

enum { LAYERS = 6, HEADS = 12, HEAD_WIDTH = 32, WIDTH = HEADS * HEAD_WIDTH, HIDDEN = 4 * WIDTH };

static symbol add_and_normalize(builder *net, symbol a, symbol b)
{
    symbol sum = binary(net, "Add", a, b);
    symbol scale = weights(net, SHAPE(WIDTH), 1, 0.1);
    symbol bias = weights(net, SHAPE(WIDTH), 0, 0.1);
    return apply(net, "LayerNormalization", WEFT_NAMES(sum.name, scale.name, bias.name));
}

static symbol heads(builder *net, symbol x, const weft_shape *order)
{
    symbol split = reshape(net, linear(net, x, WIDTH, WIDTH), SHAPE(0, 0, HEADS, HEAD_WIDTH));
    return transpose(net, split, order);
}

static symbol attention(builder *net, symbol x, symbol mask)
{
    symbol queries = heads(net, x, SHAPE(0, 2, 1, 3));
    symbol keys = heads(net, x, SHAPE(0, 2, 3, 1));
    symbol values = heads(net, x, SHAPE(0, 2, 1, 3));
    symbol scores = binary(net, "MatMul", queries, keys);
    scores = binary(net, "Div", scores, scalar(net, sqrt(HEAD_WIDTH)));
    scores = unary(net, "Softmax", binary(net, "Add", scores, mask));
    symbol mixed = transpose(net, binary(net, "MatMul", scores, values), SHAPE(0, 2, 1, 3));
    return linear(net, reshape(net, mixed, SHAPE(0, 0, WIDTH)), WIDTH, WIDTH);
}

static symbol token_input(builder *net, symbol input)
{
    weft_graph_input(net->graph, input.name, WEFT_INT64, "batch,tokens");
    return input;
}

static symbol embedding(builder *net, symbol input, int64_t rows)
{
    symbol table = weights(net, SHAPE(rows, WIDTH), 0, 1);
    return binary(net, "Gather", table, token_input(net, input));
}

/* 0 for a token, and a large negative number for padding. */
static symbol attention_mask(builder *net)
{
    symbol mask = unary(net, "Cast", token_input(net, (symbol){"attention_mask"}));
    weft_node_set_int(net->node, "to", net->dtype);
    mask = binary(net, "Sub", mask, scalar(net, 1));
    mask = binary(net, "Mul", mask, scalar(net, 1e4));
    return reshape(net, mask, SHAPE(0, 1, 1, TOKEN_COUNT));
}

weft_error *minilm_create(weft_dtype dtype, weft_model **model)
{
    TRY(weft_model_create(OPSET, model));
    builder net = {weft_model_graph(*model), dtype};
    symbol x = embedding(&net, (symbol){"input_ids"}, VOCABULARY);
    symbol mask = attention_mask(&net);
    x = binary(&net, "Add", x, embedding(&net, (symbol){"token_type_ids"}, 2));
    x = add_and_normalize(&net, x, weights(&net, SHAPE(TOKEN_COUNT, WIDTH), 0, 1));
    for (int layer = 0; layer < LAYERS; layer++) {
        x = add_and_normalize(&net, attention(&net, x, mask), x);
        symbol hidden = unary(&net, "Gelu", linear(&net, x, WIDTH, HIDDEN));
        x = add_and_normalize(&net, linear(&net, hidden, HIDDEN, WIDTH), x);
    }
    return finish(&net, x);
}

/* The neighbours on one side, in a grid that has been padded by one. */
static symbol neighbours(builder *net, symbol padded, int64_t down, int64_t across)
{
    symbol starts = integers(net, SHAPE(1 + down, 1 + across));
    symbol ends =
        integers(net, SHAPE(down > 0 ? INT64_MAX : down - 1, across > 0 ? INT64_MAX : across - 1));
    return apply(net, "Slice", WEFT_NAMES(padded.name, starts.name, ends.name));
}

weft_error *stencil_create(weft_dtype dtype, weft_model **model)
{
    TRY(weft_model_create(OPSET, model));
    builder net = {weft_model_graph(*model), dtype};
    symbol u = {"x"};
    weft_graph_input(net.graph, u.name, dtype, "side,side");
    for (int step = 0; step < STENCIL_STEPS; step++) {
        symbol padded = binary(&net, "Pad", u, integers(&net, SHAPE(1, 1, 1, 1)));
        symbol sum = binary(&net, "Add", u, neighbours(&net, padded, -1, 0));
        sum = binary(&net, "Add", sum, neighbours(&net, padded, 1, 0));
        sum = binary(&net, "Add", sum, neighbours(&net, padded, 0, -1));
        sum = binary(&net, "Add", sum, neighbours(&net, padded, 0, 1));
        u = unary(&net, "Tanh", binary(&net, "Mul", sum, scalar(&net, 0.2)));
    }
    symbol energy = unary(&net, "ReduceSumSquare", u);
    TRY(finish(&net, energy));
    return weft_grad(*model, energy.name, WEFT_NAMES("x"), NULL);
}

weft_error *cholesky_create(weft_dtype dtype, weft_model **model)
{
    TRY(weft_model_create(OPSET, model));
    builder net = {weft_model_graph(*model), dtype};
    weft_graph_input(net.graph, "x", dtype, "side,side");
    return finish(&net, unary(&net, "ai.weft.Cholesky", (symbol){"x"}));
}
