/* Fits a perceptron with one hidden layer to Fashion-MNIST, by plain stochastic gradient descent.
 *
 * It works in the current folder. It reads the data set's unpacked files, and writes the fitted
 * classifier.onnx, and test-images.npy to run it on. scripts/demo does all of that. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

enum { TRAINING_IMAGES = 60000, TEST_IMAGES = 10000, SIDE = 28, CLASSES = 10 };
enum { PIXELS = SIDE * SIDE, HIDDEN = 128, BATCH = 100, EPOCHS = 5, WEIGHTS = 4, OPSET = 20 };
/* The bytes before the data in each kind of file. */
enum { IMAGES_HEADER = 16, LABELS_HEADER = 8 };

static const double first_rate = 0.3;
static const char *const weight_names[WEIGHTS + 1] = {"w1", "b1", "w2", "b2", NULL};
static const char *const gradient_names[WEIGHTS] = {"w1_grad", "b1_grad", "w2_grad", "b2_grad"};
static const weft_shape weight_shapes[WEIGHTS] = {
    {2, {PIXELS, HIDDEN}}, {1, {HIDDEN}}, {2, {HIDDEN, CLASSES}}, {1, {CLASSES}}};

static void check(weft_error *error)
{
    if (error) {
        (void)fprintf(stderr, "classifier: %s\n", weft_error_text(error));
        exit(1);
    }
}

static weft_tensor read_bytes(const char *path, long header, weft_shape shape)
{
    weft_tensor tensor = {WEFT_UINT8, shape};
    check(weft_tensor_allocate(&tensor));
    size_t count = (size_t)weft_tensor_count(&tensor);
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, header, SEEK_SET) || fread(tensor.data, 1, count, file) != count) {
        (void)fprintf(stderr, "classifier: %s is missing or cut short\n", path);
        exit(1);
    }
    (void)fclose(file);
    return tensor;
}

/* A matrix is uniform noise, scaled by its number of inputs. A bias is zero. */
static weft_tensor initial_weight(weft_shape shape)
{
    weft_tensor tensor = {WEFT_FLOAT32, shape};
    check(weft_tensor_allocate(&tensor));
    double bound = shape.rank == 2 ? sqrt(6.0 / (double)shape.dims[0]) : 0;
    float *values = tensor.data;
    for (int64_t i = 0; i < weft_tensor_count(&tensor); i++)
        values[i] = (float)(bound * (2 * drand48() - 1));
    return tensor;
}

/* From "images" and the weights to "logits". */
static void add_network(weft_graph *graph)
{
    weft_graph_input(graph, "images", WEFT_UINT8, "batch,28,28");
    weft_graph_constant(graph, "white", &(weft_tensor){WEFT_FLOAT32, {0}, &(float){255}});
    weft_graph_node(graph, "Flatten", WEFT_NAMES("images"), WEFT_NAMES("rows"));
    weft_graph_node(graph, "CastLike", WEFT_NAMES("rows", "white"), WEFT_NAMES("levels"));
    weft_graph_node(graph, "Div", WEFT_NAMES("levels", "white"), WEFT_NAMES("pixels"));
    weft_graph_node(graph, "Gemm", WEFT_NAMES("pixels", "w1", "b1"), WEFT_NAMES("sums"));
    weft_graph_node(graph, "Relu", WEFT_NAMES("sums"), WEFT_NAMES("hidden"));
    weft_graph_node(graph, "Gemm", WEFT_NAMES("hidden", "w2", "b2"), WEFT_NAMES("logits"));
}

/* Takes the weights as inputs, and gives the cross-entropy with its gradient for each of them. */
static weft_model *training_model(void)
{
    weft_model *model = NULL;
    check(weft_model_create(OPSET, &model));
    weft_graph *graph = weft_model_graph(model);
    for (int i = 0; i < WEIGHTS; i++)
        weft_graph_input(graph, weight_names[i], WEFT_FLOAT32, NULL);
    weft_graph_input(graph, "labels", WEFT_UINT8, "batch,1");
    add_network(graph);
    weft_node *node = weft_graph_node(graph, "Cast", WEFT_NAMES("labels"), WEFT_NAMES("indices"));
    weft_node_set_int(node, "to", WEFT_INT64);
    weft_graph_node(graph, "LogSoftmax", WEFT_NAMES("logits"), WEFT_NAMES("logs"));
    node = weft_graph_node(graph, "GatherElements", WEFT_NAMES("logs", "indices"),
                           WEFT_NAMES("right"));
    weft_node_set_int(node, "axis", 1);
    weft_graph_node(graph, "ReduceMean", WEFT_NAMES("right"), WEFT_NAMES("mean"));
    weft_graph_node(graph, "Neg", WEFT_NAMES("mean"), WEFT_NAMES("loss"));
    weft_graph_output(graph, "loss", WEFT_FLOAT32, "1,1");
    check(weft_grad(model, "loss", weight_names, NULL));
    return model;
}

