/* Tensors of type WEFT_SPARSE in the caller's memory. The canonical form is CSR, with each row's
 * columns rising and indices of one type. */
#pragma once

#include "base/dtype.h"
#include "base/sparse.h"

/* The tensor with a sparse matrix's values; or else the tensor itself. */
static inline const weft_tensor *tensor_elements(const weft_tensor *tensor)
{
    bool is_sparse = tensor->dtype == WEFT_SPARSE && tensor->data;
    return is_sparse ? &((const weft_sparse *)tensor->data)->values : tensor;
}

/* Checks the types and lengths of a matrix's parts, but reads no index. */
weft_error *sparse_check(const weft_tensor *matrix);
/* Fills the outline of a checked matrix, if that is canonical, and returns whether it is. So many
 * workers may help, as in parallel_for. */
bool sparse_survey(const weft_tensor *matrix, sparse_outline *outline, int helper_count);
/* Allocates a checked matrix's canonical form. It fails on an index that is out of range. */
weft_error *sparse_canonical(const weft_tensor *matrix, weft_tensor *canonical);
/* Allocates the canonical form of a matrix whose entries lie at these row-major places, or of its
 * transpose. */
weft_error *sparse_from_places(const weft_shape *shape, const weft_tensor *values,
                               const void *places, bool transposes, weft_tensor *canonical);
/* As weft_tensor_convert. */
weft_error *sparse_convert(const weft_tensor *from, weft_dtype dtype, weft_tensor *to);
/* Frees the data of a matrix that weft made. NULL is allowed. */
void sparse_free(weft_sparse *parts);
