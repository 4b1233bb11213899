/* Builds a small convolutional network for Fashion-MNIST, with random weights, and turns the data
 * set into .npy files for `weft train`.
 *
 * It works in the current folder, on the data set's unpacked files. scripts/demo does the rest. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

enum { TRAINING_IMAGES = 60000, TEST_IMAGES = 10000, SIDE = 28, CLASSES = 10, OPSET = 20 };
enum { NARROW = 16, WIDE = 32, FEATURES = WIDE * (SIDE / 4) * (SIDE / 4), HIDDEN = 128 };
/* The bytes before the data in each kind of file. */
enum { IMAGES_HEADER = 16, LABELS_HEADER = 8 };

static void check(weft_error *error)
{
    if (error) {
        (void)fprintf(stderr, "classifier: %s\n", weft_error_text(error));
        exit(1);
    }
}

static void convert(const char *from, long header, weft_shape shape, const char *to)
{
    weft_tensor tensor = {WEFT_UINT8, shape};
    check(weft_tensor_allocate(&tensor));
    size_t count = (size_t)weft_tensor_count(&tensor);
    FILE *file = fopen(from, "rb");
    if (!file || fseek(file, header, SEEK_SET) || fread(tensor.data, 1, count, file) != count) {
        (void)fprintf(stderr, "classifier: %s is missing or cut short\n", from);
        exit(1);
    }
    (void)fclose(file);
    check(weft_tensor_save(to, &tensor));
    weft_tensor_free(&tensor);
}

typedef struct name {
    char text[32];
} name;

static name name_in(const char *layer, const char *part)
{
    name joined;
    (void)snprintf(joined.text, sizeof joined.text, "%s.%s", layer, part);
    return joined;
}

/* A vector is all `level`. Anything else is uniform noise, scaled by its number of inputs. */
static name add_weight(weft_graph *graph, name name, weft_shape shape, double level)
{
    weft_tensor tensor = {WEFT_FLOAT32, shape};
    check(weft_tensor_allocate(&tensor));
    int64_t count = weft_tensor_count(&tensor);
    double bound = shape.rank > 1 ? sqrt((double)shape.dims[0] / (double)count) : 0;
    for (int64_t i = 0; i < count; i++)
        weft_tensor_set(&tensor, i, level + bound * (2 * drand48() - 1));
    weft_graph_constant(graph, name.text, &tensor);
    weft_tensor_free(&tensor);
    return name;
}

/* Convolution, BatchNorm, pooling and ReLU. The result has the layer's name. */
static void add_block(weft_graph *graph, const char *x, int inputs, int outputs, const char *layer)
{
    weft_shape vector = {1, {outputs}};
    name filters =
        add_weight(graph, name_in(layer, "filters"), (weft_shape){4, {outputs, inputs, 3, 3}}, 0);
    name scale = add_weight(graph, name_in(layer, "scale"), vector, 1);
    name shift = add_weight(graph, name_in(layer, "shift"), vector, 0);
    name mean = add_weight(graph, name_in(layer, "mean"), vector, 0);
    name variance = add_weight(graph, name_in(layer, "variance"), vector, 1);
    name sums = name_in(layer, "sums"), normal = name_in(layer, "normal");
    name pooled = name_in(layer, "pooled");

    weft_node *node =
        weft_graph_node(graph, "Conv", WEFT_NAMES(x, filters.text), WEFT_NAMES(sums.text));
    weft_node_set_ints(node, "pads", (int64_t[]){1, 1, 1, 1}, 4);
    weft_graph_node(graph, "BatchNormalization",
                    WEFT_NAMES(sums.text, scale.text, shift.text, mean.text, variance.text),
                    WEFT_NAMES(normal.text));
    node = weft_graph_node(graph, "MaxPool", WEFT_NAMES(normal.text), WEFT_NAMES(pooled.text));
    weft_node_set_ints(node, "kernel_shape", (int64_t[]){2, 2}, 2);
    weft_node_set_ints(node, "strides", (int64_t[]){2, 2}, 2);
    weft_graph_node(graph, "Relu", WEFT_NAMES(pooled.text), WEFT_NAMES(layer));
}

static void add_dense(weft_graph *graph, const char *x, int inputs, int outputs, const char *layer)
{
    name weight =
        add_weight(graph, name_in(layer, "weight"), (weft_shape){2, {outputs, inputs}}, 0);
    name bias = add_weight(graph, name_in(layer, "bias"), (weft_shape){1, {outputs}}, 0);
    weft_node *node =
        weft_graph_node(graph, "Gemm", WEFT_NAMES(x, weight.text, bias.text), WEFT_NAMES(layer));
    weft_node_set_int(node, "transB", 1);
}

/* Training reads its first output. The others are each image's likeliest class, with its
 * probability. */
static void add_network(weft_graph *graph)
{
    weft_graph_input(graph, "images", WEFT_UINT8, "batch,1,28,28");
    weft_graph_constant(graph, "white", &(weft_tensor){WEFT_FLOAT32, {0}, &(float){255}});
    weft_graph_node(graph, "CastLike", WEFT_NAMES("images", "white"), WEFT_NAMES("levels"));
    weft_graph_node(graph, "Div", WEFT_NAMES("levels", "white"), WEFT_NAMES("pixels"));
    add_block(graph, "pixels", 1, NARROW, "first");
    add_block(graph, "first", NARROW, WIDE, "second");
    weft_graph_node(graph, "Flatten", WEFT_NAMES("second"), WEFT_NAMES("features"));
    add_dense(graph, "features", FEATURES, HIDDEN, "hidden");
    weft_graph_node(graph, "Relu", WEFT_NAMES("hidden"), WEFT_NAMES("active"));
    add_dense(graph, "active", HIDDEN, CLASSES, "logits");
    weft_graph_output(graph, "logits", WEFT_FLOAT32, "batch,10");

    weft_graph_node(graph, "Softmax", WEFT_NAMES("logits"), WEFT_NAMES("odds"));
    weft_node *node = weft_graph_node(graph, "ArgMax", WEFT_NAMES("odds"), WEFT_NAMES("class"));
    weft_node_set_int(node, "axis", 1);
    node = weft_graph_node(graph, "GatherElements", WEFT_NAMES("odds", "class"),
                           WEFT_NAMES("probability"));
    weft_node_set_int(node, "axis", 1);
    weft_graph_output(graph, "class", WEFT_INT64, "batch,1");
    weft_graph_output(graph, "probability", WEFT_FLOAT32, "batch,1");
}

int main(void)
{
    weft_model *model = NULL;
    check(weft_model_create(OPSET, &model));
    add_network(weft_model_graph(model));
    check(weft_model_save(model, "untrained.onnx"));
    weft_model_free(model);

    convert("train-images-idx3-ubyte", IMAGES_HEADER,
            (weft_shape){4, {TRAINING_IMAGES, 1, SIDE, SIDE}}, "images.npy");
    convert("train-labels-idx1-ubyte", LABELS_HEADER, (weft_shape){1, {TRAINING_IMAGES}},
            "labels.npy");
    convert("t10k-images-idx3-ubyte", IMAGES_HEADER, (weft_shape){4, {TEST_IMAGES, 1, SIDE, SIDE}},
            "test-images.npy");
    return 0;
}
