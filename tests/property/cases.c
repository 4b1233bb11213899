#include "tests/property/cases.h"

#include <string.h>

#include "tests/property/check.h"
#include "tests/property/coverage.h"
#include "tests/property/exports.h"
#include "tests/support/harness.h"

enum { CASE_LIMIT = 512 };

static const op_case *table[CASE_LIMIT];
static size_t case_count;

const op_case *op_case_at(size_t index)
{
    return index < case_count ? table[index] : NULL;
}

const op_case *op_case_find(const char *op)
{
    for (size_t i = 0; i < case_count; i++)
        if (strcmp(table[i]->op, op) == 0)
            return table[i];
    return NULL;
}

static bool has_case(const char *op)
{
    return op_case_find(op) != NULL;
}

TEST(values, every_op_has_a_case)
{
    check_coverage(LAST_OPSET, has_case);
}

/* Old opsets allow fewer types, so they are tried with reals, which show their semantics. */
static int draw_opset(trial *t, const op_case *test, weft_dtype dtype)
{
    enum { EVERY_TYPE_SINCE = 20 };
    if (one_in(t, 2) || (!is_real(dtype) && (test->types & DTYPES_REAL)))
        return (int)draw(t, max_int(test->since, EVERY_TYPE_SINCE), LAST_OPSET);
    return (int)draw(t, test->since,
                     one_in(t, 3) ? min_int(test->since + 1, LAST_OPSET)
                                  : max_int(test->since, 19));
}

array *build_alone(trial *t, const op_case *test)
{
    weft_dtype dtype = draw_type(t, t->script.order == 0   ? test->types
                                    : t->script.order == 1 ? DTYPES_REAL
                                                           : DTYPE_BIT(WEFT_FLOAT64));
    t->opset = draw_opset(t, test, dtype);
    t->smooth = dtype == WEFT_FLOAT32 && t->script.order > 0;
    weft_shape shape = draw_shape(t, test->lowest_rank, test->highest_rank ? test->highest_rank : 4,
                                  !(test->traits & NOT_EMPTY));
    array *x = fresh(t, dtype, shape, test->domain);
    add(&t->position.pool, x);
    return test->build(t, test, x);
}

static void check_case(int order, int trial_count)
{
    const op_case *test = op_case_find(test_name());
    check_property(&(property){build_alone, test, order},
                   test->traits & HAS_BODY ? 2 * trial_count : trial_count);
}

static void check_values(void)
{
    check_case(0, 48);
}

static void check_gradients(void)
{
    check_case(1, 24);
}

static void check_hessians(void)
{
    check_case(2, 12);
}

/* Cases past the limit are dropped, and the test of coverage then names their ops. */
void op_cases_register(const op_case *cases, size_t count)
{
    for (const op_case *test = cases; test < cases + count && case_count < CASE_LIMIT; test++) {
        table[case_count++] = test;
        test_register("values", test->op, check_values, false);
        test_register("exports", test->op, check_exports, false);
        if (!op_case_has_gradient(test))
            continue;
        test_register("gradients", test->op, check_gradients, false);
        test_register("hessians", test->op, check_hessians, false);
    }
}
