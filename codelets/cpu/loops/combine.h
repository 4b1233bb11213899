/* The loops that combine elements of type T by ADD, MUL, MIN or MAX, into totals of type TOTAL.
 *
 * Totals in double make a long sum of floats accurate whatever its order. */

#define COMBINERS(X) X(ADD) X(MUL) X(MIN) X(MAX)

/* Bools are 0 or 1, so their sum is their maximum. */
#define COMBINED(combine, a, b)                                                                    \
    ((combine) == SCALAR_ADD && DTYPE != WEFT_BOOL ? (a) + (b)                                     \
     : (combine) == SCALAR_MUL                     ? (a) * (b)                                     \
     : (combine) == SCALAR_MIN                     ? SCALAR_MIN(a, b)                              \
                                                   : SCALAR_MAX(a, b))

SPECIALISED TOTAL TYPED(combined)(scalar_id combine, TOTAL a, TOTAL b)
{
    return (TOTAL)COMBINED(combine, a, b);
}

/* Combines the lanes of one chunk, as a tree. */
SPECIALISED TOTAL TYPED(combine_lanes)(scalar_id combine, TOTAL *lanes)
{
#pragma GCC unroll 6
    for (int level = __builtin_ctz(LANES) - 1; level >= 0; level--)
        FOR_LANES (lane, 1 << level)
            lanes[lane] = TYPED(combined)(combine, lanes[lane], lanes[lane + (1 << level)]);
    return lanes[0];
}

/* The total of a contiguous run that is not empty. */
SPECIALISED TOTAL TYPED(total_of)(scalar_id combine, const T *x, int64_t count)
{
    TOTAL total = x[0];
    int64_t i = 1;
    if (count >= LANES) {
        TOTAL lanes[LANES];
        FOR_LANES (lane, LANES)
            lanes[lane] = x[lane];
        /* Pairs first, to halve the chain of dependent operations. */
        for (i = LANES; i + 2 * LANES <= count; i += 2 * LANES)
            FOR_LANES (lane, LANES) {
                TOTAL pair = TYPED(combined)(combine, x[i + lane], x[i + LANES + lane]);
                lanes[lane] = TYPED(combined)(combine, lanes[lane], pair);
            }
        for (; i + LANES <= count; i += LANES)
            FOR_LANES (lane, LANES)
                lanes[lane] = TYPED(combined)(combine, lanes[lane], x[i + lane]);
        total = TYPED(combine_lanes)(combine, lanes);
    }
    for (; i < count; i++)
        total = TYPED(combined)(combine, total, x[i]);
    return total;
}

/* Contiguous outputs, each of which takes its terms in order, several rows in one pass. Returns
 * how many outputs it did: whole chunks only. */
SPECIALISED int64_t TYPED(reduce_columns)(scalar_id combine, TOTAL *totals, const T *x,
                                          int64_t columns, int64_t rows, int64_t pitch)
{
    enum { ROWS_IN_PASS = 8 };
    columns -= columns % LANES;
    for (int64_t top = 0; top < rows && columns; top += ROWS_IN_PASS)
        for (int64_t left = 0; left < columns; left += LANES) {
            TOTAL lanes[LANES];
            FOR_LANES (lane, LANES)
                lanes[lane] = totals[left + lane];
            for (int64_t i = top; i < min_int(top + ROWS_IN_PASS, rows); i++)
                FOR_LANES (lane, LANES)
                    lanes[lane] = TYPED(combined)(combine, lanes[lane], x[i * pitch + left + lane]);
            FOR_LANES (lane, LANES)
                totals[left + lane] = lanes[lane];
        }
    return columns;
}

SPECIALISED void TYPED(reduce)(scalar_id combine, TOTAL *totals, const T *x, walk_axis outputs,
                               walk_axis terms)
{
    /* Runs are summed apart to keep the error of doubles small, and strided terms are taken a few
     * at a time so that neighbouring outputs find them in the cache. */
    enum { RUN = 4096, STRIDED_RUN = 64 };
    int64_t output_stride = outputs.strides[FROM];
    int64_t stride = terms.strides[FROM];
    if (stride == 1 && terms.length >= LANES) {
        for (int64_t i = 0; i < outputs.length; i++)
            for (int64_t j = 0; j < terms.length; j += RUN) {
                TOTAL run = TYPED(total_of)(combine, x + i * output_stride + j,
                                            min_int(RUN, terms.length - j));
                totals[i] = TYPED(combined)(combine, totals[i], run);
            }
        return;
    }
    int64_t done = 0;
    if (output_stride == 1)
        done = TYPED(reduce_columns)(combine, totals, x, outputs.length, terms.length, stride);
    for (int64_t begin = 0; begin < terms.length; begin += STRIDED_RUN)
        for (int64_t i = done; i < outputs.length; i++) {
            TOTAL total = totals[i];
            for (int64_t j = begin; j < min_int(begin + STRIDED_RUN, terms.length); j++)
                total = TYPED(combined)(combine, total, x[i * output_stride + j * stride]);
            totals[i] = total;
        }
}

SPECIALISED void TYPED(update)(scalar_id combine, T *to, const T *from, walk_axis row)
{
    int64_t i = 0;
    if (row.strides[TO] == 1 && row.strides[FROM] == 1)
        for (; i + LANES <= row.length; i += LANES)
            FOR_LANES (lane, LANES)
                to[i + lane] = (T)COMBINED(combine, to[i + lane], from[i + lane]);
    for (; i < row.length; i++) {
        T *element = &to[i * row.strides[TO]];
        *element = (T)COMBINED(combine, *element, from[i * row.strides[FROM]]);
    }
}

#define DEFINE_COMBINER(ID)                                                                        \
    static void TYPED(reduce_##ID)(void *totals, const void *x, const walk_axis *outputs,          \
                                   const walk_axis *terms)                                         \
    {                                                                                              \
        TYPED(reduce)(SCALAR_##ID, totals, x, *outputs, *terms);                                   \
    }                                                                                              \
    static void TYPED(update_##ID)(void *to, const void *from, const walk_axis *row)               \
    {                                                                                              \
        TYPED(update)(SCALAR_##ID, to, from, *row);                                                \
    }
#define REDUCE_ROW(ID) [SCALAR_##ID] = TYPED(reduce_##ID),
#define UPDATE_ROW(ID) [SCALAR_##ID] = TYPED(update_##ID),

COMBINERS(DEFINE_COMBINER)

/* Fills whole chunks: there is room for MAX_TOTALS. */
static void TYPED(start_totals)(void *totals, scalar_id combine, int64_t count)
{
    TOTAL identity = combine == SCALAR_MIN   ? TYPED(highest)
                     : combine == SCALAR_MAX ? TYPED(lowest)
                                             : (T)(combine == SCALAR_MUL);
    for (int64_t i = 0; i < count; i += LANES)
        FOR_LANES (lane, LANES)
            ((TOTAL *)totals)[i + lane] = identity;
}

static void TYPED(store_totals)(void *to, const void *totals, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        ((T *)to)[i] = (T)((const TOTAL *)totals)[i];
}
