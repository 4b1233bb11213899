#include "src/io/sparse.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "sched/engine/parallel.h"
#include "src/io/tensor.h"

static const char *const axis_names[] = {"row", "column"};

static const weft_tensor *indices_of(const weft_sparse *parts, int axis)
{
    return axis ? &parts->columns : &parts->rows;
}

/* Whether a format has the starts of an axis in place of its indices. */
static bool is_compressed(const weft_sparse *parts, int axis)
{
    return parts->format == (axis ? WEFT_CSC : WEFT_CSR);
}

static int64_t index_in(const weft_tensor *indices, int64_t place)
{
    return index_at(indices->data, indices->dtype, place);
}

/* Checks */

static weft_error *check_vector(const weft_tensor *vector)
{
    TRY(tensor_check(vector));
    if (vector->shape.rank != 1)
        return error_new(WEFT_INVALID, "expected a vector, got shape %s",
                         shape_text(&vector->shape).text);
    if ((uintptr_t)vector->data % weft_dtype_size(vector->dtype))
        return error_new(WEFT_INVALID, "the data is not aligned for %s",
                         weft_dtype_name(vector->dtype));
    return NULL;
}

static weft_error *check_indices(const weft_tensor *indices, int64_t length)
{
    TRY(check_vector(indices));
    if (!dtype_in(indices->dtype, DTYPES_INDEX))
        return error_new(WEFT_INVALID, "expected int32 or int64, got %s",
                         weft_dtype_name(indices->dtype));
    if (indices->shape.dims[0] != length)
        return error_new(WEFT_INVALID, "expected %" PRId64 ", got %" PRId64, length,
                         indices->shape.dims[0]);
    return NULL;
}

weft_error *sparse_check(const weft_tensor *matrix)
{
    const weft_sparse *parts = matrix->data;
    TRY(shape_check(&matrix->shape));
    if (matrix->shape.rank != 2)
        return error_new(WEFT_UNSUPPORTED, "expected a sparse matrix to have 2 axes, got shape %s",
                         shape_text(&matrix->shape).text);
    if (!parts)
        return error_new(WEFT_INVALID, "the tensor has no data");
    TRY(CHECK_RESERVED(parts));
    if ((unsigned)parts->format > WEFT_COO)
        return error_new(WEFT_INVALID, "expected the format CSR, CSC or COO, got the number %d",
                         (int)parts->format);
    TRY(error_context(check_vector(&parts->values), "its values"));
    if (weft_dtype_kind(parts->values.dtype) == WEFT_KIND_OTHER)
        return error_new(WEFT_INVALID, "its values: expected numbers, got %s",
                         weft_dtype_name(parts->values.dtype));
    for (int axis = 0; axis < 2; axis++) {
        bool has_starts = is_compressed(parts, axis);
        int64_t length = has_starts ? matrix->shape.dims[axis] + 1 : parts->values.shape.dims[0];
        TRY(error_context(check_indices(indices_of(parts, axis), length), "its %s %s",
                          axis_names[axis], has_starts ? "starts" : "indices"));
    }
    return NULL;
}

typedef struct survey {
    const weft_sparse *parts;
    sparse_outline *outline;
    _Atomic bool has_fault;
} survey;

static weft_error *survey_block(void *context, int64_t block)
{
    survey *survey = context;
    if (!sparse_outline_fill(survey->outline, block, &survey->parts->rows, &survey->parts->columns))
        survey->has_fault = true;
    return NULL;
}

bool sparse_survey(const weft_tensor *matrix, sparse_outline *outline, int helper_count)
{
    const weft_sparse *parts = matrix->data;
    if (parts->format != WEFT_CSR || parts->rows.dtype != parts->columns.dtype ||
        index_in(&parts->rows, 0) != 0 ||
        index_in(&parts->rows, matrix->shape.dims[0]) != parts->values.shape.dims[0] ||
        (!matrix->shape.dims[0] && parts->values.shape.dims[0]))
        return false;
    survey survey = {parts, outline};
    weft_error *error = parallel_for(sparse_outline_start(outline, &matrix->shape), helper_count,
                                     survey_block, &survey);
    weft_error_free(error);
    return !error && !survey.has_fault;
}

static weft_error *check_starts(const weft_tensor *starts, int64_t count, const char *axis_name)
{
    int64_t last = starts->shape.dims[0] - 1;
    if (index_in(starts, 0) != 0 || index_in(starts, last) != count)
        return error_new(WEFT_INVALID,
                         "its %s starts: expected them to run from 0 to the %" PRId64
                         " entries, got %" PRId64 " to %" PRId64,
                         axis_name, count, index_in(starts, 0), index_in(starts, last));
    for (int64_t i = 0; i < last; i++)
        if (index_in(starts, i + 1) < index_in(starts, i))
            return error_new(WEFT_INVALID, "%s %" PRId64 " ends before it starts", axis_name, i);
    return NULL;
}

