/* The builder, and the resolving of models without gradients. */
#include <stdio.h>
#include <string.h>

#include "tests/support/model_text.h"

static weft_model *plain_model(const char *inputs, const char *nodes, const char *outputs)
{
    weft_model *model = text_model(inputs, outputs);
    text_nodes(model->graph, nodes);
    return model;
}

static weft_error *resolve(const char *inputs, const char *nodes, const char *outputs)
{
    return resolve_and_free(plain_model(inputs, nodes, outputs));
}

static weft_error *declare_shape(const char *shape)
{
    weft_model *model = text_model("", "x");
    weft_graph_input(model->graph, "x", WEFT_FLOAT32, shape);
    return resolve_and_free(model);
}

TEST(builder, shapes)
{
    weft_model *model = text_model("scalar", "");
    weft_graph_input(model->graph, "image", WEFT_UINT8, "batch size, 3,?,-1,0,2n");
    weft_graph_input(model->graph, "any", WEFT_INT64, NULL);
    CU_ASSERT_FATAL(weft_model_input_count(model) == 3);
    CU_ASSERT(weft_model_input(model, 0)->shape.rank == 0);
    const weft_port *image = weft_model_input(model, 1);
    CU_ASSERT(image->dtype == WEFT_UINT8);
    CU_ASSERT(shape_equal(&image->shape, SHAPE(-1, 3, -1, -1, 0, -1)));
    CU_ASSERT_STRING_EQUAL(image->symbols[0], "batch size");
    CU_ASSERT(!image->symbols[1] && !image->symbols[2] && !image->symbols[3]);
    CU_ASSERT_STRING_EQUAL(image->symbols[5], "2n");
    CU_ASSERT(weft_model_input(model, 2)->shape.rank == -1);
    CU_ASSERT(!weft_model_input(model, 3) && !weft_model_output(model, 0));
    weft_model_free(model);

    ASSERT_FAILS(declare_shape("2,,3"), "shape of 'x': expected a length or a name for axis 1");
    ASSERT_FAILS(declare_shape("-2"), "got '-2'");
    ASSERT_FAILS(declare_shape("99999999999999999999"), "axis 0");
    ASSERT_FAILS(declare_shape("1,1,1,1,1,1,1,1,1,1,1,1,1"), "limit of 12");
}

TEST(builder, defaults_in_either_order)
{
    weft_model *model = text_model("a,b", "c");
    text_constant(model->graph, "a", 1);
    text_constant(model->graph, "c", 2);
    weft_graph_input(model->graph, "c", WEFT_FLOAT32, "");
    CU_ASSERT(weft_model_input(model, 0)->has_default);
    CU_ASSERT(!weft_model_input(model, 1)->has_default);
    CU_ASSERT(weft_model_input(model, 2)->has_default);
    ASSERT_PROGRAM(model, "a,b,c: >c");
    weft_model_free(model);
}

TEST(builder, domains_and_attributes)
{
    weft_model *model = text_model("", "");
    weft_node *node = text_nodes(model->graph, "a=ai.weft.Log1p(x) b=ai.weft.Expm1(a)");
    CU_ASSERT_STRING_EQUAL(node->op, "Expm1");
    CU_ASSERT_STRING_EQUAL(node->domain, "ai.weft");
    CU_ASSERT_STRING_EQUAL(text_nodes(model->graph, "c=ai.onnx.Neg(b)")->domain, "");
    CU_ASSERT(model->opset_count == 2 && model_opset(model, "ai.weft") == 1);
    weft_node_set_float(node, "alpha", 1);
    weft_node_set_int(node, "alpha", 7);
    CU_ASSERT(node->attribute_count == 1 && model_attribute(node, "alpha")->ints[0] == 7);
    weft_model_free(model);
    ASSERT_FAILS(weft_model_create(5, &model), "opset 5");
}

TEST(builder, keeps_the_first_error)
{
    weft_model *model = text_model("x", "y");
    weft_graph_constant(model->graph, "w", &(weft_tensor){WEFT_FLOAT32, {1, {3}}, NULL});
    weft_node *node = weft_graph_node(model->graph, NULL, NULL, NULL);
    CU_ASSERT(node == NULL);
    weft_node_set_int(node, "axis", 0);
    weft_graph_input(weft_node_set_graph(node, "body"), "i", WEFT_INT64, "");
    ASSERT_FAILS(weft_model_save(model, test_path("model.onnx")), "the tensor has no data");
    ASSERT_FAILS(weft_grad(model, "y", WEFT_NAMES("x"), NULL), "the tensor has no data");
    ASSERT_FAILS(resolve_and_free(model), "constant 'w': the tensor has no data");
}

