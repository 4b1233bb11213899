#include "tests/property/coverage.h"

#include <stdio.h>

#include "graph/ops/registry.h"
#include "tests/support/harness.h"

void check_coverage(int last_opset, bool (*has_case)(const char *op))
{
    CU_ASSERT_EQUAL(last_opset, (int)NEWEST_OPSET);
    CU_ASSERT_PTR_NOT_NULL(op_at(0));
    for (size_t i = 0; op_at(i); i++) {
        const op_entry *op = op_at(i);
        char name[128];
        (void)snprintf(name, sizeof name, "%s%s%s", op->domain ? op->domain : "",
                       op->domain ? "." : "", op->name);
        if (!has_case(name))
            FAIL("%s has no case in tests/property/cases", name);
    }
}
