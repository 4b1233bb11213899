/* Small cases on which runtimes are known to go wrong.
 * Every one runs whole, in tiles of one element, and without rewrites. */
#include <math.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "base/shape.h"
#include "tests/support/model_text.h"

#define TENSOR(dtype, type, shape, ...) ((weft_tensor){dtype, *(shape), (type[]){__VA_ARGS__}})
#define FLOATS(shape, ...) TENSOR(WEFT_FLOAT32, float, shape, __VA_ARGS__)
#define DOUBLES(shape, ...) TENSOR(WEFT_FLOAT64, double, shape, __VA_ARGS__)
#define INTS(shape, ...) TENSOR(WEFT_INT64, int64_t, shape, __VA_ARGS__)
#define BOOLS(shape, ...) TENSOR(WEFT_BOOL, uint8_t, shape, __VA_ARGS__)

typedef struct example {
    weft_model *model;
    weft_graph *graph;
    weft_binding inputs[4];
    size_t input_count;
    const char *tile;
} example;

static example begin(void)
{
    weft_model *model = text_model("", "");
    return (example){model, weft_model_graph(model), .tile = "1"};
}

static void feed(example *e, const char *name, weft_tensor tensor)
{
    weft_graph_input(e->graph, name, tensor.dtype, NULL);
    e->inputs[e->input_count++] = (weft_binding){name, tensor};
}

static void constant(weft_graph *graph, const char *name, weft_tensor tensor)
{
    weft_graph_constant(graph, name, &tensor);
}

static void output(weft_graph *graph, const char *name, weft_dtype dtype)
{
    weft_graph_output(graph, name, dtype, NULL);
}

static bool same_element(const weft_tensor *got, const weft_tensor *want, int64_t i)
{
    if (!dtype_in(want->dtype, DTYPES_REAL))
        return element_integer(got->dtype, got->data, i) ==
               element_integer(want->dtype, want->data, i);
    double a = element_real(got->dtype, got->data, i), b = element_real(want->dtype, want->data, i);
    return isnan(b) ? isnan(a) : fabs(a - b) <= 1e-6 * fabs(b);
}

static void compare(const char *setting, const weft_binding *got, const weft_tensor *want)
{
    const weft_tensor *tensor = &got->tensor;
    if (tensor->dtype != want->dtype || !shape_equal(&tensor->shape, &want->shape)) {
        FAIL("%s, with %s set: expected %s%s, got %s%s", got->name, setting,
             weft_dtype_name(want->dtype), shape_text(&want->shape).text,
             weft_dtype_name(tensor->dtype), shape_text(&tensor->shape).text);
        return;
    }
    for (int64_t i = 0; i < weft_tensor_count(want); i++)
        if (!same_element(tensor, want, i))
            FAIL("%s, with %s set, element %d: expected %.9g, got %.9g", got->name, setting, (int)i,
                 element_real(want->dtype, want->data, i),
                 element_real(want->dtype, tensor->data, i));
}

static void expect(const example *e, const char *name, weft_tensor want)
{
    const char *const settings[][2] = {{"workers", "4"}, {"tile", e->tile}, {"rewrites", "off"}};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        weft_session *session = test_session(e->model, WEFT_NAMES(settings[i][0], settings[i][1]));
        weft_binding got = {name};
        ASSERT_OK(weft_session_run(session, e->inputs, e->input_count, &got, 1));
        compare(settings[i][0], &got, &want);
        weft_tensor_free(&got.tensor);
        weft_session_free(session);
    }
}

/* These two end the example, whose result is named y and whose variable is named x. */

static void expect_value(example *e, weft_tensor want)
{
    output(e->graph, "y", want.dtype);
    expect(e, "y", want);
    weft_model_free(e->model);
}

static void expect_gradient(example *e, weft_tensor want)
{
    output(e->graph, "y", want.dtype);
    ASSERT_OK(weft_grad(e->model, "y", WEFT_NAMES("x"), NULL));
    expect(e, "x_grad", want);
    weft_model_free(e->model);
}

/* Gives a Loop a body that takes "trip" and "going", to which the caller adds the rest. */
static weft_graph *loop_body(weft_node *loop)
{
    weft_graph *body = weft_node_set_graph(loop, "body");
    weft_graph_input(body, "trip", WEFT_INT64, "");
    weft_graph_input(body, "going", WEFT_BOOL, "");
    output(body, "still_going", WEFT_BOOL);
    return body;
}

/* Values */