TEST(program, keeps_a_valid_order_and_drops_the_dead)
{
    weft_model *model = plain_model(
        "x,unused", "b=Neg(x) dead=Abs(b) a=Abs(x) y=Add(a,b) deader=Neg(dead)", "y,x,y");
    ASSERT_PROGRAM(model, "x,unused: b=Neg(x) a=Abs(x) y=Add(a,b) >y,x,y");
    weft_model_free(model);
}

TEST(program, sorts)
{
    weft_model *model = plain_model("x", "y=Add(b,a) z=Clip(x,,a) b=Neg(a) a=Abs(x)", "y,z");
    ASSERT_PROGRAM(model, "x: a=Abs(x) b=Neg(a) y=Add(b,a) z=Clip(x,,a) >y,z");
    weft_model_free(model);
}

TEST(program, constant_nodes)
{
    weft_model *model = text_model("", "y");
    float one = 1;
    weft_node_set_tensor(text_nodes(model->graph, "a=Constant()"), "value",
                         &(weft_tensor){WEFT_FLOAT32, {0}, &one});
    weft_node_set_float(text_nodes(model->graph, "b=Constant()"), "value_float", 2);
    text_nodes(model->graph, "y=Add(a,b)");
    ASSERT_PROGRAM(model, ": b=Constant() y=Add(a,b) >y");
    weft_model_free(model);
}

TEST(program, bad_graphs)
{
    ASSERT_FAILS(resolve("x", "y=Frobnicate(x)", "y"),
                 "node 'y' (Frobnicate): op Frobnicate is unknown or not supported in opset 20");
    ASSERT_FAILS(resolve("x", "y=com.example.Neg(x)", "y"), "in opset 1 of com.example");
    ASSERT_FAILS(resolve("x", "y=Neg(z)", "y"), "node 'y' (Neg): input 'z' is not defined");
    ASSERT_FAILS(resolve("x", "y=Neg(x)", "z"), "output 'z' is not defined");
    ASSERT_FAILS(resolve("x", "y=Neg(x) y=Abs(x)", "y"), "(Abs): 'y' is defined twice");
    ASSERT_FAILS(resolve("x", "x=Neg(x)", "x"), "'x' is defined twice");
    ASSERT_FAILS(resolve("x,x", "", "x"), "'x' is defined twice");
    ASSERT_FAILS(resolve("x", "y=Add(x)", "y"), "expected 2 inputs, got 1");
    ASSERT_FAILS(resolve("x", "y=Clip(x,x,x,x)", "y"), "expected at most 3 inputs, got 4");
    ASSERT_FAILS(resolve("x", "y,z=Neg(x)", "y"), "expected 1 output, got 2");
    ASSERT_FAILS(resolve("x", "y=Add(,x)", "y"), "input 0 is required");
    ASSERT_FAILS(resolve("x", "y=Max(x,,x)", "y"), "input 1 is required");
}

TEST(program, cycles)
{
    ASSERT_FAILS(resolve("x", "y=Neg(a) a=Add(x,b) b=Abs(a)", "y"),
                 "node 'b' (Abs): the graph has a cycle");
    ASSERT_FAILS(resolve("x", "y=Add(x,y)", "y"), "node 'y' (Add): the graph has a cycle");

    weft_model *model = text_model("c", "y");
    weft_node *branch = text_nodes(model->graph, "y=If(c)");
    text_body(branch, "then_branch", "", "c");
    text_nodes(text_body(branch, "else_branch", "", "t"), "t=Neg(y)");
    ASSERT_FAILS(resolve_and_free(model), "node 'y' (If): the graph has a cycle");
}

TEST(program, scopes_and_captures)
{
    weft_model *model = text_model("n,x,fed,only_for_dead", "y");
    text_constant(model->graph, "w", 1);
    text_constant(model->graph, "fed", 2);
    weft_graph *body = text_body(text_nodes(model->graph, "y=Loop(n,,x)"), "body", "i,c,x", "c,t");
    weft_node *branch = text_nodes(body, "dead=Neg(only_for_dead) t=If(c)");
    text_nodes(text_body(branch, "then_branch", "", "u"), "u=Max(x,w,late,fed,late)");
    text_body(branch, "else_branch", "", "late");
    text_nodes(model->graph, "late=Neg(x)");
    ASSERT_PROGRAM(model, "n,x,fed,only_for_dead: late=Neg(x) y=Loop(n,,x)[late,fed]{i',c',x': "
                          "t'=If(c')[x',late,fed]{: u''=Max(x',w,late,fed,late) >u''}{: >late} "
                          ">c',t'} >y");
    text_nodes(model->graph, "leak=Neg(t)");
    ASSERT_FAILS(resolve_and_free(model), "input 't' is not defined");
}

