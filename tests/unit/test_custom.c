/* Users' own ops. An op stays registered, so each test has a process to itself. */
#include <math.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "base/shape.h"
#include "tests/support/model_text.h"

enum { ROWS = 10, WIDTH = 3, COUNT = ROWS * WIDTH };

static atomic_int call_count;

static weft_error *like_first(const weft_call *call, weft_tensor *output)
{
    *output = call->inputs[0];
    return NULL;
}

static void by_elements(const weft_call *call, weft_tiling *tiling)
{
    tiling->axes = call->output.shape.rank;
    for (int i = 0; i < call->input_count; i++)
        tiling->follows[i] = tiling->axes;
}

/* The op's context is a function of the inputs' elements, and of which output is wanted. */
typedef struct formula {
    double (*of)(const double *inputs, int output);
} formula;

static weft_error *run_formula(const weft_call *call)
{
    weft_tensor output = call->output;
    call_count++;
    for (int64_t i = 0; i < weft_tensor_count(&output); i++) {
        double inputs[WEFT_MAX_OP_INPUTS] = {0};
        for (int j = 0; j < call->input_count; j++)
            inputs[j] = weft_tensor_get(&call->inputs[j], i);
        weft_tensor_set(&output, i, ((formula *)call->context)->of(inputs, call->output_index));
    }
    return NULL;
}

static double powers(const double *x, int output)
{
    return pow(x[0], 2 + output);
}

static double square_slope(const double *in, int output)
{
    (void)output;
    return 2 * in[0] * in[2];
}

static double cube_slope(const double *in, int output)
{
    (void)output;
    return 3 * in[0] * in[0] * in[2];
}

/* The gradients of cube_slope: by x, by y and by y's cotangent. */
static double cube_curve(const double *in, int output)
{
    return in[4] * (output == 0 ? 6 * in[0] * in[2] : output == 1 ? 0 : 3 * in[0] * in[0]);
}

static const weft_kernel formula_kernel = {"cpu", .run = run_formula};

#define FORMULA_OP(function)                                                                       \
    .tile = by_elements, .kernels = &formula_kernel, .kernel_count = 1, .context = &(formula)      \
    {                                                                                              \
        function                                                                                   \
    }

static const weft_op curve_op = {FORMULA_OP(cube_curve)};
static const weft_op slope_ops[] = {{FORMULA_OP(square_slope)},
                                    {FORMULA_OP(cube_slope), .gradients = &curve_op}};
/* Gives x^2 and x^3. */
static const weft_op powers_op = {"test",
                                  "Op",
                                  .input_count = 1,
                                  .output_count = 2,
                                  like_first,
                                  FORMULA_OP(powers),
                                  .gradients = slope_ops};

static weft_model *model_of(const char *nodes)
{
    weft_model *model = text_model("", "y");
    weft_graph_input(model->graph, "x", WEFT_UNDEFINED, NULL);
    text_nodes(model->graph, nodes);
    return model;
}

/* Runs the model on x = 0, 1, 2, ..., with one option set, and frees it. */
static weft_error *run(weft_model *model, const char *option, const char *setting, weft_tensor x,
                       weft_binding *output)
{
    weft_options *options = NULL;
    weft_session *session = NULL;
    ASSERT_OK(weft_options_create(&options));
    ASSERT_OK(weft_options_set(options, option, setting));
    ASSERT_OK(weft_tensor_allocate(&x));
    for (int64_t i = 0; i < weft_tensor_count(&x); i++)
        weft_tensor_set(&x, i, (double)i);
    weft_error *error = weft_session_create(model, options, &session);
    if (!error)
        error = weft_session_run(session, &(weft_binding){"x", x}, 1, output, 1);
    weft_session_free(session);
    weft_tensor_free(&x);
    weft_options_free(options);
    weft_model_free(model);
    return error;
}

static const weft_tensor matrix = {WEFT_FLOAT64, {2, {ROWS, WIDTH}}};

/* Output `name` must be a x^2 + b x + c. */
static void expect_quadratic(weft_model *model, const char *name, double a, double b, double c)
{
    weft_binding y = {name};
    ASSERT_OK(run(model, "tile", "3", matrix, &y));
    CU_ASSERT_FATAL(shape_equal(&y.tensor.shape, &matrix.shape));
    for (int i = 0; i < COUNT; i++)
        CU_ASSERT_EQUAL(weft_tensor_get(&y.tensor, i), a * i * i + b * i + c);
    weft_tensor_free(&y.tensor);
}

