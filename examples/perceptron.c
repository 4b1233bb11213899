/* Builds a two-layer perceptron with a softmax, and writes it with its gradient in standard ONNX
 * ops, for any runtime: perceptron FILE.onnx */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <weft.h>

enum { BATCH = 5, FEATURES = 4, HIDDEN = 8, CLASSES = 3 };

static void check(weft_error *error)
{
    if (error) {
        (void)fprintf(stderr, "%s\n", weft_error_text(error));
        weft_error_free(error);
        exit(1);
    }
}

static void add_weights(weft_graph *graph, const char *name, weft_shape shape)
{
    weft_tensor weights = {WEFT_FLOAT32, shape, NULL};
    check(weft_tensor_allocate(&weights));
    for (int64_t i = 0; i < weft_tensor_count(&weights); i++)
        weft_tensor_set(&weights, i, sin((double)(i * i + 1)) / 2);
    weft_graph_constant(graph, name, &weights);
    weft_tensor_free(&weights);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        (void)fputs("usage: perceptron FILE.onnx\n", stderr);
        return 2;
    }
    weft_model *model = NULL;
    check(weft_model_create(20, &model));
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_FLOAT32, "batch,4");
    add_weights(graph, "w1", (weft_shape){2, {FEATURES, HIDDEN}});
    add_weights(graph, "b1", (weft_shape){1, {HIDDEN}});
    add_weights(graph, "w2", (weft_shape){2, {HIDDEN, CLASSES}});
    weft_dot(graph, "x", "w1", "product");
    weft_graph_node(graph, "Add", WEFT_NAMES("product", "b1"), WEFT_NAMES("sum"));
    weft_graph_node(graph, "Tanh", WEFT_NAMES("sum"), WEFT_NAMES("hidden"));
    weft_dot(graph, "hidden", "w2", "logits");
    weft_graph_node(graph, "Softmax", WEFT_NAMES("logits"), WEFT_NAMES("y"));
    weft_graph_output(graph, "y", WEFT_FLOAT32, "batch,3");

    check(weft_grad(model, "y", WEFT_NAMES("x", "w1", "b1", "w2"), "c"));
    weft_binding shapes[] = {{"x", {WEFT_FLOAT32, {2, {BATCH, FEATURES}}, NULL}},
                             {"c", {WEFT_FLOAT32, {2, {BATCH, CLASSES}}, NULL}}};
    check(weft_model_export(model, shapes, 2, argv[1]));
    weft_model_free(model);
    return 0;
}