TEST(edge_cases, transpose_that_moves_nothing_is_not_folded_into_a_product)
{
    example e = begin();
    feed(&e, "a", FLOATS(SHAPE(2, 2), 1, 2, 3, 4));
    constant(e.graph, "eye", FLOATS(SHAPE(2, 2), 1, 0, 0, 1));
    weft_node_set_ints(text_nodes(e.graph, "same=Transpose(a)"), "perm", (int64_t[]){0, 1}, 2);
    text_nodes(e.graph, "product=MatMul(same,eye) y=Add(product,eye)");
    expect_value(&e, FLOATS(SHAPE(2, 2), 2, 2, 3, 5));
}

TEST(edge_cases, two_casts_are_not_merged)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(2), -0.2F, 0.1F));
    weft_node_set_int(text_nodes(e.graph, "whole=Cast(x)"), "to", WEFT_INT32);
    weft_node_set_int(text_nodes(e.graph, "y=Cast(whole)"), "to", WEFT_BOOL);
    expect_value(&e, BOOLS(SHAPE(2), false, false));
}

TEST(edge_cases, sum_of_nothing_is_zero)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(0), 7));
    text_nodes(e.graph, "y=ReduceSum(x)");
    expect_value(&e, FLOATS(SHAPE(1), 0));
}

TEST(edge_cases, product_without_depth_is_zero)
{
    example e = begin();
    feed(&e, "a", FLOATS(SHAPE(4, 0), 7));
    feed(&e, "b", FLOATS(SHAPE(0, 4), 7));
    text_nodes(e.graph, "y=MatMul(a,b)");
    expect_value(&e, FLOATS(SHAPE(4, 4), [15] = 0));
}

TEST(edge_cases, negative_index_tuples_count_from_the_end)
{
    example e = begin();
    feed(&e, "x", INTS(SHAPE(3, 4), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
    feed(&e, "where", INTS(SHAPE(2, 2), -1, -1, 0, -2));
    text_nodes(e.graph, "y=GatherND(x,where)");
    expect_value(&e, INTS(SHAPE(2), 11, 2));
}

static void expect_quotient(const char *op, weft_tensor a, weft_tensor b, weft_tensor want)
{
    example e = begin();
    feed(&e, "a", a);
    feed(&e, "b", b);
    weft_graph_node(e.graph, op, WEFT_NAMES("a", "b"), WEFT_NAMES("y"));
    expect_value(&e, want);
}

TEST(edge_cases, integer_division_cuts_toward_zero)
{
    expect_quotient("Div", INTS(SHAPE(2), 8, -7), INTS(SHAPE(2), -3, 2), INTS(SHAPE(2), -2, -3));
}

/* The processor would trap on these. The values are those that base/scalar.h promises. */
TEST(edge_cases, integer_division_never_traps)
{
    weft_tensor a = INTS(SHAPE(2), 5, INT64_MIN), b = INTS(SHAPE(2), 0, -1);
    expect_quotient("Div", a, b, INTS(SHAPE(2), 0, INT64_MIN));
    expect_quotient("ai.weft.FloorDiv", a, b, INTS(SHAPE(2), 0, INT64_MIN));
    expect_quotient("Mod", a, b, INTS(SHAPE(2), 0, 0));
}

TEST(edge_cases, minimum_keeps_nan)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(3, 1), 1, NAN, 20));
    constant(e.graph, "cap", FLOATS(SHAPE(1), 10));
    text_nodes(e.graph, "y=Min(x,cap)");
    expect_value(&e, FLOATS(SHAPE(3, 1), 1, NAN, 10));
}

TEST(edge_cases, ceil_mode_adds_no_window_of_padding_alone)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(1, 1, 2, 2), 1, 2, 3, 4));
    weft_node *pool = text_nodes(e.graph, "y=AveragePool(x)");
    weft_node_set_ints(pool, "kernel_shape", (int64_t[]){3, 3}, 2);
    weft_node_set_ints(pool, "strides", (int64_t[]){3, 3}, 2);
    weft_node_set_ints(pool, "pads", (int64_t[]){1, 1, 1, 1}, 4);
    weft_node_set_int(pool, "ceil_mode", 1);
    expect_value(&e, FLOATS(SHAPE(1, 1, 1, 1), 2.5F));
}

TEST(edge_cases, slice_bounds_do_not_overflow)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(3), 1, 2, 3));
    constant(e.graph, "minus_one", INTS(SHAPE(1), -1));
    constant(e.graph, "far", INTS(SHAPE(1), -INT64_MAX));
    text_nodes(e.graph, "y=Slice(x,minus_one,far,,minus_one)");
    expect_value(&e, FLOATS(SHAPE(3), 3, 2, 1));
}

