#include "base/sparse.h"

#include <string.h>

enum { MOST_BLOCKS = 1024, FEWEST_BLOCK_ROWS = 8 };

/* The loops below are compiled once for each type of index. */
#define SPECIALISED static inline __attribute__((always_inline))

weft_dtype sparse_index_dtype(const weft_shape *shape, int64_t entry_count)
{
    int64_t most = max_int(max_int(shape->dims[0], shape->dims[1]), entry_count);
    return most <= INT32_MAX ? WEFT_INT32 : WEFT_INT64;
}

/* Sorting by rows */

static inline int64_t row_at(const void *rows, weft_dtype dtype, int64_t entry, int64_t row_count)
{
    int64_t row = index_at(rows, dtype, entry);
    return row < 0 ? row + row_count : row;
}

/* Fills `starts` for as long as the rows rise, and returns whether they all do. */
SPECIALISED bool count_rising_rows(const weft_tensor *rows, weft_dtype dtype, weft_tensor *starts)
{
    int64_t count = rows->shape.dims[0], row_count = starts->shape.dims[0] - 1, next = 0;
    const void *data = rows->data;
    for (int64_t entry = 0; entry < count; entry++) {
        int64_t row = index_at(data, dtype, entry);
        if (row < max_int(next - 1, 0) || row >= row_count)
            return false;
        for (; next <= row; next++)
            index_set(starts->data, starts->dtype, next, entry);
    }
    for (; next <= row_count; next++)
        index_set(starts->data, starts->dtype, next, count);
    return true;
}

bool sparse_count_rows(const weft_tensor *rows, weft_tensor *starts, bool *is_sorted)
{
    *is_sorted = rows->dtype == WEFT_INT32 ? count_rising_rows(rows, WEFT_INT32, starts)
                                           : count_rising_rows(rows, WEFT_INT64, starts);
    if (*is_sorted)
        return true;
    const weft_tensor given = *rows, counts = *starts;
    int64_t row_count = counts.shape.dims[0] - 1;
    memset(counts.data, 0, shape_bytes(&counts.shape, counts.dtype));
    for (int64_t entry = 0; entry < given.shape.dims[0]; entry++) {
        int64_t row = row_at(given.data, given.dtype, entry, row_count);
        if (row < 0 || row >= row_count)
            return false;
        index_set(counts.data, counts.dtype, row + 1,
                  index_at(counts.data, counts.dtype, row + 1) + 1);
    }
    for (int64_t row = 1, sum = 0; row <= row_count; row++) {
        sum += index_at(counts.data, counts.dtype, row);
        index_set(counts.data, counts.dtype, row, sum);
    }
    return true;
}

void sparse_order_entries(const weft_tensor *rows, weft_tensor *starts, weft_tensor *order)
{
    const weft_tensor given = *rows, next = *starts;
    int64_t row_count = next.shape.dims[0] - 1;
    for (int64_t entry = 0; entry < given.shape.dims[0]; entry++) {
        int64_t row = row_at(given.data, given.dtype, entry, row_count);
        int64_t place = index_at(next.data, next.dtype, row);
        index_set(next.data, next.dtype, row, place + 1);
        index_set(order->data, next.dtype, place, entry);
    }
    /* Each row's start has moved on to that of the next row. */
    size_t size = weft_dtype_size(next.dtype);
    memmove((char *)next.data + size, next.data, (size_t)row_count * size);
    index_set(next.data, next.dtype, 0, 0);
}

/* Outlines */

static int64_t block_rows_of(const weft_shape *shape)
{
    return max_int(divide_up(shape->dims[0], MOST_BLOCKS), FEWEST_BLOCK_ROWS);
}

int64_t sparse_outline_length(const weft_shape *shape)
{
    size_t blocks = (size_t)divide_up(shape->dims[0], block_rows_of(shape));
    return (int64_t)((sizeof(sparse_outline) + blocks * sizeof(sparse_reach)) / sizeof(int64_t));
}