TEST(program, initializer_listed_as_input_of_a_body)
{
    weft_model *model = text_model("c", "y");
    weft_node *branch = text_nodes(model->graph, "y=If(c)");
    text_constant(text_body(branch, "then_branch", "w", "w"), "w", 1);
    text_body(branch, "else_branch", "", "c");
    ASSERT_PROGRAM(model, "c: y=If(c)[c]{: >w}{: >c} >y");
    weft_model_free(model);
}

static weft_error *resolve_region(const char *node, int64_t scanned, const char *inputs,
                                  const char *outputs)
{
    weft_model *model = text_model("x", "y");
    weft_node *region = text_nodes(model->graph, node);
    text_body(region, strstr(node, "If") ? "then_branch" : "body", inputs, outputs);
    if (strstr(node, "Scan"))
        weft_node_set_int(region, "num_scan_inputs", scanned);
    return resolve_and_free(model);
}

TEST(program, bodies_must_fit)
{
    ASSERT_FAILS(resolve_region("y=If(x)", 0, "", "x"), "a graph as attribute 'else_branch'");
    ASSERT_FAILS(resolve_region("y=If(x)", 0, "", "x,x"),
                 "then_branch: expected 0 inputs and 1 outputs, got 0 and 2");
    ASSERT_OK(resolve_region("y=Loop(x)", 0, "i,c", "c,i"));
    ASSERT_OK(resolve_region("y,z=Loop(,x,x)", 0, "i,c,v", "c,v,i"));
    ASSERT_FAILS(resolve_region("y=Loop(x,,x)", 0, "i,c", "c,i"), "expected 3 inputs");
    ASSERT_FAILS(resolve_region("y=Loop(x,,x,x)", 0, "i,c,a,b", "c,a"), "each of 2 carried");
    ASSERT_FAILS(resolve_region("y=Loop(x,x,)", 0, "i,c,v", "c,v"), "input 2 is required");
    ASSERT_FAILS(resolve_region("y=Loop(x)", 0, "i,c", "c,v"), "(Loop): body: output 'v' is not");
    ASSERT_OK(resolve_region("y,z=Scan(x,x)", 1, "s,e", "s,e"));
    ASSERT_FAILS(resolve_region("y=Scan(x,x)", 3, "s,e", "s"), "from 1 to 2, got 3");
    ASSERT_FAILS(resolve_region("y=Scan(x,x)", 1, "s", "s"), "expected 2 inputs");
}

static weft_error *resolve_nest(int depth)
{
    weft_model *model = text_model("x", "y");
    weft_graph *graph = model->graph;
    for (int i = 0; i < depth; i++)
        graph = text_body(text_nodes(graph, "y=Loop(x)"), "body", "i,c", "c,y");
    text_nodes(graph, "y=Neg(x)");
    return resolve_and_free(model);
}

TEST(program, nesting_has_a_limit)
{
    ASSERT_OK(resolve_nest(MAX_NESTING));
    ASSERT_FAILS(resolve_nest(MAX_NESTING + 1), "nested more than 64 deep");
}

/* The nodes are listed backwards, so that the sort has the whole chain on its stack. */
TEST(program, long_chain)
{
    enum { LENGTH = 200000 };
    weft_model *model = text_model("v200000", "v0");
    for (int i = 0; i < LENGTH; i++) {
        char node[64];
        (void)snprintf(node, sizeof node, "v%d=Neg(v%d)", i, i + 1);
        text_nodes(model->graph, node);
    }
    ASSERT_OK(weft_grad(model, "v0", WEFT_NAMES("v200000"), NULL));
    program *program = NULL;
    ASSERT_OK(program_create(model, &program));
    CU_ASSERT_FATAL(program->main->statement_count == 1);
    const block *body = program->main->statements[0].bodies[0];
    CU_ASSERT_FATAL(body->statement_count == LENGTH);
    CU_ASSERT(body->statements[0].source == model->graph->nodes[LENGTH - 1]);
    check_program(program);
    program_free(program);
    weft_model_free(model);
}
