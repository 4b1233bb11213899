#include "src/cli/common/compare.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "src/cli/terminal/text.h"

static bool same_layout(const weft_tensor *a, const weft_tensor *b)
{
    return a->dtype == b->dtype && a->shape.rank == b->shape.rank &&
           !memcmp(a->shape.dims, b->shape.dims, (size_t)a->shape.rank * sizeof *a->shape.dims);
}

static const char *string_in(const weft_tensor *tensor, int64_t index)
{
    const char *text = ((const char *const *)tensor->data)[index];
    return text ? text : "";
}

static bool element_agrees(const weft_tensor *expected, const weft_tensor *got, int64_t index,
                           tolerance tolerance)
{
    if (got->dtype == WEFT_STRING)
        return !strcmp(string_in(expected, index), string_in(got, index));
    if (weft_dtype_kind(got->dtype) != WEFT_KIND_REAL) {
        size_t size = weft_dtype_size(got->dtype);
        size_t offset = (size_t)index * size;
        return !memcmp((char *)expected->data + offset, (char *)got->data + offset, size);
    }
    double wanted = weft_tensor_get(expected, index);
    double value = weft_tensor_get(got, index);
    if (!isfinite(wanted) || !isfinite(value))
        return wanted == value || (isnan(wanted) && isnan(value));
    return fabs(value - wanted) <= tolerance.absolute + tolerance.relative * fabs(wanted);
}

static char *text_of_element(const weft_tensor *tensor, int64_t index)
{
    if (tensor->dtype == WEFT_STRING)
        return text_format("'%.60s'", string_in(tensor, index));
    if (tensor->dtype == WEFT_INT64)
        return text_format("%" PRId64, ((const int64_t *)tensor->data)[index]);
    if (tensor->dtype == WEFT_UINT64)
        return text_format("%" PRIu64, ((const uint64_t *)tensor->data)[index]);
    return text_format("%.*g", weft_dtype_wide(tensor->dtype) == WEFT_FLOAT32 ? 8 : 16,
                       weft_tensor_get(tensor, index));
}

/* Frees both strings. */
static char *text_of_mismatch(char *expected, char *got)
{
    char *text = text_format("expected %s, got %s", expected, got);
    free(expected);
    free(got);
    return text;
}

static char *compare_items(const weft_tensor *expected, const weft_tensor *got, int64_t count,
                           tolerance tolerance)
{
    char *text = NULL;
    for (int64_t i = 0; i < count && !text; i++) {
        text = compare_tensors(&expected[i], &got[i], tolerance);
        if (text)
            text_append(&text, " in item %" PRId64, i);
    }
    return text;
}

static bool same_indices(const weft_tensor *a, const weft_tensor *b)
{
    return same_layout(a, b) &&
           !memcmp(a->data, b->data, (size_t)weft_tensor_count(a) * weft_dtype_size(a->dtype));
}

/* Matrices of one pattern are compared by their entries, and any others in their dense forms. */
static char *compare_sparse(const weft_tensor *expected, const weft_tensor *got,
                            tolerance tolerance)
{
    const weft_sparse *a = expected->data, *b = got->data;
    if (same_layout(expected, got) && same_indices(&a->rows, &b->rows) &&
        same_indices(&a->columns, &b->columns))
        return compare_tensors(&a->values, &b->values, tolerance);
    const weft_tensor *sparse = expected->dtype == WEFT_SPARSE ? expected : got;
    weft_tensor dense = {0};
    weft_error *error = weft_tensor_densify(sparse, &dense);
    char *text = error ? text_format("the patterns differ; %s", weft_error_text(error))
                 : sparse == expected ? compare_tensors(&dense, got, tolerance)
                                      : compare_tensors(expected, &dense, tolerance);
    weft_error_free(error);
    weft_tensor_free(&dense);
    return text;
}

char *compare_tensors(const weft_tensor *expected, const weft_tensor *got, tolerance tolerance)
{
    if (expected->dtype == WEFT_SPARSE || got->dtype == WEFT_SPARSE)
        return compare_sparse(expected, got, tolerance);
    if (!same_layout(expected, got))
        return text_of_mismatch(text_of_tensor(expected), text_of_tensor(got));
    int64_t count = got->dtype == WEFT_NONE ? 0 : weft_tensor_count(got);
    if (got->dtype == WEFT_SEQUENCE)
        return compare_items(expected->data, got->data, count, tolerance);
    int64_t wrong = 0;
    int64_t first = 0;
    for (int64_t i = 0; i < count; i++)
        if (!element_agrees(expected, got, i, tolerance) && wrong++ == 0)
            first = i;
    if (!wrong)
        return NULL;
    char *text = text_of_mismatch(text_of_element(expected, first), text_of_element(got, first));
    text_append(&text, " at element %" PRId64 " (%" PRId64 " of %" PRId64 " differ)", first, wrong,
                count);
    return text;
}
