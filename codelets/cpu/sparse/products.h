/* The products of a sparse matrix, for the type T. level.h includes this once for each type.
 * Vectors run along the factor's rows alone, so every sum keeps the order of the entries. */

#define LANES ((int64_t)(VECTOR_BYTES / sizeof(T)))

typedef T TYPED(vector) __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));

static inline T TYPED(value_of)(const product *p, int64_t entry)
{
    return ((const T *)p->values)[entry * p->value_stride];
}

static inline T TYPED(base_of)(const product *p, int64_t row, int64_t column)
{
    return ((const T *)p->base)[row * p->base_strides[0] + column * p->base_strides[1]];
}

static void TYPED(copy_base)(const product *p, extent rows)
{
    T *result = (T *)p->result + rows.begin * p->width;
    int64_t count = extent_length(rows) * p->width;
    if (!p->base_strides[0] && (p->width == 1 || !p->base_strides[1])) {
        T value = TYPED(base_of)(p, 0, 0);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            result[i] = value;
        return;
    }
    if (p->base_strides[0] == p->width && (p->width == 1 || p->base_strides[1] == 1)) {
        memcpy(result, (const T *)p->base + rows.begin * p->width, (size_t)count * sizeof(T));
        return;
    }
    for (int64_t row = rows.begin; row < rows.end; row++)
        for (int64_t column = 0; column < p->width; column++)
            *result++ = TYPED(base_of)(p, row, column);
}

/* Compressed rows */

/* With short rows this loop is bound by its instructions, so it indexes the whole matrix's arrays.
 */
SPECIALISED void TYPED(csr_by_vector)(const product *p, weft_dtype dtype, int64_t value_stride)
{
    int64_t size = dtype == WEFT_INT32 ? sizeof(int32_t) : sizeof(int64_t);
    const T *factor = shifted(p->factor, -p->first_column * (int64_t)sizeof(T));
    const T *values = shifted(p->values, -p->first_entry * value_stride * (int64_t)sizeof(T));
    const void *columns = shifted(p->columns, -p->first_entry * size), *starts = p->rows;
    const T *base = p->base;
    T *result = p->result;
    int64_t entry = index_at(starts, dtype, 0), base_stride = p->base_strides[0];
    for (int64_t row = 0, row_count = p->row_count; row < row_count; row++) {
        __builtin_prefetch(shifted(values + entry * value_stride, STREAM_AHEAD_BYTES));
        __builtin_prefetch(shifted(columns, entry * size + STREAM_AHEAD_BYTES / 2));
        T sum = base[row * base_stride];
        for (int64_t end = index_at(starts, dtype, row + 1); entry < end; entry++)
            sum += values[entry * value_stride] * factor[index_at(columns, dtype, entry)];
        result[row] = sum;
    }
}

/* The commonest product has a function, and so the registers, to itself. */
__attribute__((noinline)) static void TYPED(csr_by_plain_vector)(const product *p)
{
    TYPED(csr_by_vector)(p, WEFT_INT32, 1);
}

SPECIALISED const T *TYPED(row_of_factor)(const product *p, weft_dtype dtype, int64_t entry)
{
    return (const T *)p->factor + (index_at(p->columns, dtype, entry) - p->first_column) * p->width;
}

/* Adds some entries' terms to `count` items of one row of the result, from `column` on. `last` is
 * the last entry whose row of the factor may be fetched ahead. */
#define DEFINE_SUM(name, Item)                                                                     \
    SPECIALISED void name(const product *p, weft_dtype dtype, extent entries, int64_t last,        \
                          T *row, int64_t column, int count)                                       \
    {                                                                                              \
        Item sums[MOST_SUMS], *totals = (Item *)(row + column);                                    \
        UNROLLED                                                                                   \
            for (int i = 0; i < count; i++)                                                        \
                sums[i] = totals[i];                                                               \
        for (int64_t entry = entries.begin; entry < entries.end; entry++) {                        \
            const T *later =                                                                       \
                TYPED(row_of_factor)(p, dtype, min_int(entry + AHEAD, last)) + column;             \
            __builtin_prefetch(later);                                                             \
            if (count * sizeof(Item) > LINE_BYTES)                                                 \
                __builtin_prefetch((const char *)later + LINE_BYTES);                              \
            const Item *terms = (const Item *)(TYPED(row_of_factor)(p, dtype, entry) + column);    \
            T value = TYPED(value_of)(p, entry);                                                   \
            UNROLLED                                                                               \
                for (int i = 0; i < count; i++)                                                    \
                    sums[i] += value * terms[i];                                                   \
        }                                                                                          \
        UNROLLED                                                                                   \
            for (int i = 0; i < count; i++)                                                        \
                totals[i] = sums[i];                                                               \
    }
DEFINE_SUM(TYPED(sum_vectors), TYPED(vector))
DEFINE_SUM(TYPED(sum_scalars), T)
#undef DEFINE_SUM

SPECIALISED void TYPED(csr_row)(const product *p, weft_dtype dtype, extent entries, int64_t last,
                                T *row)
{
    int64_t column = 0;
    for (; p->width - column >= MOST_SUMS * LANES; column += MOST_SUMS * LANES)
        TYPED(sum_vectors)(p, dtype, entries, last, row, column, MOST_SUMS);
    for (; p->width - column >= 2 * LANES; column += 2 * LANES)
        TYPED(sum_vectors)(p, dtype, entries, last, row, column, 2);
    for (; p->width - column >= LANES; column += LANES)
        TYPED(sum_vectors)(p, dtype, entries, last, row, column, 1);
    for (; p->width - column >= MOST_SUMS; column += MOST_SUMS)
        TYPED(sum_scalars)(p, dtype, entries, last, row, column, MOST_SUMS);
    if (p->width - column == 3)
        TYPED(sum_scalars)(p, dtype, entries, last, row, column, 3);
    else if (p->width - column == 2)
        TYPED(sum_scalars)(p, dtype, entries, last, row, column, 2);
    else if (p->width - column == 1)
        TYPED(sum_scalars)(p, dtype, entries, last, row, column, 1);
}