TEST_ALONE(custom, runs_in_tiles_on_views_and_computes_only_what_is_read)
{
    ASSERT_OK(weft_op_register(&powers_op));
    expect_quadratic(model_of("y,unread=test.Op(x)"), "y", 1, 0, 0);
    CU_ASSERT_EQUAL(call_count, 4); /* of 3, 3, 3 and 1 rows */
    expect_quadratic(model_of("t=Transpose(x) s=test.Op(t) u=Transpose(s) y=Add(u,x)"), "y", 1, 1,
                     0);
}

TEST_ALONE(custom, has_gradients_of_the_orders_that_it_defines)
{
    ASSERT_OK(weft_op_register(&powers_op));
    weft_model *model = model_of("a,b=test.Op(x) y=Add(a,b)");
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("x"), NULL));
    expect_quadratic(model, "x_grad", 3, 2, 0);

    model = model_of("a,y=test.Op(x)");
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("x"), NULL));
    ASSERT_OK(weft_grad(model, "x_grad", WEFT_NAMES("x"), NULL));
    expect_quadratic(model, "x_grad_grad", 0, 6, 0);

    model = model_of("y=test.Op(x)");
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("x"), NULL));
    ASSERT_OK(weft_grad(model, "x_grad", WEFT_NAMES("x"), NULL));
    ASSERT_FAILS(run(model, "tile", "3", matrix, &(weft_binding){"x_grad_grad"}),
                 "no gradient of so high an order");
}

TEST_ALONE(custom, is_differentiated_through_a_loop)
{
    ASSERT_OK(weft_op_register(&powers_op));
    weft_model *model = text_model("", "");
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_FLOAT64, NULL);
    weft_graph_output(graph, "y", WEFT_FLOAT64, NULL);
    weft_graph_constant(graph, "n", &(weft_tensor){WEFT_INT64, {0}, &(int64_t){2}});
    weft_node *loop = weft_graph_node(graph, "Loop", WEFT_NAMES("n", "", "x"), WEFT_NAMES("y"));
    text_nodes(text_body(loop, "body", "i,go,old", "go,new"), "s=test.Op(x) new=Add(old,s)");
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("x"), NULL));
    expect_quadratic(model, "x_grad", 0, 4, 1);
}

static weft_error *give_scalar(const weft_call *call, weft_tensor *output)
{
    *output = (weft_tensor){call->inputs[0].dtype};
    return NULL;
}

/* Gives 100 for each axis, 1 for each element, and the attribute. */
static weft_error *run_summary(const weft_call *call)
{
    const weft_tensor *x = &call->inputs[0];
    if (x->dtype != WEFT_FLOAT32)
        return weft_error_create(WEFT_NUMERIC, "met %s", weft_dtype_name(x->dtype));
    *(float *)call->output.data = (float)(100 * (int64_t)x->shape.rank + weft_tensor_count(x) +
                                          weft_node_get_int(call->node, "extra", 0));
    return NULL;
}

static const weft_op summary_op = {
    "test",           "Op",
    .input_count = 1, .output_count = 1,
    give_scalar,      .kernels = &(weft_kernel){"cpu", .run = run_summary},
    .kernel_count = 1};

static double scalar_result(weft_model *model, const char *option, const char *setting,
                            weft_tensor x)
{
    weft_binding y = {"y"};
    ASSERT_OK(run(model, option, setting, x, &y));
    CU_ASSERT_EQUAL(y.tensor.dtype, x.dtype);
    double result = weft_tensor_get(&y.tensor, 0);
    weft_tensor_free(&y.tensor);
    return result;
}

TEST_ALONE(custom, takes_scalars_empty_tensors_narrow_types_and_attributes)
{
    ASSERT_OK(weft_op_register(&summary_op));
    const struct {
        weft_tensor x;
        double result;
    } cases[] = {{{WEFT_FLOAT32}, 1},
                 {{WEFT_FLOAT32, {2, {4, 0}}}, 200},
                 {{WEFT_FLOAT32, {2, {1, 7}}}, 207},
                 {{WEFT_FLOAT16, {1, {5}}}, 105}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CU_ASSERT_EQUAL(scalar_result(model_of("y=test.Op(x)"), "tile", "2", cases[i].x),
                        cases[i].result);

    weft_model *model = model_of("a=test.Op(x) y=Sub(b,a)");
    weft_node_set_int(text_nodes(weft_model_graph(model), "b=test.Op(x)"), "extra", 9);
    CU_ASSERT_EQUAL(scalar_result(model, "workers", "1", cases[0].x), 9);
}

TEST_ALONE(custom, errors_name_the_node)
{
    ASSERT_OK(weft_op_register(&summary_op));
    weft_binding y = {"y"};
    ASSERT_FAILS(run(model_of("y=test.Op(x)"), "tile", "2", matrix, &y), "(Op): met float64");
    ASSERT_FAILS(run(model_of("y=test.Op(x,x)"), "tile", "2", matrix, &y), "expected 1 input");
    weft_model *model = model_of("y=test.Op(x)");
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("x"), NULL));
    ASSERT_FAILS(run(model, "tile", "2", matrix, &y), "(Op): this op has no gradient");
}

