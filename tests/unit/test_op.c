/* The op registry. tests/property/ and tests/python/test_ops.py test what the ops compute. */
#include "graph/ops/registry.h"
#include "tests/support/model_text.h"

TEST(op, no_two_entries_serve_one_opset)
{
    ASSERT_OK(op_registry_check());
}

TEST(op, every_entry_is_found_in_just_its_opsets)
{
    size_t count = 0;
    for (const op_entry *entry; (entry = op_at(count)); count++) {
        for (int opset = 0; opset <= NEWEST_OPSET; opset++) {
            bool serves = opset >= entry->since && (!entry->until || opset <= entry->until);
            if ((op_find(entry->domain ? entry->domain : "", entry->name, opset) == entry) !=
                serves)
                FAIL("%s is %s in opset %d", entry->name, serves ? "missing" : "found", opset);
        }
        CU_ASSERT(!entry->lower != !entry->region);
        CU_ASSERT(entry->description && entry->types && entry->min_inputs <= entry->max_inputs);
    }
    CU_ASSERT(count > 0);
}

TEST(op, the_domain_is_part_of_the_name)
{
    CU_ASSERT_PTR_NOT_NULL(op_find(DOMAIN_WEFT, "FloorDiv", 1));
    CU_ASSERT_PTR_NULL(op_find("", "FloorDiv", NEWEST_OPSET));
    CU_ASSERT_PTR_NULL(op_find(DOMAIN_WEFT, "Log", NEWEST_OPSET));
    CU_ASSERT_PTR_NULL(op_find("", "", NEWEST_OPSET));
}

static weft_error *open_and_free(weft_model *model)
{
    weft_session *session = NULL;
    weft_error *error = weft_session_create(model, NULL, &session);
    weft_session_free(session);
    weft_model_free(model);
    return error;
}

TEST(op, the_builder_is_held_to_the_entries)
{
    weft_model *model = text_model("x", "y");
    weft_node_set_int(text_nodes(model->graph, "y=Gemm(x,x)"), "transb", 1);
    ASSERT_FAILS(open_and_free(model), "unknown attribute 'transb': did you mean 'transB'?");
    model = text_model("x", "y");
    weft_node_set_int(text_nodes(model->graph, "y=Elu(x)"), "alpha", 1);
    ASSERT_FAILS(open_and_free(model), "expected a float, got an integer");
    ASSERT_FAILS(weft_model_create(NEWEST_OPSET + 1, &model), "opset");
}
