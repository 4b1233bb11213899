/* The bodies of Gradient statements, and weft_grad's edit of a model. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/model_text.h"

TEST(expansion, replaces_the_forward_pass)
{
    weft_model *model = text_model("x,z", "y,dx,dw");
    text_constant(model->graph, "w", 2);
    text_nodes(model->graph, "s=Abs(z) t=Mul(x,w) y=Add(t,s)");
    text_gradient(model->graph, "dx,dw=Gradient(x,w,z)", "x,w", "z", "y");
    ASSERT_PROGRAM(model, "x,z: s=Abs(z) y,dx,dw=Gradient(x,w)[s]{x',w': t'=Mul(x',w') "
                          "y'=Add(t',s) >y'} >y,dx,dw");
    weft_model_free(model);
}

TEST(expansion, at_other_inputs)
{
    weft_model *model = text_model("x,z,p,q", "y,dx");
    text_nodes(model->graph, "y=Mul(x,z)");
    text_gradient(model->graph, "dx=Gradient(p,q)", "x", "z", "y");
    ASSERT_PROGRAM(model, "x,z,p,q: y=Mul(x,z) y,dx=Gradient(p,q){x',z': y'=Mul(x',z') >y'} >y,dx");
    weft_model_free(model);
}

TEST(expansion, cuts_at_intermediates)
{
    weft_model *model = text_model("x", "da");
    text_nodes(model->graph, "t=Neg(x) a,b=Split(t) z=Abs(a) y=Max(a,b,z)");
    text_gradient(model->graph, ",da=Gradient(t,a,z)", "t,a", "z", "y");
    ASSERT_PROGRAM(model, "x: t=Neg(x) a,b=Split(t) z=Abs(a) y,,da=Gradient(t,a,z){t',a',z': "
                          "a',b'=Split(t') y'=Max(a',b',z') >y'} >da");
    program *program = NULL;
    ASSERT_OK(program_create(model, &program));
    const block *body = program->main->statements[3].bodies[0];
    CU_ASSERT(body->statements[1].inputs[0] == body->inputs[1]);
    program_free(program);
    weft_model_free(model);
}

TEST(expansion, trivial_bodies)
{
    weft_model *model = text_model("x,z", "same,none");
    text_nodes(model->graph, "y=Neg(z)");
    text_gradient(model->graph, "same=Gradient(x)", "x", "", "x");
    text_gradient(model->graph, "none=Gradient(x,z)", "x,z", "", "x");
    text_gradient(model->graph, "zero=Gradient(x)", "x", "", "y");
    weft_graph_output(model->graph, "zero", WEFT_UNDEFINED, NULL);
    ASSERT_PROGRAM(model, "x,z: y=Neg(z) x,same=Gradient(x){x': >x'} x,none,=Gradient(x,z){x',z': "
                          ">x'} y,zero=Gradient(x)[y]{x': >y} >same,none,zero");
    weft_model_free(model);
}

TEST(expansion, copies_bodies)
{
    weft_model *model = text_model("n,x", "y,dw");
    text_constant(model->graph, "w", 2);
    text_nodes(text_body(text_nodes(model->graph, "y=Loop(n,,x)"), "body", "i,c,v", "c,u"),
               "u=Mul(v,w)");
    text_gradient(model->graph, "dw=Gradient(w)", "w", "", "y");
    ASSERT_PROGRAM(model, "n,x: y,dw=Gradient(w)[n,x]{w': y'=Loop(n,,x)[w']{i'',c'',v'': "
                          "u''=Mul(v'',w') >c'',u''} >y'} >y,dw");
    weft_model_free(model);
}

TEST(expansion, in_a_body_and_through_outer_nodes)
{
    weft_model *model = text_model("n,x", "r");
    weft_graph *body = text_body(text_nodes(model->graph, "r=Loop(n)"), "body", "i,c", "c,s");
    text_nodes(body, "y=Mul(t,i)");
    text_gradient(body, "dx=Gradient(x)", "x", "", "y");
    text_nodes(body, "s=Add(y,dx)");
    text_nodes(model->graph, "t=Neg(x)");
    ASSERT_PROGRAM(model, "n,x: t=Neg(x) r=Loop(n,)[t,x]{i',c': y'=Mul(t,i') "
                          "y',dx'=Gradient(x)[i']{x'': t''=Neg(x'') y''=Mul(t'',i') >y''} "
                          "s'=Add(y',dx') >c',s'} >r");
    weft_model_free(model);
}

TEST(expansion, shares_inside_a_copy)
{
    weft_model *model = text_model("x", "loss,slope");
    text_nodes(model->graph, "y=Sin(x)");
    text_gradient(model->graph, "dx=Gradient(x)", "x", "", "y");
    text_nodes(model->graph, "loss=Add(y,dx)");
    text_gradient(model->graph, "slope=Gradient(x)", "x", "", "loss");
    ASSERT_PROGRAM(model, "x: loss,slope=Gradient(x){x': y',dx'=Gradient(x'){x'': y''=Sin(x'') "
                          ">y''} loss'=Add(y',dx') >loss'} >loss,slope");
    weft_model_free(model);
}

static weft_error *resolve_gradient(const char *node, const char *xs, const char *zs, const char *y)
{
    weft_model *model = text_model("x,z", "d");
    text_nodes(model->graph, "y=Mul(x,z) after=Neg(d)");
    text_gradient(model->graph, node, xs, zs, y);
    return resolve_and_free(model);
}

TEST(expansion, bad_nodes)
{
    ASSERT_FAILS(resolve_gradient("d=Gradient(x)", "x", "z", "y"), "each of 2 xs and zs, got 1");
    ASSERT_FAILS(resolve_gradient("d,e=Gradient(x,z)", "x", "z", "y"), "each of 1 xs, got 2");
    ASSERT_FAILS(resolve_gradient("d=Gradient(x,x)", "x", "x", "y"), "'x' is listed twice");
    ASSERT_FAILS(resolve_gradient("d=Gradient(x)", "w", "", "y"), "value 'w' is not defined");
    ASSERT_FAILS(resolve_gradient("d=Gradient(x)", "x", "", "w"), "value 'w' is not defined");
    ASSERT_FAILS(resolve_gradient("d=Gradient(x)", "x", "", "after"), "the graph has a cycle");
    weft_model *model = text_model("x", "d");
    text_nodes(model->graph, "d=Gradient(x)");
    ASSERT_FAILS(resolve_and_free(model), "node 'd' (Gradient): expected names as attributes");
}

/* Each step takes the gradient of the last, and with `doubling` adds the two. */
static weft_error *resolve_tower(int height, bool doubling)
{
    weft_model *model = text_model("x", "x");
    text_nodes(model->graph, "v0=Sin(x)");
    for (int i = 0; i < height; i++) {
        char y[16];
        char node[64];
        (void)snprintf(y, sizeof y, "v%d", i);
        (void)snprintf(node, sizeof node, "d%d=Gradient(x)", i);
        text_gradient(model->graph, node, "x", "", y);
        (void)snprintf(node, sizeof node, "v%d=Add(d%d,%s)", i + 1, i, doubling ? y : "x");
        text_nodes(model->graph, node);
    }
    return resolve_and_free(model);
}