#define GIVES(value)                                                                               \
    static weft_error *give_##value(const weft_call *call)                                         \
    {                                                                                              \
        *(float *)call->output.data = (value);                                                     \
        return NULL;                                                                               \
    }
GIVES(1)
GIVES(2)
GIVES(3)

static bool takes_vectors(const weft_call *call)
{
    return call->inputs[0].shape.rank == 1;
}

TEST_ALONE(custom, the_highest_kernel_that_applies_runs)
{
    static const weft_kernel kernels[] = {
        {"cpu", 5, give_2}, {"cpu", 90, give_3, takes_vectors}, {"cpu", -1, give_1}};
    static weft_op op;
    op = summary_op;
    op.kernels = kernels;
    op.kernel_count = COUNT_OF(kernels);
    ASSERT_OK(weft_op_register(&op));
    const weft_tensor scalar = {WEFT_FLOAT32}, vector = {WEFT_FLOAT32, {1, {2}}};
    const char *nodes = "y=test.Op(x)";
    CU_ASSERT_EQUAL(scalar_result(model_of(nodes), "workers", "1", vector), 3);
    CU_ASSERT_EQUAL(scalar_result(model_of(nodes), "workers", "1", scalar), 2);
    CU_ASSERT_EQUAL(scalar_result(model_of(nodes), "backend", "reference", vector), 1);
}

static weft_tensor wrong_output;
static weft_tiling wrong_tiling;

static weft_error *give_wrong_output(const weft_call *call, weft_tensor *output)
{
    (void)call;
    *output = wrong_output;
    return NULL;
}

static void give_wrong_tiling(const weft_call *call, weft_tiling *tiling)
{
    (void)call;
    *tiling = wrong_tiling;
}

TEST_ALONE(custom, wrong_answers_of_its_rules_are_errors)
{
    static weft_op op;
    op = summary_op;
    op.shape = give_wrong_output;
    op.tile = give_wrong_tiling;
    ASSERT_OK(weft_op_register(&op));
    const weft_tensor vector = {WEFT_FLOAT32, {1, {4}}};
    const struct {
        weft_tensor output;
        weft_tiling tiling;
        const char *text;
    } cases[] = {{{WEFT_STRING}, {0}, "gave output 0 the type string"},
                 {{WEFT_FLOAT32, {99}}, {0}, "rank"},
                 {{WEFT_FLOAT32, {1, {-4}}}, {0}, "-4"},
                 {vector, {2}, "cuts 2 axes of an output of shape [4]"},
                 {vector, {1, {1}}, "has input 0, of shape [10,3], follow 1"},
                 {vector, {.reserved[7] = 1}, "later weft"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        wrong_output = cases[i].output;
        wrong_tiling = cases[i].tiling;
        ASSERT_FAILS(run(model_of("y=test.Op(x)"), "tile", "2", matrix, &(weft_binding){"y"}),
                     cases[i].text);
    }
}

#define REFUSED(field, value, text)                                                                \
    do {                                                                                           \
        weft_op changed = powers_op;                                                               \
        changed.field = (value);                                                                   \
        ASSERT_FAILS(weft_op_register(&changed), text);                                            \
    } while (0)

TEST_ALONE(custom, wrong_definitions_are_refused)
{
    static const weft_kernel kernels[] = {{"tpu", 0, give_1}, {"cpu"}, {"cuda", 0, give_1}};
    REFUSED(domain, "", "needs a domain");
    REFUSED(domain, "ai.onnx.ml", "reserved");
    REFUSED(input_count, 0, "at least one input");
    REFUSED(input_count, 14, "gradient 0: it has 16 inputs, and the limit is 15");
    REFUSED(shape, NULL, "op test.Op: it has no shape rule");
    REFUSED(kernels, &kernels[0], "kernel 0: expected the device cpu, opencl or cuda, got 'tpu'");
    REFUSED(kernels, &kernels[1], "no function");
    REFUSED(kernels, &kernels[2], "no kernel for the CPU");
    REFUSED(reserved[0], 1, "later weft");
    ASSERT_OK(weft_op_register(&powers_op));
    ASSERT_OK(weft_op_register(&powers_op));
    REFUSED(version, 1, "version 1 is registered already");
}
