/* A template: the micro-kernel for the element type T, named by TYPED(). BITS is the integer type
 * of T's size, and MULTIPLY_ADD works on vectors of T. microkernel_level.h says what else it needs.
 */

typedef T TYPED(vector) __attribute__((vector_size(sizeof(WORDS)), aligned(sizeof(T)), may_alias));
/* Sums have the plain type. With the other, GCC shuffles them between registers at every term. */
typedef T TYPED(sum) __attribute__((vector_size(sizeof(WORDS))));
typedef BITS TYPED(mask) __attribute__((vector_size(sizeof(WORDS))));

#define VECTOR TYPED(vector)
#define LANES ((int64_t)(sizeof(WORDS) / sizeof(T)))

TARGET INLINE TYPED(sum) TYPED(broadcast)(T x)
{
    return x - (TYPED(sum)){0};
}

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

/* Adds a block of memory to the sums. Of each row's last vector, it reads only `last` words. */
TARGET INLINE void TYPED(add_block)(TYPED(sum) sums[][PANEL_VECTORS], int rows, int vectors,
                                    int last, const T *corner, int64_t row_stride)
{
    UNROLLED (row, rows) {
        const VECTOR *from = (const VECTOR *)corner;
        UNROLLED (i, vectors - 1)
            sums[row][i] += from[i];
        sums[row][vectors - 1] += (VECTOR)LEVELLED(load_words)(from + vectors - 1, last);
        corner += row_stride;
    }
}

TARGET INLINE void TYPED(store_block)(TYPED(sum) sums[][PANEL_VECTORS], int rows, int vectors,
                                      const panel_product *product, int64_t corner)
{
    const target *result = &product->result;
    const int64_t row_stride = result->row_stride;
    T *data = (T *)result->data + corner;
    int last = (int)((result->columns - (vectors - 1) * LANES) * (sizeof(T) / sizeof(word)));
    if (product->accumulate)
        TYPED(add_block)(sums, rows, vectors, last, data, row_stride);
    if (result->bias)
        TYPED(add_block)(sums, rows, vectors, last, (const T *)result->bias, 0);
    const T *residual = (const T *)result->residual;
    if (residual)
        TYPED(add_block)(sums, rows, vectors, last, residual + corner, row_stride);
    if (result->relu)
        UNROLLED (row, rows)
            UNROLLED (i, vectors)
                sums[row][i] = TYPED(relu)(sums[row][i]);
    UNROLLED (row, rows) {
        VECTOR *to = (VECTOR *)data;
        UNROLLED (i, vectors - 1)
            to[i] = sums[row][i];
        LEVELLED(store_words)(to + vectors - 1, last, (WORDS)sums[row][vectors - 1]);
        data += row_stride;
    }
}

TARGET INLINE void TYPED(sum_block)(TYPED(sum) sums[][PANEL_VECTORS], int rows, int vectors,
                                    const panel_product *product, block_run *run)
{
    const matrix *a = &product->a;
    const indirection *indirect = &product->indirect;
    /* A plain matrix is the case of one segment, whose rows lie evenly apart. */
    const char *plain[MOST_REGISTER_ROWS];
    const char *const *sources = plain;
    if (indirect->sources)
        sources = indirect->sources + run->row;
    else
        UNROLLED (row, rows)
            plain[row] = a->data + (run->row + row) * a->row_stride * (int64_t)sizeof(T);
    const VECTOR *panel = (const VECTOR *)product->panel;
    for (const VECTOR *last = panel + run->terms * vectors; panel != last;
         sources += indirect->pitch) {
        const VECTOR *end = panel + a->columns * vectors;
        int64_t at = indirect->offset;
        do {
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may pass the end of the weights */
            __builtin_prefetch((const void *)run->ahead, 0, 2);
            run->ahead += run->pace;
            UNROLLED (row, rows) {
                TYPED(sum) factor = TYPED(broadcast)(((const T *)sources[row])[at]);
                UNROLLED (i, vectors)
                    sums[row][i] = MULTIPLY_ADD(factor, panel[i], sums[row][i]);
            }
            at += a->column_stride;
            panel += vectors;
        } while (panel != end);
    }
}

/* `rows` and `vectors` are constants, so that the sums are registers. */
TARGET INLINE void TYPED(multiply_blocks)(const panel_product *product, block_run run, int rows,
                                          int vectors)
{
    const target *result = &product->result;
    for (; run.row < run.end; run.row += rows) {
        int64_t row_bytes = result->row_stride * (int64_t)sizeof(T), offset = run.row * row_bytes;
        prefetch_block(result->data + offset, row_bytes, rows, vectors * (int)sizeof(VECTOR));
        if (result->residual && result->residual != result->data)
            prefetch_block(result->residual + offset, row_bytes, rows,
                           vectors * (int)sizeof(VECTOR));
        TYPED(sum) sums[MOST_REGISTER_ROWS][PANEL_VECTORS];
        UNROLLED (row, rows)
            UNROLLED (i, vectors)
                sums[row][i] = (TYPED(sum)){0};
        TYPED(sum_block)(sums, rows, vectors, product, &run);
        TYPED(store_block)(sums, rows, vectors, product, run.row * result->row_stride);
    }
}

#define DEFINE_BLOCK(rows, vectors)                                                                \
    TARGET static void TYPED(multiply_##rows##_by_##vectors)(const panel_product *product,         \
                                                             const block_run *run)                 \
    {                                                                                              \
        TYPED(multiply_blocks)(product, *run, rows, vectors);                                      \
    }
#define LIST_BLOCK(rows, vectors) [vectors][rows] = TYPED(multiply_##rows##_by_##vectors),
BLOCKS(DEFINE_BLOCK)

static void TYPED(multiply)(const panel_product *product)
{
    static block_routine *const routines[][MOST_REGISTER_ROWS + 1] = {BLOCKS(LIST_BLOCK)};
    multiply_with(routines[divide_up(product->result.columns, LANES)], product);
}

TARGET static void TYPED(blend)(const target *shared, const char *const *inputs,
                                const char *const *weights, int64_t count)
{
    const target result = *shared;
    T *line = (T *)result.data;
    /* The last vector overlaps the one before it, so that no elements are left over. */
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

static const microkernel TYPED(microkernel) = {
    LANES, PANEL_VECTORS *LANES, TYPED(multiply), TYPED(finish), TYPED(blend), TYPED(substitute)};

#undef DEFINE_BLOCK
#undef LIST_BLOCK
#undef LANES
#undef VECTOR
#undef T
#undef BITS
#undef MULTIPLY_ADD
#undef TYPED
