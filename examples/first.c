/* Builds y = x sin x, and computes it with its derivative.
 *
 *   cc first.c $(pkg-config --cflags --libs weft) && ./a.out */
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

static void check(weft_error *error)
{
    if (error) {
        (void)fprintf(stderr, "%s\n", weft_error_text(error));
        exit(1);
    }
}

int main(void)
{
    weft_model *model = NULL;
    check(weft_model_create(20, &model));
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_FLOAT32, "n");
    weft_graph_node(graph, "Sin", WEFT_NAMES("x"), WEFT_NAMES("sine"));
    weft_graph_node(graph, "Mul", WEFT_NAMES("x", "sine"), WEFT_NAMES("y"));
    weft_graph_output(graph, "y", WEFT_FLOAT32, "n");
    check(weft_grad(model, "y", WEFT_NAMES("x"), NULL));

    float x[4] = {0, 1, 2, 3}, y[4], slope[4];
    weft_binding inputs[] = {{"x", {WEFT_FLOAT32, {1, {4}}, x}}};
    weft_binding outputs[] = {{"y", {WEFT_FLOAT32, {1, {4}}, y}},
                              {"x_grad", {WEFT_FLOAT32, {1, {4}}, slope}}};
    weft_session *session = NULL;
    check(weft_session_create(model, NULL, &session));
    check(weft_session_run(session, inputs, 1, outputs, 2));
    for (int i = 0; i < 4; i++)
        printf("x = %g  y = %7.4f  dy/dx = %7.4f\n", x[i], y[i], slope[i]);

    weft_session_free(session);
    weft_model_free(model);
    return 0;
}
