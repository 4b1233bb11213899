#include "tests/property/workers.h"

#include <stdlib.h>

#include "tests/support/harness.h"

static struct {
    weft_model *model;
    weft_session *session;
} keeper;

static void release_workers(void)
{
    weft_session_free(keeper.session);
    weft_model_free(keeper.model);
}

void keep_workers(void)
{
    if (keeper.model)
        return;
    ASSERT_OK(weft_model_create(20, &keeper.model));
    CU_ASSERT_EQUAL(atexit(release_workers), 0);
    weft_graph *graph = weft_model_graph(keeper.model);
    weft_graph_input(graph, "x", WEFT_FLOAT32, "4");
    weft_graph_node(graph, "Neg", WEFT_NAMES("x"), WEFT_NAMES("y"));
    weft_graph_output(graph, "y", WEFT_FLOAT32, "4");
    keeper.session = test_session(keeper.model, WEFT_NAMES("workers", "4", "tile", "1"));
    float x[4] = {0}, y[4];
    weft_binding input = {"x", {WEFT_FLOAT32, {1, {4}}, x}},
                 output = {"y", {WEFT_FLOAT32, {1, {4}}, y}};
    ASSERT_OK(weft_session_run(keeper.session, &input, 1, &output, 1));
    CU_ASSERT(weft_session_counter(keeper.session, "tasks") > 0);
}
