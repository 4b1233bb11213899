/* One session through many runs. */
#include "base/memory.h"
#include "base/shape.h"
#include "tests/support/model_text.h"

enum { LONGEST = 9000 };

static weft_binding zeros(const char *name, int64_t length)
{
    static float elements[LONGEST];
    return (weft_binding){name, {WEFT_FLOAT32, *SHAPE(length), elements}};
}

TEST(session, constants_of_earlier_shapes_give_way)
{
    weft_model *model = text_model("", "y");
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_FLOAT32, "n");
    text_constant(graph, "zero", 0);
    text_constant(graph, "one", 1);
    weft_node_set_int(text_nodes(graph, "size=Size(x) n=Cast(size)"), "to", WEFT_FLOAT32);
    text_nodes(graph, "places=Range(zero,n,one) sum=Add(x,places)");
    weft_node_set_int(text_nodes(graph, "y=ReduceMax(sum)"), "keepdims", 0);
    weft_session *session = test_session(model, WEFT_NAMES("memory-limit", "256K"));
    for (int64_t run = 0; run < 40; run++) {
        int64_t length = LONGEST - run % 20;
        weft_binding x = zeros("x", length);
        float last = 0;
        weft_binding y = {"y", {WEFT_FLOAT32, {0}, &last}};
        ASSERT_OK(weft_session_run(session, &x, 1, &y, 1));
        CU_ASSERT_EQUAL(last, (float)(length - 1));
        CU_ASSERT(weft_session_counter(session, "weight_bytes") <= 256 << 10);
    }
    weft_session_free(session);
    weft_model_free(model);
}
