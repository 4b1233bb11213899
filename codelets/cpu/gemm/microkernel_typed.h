/* A template: the tile routines for the element type T, named by TYPED(). tile_level.h says what
 * else it needs. */

typedef T TYPED(vector) __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
typedef BITS TYPED(mask) __attribute__((vector_size(VECTOR_BYTES)));

#define VECTOR TYPED(vector)
#define LANES ((int64_t)(VECTOR_BYTES / sizeof(T)))

/* NaN is not below zero, so it stays. */
TARGET INLINE VECTOR TYPED(relu)(VECTOR x)
{
    return (VECTOR)((TYPED(mask))x & ~(x < 0));
}

TARGET INLINE VECTOR TYPED(finish_vector)(VECTOR sum, const target *result, int64_t row,
                                          int64_t column)
{
    if (result->bias)
        sum += *(const VECTOR *)((const T *)result->bias + column);
    if (result->residual)
        sum += *(const VECTOR *)((const T *)result->residual + row * result->row_stride + column);
    return result->relu ? TYPED(relu)(sum) : sum;
}

TARGET INLINE T TYPED(finish_element)(T sum, const target *result, int64_t row, int64_t column)
{
    if (result->bias)
        sum += ((const T *)result->bias)[column];
    if (result->residual)
        sum += ((const T *)result->residual)[row * result->row_stride + column];
    return result->relu && sum < 0 ? 0 : sum;
}

TARGET static void TYPED(finish)(const target *shared)
{
    const target result = *shared; /* a copy that no store can touch */
    if (!result.bias && !result.residual && !result.relu)
        return;
    for (int64_t row = 0; row < result.rows; row++) {
        T *line = (T *)result.data + row * result.row_stride;
        int64_t column = 0;
        for (; column + LANES <= result.columns; column += LANES) {
            VECTOR *place = (VECTOR *)(line + column);
            *place = TYPED(finish_vector)(*place, &result, row, column);
        }
        for (; column < result.columns; column++)
            line[column] = TYPED(finish_element)(line[column], &result, row, column);
    }
}

/* Stores a tile that overhangs the result. */
TARGET static void TYPED(store_edge)(const panel_product *product, int64_t first_row, int rows,
                                     const T *sums)
{
    target edge = target_block(product->result, first_row, rows, 0, product->result.columns);
    for (int64_t row = 0; row < edge.rows; row++) {
        T *line = (T *)edge.data + row * edge.row_stride;
        const T *sum = sums + row * PANEL_VECTORS * LANES;
        if (!product->accumulate)
            memcpy(line, sum, edge.columns * sizeof(T));
        else
            for (int64_t column = 0; column < edge.columns; column++)
                line[column] += sum[column];
    }
    TYPED(finish)(&edge);
}

TARGET INLINE void TYPED(add_tile)(VECTOR sums[TILE_ROWS][PANEL_VECTORS], int rows, int vectors,
                                   const T *corner, int64_t row_stride)
{
    UNROLLED (row, rows)
        UNROLLED (i, vectors)
            sums[row][i] += ((const VECTOR *)(corner + row * row_stride))[i];
}

TARGET INLINE void TYPED(store_tile)(const panel_product *product, int64_t first_row, int rows,
                                     int vectors, VECTOR sums[TILE_ROWS][PANEL_VECTORS])
{
    const target result = product->result;
    if (first_row + rows > result.rows || vectors * LANES > result.columns) {
        VECTOR spilled[TILE_ROWS][PANEL_VECTORS];
        UNROLLED (row, rows)
            UNROLLED (i, vectors)
                spilled[row][i] = sums[row][i];
        TYPED(store_edge)(product, first_row, rows, (const T *)spilled);
        return;
    }
    int64_t corner = first_row * result.row_stride;
    T *data = (T *)result.data + corner;
    if (product->accumulate)
        TYPED(add_tile)(sums, rows, vectors, data, result.row_stride);
    if (result.bias)
        TYPED(add_tile)(sums, rows, vectors, (const T *)result.bias, 0);
    const T *residual = (const T *)result.residual;
    if (residual)
        TYPED(add_tile)(sums, rows, vectors, residual + corner, result.row_stride);
    if (result.relu)
        UNROLLED (row, rows)
            UNROLLED (i, vectors)
                sums[row][i] = TYPED(relu)(sums[row][i]);
    UNROLLED (row, rows)
        UNROLLED (i, vectors)
            ((VECTOR *)(data + row * result.row_stride))[i] = sums[row][i];
}

/* `rows` and `vectors` are constants, so that the sums are registers. Rows past the end repeat
 * the last one. */