static weft_tensor batch_of(const weft_tensor *bytes, int64_t first)
{
    weft_tensor batch = *bytes;
    batch.data = (uint8_t *)bytes->data + first * (weft_tensor_count(bytes) / bytes->shape.dims[0]);
    batch.shape.dims[0] = BATCH;
    return batch;
}

/* Moves the weights against the gradient on one batch, and returns the loss there. */
static float descend(weft_session *session, weft_tensor images, weft_tensor labels,
                     const weft_tensor *weights, float rate)
{
    float loss = 0;
    weft_binding inputs[WEIGHTS + 2] = {[WEIGHTS] = {"images", images}, {"labels", labels}};
    weft_binding outputs[WEIGHTS + 1] = {[WEIGHTS] = {"loss", {WEFT_FLOAT32, {2, {1, 1}}, &loss}}};
    for (int i = 0; i < WEIGHTS; i++) {
        inputs[i] = (weft_binding){weight_names[i], weights[i]};
        outputs[i].name = gradient_names[i];
    }
    check(weft_session_run(session, inputs, WEIGHTS + 2, outputs, WEIGHTS + 1));
    for (int i = 0; i < WEIGHTS; i++) {
        float *values = weights[i].data;
        const float *gradient = outputs[i].tensor.data;
        for (int64_t j = weft_tensor_count(&weights[i]); j-- > 0;)
            values[j] -= rate * gradient[j];
        weft_tensor_free(&outputs[i].tensor);
    }
    return loss;
}

static void fit(const weft_tensor *weights)
{
    weft_tensor images = read_bytes("train-images-idx3-ubyte", IMAGES_HEADER,
                                    (weft_shape){3, {TRAINING_IMAGES, SIDE, SIDE}});
    weft_tensor labels =
        read_bytes("train-labels-idx1-ubyte", LABELS_HEADER, (weft_shape){2, {TRAINING_IMAGES, 1}});
    weft_model *model = training_model();
    weft_session *session = NULL;
    check(weft_session_create(model, NULL, &session));
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        float rate = (float)(first_rate * (EPOCHS - epoch) / EPOCHS);
        double total = 0;
        for (int64_t first = 0; first < TRAINING_IMAGES; first += BATCH)
            total +=
                descend(session, batch_of(&images, first), batch_of(&labels, first), weights, rate);
        printf("epoch %d of %d: mean loss %.3f\n", epoch + 1, EPOCHS,
               total * BATCH / TRAINING_IMAGES);
        (void)fflush(stdout);
    }
    weft_session_free(session);
    weft_model_free(model);
    weft_tensor_free(&labels);
    weft_tensor_free(&images);
}

/* Holds the weights, and gives each image's likeliest class with its probability. */
static void save_classifier(const weft_tensor *weights)
{
    weft_model *model = NULL;
    check(weft_model_create(OPSET, &model));
    weft_graph *graph = weft_model_graph(model);
    for (int i = 0; i < WEIGHTS; i++)
        weft_graph_constant(graph, weight_names[i], &weights[i]);
    add_network(graph);
    weft_graph_node(graph, "Softmax", WEFT_NAMES("logits"), WEFT_NAMES("odds"));
    weft_node *node = weft_graph_node(graph, "ArgMax", WEFT_NAMES("odds"), WEFT_NAMES("class"));
    weft_node_set_int(node, "axis", 1);
    node = weft_graph_node(graph, "GatherElements", WEFT_NAMES("odds", "class"),
                           WEFT_NAMES("probability"));
    weft_node_set_int(node, "axis", 1);
    weft_graph_output(graph, "class", WEFT_INT64, "batch,1");
    weft_graph_output(graph, "probability", WEFT_FLOAT32, "batch,1");
    check(weft_model_save(model, "classifier.onnx"));
    weft_model_free(model);
}

int main(void)
{
    weft_tensor weights[WEIGHTS];
    for (int i = 0; i < WEIGHTS; i++)
        weights[i] = initial_weight(weight_shapes[i]);
    fit(weights);
    save_classifier(weights);
    for (int i = 0; i < WEIGHTS; i++)
        weft_tensor_free(&weights[i]);

    weft_tensor images = read_bytes("t10k-images-idx3-ubyte", IMAGES_HEADER,
                                    (weft_shape){3, {TEST_IMAGES, SIDE, SIDE}});
    check(weft_tensor_save("test-images.npy", &images));
    weft_tensor_free(&images);
    return 0;
}