TEST(expansion, has_limits)
{
    ASSERT_OK(resolve_tower(MAX_NESTING, false));
    ASSERT_FAILS(resolve_tower(MAX_NESTING + 1, false), "nested more than 64 deep");
    ASSERT_FAILS(resolve_tower(40, true), "the model's gradients take more than");
}

/* Random scalar models, evaluated from their nodes and from their programs. A difference quotient
 * stands for the derivative on both sides, so the two must agree exactly. Value k is named k. */

enum { INPUT_COUNT = 2, VALUE_COUNT = 12, MOST_CUTS = 3 };

static double apply_op(const weft_node *node, double a, double b)
{
    return sin(strcmp(node->op, "Add") == 0 ? a + 2 * b : a * b + 1);
}

static size_t number(const char *name)
{
    return strtoul(name, NULL, 10);
}

static double node_value(const weft_graph *graph, const weft_node *node, const double *values);

/* y, with the graph cut at the node's xs and zs, and its x moved by `shift`. */
static double cut_value(const weft_graph *graph, const weft_node *gradient, const double *values,
                        double shift)
{
    double local[VALUE_COUNT];
    bool cut[VALUE_COUNT] = {false};
    bool changed[VALUE_COUNT] = {false};
    memcpy(local, values, sizeof local);
    for (size_t i = 0; i < gradient->input_count; i++) {
        size_t at = number(model_attribute(gradient, i ? "zs" : "xs")->strings[i ? i - 1 : 0]);
        local[at] = values[number(gradient->inputs[i])] + (i ? 0 : shift);
        cut[at] = changed[at] = true;
    }
    for (size_t i = 0; graph->nodes[i] != gradient; i++) {
        const weft_node *node = graph->nodes[i];
        size_t at = INPUT_COUNT + i;
        changed[at] = cut[at] || node->attribute_count || changed[number(node->inputs[0])] ||
                      changed[number(node->inputs[1])];
        if (changed[at] && !cut[at])
            local[at] = node_value(graph, node, local);
    }
    return local[number(model_attribute(gradient, "y")->strings[0])];
}

