/* The elements of a case's inputs. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/sparse.h"
#include "tests/kernels/cases.h"
#include "tests/support/harness.h"

#define PICK(array) ((array)[test_random() % COUNT_OF(array)])

static double draw_wild_real(void)
{
    static const double special[] = {
        NAN,   INFINITY, -INFINITY, 0.0,     -0.0,    1,        -1,     0.5,     -0.5,   1.5,
        2.5,   FLT_MAX,  -FLT_MAX,  FLT_MIN, DBL_MAX, -DBL_MAX, 1e-42,  1e-310,  127.5,  -128.5,
        255.5, 256,      32768,     65536,   0x1p31,  -0x1p31,  0x1p32, -0x1p63, 0x1p63, 0x1p64};
    if (chance(5))
        return PICK(special);
    if (chance(5))
        return (double)test_random_int(-4, 4);
    return ldexp(test_random_real(-1, 1), (int)(chance(4) ? test_random_int(-40, 40) : 2));
}

static double draw_real(value_kind kind, int64_t count)
{
    static const double holes[] = {NAN, INFINITY, -INFINITY};
    static const double masks[] = {-INFINITY, -FLT_MAX, -10000};
    switch (kind) {
    case VALUES_WILD:
        return draw_wild_real();
    case VALUES_NEAR_ONE:
        return test_random_real(0.999, 1.001);
    case VALUES_LOGITS:
        return chance(4) ? PICK(masks) : test_random_real(150, 250);
    case VALUES_MASK:
        return chance(3) ? (chance(2) ? 0 : test_random_real(-1, 1)) : masks[chance(2)];
    default:
        return kind == VALUES_HOLED && chance((int)count) ? PICK(holes) : test_random_real(-1, 1);
    }
}

static int64_t draw_integer(value_kind kind, int64_t index_limit)
{
    if (kind == VALUES_INDEX)
        return test_random_int(-index_limit, index_limit - 1);
    if (kind == VALUES_PLACE || kind == VALUES_ROW)
        return test_random_int(0, index_limit - 1);
    if (kind == VALUES_NEAR_ONE)
        return (int64_t)(test_random() | 1); /* a product of odd numbers never wraps to zero */
    if (chance(2))
        return test_random_int(-3, 3);
    /* Each type's extremes lie on either side of a power of two. */
    uint64_t edge = UINT64_C(1) << ((8 << test_random_int(0, 3)) - 1);
    return (int64_t)(chance(2) ? edge - test_random() % 2 : test_random());
}

/* The block ends with the last element, where a sanitiser sees any read beyond it. It starts a few
 * elements early, to vary the alignment. */
static void fill_operand(kernel_case *drawn, int index)
{
    const operand *operand = &drawn->operands[index];
    int64_t first = test_random_int(0, 3);
    int64_t count = first + 1;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t reach = (operand->shape.dims[axis] - 1) * operand->strides[axis];
        first -= min_int(reach, 0);
        count += llabs(reach);
    }
    size_t size = weft_dtype_size(operand->dtype);
    char *block = drawn->blocks[index] = memory_zeroed((size_t)count, size);
    CU_ASSERT_PTR_NOT_NULL_FATAL(block);
    drawn->data[index] = block + (size_t)first * size;
    value_kind kind = drawn->values[index];
    int64_t limit = kind == VALUES_ROW ? operand->shape.dims[0] : drawn->index_limit;
    for (int64_t i = 0; i < count; i++)
        if (dtype_in(operand->dtype, DTYPES_REAL_OR_HALF))
            element_set_real(operand->dtype, block, i, draw_real(kind, count));
        else if (operand->dtype == WEFT_BOOL)
            element_set_integer(WEFT_BOOL, block, i, chance(2));
        else
            element_set_integer(operand->dtype, block, i, draw_integer(kind, limit));
}

static void strengthen_diagonals(const operand *operand, void *data)
{
    const int64_t *dims = operand->shape.dims, *strides = operand->strides;
    for (int64_t matrix = 0; matrix < dims[0]; matrix++)
        for (int64_t i = 0; i < dims[1]; i++)
            element_set_real(operand->dtype, data,
                             matrix * strides[0] + i * (strides[1] + strides[2]),
                             8 * (double)(i + 1));
}

/* Whether element a must come before element b in a run of this step. */
static bool precedes(const step *step, const void *a, const void *b)
{
    if (step->primitive == PRIMITIVE_SCATTER)
        return *(const int64_t *)a >> step->bucket_bits < *(const int64_t *)b >> step->bucket_bits;
    weft_dtype dtype = step_dtype(step);
    const void *low = step->combine == SCALAR_MAX ? b : a, *high = low == a ? b : a;
    if (dtype == WEFT_UINT64)
        return *(const uint64_t *)low < *(const uint64_t *)high;
    if (!dtype_in(dtype, DTYPES_REAL))
        return element_integer(dtype, low, 0) < element_integer(dtype, high, 0);
    double value = element_real(dtype, low, 0);
    return !isnan(value) && !(element_real(dtype, high, 0) <= value);
}

