#include "tests/property/coverage.h"

#include <stdio.h>

#include "graph/ops/registry.h"
#include "tests/support/harness.h"

TEST(values, every_op_has_a_row)
{
    CU_ASSERT_EQUAL((int)LAST_OPSET, (int)NEWEST_OPSET);
    CU_ASSERT_PTR_NOT_NULL(op_at(0));
    for (size_t i = 0; op_at(i); i++) {
        const op_entry *op = op_at(i);
        char name[128];
        (void)snprintf(name, sizeof name, "%s%s%s", op->domain ? op->domain : "",
                       op->domain ? "." : "", op->name);
        if (!op_has_row(name))
            FAIL("%s has no row in tests/property", name);
    }
}
