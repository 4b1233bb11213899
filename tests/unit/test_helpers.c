/* The builder's helpers, against values worked out as NumPy defines them. */
#include <math.h>

#include "tests/support/model_text.h"

/* A list, and then its length. */
#define VALUES(...) (const double[]){__VA_ARGS__}, (int64_t)COUNT_OF(((double[]){__VA_ARGS__}))
#define NO_VALUES NULL, 0

static weft_graph *start(void)
{
    weft_model *model = NULL;
    ASSERT_OK(weft_model_create(16, &model));
    return weft_model_graph(model);
}

/* Adds a constant. Where no values are given, its elements count from 0. */
static void give(weft_graph *graph, const char *name, weft_dtype dtype, const weft_shape *shape,
                 const double *values, int64_t count)
{
    weft_tensor tensor = {dtype, *shape};
    ASSERT_OK(weft_tensor_allocate(&tensor));
    for (int64_t i = 0; i < weft_tensor_count(&tensor); i++)
        weft_tensor_set(&tensor, i, i < count ? values[i] : (double)i);
    weft_graph_constant(graph, name, &tensor);
    weft_tensor_free(&tensor);
}

static void expect(weft_graph *graph, const char *name, const weft_shape *shape,
                   const double *values, int64_t count)
{
    weft_graph_output(graph, name, WEFT_UNDEFINED, NULL);
    weft_session *session = NULL;
    weft_binding y = {name};
    ASSERT_OK(weft_session_create(graph->model, NULL, &session));
    ASSERT_OK(weft_session_run(session, NULL, 0, &y, 1));
    CU_ASSERT_FATAL(shape_equal(&y.tensor.shape, shape));
    CU_ASSERT_EQUAL_FATAL(shape_count(shape), count);
    for (int64_t i = 0; i < count; i++)
        if (weft_tensor_get(&y.tensor, i) != values[i])
            FAIL("%s[%d]: expected %g, got %g", name, (int)i, values[i],
                 weft_tensor_get(&y.tensor, i));
    weft_tensor_free(&y.tensor);
    weft_session_free(session);
}

TEST(helpers, products)
{
    weft_graph *graph = start();
    give(graph, "v", WEFT_FLOAT32, SHAPE(2), VALUES(1, 2));
    give(graph, "m", WEFT_FLOAT32, SHAPE(2, 2), NO_VALUES);
    give(graph, "t", WEFT_FLOAT32, SHAPE(2, 2, 2), NO_VALUES);
    weft_dot(graph, "v", "v", "vv");
    weft_dot(graph, "m", "v", "mv");
    weft_dot(graph, "m", "t", "mt");
    weft_batched_dot(graph, "m", "m", "rows");
    weft_batched_dot(graph, "t", "t", "matrices");
    expect(graph, "vv", SCALAR_SHAPE, VALUES(5));
    expect(graph, "mv", SHAPE(2), VALUES(2, 8));
    expect(graph, "mt", SHAPE(2, 2, 2), VALUES(2, 3, 6, 7, 6, 11, 26, 31));
    expect(graph, "rows", SHAPE(2), VALUES(1, 13));
    expect(graph, "matrices", SHAPE(2, 2, 2), VALUES(2, 3, 6, 11, 46, 55, 66, 79));
    weft_model_free(graph->model);
}

TEST(helpers, elementwise)
{
    weft_graph *graph = start();
    give(graph, "i", WEFT_INT8, SHAPE(5), VALUES(7, -7, 7, -6, -128));
    give(graph, "j", WEFT_INT8, SHAPE(5), VALUES(2, 2, -2, -6, 3));
    give(graph, "a", WEFT_FLOAT64, SHAPE(5), VALUES(1, -2.5, 2.5, 0.49999999999999994, -0.5));
    give(graph, "b", WEFT_FLOAT64, SHAPE(5), VALUES(0.1, 2, 0, -1, -0.5));
    weft_floor_divide(graph, "i", "j", WEFT_INT8, "whole");
    weft_floor_divide(graph, "a", "b", WEFT_FLOAT64, "real");
    weft_not_equal(graph, "i", "j", "differ");
    weft_round_away(graph, "a", "rounded");
    expect(graph, "whole", SHAPE(5), VALUES(3, -4, -4, 1, -43));
    expect(graph, "real", SHAPE(5), VALUES(9, -2, INFINITY, -1, 1));
    expect(graph, "differ", SHAPE(5), VALUES(1, 1, 1, 0, 1));
    expect(graph, "rounded", SHAPE(5), VALUES(1, -3, 3, 0, -1));
    weft_model_free(graph->model);
}

