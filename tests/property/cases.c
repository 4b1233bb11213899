/* The table that the families' files add their rows to. */
#include <string.h>

#include "tests/property/check.h"
#include "tests/support/harness.h"

enum { ROW_LIMIT = 512 };

static const test_row *table[ROW_LIMIT];
static size_t row_count;

const test_row *row_at(size_t index)
{
    return index < row_count ? table[index] : NULL;
}

const test_row *row_find(const char *op)
{
    for (size_t i = 0; i < row_count; i++)
        if (strcmp(table[i]->op, op) == 0)
            return table[i];
    return NULL;
}

bool op_has_row(const char *op)
{
    return row_find(op) != NULL;
}

/* Old opsets knew fewer types, and their own semantics show in the real ones. */
static int draw_opset(trial *t, const test_row *row, weft_dtype dtype)
{
    enum { EVERY_TYPE_SINCE = 20 };
    if (one_in(t, 2) || (!is_real(dtype) && (row->types & DTYPES_REAL)))
        return (int)draw(t, max_int(row->since, EVERY_TYPE_SINCE), LAST_OPSET);
    return (int)draw(t, row->since,
                     one_in(t, 3) ? min_int(row->since + 1, LAST_OPSET) : max_int(row->since, 19));
}

array *build_alone(trial *t, const test_row *row)
{
    weft_dtype dtype = draw_type(t, t->script.order == 0   ? row->types
                                    : t->script.order == 1 ? DTYPES_REAL
                                                           : DTYPE_BIT(WEFT_FLOAT64));
    t->opset = draw_opset(t, row, dtype);
    t->smooth = dtype == WEFT_FLOAT32 && t->script.order > 0;
    weft_shape shape = draw_shape(t, row->lowest_rank, row->highest_rank ? row->highest_rank : 4,
                                  !(row->traits & NOT_EMPTY));
    array *x = fresh(t, dtype, shape, row->domain);
    add(&t->position.pool, x);
    return row->build(t, row, x);
}

static void check_row(int order, int cases)
{
    const test_row *row = row_find(test_name());
    check_property(&(property){build_alone, row, order},
                   row->traits & HAS_BODY ? 2 * cases : cases);
}

static void check_values(void)
{
    check_row(0, 48);
}

static void check_gradients(void)
{
    check_row(1, 24);
}

static void check_hessians(void)
{
    check_row(2, 12);
}

/* Rows past the limit are dropped, and the test of coverage then names their ops. */
void rows_register(const test_row *rows, size_t count)
{
    for (const test_row *row = rows; row < rows + count && row_count < ROW_LIMIT; row++) {
        table[row_count++] = row;
        test_register("values", row->op, check_values, false);
        test_register("exports", row->op, check_exports, false);
        if ((row->traits & NO_GRADIENT) || !(row->types & DTYPES_REAL))
            continue;
        test_register("gradients", row->op, check_gradients, false);
        test_register("hessians", row->op, check_hessians, false);
    }
}
