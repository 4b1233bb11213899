// For tests/scripts/install.sh: a C++ program, which also has a name that weft uses inside.
#include <weft.h>

extern "C" int graph_create(void)
{
    return 0;
}

int main()
{
    weft_model *model = nullptr;
    if (weft_model_create(20, &model))
        return 1;
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_FLOAT32, "");
    weft_graph_node(graph, "Mul", WEFT_NAMES("x", "x"), WEFT_NAMES("y"));
    weft_graph_output(graph, "y", WEFT_FLOAT32, "");

    float x = 3, slope = 0;
    weft_binding input = {"x", {WEFT_FLOAT32, {}, &x}};
    weft_binding output = {"x_grad", {WEFT_FLOAT32, {}, &slope}};
    weft_session *session = nullptr;
    bool failed = weft_grad(model, "y", WEFT_NAMES("x"), nullptr) ||
                  weft_session_create(model, nullptr, &session) ||
                  weft_session_run(session, &input, 1, &output, 1);
    weft_session_free(session);
    weft_model_free(model);
    return failed || slope != 6 || graph_create();
}
