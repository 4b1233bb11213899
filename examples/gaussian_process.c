/* Gaussian-process regression on noisy samples of sin x. The kernel's width and height and the
 * noise are fitted by gradient descent on the marginal likelihood, through a Cholesky
 * factorisation.
 *
 *   cc gaussian_process.c $(pkg-config --cflags --libs weft) -lm && ./a.out */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

enum { SAMPLES = 300, QUERIES = 5, SETTINGS = 3, ROUNDS = 120 };

static const double true_noise = 0.1;

/* NODE(graph, op, output, inputs...) */
#define NODE(graph, op, output, ...)                                                               \
    weft_graph_node(graph, op, WEFT_NAMES(__VA_ARGS__), WEFT_NAMES(output))

static void check(weft_error *error)
{
    if (error) {
        (void)fprintf(stderr, "%s\n", weft_error_text(error));
        exit(1);
    }
}

/* height * exp(-((p - x) / width)^2), for the column p and the row of samples x.
 * `names` are the result's, and then five for the values on the way. */
static void add_kernel(weft_graph *graph, const char *points, const char *const *names)
{
    NODE(graph, "Sub", names[1], points, "row");
    NODE(graph, "Div", names[2], names[1], "width");
    NODE(graph, "Mul", names[3], names[2], names[2]);
    NODE(graph, "Neg", names[4], names[3]);
    NODE(graph, "Exp", names[5], names[4]);
    NODE(graph, "Mul", names[0], names[5], "height");
}

/* With L L' = K + noise^2 I, the loss is |L^-1 t|^2 / 2 + sum(log(diagonal(L))). */
static weft_model *build(void)
{
    weft_model *model = NULL;
    check(weft_model_create(20, &model));
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "logs", WEFT_FLOAT64, "3");
    weft_graph_input(graph, "x", WEFT_FLOAT64, "n,1");
    weft_graph_input(graph, "t", WEFT_FLOAT64, "n");
    weft_graph_input(graph, "queries", WEFT_FLOAT64, "m,1");
    weft_graph_constant(graph, "half", &(weft_tensor){WEFT_FLOAT64, {0}, (double[]){0.5}});

    NODE(graph, "Exp", "settings", "logs");
    weft_node *split = weft_graph_node(graph, "Split", WEFT_NAMES("settings"),
                                       WEFT_NAMES("width", "height", "noise"));
    weft_node_set_int(split, "num_outputs", SETTINGS);
    NODE(graph, "Transpose", "row", "x");
    add_kernel(graph, "x", WEFT_NAMES("signal", "k1", "k2", "k3", "k4", "k5"));
    NODE(graph, "EyeLike", "identity", "signal");
    NODE(graph, "Mul", "variance", "noise", "noise");
    NODE(graph, "Mul", "jitter", "identity", "variance");
    NODE(graph, "Add", "covariance", "signal", "jitter");
    NODE(graph, "ai.weft.Cholesky", "root", "covariance");
    NODE(graph, "ai.weft.TriangularSolve", "white", "root", "t");

    weft_node_set_int(NODE(graph, "ReduceSumSquare", "misfit", "white"), "keepdims", 0);
    NODE(graph, "Mul", "half_misfit", "misfit", "half");
    NODE(graph, "ai.weft.Diagonal", "pivots", "root");
    NODE(graph, "Log", "log_pivots", "pivots");
    weft_node_set_int(NODE(graph, "ReduceSum", "volume", "log_pivots"), "keepdims", 0);
    NODE(graph, "Add", "loss", "half_misfit", "volume");

    weft_node *back = NODE(graph, "ai.weft.TriangularSolve", "weights", "root", "white");
    weft_node_set_int(back, "transpose", 1);
    add_kernel(graph, "queries", WEFT_NAMES("cross", "q1", "q2", "q3", "q4", "q5"));
    NODE(graph, "MatMul", "mean", "cross", "weights");
    weft_graph_output(graph, "mean", WEFT_FLOAT64, "m");
    return model;
}

/* Evenly spread over [-1, 1], in no order that the kernel could follow. */
static double scatter(int i)
{
    return 2 * fmod(i * (double)i * sqrt(2), 1) - 1;
}

int main(void)
{
    static double x[SAMPLES], t[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        x[i] = 10.0 * i / SAMPLES;
        t[i] = sin(x[i]) + sqrt(3) * true_noise * scatter(i);
    }
    double logs[SETTINGS] = {0}, queries[QUERIES] = {1, 3, 5, 7, 9}, mean[QUERIES];
    weft_binding inputs[] = {{"logs", {WEFT_FLOAT64, {1, {SETTINGS}}, logs}},
                             {"x", {WEFT_FLOAT64, {2, {SAMPLES, 1}}, x}},
                             {"t", {WEFT_FLOAT64, {1, {SAMPLES}}, t}},
                             {"queries", {WEFT_FLOAT64, {2, {QUERIES, 1}}, queries}}};

    weft_model *model = build();
    weft_session *session = NULL;
    check(weft_grad(model, "loss", WEFT_NAMES("logs"), NULL));
    check(weft_session_create(model, NULL, &session));
    double loss = 0, slope[SETTINGS];
    weft_binding outputs[] = {{"loss", {WEFT_FLOAT64, {0}, &loss}},
                              {"logs_grad", {WEFT_FLOAT64, {1, {SETTINGS}}, slope}}};
    for (int round = 0; round < ROUNDS; round++) {
        check(weft_session_run(session, inputs, 4, outputs, 2));
        if (round % 20 == 0)
            printf("round %3d  loss %9.3f\n", round, loss);
        for (int i = 0; i < SETTINGS; i++)
            logs[i] -= 0.1 * (ROUNDS - round) / ROUNDS * tanh(slope[i] / 4);
    }
    weft_session_free(session);
    weft_model_free(model);
    printf("width %.3f  height %.3f\n", exp(logs[0]), exp(logs[1]));
    printf("noise  fitted %6.3f  true %6.3f\n", exp(logs[2]), true_noise);

    model = build();
    check(weft_session_create(model, NULL, &session));
    check(weft_session_run(session, inputs, 4,
                           &(weft_binding){"mean", {WEFT_FLOAT64, {1, {QUERIES}}, mean}}, 1));
    for (int i = 0; i < QUERIES; i++)
        printf("f(%g)   fitted %6.3f  true %6.3f\n", queries[i], mean[i], sin(queries[i]));
    weft_session_free(session);
    weft_model_free(model);
    return 0;
}