TEST(helpers, making_and_rearranging)
{
    weft_graph *graph = start();
    give(graph, "x", WEFT_INT32, SHAPE(2, 3), NO_VALUES);
    weft_arange(graph, 2, 0.5, -0.5, WEFT_FLOAT32, "down");
    weft_eye(graph, 2, 3, 1, WEFT_BOOL, "eye");
    weft_repeat(graph, "x", 2, -1, "twice");
    weft_repeat(graph, "x", 0, 0, "never");
    weft_diagonal(graph, "x", 1, "above");
    weft_diagonal(graph, "x", -1, "below");
    weft_diagonal(graph, "x", 5, "outside");
    expect(graph, "down", SHAPE(3), VALUES(2, 1.5, 1));
    expect(graph, "eye", SHAPE(2, 3), VALUES(0, 1, 0, 0, 0, 1));
    expect(graph, "twice", SHAPE(2, 6), VALUES(0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5));
    expect(graph, "never", SHAPE(0, 3), NO_VALUES);
    expect(graph, "above", SHAPE(2), VALUES(1, 5));
    expect(graph, "below", SHAPE(1), VALUES(3));
    expect(graph, "outside", SHAPE(0), NO_VALUES);
    weft_model_free(graph->model);
}

TEST(helpers, parts)
{
    weft_graph *graph = start();
    give(graph, "x", WEFT_FLOAT32, SHAPE(2, 3), NO_VALUES);
    give(graph, "v", WEFT_FLOAT32, SHAPE(2), VALUES(10, 20));
    give(graph, "ends", WEFT_INT64, SHAPE(2), VALUES(-1, 0));
    give(graph, "same", WEFT_INT64, SHAPE(2), VALUES(1, 1));
    const weft_range ranges[] = {{1, INT64_MAX}, {-1, INT64_MIN, -2}};
    weft_slice(graph, "x", ranges, 2, "read");
    weft_set_slice(graph, "x", ranges, 2, "v", "set");
    weft_add_slice(graph, "x", ranges, 2, "v", "added");
    weft_take(graph, "x", "ends", 1, "taken");
    weft_put(graph, "x", "ends", -1, "v", "put");
    weft_add_at(graph, "x", "same", 1, "v", "summed");
    expect(graph, "read", SHAPE(1, 2), VALUES(5, 3));
    expect(graph, "set", SHAPE(2, 3), VALUES(0, 1, 2, 20, 4, 10));
    expect(graph, "added", SHAPE(2, 3), VALUES(0, 1, 2, 23, 4, 15));
    expect(graph, "taken", SHAPE(2, 2), VALUES(2, 0, 5, 3));
    expect(graph, "put", SHAPE(2, 3), VALUES(20, 1, 10, 20, 4, 10));
    expect(graph, "summed", SHAPE(2, 3), VALUES(0, 31, 2, 3, 34, 5));
    ASSERT_OK(weft_grad(graph->model, "set", WEFT_NAMES("x"), NULL));
    expect(graph, "x_grad", SHAPE(2, 3), VALUES(1, 1, 1, 0, 1, 0));
    weft_model_free(graph->model);
}

TEST(helpers, mistakes_stay_in_the_model)
{
    weft_graph *graph = start();
    weft_dot(graph, "a", NULL, "y");
    ASSERT_FAILS(resolve_and_free(graph->model), "a name is NULL");
    graph = start();
    weft_set_slice(graph, "x", NULL, 20, "v", "y");
    ASSERT_FAILS(resolve_and_free(graph->model), "'y': expected a range for 1 to 12 axes");
    weft_model *old = NULL;
    ASSERT_OK(weft_model_create(13, &old));
    weft_eye(weft_model_graph(old), 2, 2, 0, WEFT_FLOAT32, "y");
    ASSERT_FAILS(resolve_and_free(old), "opset 16 or later");
    weft_repeat(NULL, "x", 2, 0, "y");
}
