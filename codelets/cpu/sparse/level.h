/* The kernels of sparse matrices, as templates that are compiled once for each vector level.
 * baseline.c and avx2.c define KERNELS, LEVEL and VECTOR_BYTES, and include this file. products.h
 * has the products of one type. They wait for memory, so wider vectors would gain nothing. */
#include <string.h>

#include "base/sparse.h"
#include "codelets/cpu/lists.h"
#include "codelets/cpu/reference/element.h"

#define PASTE(first, second) first##_##second
#define JOIN(first, second) PASTE(first, second)
#define TYPED(name) JOIN(name, T)

/* For a function whose constant arguments, such as the type of the indices, must reach its loops.
 */
#define SPECIALISED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 4")

enum {
    MOST_SUMS = 4, /* the vectors, or the scalars, of a row of the result that one pass sums */
    AHEAD = 16,    /* how many entries before its use a row of the factor is fetched */
    BATCH = 256,   /* the entries that are sifted at a time */
    LINE_BYTES = 64,
    STREAM_AHEAD_BYTES = 2048
};

/* An address that may lie outside its array, where adding to a pointer must not lead. */
static inline const void *shifted(const void *data, int64_t bytes)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (const void *)((uintptr_t)data + (uintptr_t)bytes);
}

/* A product's operands, apart from the step, so that no store can be taken to change them. */
typedef struct product {
    void *result;
    const void *base, *factor, *values, *columns, *rows;
    int64_t row_count, column_count, entry_count, width;
    int64_t base_strides[2], value_stride;
    int64_t first_row, all_rows, first_entry, first_column;
} product;

static product product_of(const kernel_call *call)
{
    const step *step = call->step;
    const operand *operands = step->operands;
    int64_t row_count = operands[0].shape.dims[0];
    return (product){call->data[0],
                     call->data[SPARSE_BASE],
                     call->data[SPARSE_FACTOR],
                     call->data[SPARSE_VALUES],
                     call->data[SPARSE_COLUMNS],
                     call->data[SPARSE_ROWS],
                     row_count,
                     operands[SPARSE_FACTOR].shape.dims[0],
                     operands[SPARSE_VALUES].shape.dims[0],
                     operands[0].shape.dims[1],
                     {operands[SPARSE_BASE].strides[0], operands[SPARSE_BASE].strides[1]},
                     operands[SPARSE_VALUES].strides[0],
                     step->first_index,
                     step->index_length ? step->index_length : row_count,
                     step->first_entry,
                     step->first_column};
}

/* Some entries that land in a part of the result, with their indices checked. */
typedef struct sifted {
    int64_t entries[BATCH], rows[BATCH], columns[BATCH];
    int64_t count;
} sifted;

/* Takes no branch on whether an entry is kept, which for rows in no order is a toss of a coin. */
SPECIALISED weft_error *sift(const product *p, weft_dtype dtype, extent entries, sifted *kept)
{
    int64_t count = 0;
    for (int64_t entry = entries.begin; entry < entries.end; entry++) {
        int64_t row = index_at(p->rows, dtype, entry);
        if (__builtin_expect((uint64_t)row >= (uint64_t)p->all_rows, false))
            TRY(index_resolve(row, p->all_rows, &row));
        kept->entries[count] = entry;
        kept->rows[count] = row - p->first_row;
        count += (uint64_t)(row - p->first_row) < (uint64_t)p->row_count;
    }
    for (int64_t i = 0; i < count; i++)
        TRY(index_resolve(index_at(p->columns, dtype, kept->entries[i]), p->column_count,
                          &kept->columns[i]));
    kept->count = count;
    return NULL;
}

typedef enum run_place { RUN_OUTSIDE, RUN_ACROSS, RUN_INSIDE } run_place;

/* Where the rows of a run of entries lie, as far as that is known. */
static run_place place_of_run(const kernel_call *call, const product *p, int64_t run)
{
    const step *step = call->step;
    const operand *bounds = &step->operands[SPARSE_LEAST_ROWS];
    if (step->operand_count <= SPARSE_LEAST_ROWS || run >= bounds->shape.dims[0])
        return p->row_count == p->all_rows ? RUN_INSIDE : RUN_ACROSS;
    int64_t least = index_at(call->data[SPARSE_LEAST_ROWS], bounds->dtype, run);
    int64_t greatest = index_at(call->data[SPARSE_GREATEST_ROWS], bounds->dtype, run);
    int64_t end = p->first_row + p->row_count;
    if (least < 0 || greatest >= p->all_rows)
        return RUN_ACROSS;
    if (greatest < p->first_row || least >= end)
        return RUN_OUTSIDE;
    return least >= p->first_row && greatest < end ? RUN_INSIDE : RUN_ACROSS;
}

#define T float
#include "codelets/cpu/sparse/products.h"
#define T double
#include "codelets/cpu/sparse/products.h"

SPECIALISED void list_rows(const kernel_call *call, weft_dtype dtype)
{
    const void *starts = call->data[1];
    void *rows = call->data[0];
    int64_t first = call->step->first_entry, count = call->step->operands[0].shape.dims[0];
    int64_t row = 0;
    for (int64_t left = call->step->operands[1].shape.dims[0] - 1; left > 1; left -= left / 2)
        row += index_at(starts, dtype, row + left / 2) <= first ? left / 2 : 0;
    for (int64_t i = 0; i < count; row++)
        for (int64_t end = min_int(index_at(starts, dtype, row + 1) - first, count); i < end; i++)
            index_set(rows, dtype, i, row);
}

static weft_error *run_entry_rows(const kernel_call *call)
{
    if (step_dtype(call->step) == WEFT_INT32)
        list_rows(call, WEFT_INT32);
    else
        list_rows(call, WEFT_INT64);
    return NULL;
}

static bool has_dense_factor(const step *step)
{
    return operand_is_dense(&step->operands[SPARSE_FACTOR]);
}

#define ENTRY(ID, types) PRIMITIVE_##ID, types, DEVICE_CPU, BACKEND_SIMD, LEVEL

kernel_list KERNELS = {
    {ENTRY(COO_PRODUCT, DTYPE_BIT(WEFT_FLOAT32)), .applies = has_dense_factor, .run = coo_float},
    {ENTRY(COO_PRODUCT, DTYPE_BIT(WEFT_FLOAT64)), .applies = has_dense_factor, .run = coo_double},
    {ENTRY(CSR_PRODUCT, DTYPE_BIT(WEFT_FLOAT32)), .applies = has_dense_factor, .run = csr_float},
    {ENTRY(CSR_PRODUCT, DTYPE_BIT(WEFT_FLOAT64)), .applies = has_dense_factor, .run = csr_double},
    {ENTRY(ENTRY_ROWS, DTYPES_INDEX), .run = run_entry_rows},
    {0},
};
