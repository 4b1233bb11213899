/* The indices of sparse matrices in host memory: putting them in the order of rows, and the outline
 * by which a plan divides a matrix. An index is an int32 or an int64. */
#pragma once

#include "base/error.h"
#include "base/shape.h"

/* The operands of a coo_product and of a csr_product. */
enum {
    SPARSE_BASE = 1,
    SPARSE_FACTOR,
    SPARSE_VALUES,
    SPARSE_COLUMNS,
    SPARSE_ROWS, /* a csr_product's starts */
    SPARSE_LEAST_ROWS,
    SPARSE_GREATEST_ROWS
};

static inline int64_t index_at(const void *indices, weft_dtype dtype, int64_t place)
{
    return dtype == WEFT_INT32 ? ((const int32_t *)indices)[place]
                               : ((const int64_t *)indices)[place];
}

static inline void index_set(void *indices, weft_dtype dtype, int64_t place, int64_t index)
{
    if (dtype == WEFT_INT32)
        ((int32_t *)indices)[place] = (int32_t)index;
    else
        ((int64_t *)indices)[place] = index;
}

/* The narrower type that can number a matrix's rows, columns and entries. */
weft_dtype sparse_index_dtype(const weft_shape *shape, int64_t entry_count);

/* A counting sort of entries by their rows, which count from the end if negative. `starts` has
 * room for one more than there are rows. The first half fills it, and says whether the entries are
 * in order already. It returns false if a row is out of range. */
bool sparse_count_rows(const weft_tensor *rows, weft_tensor *starts, bool *is_sorted);
/* The second half lists the entries row by row, and within a row as they came. `order` has the type
 * of `starts`. */
void sparse_order_entries(const weft_tensor *rows, weft_tensor *starts, weft_tensor *order);

/* What consecutive rows of a matrix in CSR form read. */
typedef struct sparse_reach {
    extent entries, columns; /* empty if the rows are */
} sparse_reach;

/* The reach of each block of a matrix's rows. It is small, and is handled as a vector of int64. */
typedef struct sparse_outline {
    int64_t rows, columns, block_rows;
    sparse_reach blocks[];
} sparse_outline;

/* The length of a matrix's outline, as a vector. */
int64_t sparse_outline_length(const weft_shape *shape);
/* Fills the head of an outline, and returns the number of its blocks. */
int64_t sparse_outline_start(sparse_outline *outline, const weft_shape *shape);
/* Fills one block. Returns whether its rows are in canonical form: their entries and columns lie
 * within the matrix, and each row's columns rise. Only if they lie within is the block of use. */
bool sparse_outline_fill(sparse_outline *outline, int64_t block, const weft_tensor *starts,
                         const weft_tensor *columns);
/* At least what these rows read. Neither range is empty, if the matrix has entries. */
sparse_reach sparse_outline_reach(const sparse_outline *outline, extent rows);
