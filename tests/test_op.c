/* The op registry. What the ops compute is tested in property/ and python/test_ops.py. */
#include "graph/op.h"
#include "tests/harness.h"

TEST(op, no_two_rows_serve_one_opset)
{
    ASSERT_OK(op_registry_check());
}

TEST(op, every_row_is_found_in_just_its_opsets)
{
    size_t count = 0;
    for (const op_row *row; (row = op_at(count)); count++) {
        for (int opset = 0; opset <= NEWEST_OPSET; opset++) {
            bool serves = opset >= row->since && (!row->until || opset <= row->until);
            if ((op_find(row->domain ? row->domain : "", row->name, opset) == row) != serves)
                FAIL("%s is %s in opset %d", row->name, serves ? "missing" : "found", opset);
        }
        CU_ASSERT(!row->lower != !row->region);
        CU_ASSERT(row->description && row->types && row->min_inputs <= row->max_inputs);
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