TEST(edge_cases, branch_sees_an_outer_initializer)
{
    example e = begin();
    feed(&e, "which", BOOLS(SCALAR_SHAPE, true));
    constant(e.graph, "outer", FLOATS(SHAPE(2), 3, 4));
    weft_node *choice = text_nodes(e.graph, "y=If(which)");
    weft_graph *yes = weft_node_set_graph(choice, "then_branch");
    text_nodes(yes, "kept=Identity(outer)");
    output(yes, "kept", WEFT_FLOAT32);
    weft_graph *no = weft_node_set_graph(choice, "else_branch");
    text_nodes(no, "negated=Neg(outer)");
    output(no, "negated", WEFT_FLOAT32);
    expect_value(&e, FLOATS(SHAPE(2), 3, 4));
}

/* Doubles x while its sum is below 20. The last value is y, and "all" stacks each one. */
static void add_doubling_loop(example *e)
{
    constant(e->graph, "yes", BOOLS(SCALAR_SHAPE, true));
    constant(e->graph, "enough", FLOATS(SCALAR_SHAPE, 20));
    weft_graph *body = loop_body(text_nodes(e->graph, "y,all=Loop(trips,yes,x)"));
    weft_graph_input(body, "old", WEFT_FLOAT32, "3");
    text_nodes(body, "new=Add(old,old) copy=Identity(new)");
    weft_node_set_int(text_nodes(body, "sum=ReduceSum(new)"), "keepdims", 0);
    text_nodes(body, "still_going=Less(sum,enough)");
    output(body, "new", WEFT_FLOAT32);
    output(body, "copy", WEFT_FLOAT32);
    output(e->graph, "all", WEFT_FLOAT32);
    output(e->graph, "y", WEFT_FLOAT32);
}

TEST(edge_cases, loop_of_no_trips_keeps_shapes_and_values)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(3), 1, 2, 3));
    feed(&e, "trips", INTS(SCALAR_SHAPE, 0));
    add_doubling_loop(&e);
    expect(&e, "all", FLOATS(SHAPE(0, 3), 0));
    expect(&e, "y", FLOATS(SHAPE(3), 1, 2, 3));
    weft_model_free(e.model);
}

TEST(edge_cases, loop_sizes_nothing_from_its_trip_count)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(3), 1, 2, 3));
    feed(&e, "trips", INTS(SCALAR_SHAPE, INT64_MAX));
    add_doubling_loop(&e);
    expect(&e, "all", FLOATS(SHAPE(2, 3), 2, 4, 6, 4, 8, 12));
    expect(&e, "y", FLOATS(SHAPE(3), 4, 8, 12));
    weft_model_free(e.model);
}

TEST(edge_cases, fed_value_overrides_a_default)
{
    example e = begin();
    feed(&e, "w", FLOATS(SCALAR_SHAPE, 5));
    constant(e.graph, "w", FLOATS(SCALAR_SHAPE, 1));
    constant(e.graph, "one", FLOATS(SCALAR_SHAPE, 1));
    text_nodes(e.graph, "y=Add(w,one)");
    output(e.graph, "y", WEFT_FLOAT32);
    weft_session *session = NULL;
    ASSERT_OK(weft_session_create(e.model, NULL, &session));
    /* One session takes both in turn, so that neither plan can stand in for the other. */
    for (size_t run = 0; run < 4; run++) {
        weft_binding y = {"y", FLOATS(SCALAR_SHAPE, 0)};
        ASSERT_OK(weft_session_run(session, e.inputs, run % 2, &y, 1));
        compare("nothing", &y, &FLOATS(SCALAR_SHAPE, run % 2 ? 6 : 2));
    }
    weft_session_free(session);
    weft_model_free(e.model);
}

TEST(edge_cases, long_sum_keeps_its_digits)
{
    weft_tensor tenths = {WEFT_FLOAT32, *SHAPE(1 << 25)};
    ASSERT_OK(weft_tensor_allocate(&tenths));
    for (int64_t i = 0; i < tenths.shape.dims[0]; i++)
        ((float *)tenths.data)[i] = 0.1F;
    example e = begin();
    e.tile = "50000";
    feed(&e, "x", tenths);
    text_nodes(e.graph, "y=ReduceSum(x)");
    expect_value(&e, FLOATS(SHAPE(1), 3355443.25F));
    weft_tensor_free(&tenths);
}