SPECIALISED void TYPED(csr_by_matrix)(const product *p, weft_dtype dtype)
{
    enum { COPIED_ELEMENTS = 1024 };
    int64_t last = index_at(p->rows, dtype, p->row_count) - p->first_entry - 1;
    for (int64_t row = 0, copied = 0; row < p->row_count; row++) {
        if (row == copied) {
            copied = min_int(row + divide_up(COPIED_ELEMENTS, p->width), p->row_count);
            TYPED(copy_base)(p, (extent){row, copied});
        }
        extent entries = {index_at(p->rows, dtype, row) - p->first_entry,
                          index_at(p->rows, dtype, row + 1) - p->first_entry};
        TYPED(csr_row)(p, dtype, entries, last, (T *)p->result + row * p->width);
    }
}

static weft_error *TYPED(csr)(const kernel_call *call)
{
    const product p = product_of(call);
    bool is_narrow = call->step->operands[SPARSE_COLUMNS].dtype == WEFT_INT32;
    if (p.width == 1 && is_narrow && p.value_stride == 1)
        TYPED(csr_by_plain_vector)(&p);
    else if (p.width == 1 && is_narrow)
        TYPED(csr_by_vector)(&p, WEFT_INT32, p.value_stride);
    else if (p.width == 1)
        TYPED(csr_by_vector)(&p, WEFT_INT64, p.value_stride);
    else if (is_narrow)
        TYPED(csr_by_matrix)(&p, WEFT_INT32);
    else
        TYPED(csr_by_matrix)(&p, WEFT_INT64);
    return NULL;
}

/* Coordinates */

/* Adds entries for as long as their indices need no more than a glance, and returns the next. A
 * row's sum stays in a register while its entries follow each other. */
SPECIALISED int64_t TYPED(add_plain_entries)(const product *p, weft_dtype dtype, extent entries)
{
    T *result = p->result;
    const T *factor = p->factor, *values = p->values;
    const void *rows = p->rows, *columns = p->columns;
    const int64_t first_row = p->first_row, value_stride = p->value_stride;
    const uint64_t row_count = (uint64_t)p->row_count, column_count = (uint64_t)p->column_count;
    for (int64_t entry = entries.begin; entry < entries.end;) {
        int64_t row = index_at(rows, dtype, entry);
        if ((uint64_t)(row - first_row) >= row_count)
            return entry;
        T sum = result[row - first_row];
        do {
            uint64_t column = (uint64_t)index_at(columns, dtype, entry);
            if (column >= column_count) {
                result[row - first_row] = sum;
                return entry;
            }
            sum += values[entry * value_stride] * factor[column];
        } while (++entry < entries.end && index_at(rows, dtype, entry) == row);
        result[row - first_row] = sum;
    }
    return entries.end;
}

static void TYPED(add_sifted)(const product *p, const sifted *kept)
{
    T *result = p->result;
    const T *factor = p->factor;
    const int64_t width = p->width;
    for (int64_t i = 0; i < kept->count && width == 1; i++)
        result[kept->rows[i]] += TYPED(value_of)(p, kept->entries[i]) * factor[kept->columns[i]];
    for (int64_t i = 0; i < kept->count && width > 1; i++) {
        int64_t later = min_int(i + AHEAD / 2, kept->count - 1);
        __builtin_prefetch(factor + kept->columns[later] * width);
        __builtin_prefetch(result + kept->rows[later] * width);
        T *to = result + kept->rows[i] * width, value = TYPED(value_of)(p, kept->entries[i]);
        const T *from = factor + kept->columns[i] * width;
        int64_t j = 0;
        for (; j + LANES <= width; j += LANES)
            *(TYPED(vector) *)(to + j) += value * *(const TYPED(vector) *)(from + j);
        for (; j < width; j++)
            to[j] += value * from[j];
    }
}

SPECIALISED weft_error *TYPED(add_runs)(const kernel_call *call, weft_dtype dtype)
{
    const product p = product_of(call);
    int64_t length = call->step->run_length ? call->step->run_length : p.entry_count;
    TYPED(copy_base)(&p, (extent){0, p.row_count});
    for (int64_t run = 0; run * length < p.entry_count; run++) {
        extent left = {run * length, min_int((run + 1) * length, p.entry_count)};
        run_place place = place_of_run(call, &p, run);
        if (place == RUN_INSIDE && p.width == 1)
            left.begin = TYPED(add_plain_entries)(&p, dtype, left);
        for (; place != RUN_OUTSIDE && left.begin < left.end; left.begin += BATCH) {
            sifted kept;
            TRY(sift(&p, dtype, (extent){left.begin, min_int(left.begin + BATCH, left.end)},
                     &kept));
            TYPED(add_sifted)(&p, &kept);
        }
    }
    return NULL;
}

static weft_error *TYPED(coo)(const kernel_call *call)
{
    return call->step->operands[SPARSE_COLUMNS].dtype == WEFT_INT32
               ? TYPED(add_runs)(call, WEFT_INT32)
               : TYPED(add_runs)(call, WEFT_INT64);
}

#undef LANES
#undef T
