#include "sched/interp/sparse_compress.h"

#include "sched/engine/parallel.h"
#include "sched/interp/sparse_values.h"
#include "sched/predict/prediction.h"

enum { ENTRY_TIME = 2 }; /* to compress one, in nanoseconds, where they are in order */

double compression_bytes(const weft_shape *shape, int64_t entry_count, weft_dtype dtype)
{
    double index_size = (double)weft_dtype_size(sparse_index_dtype(shape, entry_count));
    return index_size * (double)shape->dims[0] +
           (2 * index_size + (double)weft_dtype_size(dtype)) * (double)entry_count;
}

void compression_clear(runtime *runtime, compression *compression)
{
    value held[] = {compression->starts, compression->columns, compression->outline,
                    compression->order, compression->values};
    values_clear(runtime_store(runtime), held, COUNT_OF(held));
    *compression = (struct compression){0};
}

/* A tensor in host memory, as a vector. */
static weft_tensor vector_of(const tensor *tensor)
{
    return (weft_tensor){tensor->dtype, *SHAPE(shape_count(&tensor->shape)), tensor->data};
}

static weft_error *fetch_vector(runtime *runtime, tensor *tensor, weft_tensor *vector)
{
    const void *data = NULL;
    TRY(runtime_read(runtime, tensor, &data));
    *vector = vector_of(tensor);
    return NULL;
}

static weft_error *make_vector(runtime *runtime, weft_dtype dtype, int64_t length, value *made)
{
    TRY(executor_make_room(&runtime->executor, shape_bytes(SHAPE(length), dtype)));
    TRY(tensor_from(runtime_store(runtime), dtype, SHAPE(length), NULL, &made->tensor));
    if (runtime->prediction)
        prediction_add_input(runtime->prediction, made->tensor);
    return NULL;
}

/* Work on each block of the outline, which the workers share. */
typedef struct block_work {
    const compression *compression;
    weft_tensor source; /* the columns or the values, as they came */
    _Atomic bool is_out_of_range;
} block_work;

static sparse_outline *outline_of(const compression *compression)
{
    return (void *)compression->outline.tensor->data;
}

static weft_error *fill_columns(void *context, int64_t block)
{
    block_work *work = context;
    sparse_outline *outline = outline_of(work->compression);
    const weft_tensor source = work->source, starts = vector_of(work->compression->starts.tensor);
    const weft_tensor columns = vector_of(work->compression->columns.tensor);
    const tensor *sorted = work->compression->order.tensor;
    const void *order = sorted ? sorted->data : NULL;
    int64_t end_row = min_int((block + 1) * outline->block_rows, outline->rows);
    int64_t end = index_at(starts.data, starts.dtype, end_row), length = outline->columns;
    bool is_out_of_range = false;
    for (int64_t i = index_at(starts.data, starts.dtype, block * outline->block_rows); i < end;
         i++) {
        int64_t entry = order ? index_at(order, columns.dtype, i) : i;
        int64_t column = index_at(source.data, source.dtype, entry);
        column += column < 0 ? length : 0;
        is_out_of_range |= (uint64_t)column >= (uint64_t)length;
        index_set(columns.data, columns.dtype, i, column);
    }
    (void)sparse_outline_fill(outline, block, &starts, &columns);
    if (is_out_of_range)
        work->is_out_of_range = true;
    return NULL;
}

static weft_error *fill_values(void *context, int64_t block)
{
    const block_work *work = context;
    const weft_tensor source = work->source, order = vector_of(work->compression->order.tensor);
    void *values = work->compression->values.tensor->data;
    extent entries = outline_of(work->compression)->blocks[block].entries;
    for (int64_t i = entries.begin; i < entries.end; i++) {
        int64_t entry = index_at(order.data, order.dtype, i);
        if (source.dtype == WEFT_FLOAT32)
            ((float *)values)[i] = ((const float *)source.data)[entry];
        else
            ((double *)values)[i] = ((const double *)source.data)[entry];
    }
    return NULL;
}

static weft_error *for_each_block(runtime *runtime, part_function *function, block_work *work)
{
    const sparse_outline *outline = outline_of(work->compression);
    return parallel_for(divide_up(outline->rows, outline->block_rows),
                        runtime_helper_count(runtime, work->source.shape.dims[0]), function, work);
}

/* Sets `*is_valid` to false for a row that is out of range. */
static weft_error *sort_rows(runtime *runtime, const weft_tensor *rows, compression *made,
                             bool *is_valid)
{
    weft_tensor starts = vector_of(made->starts.tensor);
    bool is_sorted = false;
    *is_valid = sparse_count_rows(rows, &starts, &is_sorted);
    if (!*is_valid || is_sorted)
        return NULL;
    TRY(make_vector(runtime, starts.dtype, rows->shape.dims[0], &made->order));
    weft_tensor order = vector_of(made->order.tensor);
    sparse_order_entries(rows, &starts, &order);
    return NULL;
}

weft_error *compression_make(runtime *runtime, const weft_shape *shape, tensor *rows,
                             tensor *columns, compression *made)
{
    weft_tensor row_vector = {0};
    block_work work = {made};
    TRY(fetch_vector(runtime, rows, &row_vector));
    TRY(fetch_vector(runtime, columns, &work.source));
    int64_t count = row_vector.shape.dims[0];
    weft_dtype dtype = sparse_index_dtype(shape, count);
    TRY(make_vector(runtime, dtype, shape->dims[0] + 1, &made->starts));
    TRY(make_vector(runtime, dtype, count, &made->columns));
    TRY(make_vector(runtime, WEFT_INT64, sparse_outline_length(shape), &made->outline));
    sparse_outline_start(outline_of(made), shape);
    if (runtime->prediction)
        prediction_add_caller_time(runtime->prediction, ENTRY_TIME * (double)count);
    bool is_valid = false;
    TRY(sort_rows(runtime, &row_vector, made, &is_valid));
    TRY(is_valid ? for_each_block(runtime, fill_columns, &work) : NULL);
    made->form = digest_add((digest){dtype}, outline_of(made), made->outline.tensor->bytes);
    if (!is_valid || work.is_out_of_range)
        compression_clear(runtime, made);
    return NULL;
}

weft_error *compression_order_values(runtime *runtime, compression *compression, tensor *values)
{
    block_work work = {compression};
    TRY(fetch_vector(runtime, values, &work.source));
    TRY(make_vector(runtime, values->dtype, work.source.shape.dims[0], &compression->values));
    return for_each_block(runtime, fill_values, &work);
}