static void sort_runs(const step *step, char *row, int64_t length, int64_t size)
{
    for (int64_t i = 1; i < length; i++)
        for (char *at = row + i * size;
             at > row + (i - i % step->run_length) * size && precedes(step, at, at - size);
             at -= size) {
            char held[sizeof(int64_t)];
            memcpy(held, at, (size_t)size);
            memcpy(at, at - size, (size_t)size);
            memcpy(at - size, held, (size_t)size);
        }
}

static void put_runs_in_order(kernel_case *drawn)
{
    const step *step = &drawn->step;
    if (step->primitive == PRIMITIVE_SCATTER) {
        sort_runs(step, drawn->data[2], drawn->operands[2].shape.dims[0], sizeof(int64_t));
        return;
    }
    const operand *x = &drawn->operands[1];
    int64_t size = (int64_t)weft_dtype_size(x->dtype);
    for (int64_t row = 0; row < shape_span(&x->shape, 0, step->outer); row++) {
        int64_t offset = 0;
        for (int axis = 0; axis < step->outer; axis++)
            offset += row / shape_span(&x->shape, axis + 1, step->outer) % x->shape.dims[axis] *
                      x->strides[axis];
        sort_runs(step, (char *)drawn->data[1] + offset * size, x->shape.dims[step->outer], size);
    }
}

/* Rows that mostly rise, or else are in no order, with the bounds of their runs. */
static void draw_coordinates(kernel_case *drawn)
{
    const step *step = &drawn->step;
    weft_dtype dtype = drawn->operands[SPARSE_ROWS].dtype;
    int64_t count = drawn->operands[SPARSE_ROWS].shape.dims[0];
    int64_t length = step->index_length ? step->index_length : drawn->operands[0].shape.dims[0];
    int odds_of_any = chance(2) ? 1 : 200;
    for (int64_t i = 0, least = 0, greatest = 0; i < count; i++) {
        int64_t row =
            chance(odds_of_any) ? test_random_int(-length, length - 1) : i * length / count;
        index_set(drawn->data[SPARSE_ROWS], dtype, i, row);
        if (!step->run_length)
            continue;
        least = i % step->run_length ? min_int(least, row) : row;
        greatest = i % step->run_length ? max_int(greatest, row) : row;
        if ((i + 1) % step->run_length)
            continue;
        index_set(drawn->data[SPARSE_LEAST_ROWS], dtype, i / step->run_length, least);
        index_set(drawn->data[SPARSE_GREATEST_ROWS], dtype, i / step->run_length, greatest);
    }
}

/* Starts that rise through a range of entries, by uneven steps of which many are 0. */
static void draw_starts(kernel_case *drawn, int index, extent entries)
{
    const operand *starts = &drawn->operands[index];
    int64_t rows = starts->shape.dims[0] - 1;
    int64_t most = 4 * extent_length(entries) / max_int(rows, 1) + 1;
    for (int64_t row = 0, start = entries.begin; row <= rows; row++) {
        index_set(drawn->data[index], starts->dtype, row, row < rows ? start : entries.end);
        start = min_int(start + (chance(2) ? 0 : test_random_int(0, most)), entries.end);
    }
}

static void draw_compressed_rows(kernel_case *drawn)
{
    const operand *columns = &drawn->operands[SPARSE_COLUMNS];
    int64_t first = drawn->step.first_entry, count = columns->shape.dims[0];
    draw_starts(drawn, SPARSE_ROWS, (extent){first + test_random_int(0, count / 8), first + count});
    for (int64_t i = 0; i < count; i++)
        index_set(drawn->data[SPARSE_COLUMNS], columns->dtype, i,
                  drawn->step.first_column + test_random_int(0, drawn->index_limit - 1));
}

void case_fill(kernel_case *drawn)
{
    for (int index = 1; index < drawn->step.operand_count; index++) {
        fill_operand(drawn, index);
        if (drawn->values[index] == VALUES_DOMINANT)
            strengthen_diagonals(&drawn->operands[index], drawn->data[index]);
    }
    if (drawn->step.primitive == PRIMITIVE_COO_PRODUCT)
        draw_coordinates(drawn);
    else if (drawn->step.primitive == PRIMITIVE_CSR_PRODUCT)
        draw_compressed_rows(drawn);
    else if (drawn->step.primitive == PRIMITIVE_ENTRY_ROWS)
        draw_starts(drawn, 1,
                    (extent){0, drawn->step.first_entry + drawn->operands[0].shape.dims[0]});
    else if (drawn->step.run_length)
        put_runs_in_order(drawn);
}

void case_free(kernel_case *drawn)
{
    for (int index = 0; index < drawn->step.operand_count; index++)
        memory_free(drawn->blocks[index]);
}