int64_t sparse_outline_start(sparse_outline *outline, const weft_shape *shape)
{
    *outline = (sparse_outline){shape->dims[0], shape->dims[1], block_rows_of(shape)};
    return divide_up(outline->rows, outline->block_rows);
}

#define VECTORISED _Pragma("omp simd reduction(min:least) reduction(max:most) reduction(+:falls)")

/* Counts the entries whose column is not above the one before, and finds the range of them all. */
#define DEFINE_SCAN(name, T)                                                                       \
    static int64_t name(const T *columns, int64_t count, extent *range)                            \
    {                                                                                              \
        T least = columns[0], most = columns[0], falls = 0;                                        \
        VECTORISED                                                                                 \
        for (int64_t i = 1; i < count; i++) {                                                      \
            least = columns[i] < least ? columns[i] : least;                                       \
            most = columns[i] > most ? columns[i] : most;                                          \
            falls += columns[i] <= columns[i - 1];                                                 \
        }                                                                                          \
        *range = (extent){least, min_int(most, INT64_MAX - 1) + 1};                                \
        return falls;                                                                              \
    }
DEFINE_SCAN(scan_narrow_columns, int32_t)
DEFINE_SCAN(scan_wide_columns, int64_t)

/* Counts those of such falls that lie between two rows. Returns -1 if the starts do not rise. */
SPECIALISED int64_t falls_between_rows(const void *starts, const void *columns, weft_dtype dtype,
                                       extent rows, extent entries)
{
    int64_t falls = 0, before = entries.begin;
    for (int64_t row = rows.begin + 1; row < rows.end; row++) {
        int64_t start = index_at(starts, dtype, row);
        if (start < before || start > entries.end)
            return -1;
        if (start > before && start < entries.end)
            falls += index_at(columns, dtype, start) <= index_at(columns, dtype, start - 1);
        before = start;
    }
    return falls;
}

bool sparse_outline_fill(sparse_outline *outline, int64_t block, const weft_tensor *starts,
                         const weft_tensor *columns)
{
    extent rows = {block * outline->block_rows,
                   min_int((block + 1) * outline->block_rows, outline->rows)};
    extent entries = {index_at(starts->data, starts->dtype, rows.begin),
                      index_at(starts->data, starts->dtype, rows.end)};
    sparse_reach *reach = &outline->blocks[block];
    *reach = (sparse_reach){entries};
    if (entries.begin < 0 || entries.begin > entries.end || entries.end > columns->shape.dims[0])
        return false;
    bool is_narrow = columns->dtype == WEFT_INT32;
    int64_t count = extent_length(entries), falls = 0;
    if (count && is_narrow)
        falls =
            scan_narrow_columns((int32_t *)columns->data + entries.begin, count, &reach->columns);
    else if (count)
        falls = scan_wide_columns((int64_t *)columns->data + entries.begin, count, &reach->columns);
    int64_t allowed =
        is_narrow ? falls_between_rows(starts->data, columns->data, WEFT_INT32, rows, entries)
                  : falls_between_rows(starts->data, columns->data, WEFT_INT64, rows, entries);
    return falls == allowed && reach->columns.begin >= 0 && reach->columns.end <= outline->columns;
}

sparse_reach sparse_outline_reach(const sparse_outline *outline, extent rows)
{
    const sparse_reach *first = &outline->blocks[rows.begin / outline->block_rows];
    const sparse_reach *last = &outline->blocks[(rows.end - 1) / outline->block_rows];
    sparse_reach reach = {{first->entries.begin, last->entries.end}, {outline->columns, 0}};
    for (const sparse_reach *block = first; block <= last; block++)
        if (extent_length(block->entries))
            reach.columns = (extent){min_int(reach.columns.begin, block->columns.begin),
                                     max_int(reach.columns.end, block->columns.end)};
    if (extent_length(reach.entries))
        return reach;
    int64_t nearest = max_int(reach.entries.begin - 1, 0);
    return (sparse_reach){{nearest, nearest + 1}, {0, 1}};
}
