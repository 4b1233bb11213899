/* The operands and results of steps, seen as plain matrices, and the packing of their weights. */
#pragma once

#include "codelets/kernel.h"

/* A view of someone else's memory. Strides are in elements. */
typedef struct matrix {
    const char *data;
    int64_t item; /* an element's bytes */
    int64_t rows, columns;
    int64_t row_stride, column_stride;
} matrix;

/* The part of the result that one product writes, and the epilogue's operands for that part. */
typedef struct target {
    char *data;
    int64_t item;
    int64_t rows, columns;
    int64_t row_stride; /* the residual's too */
    const char *bias, *residual;
    bool relu;
} target;

/* The last two axes of an operand. `batch` is the row-major index along all the others. */
matrix operand_matrix(const operand *operand, const void *data, int64_t batch);
/* The whole result, with a row for each place along all axes but the last. */
target call_target(const kernel_call *call);
/* Copies `from` into rows that start `row_stride` elements apart. */
void matrix_copy(void *to, int64_t row_stride, matrix from);

/* A block of a matrix, or of a target, is cut short where the whole ends. */
static inline matrix matrix_block(matrix whole, int64_t row, int64_t rows, int64_t column,
                                  int64_t columns)
{
    whole.data += (row * whole.row_stride + column * whole.column_stride) * whole.item;
    whole.rows = min_int(rows, whole.rows - row);
    whole.columns = min_int(columns, whole.columns - column);
    return whole;
}

static inline target target_block(target whole, int64_t row, int64_t rows, int64_t column,
                                  int64_t columns)
{
    int64_t offset = (row * whole.row_stride + column) * whole.item;
    whole.data += offset;
    if (whole.residual)
        whole.residual += offset;
    if (whole.bias)
        whole.bias += column * whole.item;
    whole.rows = min_int(rows, whole.rows - row);
    whole.columns = min_int(columns, whole.columns - column);
    return whole;
}

static inline target target_without_epilogue(target result)
{
    return (target){result.data, result.item, result.rows, result.columns, result.row_stride};
}

/* The block length, in whole units, that cuts `length` into nearly equal blocks of about `most` or
 * less. */
static inline int64_t even_block(int64_t length, int64_t most, int64_t unit)
{
    return divide_up(divide_up(length, divide_up(length, most)), unit) * unit;
}

static inline matrix matrix_transposed(matrix a)
{
    return (matrix){a.data, a.item, a.columns, a.rows, a.column_stride, a.row_stride};
}

static inline matrix dense_matrix(const void *data, int64_t item, int64_t rows, int64_t columns)
{
    return (matrix){data, item, rows, columns, columns, 1};
}

/* Arranges for operand 2 in a kernel's own layout. If it is packable, `packer` packs it once, at
 * `*packed`. Otherwise `*packed` is NULL and the scratch grows, for each call to pack it there. */
weft_error *weights_prepare(const step *step, kernel_setup *setup, digest layout, size_t bytes,
                            packer packer, const void **packed);
/* Whether operand 2 is constant, and the same for every part of the result. */
bool weights_are_packable(const step *step);

/* OpenBLAS and oneDNN choose their instructions once for the whole process, so a session that
 * lowers the vector level must do without them. */
bool library_is_allowed(const kernel_setup *setup);