/* The property tests allow an absolute error, which would hide the loss of these. */
TEST(edge_cases, tiny_results_keep_their_digits)
{
    static const struct {
        const char *op;
        double x, y;
    } cases[] = {
        {"ai.weft.Log1p", 1e-20, 1e-20},
        {"ai.weft.Expm1", -1e-20, -1e-20},
        {"ai.weft.Erfc", 6, 2.1519736712498913e-17},
        {"Softplus", -50, 1.9287498479639178e-22},
        {"Sigmoid", -50, 1.9287498479639178e-22},
        {"Tanh", 1e-20, 1e-20},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        double x = cases[i / 2].x, y = cases[i / 2].y;
        example e = begin();
        feed(&e, "x", i % 2 ? DOUBLES(SHAPE(1), x) : FLOATS(SHAPE(1), (float)x));
        weft_graph_node(e.graph, cases[i / 2].op, WEFT_NAMES("x"), WEFT_NAMES("y"));
        expect_value(&e, i % 2 ? DOUBLES(SHAPE(1), y) : FLOATS(SHAPE(1), (float)y));
    }
}

/* Gradients */

TEST(edge_cases, zeroth_power_is_flat_at_zero)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(2), 0, 1));
    constant(e.graph, "zero", FLOATS(SCALAR_SHAPE, 0));
    text_nodes(e.graph, "y=Pow(x,zero)");
    expect_gradient(&e, FLOATS(SHAPE(2), 0, 0));
}

TEST(edge_cases, norm_has_a_zero_gradient_at_the_origin)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(2), 0, 0));
    text_nodes(e.graph, "y=ReduceL2(x)");
    expect_gradient(&e, FLOATS(SHAPE(2), 0, 0));
}

TEST(edge_cases, infinite_slope_that_is_not_selected_gives_no_nan)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(2), 16, 0));
    constant(e.graph, "zero", FLOATS(SCALAR_SHAPE, 0));
    constant(e.graph, "two", FLOATS(SCALAR_SHAPE, 2));
    text_nodes(e.graph, "at_zero=Equal(x,zero) half=Div(x,two) root=Sqrt(x)");
    text_nodes(e.graph, "y=Where(at_zero,half,root)");
    expect_gradient(&e, FLOATS(SHAPE(2), 0.125F, 0.5F));
}

TEST(edge_cases, zero_cotangent_still_has_a_derivative)
{
    example e = begin();
    feed(&e, "x", FLOATS(SCALAR_SHAPE, 0));
    constant(e.graph, "half", FLOATS(SCALAR_SHAPE, 0.5F));
    text_nodes(e.graph, "sine=Sin(x) square=Mul(sine,sine) y=Mul(half,square)");
    output(e.graph, "y", WEFT_FLOAT32);
    ASSERT_OK(weft_grad(e.model, "y", WEFT_NAMES("x"), NULL));
    ASSERT_OK(weft_grad(e.model, "x_grad", WEFT_NAMES("x"), NULL));
    expect(&e, "x_grad_grad", FLOATS(SCALAR_SHAPE, 1));
    weft_model_free(e.model);
}

TEST(edge_cases, tied_maxima_share_the_gradient)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(3), 1, 1, 0));
    text_nodes(e.graph, "y=ReduceMax(x)");
    expect_gradient(&e, FLOATS(SHAPE(3), 0.5F, 0.5F, 0));
}

TEST(edge_cases, repeated_indices_add_their_gradients)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(2), 3, 4));
    feed(&e, "twice", INTS(SHAPE(2), 0, 0));
    text_nodes(e.graph, "y=Gather(x,twice)");
    expect_gradient(&e, FLOATS(SHAPE(2), 2, 0));
}

TEST(edge_cases, loop_that_leaves_early_has_no_gradient_past_its_exit)
{
    example e = begin();
    feed(&e, "x", FLOATS(SHAPE(8), 0, 1, 2, 3, 4, 5, 6, 7));
    constant(e.graph, "trips", INTS(SCALAR_SHAPE, 8));
    constant(e.graph, "yes", BOOLS(SCALAR_SHAPE, true));
    constant(e.graph, "zero", FLOATS(SCALAR_SHAPE, 0));
    constant(e.graph, "five", FLOATS(SCALAR_SHAPE, 5));
    weft_graph *body = loop_body(text_nodes(e.graph, "y=Loop(trips,yes,zero)"));
    weft_graph_input(body, "total", WEFT_FLOAT32, "");
    text_nodes(body,
               "element=Gather(x,trip) square=Mul(element,element) new_total=Add(total,square)");
    text_nodes(body, "still_going=Less(element,five)");
    output(body, "new_total", WEFT_FLOAT32);
    expect_gradient(&e, FLOATS(SHAPE(8), 0, 2, 4, 6, 8, 10, 0, 0));
}
