/* Strings, sequences, optionals and sparse matrices through the C API, and the rounding of the
 * narrow types. */
#include <string.h>

#include "base/dtype.h"
#include "base/shape.h"
#include "base/strings.h"
#include "tests/support/model_text.h"

TEST(types, a_wide_integer_is_rounded_once)
{
    /* As a double, this is halfway between two values of bfloat16. */
    const int64_t above_a_tie = (INT64_C(1) << 60) + (INT64_C(1) << 52) + 1;
    uint16_t element = 0;
    element_set_integer(WEFT_BFLOAT16, &element, 0, above_a_tie);
    CU_ASSERT_EQUAL(element_real(WEFT_BFLOAT16, &element, 0), 0x1.02p60);
    element_set_integer(WEFT_BFLOAT16, &element, 0, -above_a_tie);
    CU_ASSERT_EQUAL(element_real(WEFT_BFLOAT16, &element, 0), -0x1.02p60);
    element_set_integer(WEFT_BFLOAT16, &element, 0, above_a_tie - 1);
    CU_ASSERT_EQUAL(element_real(WEFT_BFLOAT16, &element, 0), 0x1p60);
}

TEST(types, broken_utf8_comes_back_as_it_was)
{
    const char *given = "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x99\x82\xff\xc0\x80\xed\xb2\x80\xe2\x82";
    char copy[32] = "", *end = copy;
    int count = 0;
    for (const char *text = given; *text; count++)
        end = utf8_put(end, utf8_take(&text));
    CU_ASSERT_STRING_EQUAL(copy, given);
    CU_ASSERT_EQUAL(count, 12);
}

/* The caller's pointer stays the same while its text changes, and the texts outgrow the pool. */
TEST(types, strings_follow_the_callers_buffer)
{
    static char text[1 << 20];
    const char *element = text, *suffix = "!";
    weft_model *model = text_model("", "");
    weft_session *session = NULL;
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_STRING, "");
    weft_graph_constant(graph, "suffix", &(weft_tensor){WEFT_STRING, {0}, (void *)&suffix});
    text_nodes(graph, "y=StringConcat(x,suffix)");
    weft_graph_output(graph, "y", WEFT_STRING, "");
    ASSERT_OK(weft_session_create(model, NULL, &session));
    weft_binding input = {"x", {WEFT_STRING, {0}, (void *)&element}};
    for (int run = 0; run < 12; run++) {
        memset(text, 'a' + run % 5, sizeof text - 1);
        weft_binding output = {"y"};
        ASSERT_OK(weft_session_run(session, &input, 1, &output, 1));
        const char *joined = string_at(output.tensor.data, 0);
        CU_ASSERT_EQUAL(strncmp(joined, text, sizeof text - 1), 0);
        CU_ASSERT_STRING_EQUAL(joined + sizeof text - 1, "!");
        weft_tensor_free(&output.tensor);
    }
    weft_binding in_place = {"y", {WEFT_STRING, {0}, (void *)&suffix}};
    ASSERT_FAILS(weft_session_run(session, &input, 1, &in_place, 1), "in place");
    weft_session_free(session);
    weft_model_free(model);
}

TEST(types, sequences_and_optionals_are_returned)
{
    weft_model *model = text_model("", "parts,nothing");
    weft_session *session = NULL;
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_INT32, "2");
    weft_graph_node(graph, "SplitToSequence", WEFT_NAMES("x"), WEFT_NAMES("parts"));
    weft_graph_node(graph, "Optional", WEFT_NAMES(""), WEFT_NAMES("nothing"));
    ASSERT_OK(weft_session_create(model, NULL, &session));
    weft_binding input = {"x", {WEFT_INT32, *SHAPE(2), (int32_t[]){7, 8}}};
    weft_binding outputs[] = {{"parts"}, {"nothing"}};
    ASSERT_OK(weft_session_run(session, &input, 1, outputs, 2));
    CU_ASSERT_EQUAL(outputs[1].tensor.dtype, WEFT_NONE);
    CU_ASSERT_EQUAL_FATAL(outputs[0].tensor.dtype, WEFT_SEQUENCE);
    CU_ASSERT_EQUAL_FATAL(weft_tensor_count(&outputs[0].tensor), 2);
    CU_ASSERT_EQUAL(weft_tensor_get((weft_tensor *)outputs[0].tensor.data + 1, 0), 8);
    input.tensor = outputs[0].tensor;
    ASSERT_FAILS(weft_session_run(session, &input, 1, &outputs[1], 1),
                 "expected a tensor, got a sequence");
    weft_tensor_free(&outputs[0].tensor);
    weft_session_free(session);
    weft_model_free(model);
}

TEST(types, a_sparse_matrix_is_fed_and_its_gradient_returned)
{
    weft_model *model = text_model("", "y");
    weft_graph_input(model->graph, "a", WEFT_FLOAT32, "2,3");
    weft_graph_constant(model->graph, "x",
                        &(weft_tensor){WEFT_FLOAT32, *SHAPE(3), (float[]){10, 20, 30}});
    text_nodes(model->graph, "y=MatMul(a,x)");
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("a"), NULL));
    weft_session *session = NULL;
    ASSERT_OK(weft_session_create(model, NULL, &session));
    int32_t columns[] = {2, 0, 2};
    weft_sparse parts = {WEFT_CSR,
                         {WEFT_FLOAT32, *SHAPE(3), (float[]){1, 2, 3}},
                         {WEFT_INT32, *SHAPE(3), (int32_t[]){0, 0, 3}},
                         {WEFT_INT32, *SHAPE(3), columns}};
    weft_binding input = {"a", {WEFT_SPARSE, *SHAPE(2, 3), &parts}};
    weft_binding outputs[] = {{"y"}, {"a_grad"}};
    for (int run = 0; run < 2; run++) { /* the second writes over the first's outputs */
        ASSERT_OK(weft_session_run(session, &input, 1, outputs, 2));
        CU_ASSERT_EQUAL(weft_tensor_get(&outputs[0].tensor, 1), 140);
        CU_ASSERT_EQUAL_FATAL(outputs[1].tensor.dtype, WEFT_SPARSE);
        weft_sparse *gradient = outputs[1].tensor.data;
        CU_ASSERT_EQUAL_FATAL(weft_tensor_count(&gradient->values), 2);
        CU_ASSERT_EQUAL(weft_tensor_get(&gradient->columns, 1), 2);
        CU_ASSERT_EQUAL(weft_tensor_get(&gradient->values, 1), 30);
        weft_tensor_set(&gradient->values, 1, 0);
    }
    float dense[6];
    weft_binding in_place = {"a_grad", {WEFT_FLOAT32, *SHAPE(2, 3), dense}};
    ASSERT_OK(weft_session_run(session, &input, 1, &in_place, 1));
    CU_ASSERT(dense[0] == 0 && dense[3] == 10 && dense[4] == 0 && dense[5] == 30);
    columns[2] = 1;
    ASSERT_FAILS(weft_session_run(session, &input, 1, outputs, 2), "output 'a_grad'");
    columns[2] = 3;
    ASSERT_FAILS(weft_session_run(session, &input, 1, outputs, 1), "entry 2 has the column 3");
    weft_tensor_free(&outputs[0].tensor);
    weft_tensor_free(&outputs[1].tensor);
    weft_session_free(session);
    weft_model_free(model);
}