static double node_value(const weft_graph *graph, const weft_node *node, const double *values)
{
    if (node->attribute_count)
        return cut_value(graph, node, values, 1) - cut_value(graph, node, values, 0);
    return apply_op(node, values[number(node->inputs[0])], values[number(node->inputs[1])]);
}

static void run_block(const block *block, double *slots);

static double run_body(const statement *gradient, double *slots, double shift)
{
    const block *body = gradient->bodies[0];
    for (size_t i = 0; i < body->input_count; i++)
        slots[body->inputs[i]] = slots[gradient->inputs[i]] + (i ? 0 : shift);
    run_block(body, slots);
    return slots[body->outputs[0]];
}

static void run_block(const block *block, double *slots)
{
    for (size_t i = 0; i < block->statement_count; i++) {
        const statement *current = &block->statements[i];
        const size_t *outputs = current->outputs;
        if (!current->bodies[0]) {
            slots[outputs[0]] =
                apply_op(current->source, slots[current->inputs[0]], slots[current->inputs[1]]);
            continue;
        }
        double moved = run_body(current, slots, 1);
        slots[outputs[0]] = run_body(current, slots, 0);
        slots[outputs[1]] = moved - slots[outputs[0]];
        for (size_t j = 1; j < current->bodies[0]->output_count; j++)
            slots[outputs[1 + j]] = slots[current->bodies[0]->outputs[j]];
    }
}

static const char *const value_names[VALUE_COUNT] = {"0", "1", "2", "3", "4",  "5",
                                                     "6", "7", "8", "9", "10", "11"};

static const char *recent_name(int64_t before)
{
    return value_names[test_random_int(max_int(before - 4, 0), before - 1)];
}

static void add_random_gradient(weft_graph *graph, int64_t at)
{
    int64_t x = test_random_int(0, test_random() % 2 ? 1 : at - 2);
    int64_t z = test_random_int(max_int(x + 1, INPUT_COUNT), at - 1);
    const char *inputs[MOST_CUTS] = {test_random() % 4 ? value_names[x] : recent_name(at)};
    if (test_random() % 3 == 0)
        inputs[1] = test_random() % 2 ? value_names[z] : inputs[0];
    weft_node *node =
        weft_graph_node(graph, DOMAIN_TRAINING ".Gradient", inputs, WEFT_NAMES(value_names[at]));
    weft_node_set_strings(node, "xs", WEFT_NAMES(value_names[x]));
    weft_node_set_strings(node, "zs", inputs[1] ? WEFT_NAMES(value_names[z]) : NULL);
    weft_node_set_string(node, "y", recent_name(at));
}