static weft_error *check_range(const weft_tensor *indices, const weft_shape *shape, int axis)
{
    for (int64_t i = 0; i < indices->shape.dims[0]; i++)
        if (index_in(indices, i) < 0 || index_in(indices, i) >= shape->dims[axis])
            return error_new(WEFT_INVALID,
                             "entry %" PRId64 " has the %s %" PRId64 ", outside the shape %s", i,
                             axis_names[axis], index_in(indices, i), shape_text(shape).text);
    return NULL;
}

/* The canonical form */

void sparse_free(weft_sparse *parts)
{
    if (!parts)
        return;
    memory_free(parts->values.data);
    memory_free(parts->rows.data);
    memory_free(parts->columns.data);
    memory_free(parts);
}

static weft_error *allocate_vector(weft_tensor *vector, weft_dtype dtype, int64_t length)
{
    *vector = (weft_tensor){dtype, *SHAPE(length)};
    return weft_tensor_allocate(vector);
}

/* A matrix on its way to the canonical form. */
typedef struct conversion {
    const weft_tensor *from;
    weft_sparse *to;
    weft_tensor expanded; /* the indices of the axis that `from` has compressed */
    weft_tensor order;    /* the entries of `from`, row by row */
    const weft_tensor *indices[2];
} conversion;

static weft_error *find_indices(conversion *work, int axis, weft_dtype dtype)
{
    const weft_sparse *parts = work->from->data;
    const weft_tensor *given = work->indices[axis] = indices_of(parts, axis);
    int64_t count = parts->values.shape.dims[0];
    if (!is_compressed(parts, axis))
        return check_range(given, &work->from->shape, axis);
    TRY(check_starts(given, count, axis_names[axis]));
    TRY(allocate_vector(&work->expanded, dtype, count));
    for (int64_t i = 0, entry = 0; entry < count; i++)
        for (; entry < index_in(given, i + 1); entry++)
            index_set(work->expanded.data, dtype, entry, i);
    work->indices[axis] = &work->expanded;
    return NULL;
}

/* By column, and then as they came. */
static int compare_entries(const void *left, const void *right, void *context)
{
    const conversion *work = context;
    int64_t a = index_at(left, work->order.dtype, 0), b = index_at(right, work->order.dtype, 0);
    int64_t difference = index_in(work->indices[1], a) - index_in(work->indices[1], b);
    difference = difference ? difference : a - b;
    return (difference > 0) - (difference < 0);
}

static void sort_row(conversion *work, extent entries)
{
    size_t size = weft_dtype_size(work->order.dtype), count = (size_t)extent_length(entries);
    char *row = (char *)work->order.data + (size_t)entries.begin * size;
    for (size_t i = 1; i < count; i++)
        if (compare_entries(row + (i - 1) * size, row + i * size, work) > 0) {
            qsort_r(row, count, size, compare_entries, work);
            return;
        }
}

static void add_element(weft_tensor *to, int64_t place, const weft_tensor *from, int64_t entry)
{
    weft_dtype dtype = to->dtype;
    if (weft_dtype_kind(dtype) == WEFT_KIND_INTEGER)
        element_set_integer(dtype, to->data, place,
                            element_integer(dtype, to->data, place) +
                                element_integer(dtype, from->data, entry));
    else
        weft_tensor_set(to, place, weft_tensor_get(to, place) + weft_tensor_get(from, entry));
}

/* Writes the rows' entries in order, with those at one place summed. */
static void merge_entries(conversion *work)
{
    weft_sparse *to = work->to;
    const weft_tensor *values = tensor_elements(work->from);
    size_t size = weft_dtype_size(values->dtype);
    int64_t kept = 0, next = 0;
    for (int64_t row = 0; row < work->from->shape.dims[0]; row++) {
        int64_t end = index_in(&to->rows, row + 1), before = -1;
        sort_row(work, (extent){next, end});
        for (; next < end; next++) {
            int64_t entry = index_in(&work->order, next);
            int64_t column = index_in(work->indices[1], entry);
            if (column == before) {
                add_element(&to->values, kept - 1, values, entry);
                continue;
            }
            memcpy((char *)to->values.data + (size_t)kept * size,
                   (const char *)values->data + (size_t)entry * size, size);
            index_set(to->columns.data, to->columns.dtype, kept++, column);
            before = column;
        }
        index_set(to->rows.data, to->rows.dtype, row + 1, kept);
    }
    to->values.shape.dims[0] = to->columns.shape.dims[0] = kept;
}

static weft_error *convert_form(conversion *work)
{
    const weft_tensor *values = tensor_elements(work->from);
    weft_sparse *to = work->to;
    int64_t count = values->shape.dims[0];
    weft_dtype dtype = sparse_index_dtype(&work->from->shape, count);
    for (int axis = 0; axis < 2; axis++)
        TRY(find_indices(work, axis, dtype));
    TRY(allocate_vector(&to->values, values->dtype, count));
    TRY(allocate_vector(&to->rows, dtype, work->from->shape.dims[0] + 1));
    TRY(allocate_vector(&to->columns, dtype, count));
    TRY(allocate_vector(&work->order, dtype, count));
    bool is_sorted = false;
    (void)sparse_count_rows(work->indices[0], &to->rows, &is_sorted);
    sparse_order_entries(work->indices[0], &to->rows, &work->order);
    merge_entries(work);
    return NULL;
}

