/* The loops that combine elements of type T by one function. typed.h includes this once for each,
 * after defining COMBINER (a name), TOTAL (a type), IDENTITY and COMBINED(a, b). */

#define COMBINING(name) TYPED(JOIN(name, COMBINER))

static inline TOTAL COMBINING(pair)(TOTAL a, TOTAL b)
{
    return (TOTAL)(COMBINED(a, b));
}

SPECIALISED void COMBINING(halve)(TOTAL *lanes, int half)
{
    if (half < LANES)
        FOR_LANES (lane, half)
            lanes[lane] = COMBINING(pair)(lanes[lane], lanes[half + lane]);
}

/* Combines the lanes of one chunk, as a tree. A loop would hide the widths from the vectoriser. */
SPECIALISED TOTAL COMBINING(lanes)(TOTAL *lanes)
{
    COMBINING(halve)(lanes, 32);
    COMBINING(halve)(lanes, 16);
    COMBINING(halve)(lanes, 8);
    COMBINING(halve)(lanes, 4);
    COMBINING(halve)(lanes, 2);
    return COMBINING(pair)(lanes[0], lanes[1]);
}

/* The total of a contiguous run. */
SPECIALISED TOTAL COMBINING(run)(const T *x, int64_t count)
{
    TOTAL total = IDENTITY;
    int64_t i = 0;
    if (count >= LANES) {
        TOTAL lanes[LANES];
        FOR_LANES (lane, LANES)
            lanes[lane] = x[lane];
        /* Pairs first, to halve the chain of dependent operations. */
        for (i = LANES; i + 2 * LANES <= count; i += 2 * LANES)
            FOR_LANES (lane, LANES) {
                TOTAL pair = COMBINING(pair)(x[i + lane], x[i + LANES + lane]);
                lanes[lane] = COMBINING(pair)(lanes[lane], pair);
            }
        for (; i + LANES <= count; i += LANES)
            FOR_LANES (lane, LANES)
                lanes[lane] = COMBINING(pair)(lanes[lane], x[i + lane]);
        total = COMBINING(lanes)(lanes);
    }
    for (; i < count; i++)
        total = COMBINING(pair)(total, x[i]);
    return total;
}

/* Reduces contiguous terms. A long row is taken in runs, which keeps the error of float64 sums
 * small. */
static void COMBINING(rows)(TOTAL *totals, const T *x, int64_t rows, int64_t length, int64_t pitch)
{
    enum { RUN = 4096 };
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < length; j += RUN) {
            TOTAL run = COMBINING(run)(x + i * pitch + j, min_int(RUN, length - j));
            totals[i] = COMBINING(pair)(totals[i], run);
        }
}

/* Reduces into contiguous outputs, in whole chunks. Each takes its terms in order, from several
 * rows in each pass. */
SPECIALISED void COMBINING(columns)(TOTAL *totals, const T *x, int64_t columns, int64_t rows,
                                    int64_t pitch)
{
    enum { ROWS_IN_PASS = 8 };
    for (int64_t top = 0; top < rows; top += ROWS_IN_PASS)
        for (int64_t left = 0; left < columns; left += LANES) {
            TOTAL lanes[LANES];
            FOR_LANES (lane, LANES)
                lanes[lane] = totals[left + lane];
            for (int64_t i = top; i < min_int(top + ROWS_IN_PASS, rows); i++)
                FOR_LANES (lane, LANES)
                    lanes[lane] = COMBINING(pair)(lanes[lane], x[i * pitch + left + lane]);
            FOR_LANES (lane, LANES)
                totals[left + lane] = lanes[lane];
        }
}

/* Reduces one output at a time, in the same order as `columns` does. Terms are taken a few at a
 * time, so that neighbouring outputs find theirs in the cache. */
static void COMBINING(singly)(TOTAL *totals, const T *x, int64_t count, int64_t output_stride,
                              const walk_axis *terms)
{
    enum { RUN = 64 };
    int64_t length = terms->length;
    int64_t stride = terms->strides[FROM];
    for (int64_t begin = 0; begin < length; begin += RUN)
        for (int64_t i = 0; i < count; i++) {
            TOTAL total = totals[i];
            for (int64_t j = begin; j < min_int(begin + RUN, length); j++)
                total = COMBINING(pair)(total, x[i * output_stride + j * stride]);
            totals[i] = total;
        }
}

static void COMBINING(reduce)(void *totals, const void *x, const walk_axis *outputs,
                              const walk_axis *terms)
{
    int64_t count = outputs->length;
    int64_t output_stride = outputs->strides[FROM];
    if (terms->strides[FROM] == 1 && terms->length >= LANES) {
        COMBINING(rows)(totals, x, count, terms->length, output_stride);
        return;
    }
    int64_t done = output_stride == 1 ? count & -LANES : 0;
    if (done)
        COMBINING(columns)(totals, x, done, terms->length, terms->strides[FROM]);
    TOTAL *rest = (TOTAL *)totals + done;
    if (done < count)
        COMBINING(singly)(rest, (const T *)x + done, count - done, output_stride, terms);
}

static void COMBINING(start)(void *totals, int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES)
        FOR_LANES (lane, LANES)
            ((TOTAL *)totals)[i + lane] = IDENTITY;
}

static void COMBINING(store)(void *to, const void *totals, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        ((T *)to)[i] = (T)((const TOTAL *)totals)[i];
}

static void COMBINING(update)(void *target, const void *source, const walk_axis *row)
{
    T *to = target;
    const T *from = source;
    const walk_axis along = *row;
    int64_t i = 0;
    if (along.strides[TO] == 1 && along.strides[FROM] == 1)
        for (; i + LANES <= along.length; i += LANES)
            FOR_LANES (lane, LANES)
                to[i + lane] = (T)(COMBINED(to[i + lane], from[i + lane]));
    for (; i < along.length; i++) {
        T *element = &to[i * along.strides[TO]];
        *element = (T)(COMBINED(*element, from[i * along.strides[FROM]]));
    }
}

static void COMBINING(scatter)(void *target, const void *source, const row_move *moves,
                               int64_t count, const walk_axis *row)
{
    T *to = target;
    const T *from = source;
    if (row->length == 1) {
        for (int64_t i = 0; i < count; i++) {
            __builtin_prefetch(to + moves[min_int(i + 32, count - 1)].to, 1);
            to[moves[i].to] = (T)(COMBINED(to[moves[i].to], from[moves[i].from]));
        }
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        TYPED(prefetch_rows)(to, from, moves + i, count - i, row->length);
        COMBINING(update)(to + moves[i].to, from + moves[i].from, row);
    }
}

static const combine_loops COMBINING(loops) = {
    COMBINING(start), COMBINING(reduce), COMBINING(store), COMBINING(update), COMBINING(scatter)};

#undef COMBINED
#undef COMBINER
#undef IDENTITY
#undef TOTAL