static weft_model *random_model(void)
{
    weft_model *model = text_model("0,1", "11");
    int64_t first = test_random_int(4, 8);
    int64_t second = test_random_int(first + 1, VALUE_COUNT - 1);
    for (int64_t at = INPUT_COUNT; at < VALUE_COUNT; at++) {
        if (at == first || at == second)
            add_random_gradient(model->graph, at);
        else
            weft_graph_node(model->graph, test_random() % 2 ? "Add" : "Mul",
                            WEFT_NAMES(recent_name(at), recent_name(at)),
                            WEFT_NAMES(value_names[at]));
        if (test_random() % 3 == 0)
            weft_graph_output(model->graph, value_names[at], WEFT_UNDEFINED, NULL);
    }
    return model;
}

TEST(expansion, random_models_keep_their_values)
{
    for (int round = 0; round < 3000; round++) {
        weft_model *model = random_model();
        const weft_graph *graph = model->graph;
        double values[VALUE_COUNT] = {test_random_real(-1, 1), test_random_real(-1, 1)};
        for (size_t i = 0; i < graph->node_count; i++)
            values[INPUT_COUNT + i] = node_value(graph, graph->nodes[i], values);
        program *program = NULL;
        ASSERT_OK(program_create(model, &program));
        check_program(program);
        double *slots = memory_zeroed(program->slot_count, sizeof *slots);
        CU_ASSERT_FATAL(slots != NULL);
        for (size_t i = 0; i < INPUT_COUNT; i++)
            slots[program->main->inputs[i]] = values[i];
        run_block(program->main, slots);
        for (size_t i = 0; i < graph->output_count; i++)
            if (slots[program->main->outputs[i]] != values[number(graph->outputs[i].declared.name)])
                FAIL("round %d: output %s differs", round, graph->outputs[i].declared.name);
        memory_free(slots);
        program_free(program);
        weft_model_free(model);
    }
}

/* weft_grad */

TEST(grad_edit, lists_the_other_inputs_that_are_needed)
{
    weft_model *model = text_model("x,z,other", "y,other");
    weft_graph_constant(model->graph, "w", &(weft_tensor){WEFT_FLOAT64, {1, {2}}, (double[2]){0}});
    text_nodes(model->graph, "y=Max(x,w,z)");
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("w", "x"), NULL));
    ASSERT_PROGRAM(model, "x,z,other: y,w_grad,x_grad=Gradient(w,x)[z]{w',x': y'=Max(x',w',z) >y'} "
                          ">y,w_grad,x_grad");
    const attribute *zs = model_attribute(model->graph->nodes[1], "zs");
    CU_ASSERT(zs->count == 1 && strcmp(zs->strings[0], "z") == 0);
    const weft_port *port = weft_model_output(model, 1);
    CU_ASSERT(port->dtype == WEFT_FLOAT64 && shape_equal(&port->shape, SHAPE(2)));
    weft_model_free(model);
}

TEST(grad_edit, a_cotangent_costs_no_second_forward_pass)
{
    weft_model *model = text_model("x", "y");
    text_nodes(model->graph, "t=Neg(x) y=Sin(t)");
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("x"), "c"));
    ASSERT_PROGRAM(model, "x,c: y_weighted,x_grad,y=Gradient(x)[c]{x': t'=Neg(x') y'=Sin(t') "
                          "y_weighted'=ApplyCotangent(y',c) >y_weighted',y'} >y,x_grad");
    weft_model_free(model);
}

TEST(grad_edit, a_cotangent_from_the_model)
{
    weft_model *model = text_model("x,z", "y");
    text_nodes(model->graph, "y=Sin(x) c=Neg(z)");
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("x"), "c"));
    ASSERT_PROGRAM(model, "x,z: c=Neg(z) y_weighted,x_grad,y=Gradient(x)[c]{x': y'=Sin(x') "
                          "y_weighted'=Mul(y',c) >y_weighted',y'} >y,x_grad");
    weft_model_free(model);
}