/* Hands over the parts, or frees them if there is an error. */
static weft_error *finish_matrix(weft_sparse *parts, const weft_shape *shape, weft_tensor *matrix,
                                 weft_error *error)
{
    if (error)
        sparse_free(parts);
    else
        *matrix = (weft_tensor){WEFT_SPARSE, *shape, parts};
    return error;
}

weft_error *sparse_canonical(const weft_tensor *matrix, weft_tensor *canonical)
{
    conversion work = {matrix, memory_zeroed(1, sizeof(weft_sparse))};
    weft_error *error = work.to ? convert_form(&work) : error_no_memory();
    memory_free(work.expanded.data);
    memory_free(work.order.data);
    return finish_matrix(work.to, &matrix->shape, canonical, error);
}

weft_error *sparse_from_places(const weft_shape *shape, const weft_tensor *values,
                               const void *places, bool transposes, weft_tensor *canonical)
{
    int64_t count = values->shape.dims[0], width = shape->dims[1];
    weft_dtype dtype = sparse_index_dtype(shape, count);
    weft_tensor rows = {0}, columns = {0};
    weft_error *error = allocate_vector(&rows, dtype, count);
    error = error ? error : allocate_vector(&columns, dtype, count);
    for (int64_t i = 0; i < count && !error; i++) {
        int64_t place = index_at(places, WEFT_INT64, i);
        index_set(rows.data, dtype, i, place / width);
        index_set(columns.data, dtype, i, place % width);
    }
    weft_sparse parts = {WEFT_COO, *values, transposes ? columns : rows,
                         transposes ? rows : columns};
    weft_tensor matrix = {WEFT_SPARSE, *SHAPE(shape->dims[transposes], shape->dims[!transposes]),
                          &parts};
    error = error ? error : sparse_canonical(&matrix, canonical);
    memory_free(rows.data);
    memory_free(columns.data);
    return error;
}

/* Other forms */

static weft_error *copy_parts(const weft_sparse *from, weft_dtype dtype, weft_sparse *to)
{
    TRY(weft_tensor_convert(&from->values, dtype, &to->values));
    TRY(weft_tensor_convert(&from->rows, from->rows.dtype, &to->rows));
    return weft_tensor_convert(&from->columns, from->columns.dtype, &to->columns);
}

weft_error *sparse_convert(const weft_tensor *from, weft_dtype dtype, weft_tensor *to)
{
    TRY(sparse_check(from));
    dtype = dtype == WEFT_SPARSE ? tensor_elements(from)->dtype : dtype;
    sparse_outline *outline =
        memory_zeroed((size_t)sparse_outline_length(&from->shape), sizeof(int64_t));
    weft_sparse *parts = memory_zeroed(1, sizeof *parts);
    weft_tensor canonical = {0};
    weft_error *error = outline && parts ? NULL : error_no_memory();
    if (!error && !sparse_survey(from, outline, 0))
        error = sparse_canonical(from, &canonical);
    if (!error)
        error = copy_parts(canonical.data ? canonical.data : from->data, dtype, parts);
    sparse_free(canonical.data);
    memory_free(outline);
    return finish_matrix(parts, &from->shape, to, error);
}

static void spread_entries(const weft_sparse *parts, weft_tensor *dense)
{
    size_t size = weft_dtype_size(dense->dtype);
    memset(dense->data, 0, shape_bytes(&dense->shape, dense->dtype));
    for (int64_t row = 0; row < dense->shape.dims[0]; row++)
        for (int64_t i = index_in(&parts->rows, row); i < index_in(&parts->rows, row + 1); i++) {
            int64_t place = row * dense->shape.dims[1] + index_in(&parts->columns, i);
            memcpy((char *)dense->data + (size_t)place * size,
                   (const char *)parts->values.data + (size_t)i * size, size);
        }
}

weft_error *weft_tensor_densify(const weft_tensor *sparse, weft_tensor *dense)
{
    if (sparse->dtype != WEFT_SPARSE)
        return error_new(WEFT_INVALID, "expected a sparse matrix, got %s",
                         weft_dtype_name(sparse->dtype));
    TRY(sparse_check(sparse));
    weft_tensor made = {tensor_elements(sparse)->dtype, sparse->shape}, canonical = {0};
    TRY(error_context(weft_tensor_allocate(&made), "the dense form of a sparse matrix"));
    weft_error *error = sparse_canonical(sparse, &canonical);
    if (!canonical.data) {
        weft_tensor_free(&made);
        return error;
    }
    spread_entries(canonical.data, &made);
    sparse_free(canonical.data);
    *dense = made;
    return NULL;
}
