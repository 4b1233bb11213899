/* The random ops: their distributions, and which draws are the same. */
#include <math.h>

#include "tests/support/model_text.h"

enum { COUNT = 20000 };

static weft_node *add_draw(weft_graph *graph, const char *text, int64_t count)
{
    weft_node *node = text_nodes(graph, text);
    weft_node_set_ints(node, "shape", (int64_t[]){count / 4, 4}, 2);
    return node;
}

/* The output `name` of run number `run` in a new session, in which x is 2. */
static weft_tensor drawn(const weft_model *model, const char *name, int run, const char *tile)
{
    weft_session *session = test_session(model, WEFT_NAMES("seed", "7", "tile", tile));
    weft_binding x = {"x", {WEFT_FLOAT32, {0}, &(float){2}}}, y = {name};
    for (int i = 0; i <= run; i++) {
        weft_tensor_free(&y.tensor);
        ASSERT_OK(weft_session_run(session, &x, 1, &y, 1));
    }
    weft_session_free(session);
    return y.tensor;
}

/* These two free their tensors. */

static int64_t equal_count(weft_tensor a, weft_tensor b)
{
    int64_t count = 0;
    for (int64_t i = 0; i < weft_tensor_count(&a); i++)
        count += weft_tensor_get(&a, i) == weft_tensor_get(&b, i);
    weft_tensor_free(&a);
    weft_tensor_free(&b);
    return count;
}

/* Checks the share of y below each bound, to within four standard errors, and that neighbours are
 * not correlated. */
static void expect_shares(weft_tensor y, const double (*shares_below)[2], size_t count)
{
    for (size_t k = 0; k < count; k++) {
        double bound = shares_below[k][0], share = shares_below[k][1], below = 0, pairs = 0;
        for (int64_t i = 0; i < COUNT; i++) {
            below += weft_tensor_get(&y, i) < bound;
            pairs += i && weft_tensor_get(&y, i) < bound && weft_tensor_get(&y, i - 1) < bound;
        }
        double error = 4 * sqrt(share * (1 - share) / COUNT);
        CU_ASSERT(fabs(below / COUNT - share) <= error);
        CU_ASSERT(fabs(pairs / (COUNT - 1) - share * share) <= 2 * error);
    }
    weft_tensor_free(&y);
}

TEST(random, distributions)
{
    weft_model *model = text_model("x", "uniform,normal,coin,class");
    weft_graph *graph = weft_model_graph(model);
    weft_node *node = add_draw(graph, "uniform=RandomUniform()", COUNT);
    weft_node_set_float(node, "low", -1);
    weft_node_set_float(node, "high", 3);
    node = add_draw(graph, "normal=RandomNormal()", COUNT);
    weft_node_set_float(node, "mean", 5);
    weft_node_set_float(node, "scale", 2);
    weft_node_set_float(add_draw(graph, "chance=RandomUniform()", COUNT), "high", 0.5F);
    text_nodes(graph, "coin=Bernoulli(chance) logits=Log(odds)");
    weft_graph_constant(graph, "odds",
                        &(weft_tensor){WEFT_FLOAT32, {2, {1, 4}}, (float[]){1, 0, 6, 3}});
    weft_node_set_int(text_nodes(graph, "class=Multinomial(logits)"), "sample_size", COUNT);

    expect_shares(drawn(model, "uniform", 0, NULL),
                  (const double[][2]){{-1, 0}, {0, 0.25}, {2, 0.75}, {3.001, 1}}, 4);
    expect_shares(drawn(model, "normal", 0, NULL),
                  (const double[][2]){{1, 0.02275}, {5, 0.5}, {7, 0.84134}}, 3);
    expect_shares(drawn(model, "coin", 0, NULL), (const double[][2]){{1, 0.75}}, 1);
    expect_shares(drawn(model, "class", 0, NULL),
                  (const double[][2]){{1, 0.1}, {2, 0.1}, {3, 0.7}, {4, 1}}, 4);
    weft_model_free(model);
}

TEST(random, differ_by_node_run_and_seed_but_not_by_tiling)
{
    weft_model *model = text_model("x", "a,b");
    weft_node *first = add_draw(weft_model_graph(model), "a=RandomNormal()", 400);
    add_draw(weft_model_graph(model), "b=RandomNormal()", 400);
    CU_ASSERT_EQUAL(equal_count(drawn(model, "a", 1, NULL), drawn(model, "a", 1, "3")), 400);
    CU_ASSERT_EQUAL(equal_count(drawn(model, "a", 0, NULL), drawn(model, "b", 0, NULL)), 0);
    CU_ASSERT_EQUAL(equal_count(drawn(model, "a", 0, NULL), drawn(model, "a", 1, NULL)), 0);
    weft_tensor unseeded = drawn(model, "a", 0, NULL);
    weft_node_set_float(first, "seed", 1);
    CU_ASSERT_EQUAL(equal_count(unseeded, drawn(model, "a", 0, NULL)), 0);
    weft_model_free(model);
}

TEST(random, iterations_differ_and_a_gradient_sees_the_same_draws)
{
    weft_model *model = text_model("x", "y");
    weft_graph *graph = weft_model_graph(model);
    weft_graph_constant(graph, "n", &(weft_tensor){WEFT_INT64, {0}, &(int64_t){50}});
    weft_node *loop = weft_graph_node(graph, "Loop", WEFT_NAMES("n", ""), WEFT_NAMES("y"));
    weft_graph *body = text_body(loop, "body", "i,go", "go,term");
    text_nodes(body, "noise=RandomUniformLike(x) term=Mul(x,noise)");
    weft_tensor terms = drawn(model, "y", 0, NULL);
    double sum = 0;
    for (int64_t i = 0; i < 50; i++) {
        sum += weft_tensor_get(&terms, i);
        CU_ASSERT(!i || weft_tensor_get(&terms, i) != weft_tensor_get(&terms, i - 1));
    }
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("x"), NULL));
    weft_tensor slope = drawn(model, "x_grad", 0, NULL);
    CU_ASSERT_DOUBLE_EQUAL(weft_tensor_get(&slope, 0), sum / 2, 1e-4);
    CU_ASSERT_EQUAL(equal_count(terms, drawn(model, "y", 0, NULL)), 50);
    weft_tensor_free(&slope);
    weft_model_free(model);
}

TEST(random, refused_in_a_scan)
{
    weft_model *model = text_model("", "y");
    weft_graph *graph = weft_model_graph(model);
    add_draw(graph, "rows=RandomUniform()", 8);
    weft_node *scan = text_nodes(graph, "y=Scan(rows)");
    weft_node_set_int(scan, "num_scan_inputs", 1);
    text_nodes(text_body(scan, "body", "row", "noise"), "noise=RandomUniformLike(row)");
    weft_session *session = NULL;
    ASSERT_OK(weft_session_create(model, NULL, &session));
    ASSERT_FAILS(weft_session_run(session, NULL, 0, &(weft_binding){"y"}, 1), "use a Loop");
    weft_session_free(session);
    weft_model_free(model);
}