TARGET INLINE void TYPED(multiply_tile)(const panel_product *product, int64_t first_row, int rows,
                                        int vectors, int64_t pace)
{
    const matrix *a = &product->a;
    const T *lines[TILE_ROWS];
    VECTOR sums[TILE_ROWS][PANEL_VECTORS];
    UNROLLED (row, rows) {
        int64_t source = min_int(first_row + row, a->rows - 1);
        lines[row] = (const T *)a->data + source * a->row_stride;
        prefetch_result(&product->result, source, vectors * VECTOR_BYTES);
        UNROLLED (i, vectors)
            sums[row][i] = (VECTOR){0};
    }
    const VECTOR *panel = (const VECTOR *)product->panel;
    const VECTOR *end = panel + a->columns * vectors;
    uintptr_t ahead = (uintptr_t)product->next + first_row / TILE_ROWS * a->columns * pace;
    for (int64_t offset = 0; panel < end; panel += vectors, offset += a->column_stride) {
        prefetch_far(ahead);
        ahead += pace;
        UNROLLED (row, rows)
            UNROLLED (i, vectors)
                sums[row][i] += lines[row][offset] * panel[i];
    }
    TYPED(store_tile)(product, first_row, rows, vectors, sums);
}

TARGET INLINE void TYPED(multiply_rows)(const panel_product *product, int vectors)
{
    int64_t pace = prefetch_pace(product->a.rows, vectors * VECTOR_BYTES);
    int64_t row = 0;
    for (; product->a.rows - row > TILE_ROWS - FEW_ROWS; row += TILE_ROWS)
        TYPED(multiply_tile)(product, row, TILE_ROWS, vectors, pace);
    for (; row < product->a.rows; row += FEW_ROWS)
        TYPED(multiply_tile)(product, row, FEW_ROWS, vectors, pace);
}

TARGET static void TYPED(multiply)(const panel_product *product)
{
    int64_t vectors = divide_up(product->result.columns, LANES);
    if (vectors == PANEL_VECTORS)
        TYPED(multiply_rows)(product, PANEL_VECTORS);
#if PANEL_VECTORS == 4
    else if (vectors == 3)
        TYPED(multiply_rows)(product, 3);
    else if (vectors == 2)
        TYPED(multiply_rows)(product, 2);
#endif
    else
        TYPED(multiply_rows)(product, 1);
}

TARGET static void TYPED(blend)(const target *shared, const char *const *inputs,
                                const char *const *weights, int64_t count)
{
    const target result = *shared;
    T *line = (T *)result.data;
    /* The last vector overlaps the one before, rather than leave elements over. */
    for (int64_t next = 0; result.columns >= LANES && next < result.columns; next += LANES) {
        int64_t column = min_int(next, result.columns - LANES);
        VECTOR sum = {0};
        for (int64_t i = 0; i < count; i++)
            sum += *(const VECTOR *)((const T *)inputs[i] + column) *
                   *(const VECTOR *)((const T *)weights[i] + column);
        *(VECTOR *)(line + column) = TYPED(finish_vector)(sum, &result, 0, column);
    }
    for (int64_t column = 0; result.columns < LANES && column < result.columns; column++) {
        T sum = 0;
        for (int64_t i = 0; i < count; i++)
            sum += ((const T *)inputs[i])[column] * ((const T *)weights[i])[column];
        line[column] = TYPED(finish_element)(sum, &result, 0, column);
    }
}

TARGET static void TYPED(substitute)(const small_solve *solve)
{
    const matrix a = solve->a;
    VECTOR *x = (VECTOR *)solve->x;
    int64_t vectors = solve->width / LANES, step = solve->upper ? -1 : 1;
    int64_t first = solve->upper ? a.rows - 1 : 0;
    for (int64_t row = first; row >= 0 && row < a.rows; row += step) {
        const T *line = (const T *)a.data + row * a.row_stride;
        for (int64_t i = 0; i < vectors; i++) {
            VECTOR rest = x[row * vectors + i] - ((const VECTOR *)solve->sums)[row * vectors + i];
            for (int64_t known = first; known != row; known += step)
                rest -= line[known * a.column_stride] * x[known * vectors + i];
            x[row * vectors + i] = rest / (solve->unit ? 1 : line[row * a.column_stride]);
        }
    }
}

static const tile_routines TYPED(routines) = {
    LANES, PANEL_VECTORS *LANES, TYPED(multiply), TYPED(finish), TYPED(blend), TYPED(substitute)};

#undef LANES
#undef VECTOR
#undef T
#undef BITS
#undef TYPED