TEST(grad_edit, twice)
{
    weft_model *model = text_model("x", "y");
    text_nodes(model->graph, "y=Sin(x)");
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("x"), NULL));
    ASSERT_OK(weft_grad(model, "x_grad", WEFT_NAMES("x"), NULL));
    ASSERT_PROGRAM(model, "x: x_grad,x_grad_grad=Gradient(x){x': y',x_grad'=Gradient(x'){x'': "
                          "y''=Sin(x'') >y''} >x_grad'} >x_grad,x_grad_grad");
    weft_model_free(model);
}

TEST(grad_edit, names_are_new_at_every_depth)
{
    weft_model *model = text_model("a,a_grad", "y");
    text_body(text_nodes(model->graph, "y=Loop(a)"), "body", "a_grad_grad,c", "c,a");
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("a", "a_grad"), NULL));
    CU_ASSERT_STRING_EQUAL(weft_model_output(model, 1)->name, "a_grad_grad_grad");
    CU_ASSERT_STRING_EQUAL(weft_model_output(model, 2)->name, "a_grad_grad_grad_grad");
    weft_model_free(model);
}

TEST(grad_edit, a_failure_changes_nothing)
{
    weft_model *model = text_model("x", "y");
    weft_graph_input(model->graph, "n", WEFT_INT64, "");
    text_nodes(model->graph, "y=Sin(x)");
    ASSERT_FAILS(weft_grad(model, "z", WEFT_NAMES("x"), NULL), "no value 'z'");
    ASSERT_FAILS(weft_grad(model, "n", WEFT_NAMES("x"), NULL), "'n' has no gradient");
    ASSERT_FAILS(weft_grad(model, "y", WEFT_NAMES("y"), "c"), "no input or initializer 'y'");
    ASSERT_FAILS(weft_grad(model, "y", WEFT_NAMES("x", "n"), "c"), "float64, got int64");
    ASSERT_FAILS(weft_grad(model, "y", WEFT_NAMES("x", "x"), "c"), "'x' is listed twice");
    ASSERT_FAILS(weft_grad(model, "x", WEFT_NAMES("x"), "n"), "'n': expected float32, got int64");
    ASSERT_FAILS(weft_grad(model, "y", WEFT_NAMES(NULL), NULL), "a gradient needs");
    ASSERT_PROGRAM(model, "x,n: y=Sin(x) >y");
    CU_ASSERT(model->graph->node_count == 1 && model->opset_count == 1);
    weft_model_free(model);
}

/* For y = x³: a cotangent c gives 3x²c, and a second one, v, gives 6xcv. */
TEST(grad_edit, second_derivatives_run)
{
    weft_model *model = text_model("x", "y");
    text_nodes(model->graph, "square=Mul(x,x) y=Mul(square,x)");
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("x"), "c"));
    ASSERT_OK(weft_grad(model, "x_grad", WEFT_NAMES("x"), "v"));
    float first = 0;
    float second = 0;
    weft_binding inputs[] = {{"x", {WEFT_FLOAT32, {0}, &(float){2}}},
                             {"c", {WEFT_FLOAT32, {0}, &(float){5}}},
                             {"v", {WEFT_FLOAT32, {0}, &(float){7}}}};
    weft_binding outputs[] = {{"x_grad", {WEFT_FLOAT32, {0}, &first}},
                              {"x_grad_grad", {WEFT_FLOAT32, {0}, &second}}};
    weft_session *session = NULL;
    ASSERT_OK(weft_session_create(model, NULL, &session));
    ASSERT_OK(weft_session_run(session, inputs, COUNT_OF(inputs), outputs, COUNT_OF(outputs)));
    CU_ASSERT(first == 60 && second == 420);
    weft_session_free(session);
    weft_model_free(model);
}
