/* The reference kernels of sparse matrices: one entry and one column at a time. */
#include "base/sparse.h"
#include "codelets/cpu/lists.h"
#include "codelets/cpu/reference/element.h"

static double load(const kernel_call *call, int index, int64_t row, int64_t column)
{
    const operand *x = &call->step->operands[index];
    int64_t offset = row * x->strides[0] + (x->shape.rank > 1 ? column * x->strides[1] : 0);
    return x->dtype == WEFT_FLOAT32 ? ((const float *)call->data[index])[offset]
                                    : ((const double *)call->data[index])[offset];
}

static int64_t load_index(const kernel_call *call, int index, int64_t place)
{
    return index_at(call->data[index], call->step->operands[index].dtype, place);
}

static void copy_base(const kernel_call *call)
{
    const operand *result = &call->step->operands[0];
    int64_t width = result->shape.dims[1];
    for (int64_t i = 0; i < shape_count(&result->shape); i++)
        element_set_real(result->dtype, call->data[0], i,
                         load(call, SPARSE_BASE, i / width, i % width));
}

/* A sum or a product of two floats is the same whether it is rounded through a double or not. */
static void add_entry(const kernel_call *call, int64_t entry, int64_t row, int64_t column)
{
    const operand *result = &call->step->operands[0];
    int64_t width = result->shape.dims[1];
    for (int64_t i = 0; i < width; i++) {
        volatile double term =
            load(call, SPARSE_VALUES, entry, 0) * load(call, SPARSE_FACTOR, column, i);
        double sum = element_real(result->dtype, call->data[0], row * width + i) +
                     (result->dtype == WEFT_FLOAT32 ? (float)term : term);
        element_set_real(result->dtype, call->data[0], row * width + i, sum);
    }
}

static weft_error *run_coo_product(const kernel_call *call)
{
    const step *step = call->step;
    int64_t row_count = step->operands[0].shape.dims[0];
    copy_base(call);
    for (int64_t entry = 0; entry < step->operands[SPARSE_VALUES].shape.dims[0]; entry++) {
        int64_t row = 0, column = 0;
        TRY(index_resolve(load_index(call, SPARSE_COLUMNS, entry),
                          step->operands[SPARSE_FACTOR].shape.dims[0], &column));
        TRY(index_resolve(load_index(call, SPARSE_ROWS, entry),
                          step->index_length ? step->index_length : row_count, &row));
        row -= step->first_index;
        if (row >= 0 && row < row_count)
            add_entry(call, entry, row, column);
    }
    return NULL;
}

static weft_error *run_csr_product(const kernel_call *call)
{
    const step *step = call->step;
    copy_base(call);
    for (int64_t row = 0; row < step->operands[0].shape.dims[0]; row++)
        for (int64_t entry = load_index(call, SPARSE_ROWS, row) - step->first_entry;
             entry < load_index(call, SPARSE_ROWS, row + 1) - step->first_entry; entry++)
            add_entry(call, entry, row,
                      load_index(call, SPARSE_COLUMNS, entry) - step->first_column);
    return NULL;
}

static weft_error *run_entry_rows(const kernel_call *call)
{
    const operand *result = &call->step->operands[0];
    for (int64_t i = 0, row = 0; i < result->shape.dims[0]; i++) {
        while (load_index(call, 1, row + 1) <= call->step->first_entry + i)
            row++;
        index_set(call->data[0], result->dtype, i, row);
    }
    return NULL;
}

kernel_list reference_sparse_kernels = {
    {PRIMITIVE_COO_PRODUCT, DTYPES_REAL, .run = run_coo_product},
    {PRIMITIVE_CSR_PRODUCT, DTYPES_REAL, .run = run_csr_product},
    {PRIMITIVE_ENTRY_ROWS, DTYPES_INDEX, .run = run_entry_rows},
    {0},
};
