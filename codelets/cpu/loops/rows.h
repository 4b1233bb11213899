/* The loops of type T that work along rows: argreduce, prefix, softmax and normalize. */

static inline bool TYPED(is_same)(T a, T b)
{
#ifdef T_IS_REAL
    return (a == b) | (isunordered(a, a) & isunordered(b, b));
#else
    return a == b;
#endif
}

/* The index of the first or last occurrence of a value that the row is known to hold. */
static int64_t TYPED(find)(const T *x, walk_axis row, T value, bool last)
{
    enum { RUN = 4 * LANES };
    int64_t stride = row.strides[FROM];
    int64_t passed = 0;
    for (; stride == 1 && passed + RUN <= row.length; passed += RUN) {
        const T *run = last ? x + row.length - passed - RUN : x + passed;
        int found = 0;
#pragma omp simd reduction(| : found)
        for (int i = 0; i < RUN; i++)
            found |= TYPED(is_same)(run[i], value);
        if (found)
            break;
    }
    int64_t place = last ? row.length - 1 - passed : passed;
    while (!TYPED(is_same)(x[place * stride], value))
        place += last ? -1 : 1;
    return place;
}

static void TYPED(argreduce)(const step *step, void *result, const void *x, walk_axis rows,
                             walk_axis columns)
{
    const combine_loops *loops =
        step->combine == SCALAR_MIN ? &TYPED(loops_min) : &TYPED(loops_max);
    for (int64_t i = 0; i < rows.length; i++) {
        const T *row = (const T *)x + i * rows.strides[FROM];
        T extreme = *row;
        loops->reduce(&extreme, row, &(walk_axis){.length = 1}, &columns);
        ((int64_t *)result)[i] = TYPED(find)(row, columns, extreme, step->last);
    }
}

/* Scans `count` rows side by side, since each addition waits for the one before it in its row. */
#define MOST_SCANNED 4

SPECIALISED void TYPED(scan_rows)(T *y, const T *x, const WIDE *starts, int count, walk_axis rows,
                                  walk_axis columns)
{
    WIDE sums[MOST_SCANNED];
    for (int i = 0; i < count; i++)
        sums[i] = starts[i * rows.strides[INDEX]];
    for (int64_t j = 0; j < columns.length; j++, x += columns.strides[FROM]) {
#pragma GCC unroll 4
        for (int i = 0; i < count; i++)
            sums[i] = TYPED(pair_add)(sums[i], x[i * rows.strides[FROM]]);
#pragma GCC unroll 4
        for (int i = 0; i < count; i++)
            y[i * columns.length + j] = (T)sums[i];
    }
}

static void TYPED(prefix)(void *result, const void *x, const void *starts, walk_axis rows,
                          walk_axis columns)
{
    for (int64_t i = 0; i < rows.length;) {
        T *y = (T *)result + i * columns.length;
        const T *row = (const T *)x + i * rows.strides[FROM];
        const WIDE *start = (const WIDE *)starts + i * rows.strides[INDEX];
        bool is_group = rows.length - i >= MOST_SCANNED;
        if (is_group)
            TYPED(scan_rows)(y, row, start, MOST_SCANNED, rows, columns);
        else
            TYPED(scan_rows)(y, row, start, 1, rows, columns);
        i += is_group ? MOST_SCANNED : 1;
    }
}

#ifdef T_IS_REAL

/* Each pass over a row waits for the total of the pass before. So short rows go through each pass
 * in groups, and the processor works on one row while it waits for another. */
#define MAX_GROUP 16

typedef void TYPED(group_loop)(const step *step, T *y, const T *x, int64_t rows, int64_t count,
                               int64_t pitch);

SPECIALISED void TYPED(by_groups)(TYPED(group_loop) loop, const step *step, T *y, const T *x,
                                  walk_axis rows, int64_t count)
{
    int64_t pitch = rows.strides[FROM], group = max_int(1, min_int(MAX_GROUP, 2048 / count));
    for (int64_t top = 0; top < rows.length; top += group)
        loop(step, y + top * count, x + top * pitch, min_int(group, rows.length - top), count,
             pitch);
}

/* Adds a vector of terms e^(x - peak) to the sums. With `peaks`, those that are 1 go there. */
SPECIALISED void TYPED(add_terms)(T *terms, const T *x, T peak, double *sums, double *peaks)
{
    FOR_LANES (lane, LANES) {
        T term = terms[lane] = TYPED(decay)(x[lane] - peak);
        T whole = peaks && term == 1 ? 1 : 0;
        sums[lane] += term - whole;
        if (peaks)
            peaks[lane] += whole;
    }
}

/* The sum of e^(x - peak) over a row, whose terms go to y. Without y, the sum leaves out the
 * peak's own term, which is 1 and would swamp a small rest. */
SPECIALISED double TYPED(exponentiate)(T *y, const T *x, int64_t count, T peak, bool has_y)
{
    double sums[LANES] = {0}, peaks[LANES] = {0};
    T spare[LANES];
    int64_t body = count & -LANES;
    for (int64_t i = 0; i < body; i += LANES)
        TYPED(add_terms)(has_y ? y + i : spare, x + i, peak, sums, has_y ? NULL : peaks);
    if (body < count) {
        size_t bytes = (size_t)(count - body) * sizeof(T);
        FOR_LANES (lane, LANES)
            spare[lane] = -INFINITY;
        memcpy(spare, x + body, bytes);
        TYPED(add_terms)(spare, spare, peak, sums, has_y ? NULL : peaks);
        if (has_y)
            memcpy(y + body, spare, bytes);
    }
    return TYPED(lanes_add)(sums) + (has_y ? 0 : TYPED(lanes_add)(peaks) - 1);
}

static void TYPED(softmax_group)(const step *step, T *y, const T *x, int64_t rows, int64_t count,
                                 int64_t pitch)
{
    bool logarithm = step->logarithm;
    T peaks[MAX_GROUP];
    T totals[MAX_GROUP];
    for (int64_t i = 0; i < rows; i++)
        peaks[i] = TYPED(run_max)(x + i * pitch, count);
    for (int64_t i = 0; i < rows; i++) {
        const T *row = x + i * pitch;
        totals[i] =
            (T)(logarithm ? log1p(TYPED(exponentiate)(NULL, row, count, peaks[i], false))
                          : 1 / TYPED(exponentiate)(y + i * count, row, count, peaks[i], true));
    }
    for (int64_t i = 0; i < rows; i++, x += pitch, y += count) {
        T peak = peaks[i];
        T total = totals[i];
        if (logarithm) {
#pragma omp simd
            for (int64_t j = 0; j < count; j++)
                y[j] = x[j] - peak - total;
        } else {
#pragma omp simd
            for (int64_t j = 0; j < count; j++)
                y[j] *= total;
        }
    }
}

static void TYPED(softmax)(const step *step, void *result, const void *x, walk_axis rows,
                           walk_axis columns)
{
    TYPED(by_groups)(TYPED(softmax_group), step, result, x, rows, columns.length);
}

SPECIALISED double TYPED(variance)(const T *x, int64_t count, double mean)
{
    int64_t body = count & -LANES;
    double lanes[LANES] = {0};
    for (int64_t i = 0; i < body; i += LANES)
        FOR_LANES (lane, LANES)
            lanes[lane] += (x[i + lane] - mean) * (x[i + lane] - mean);
    double squares = TYPED(lanes_add)(lanes);
    for (int64_t i = body; i < count; i++)
        squares += (x[i] - mean) * (x[i] - mean);
    return squares / (double)count;
}

/* The variance has a pass of its own, in double, so that a large mean costs no accuracy. */
static void TYPED(normalize_group)(const step *step, T *y, const T *x, int64_t rows, int64_t count,
                                   int64_t pitch)
{
    double epsilon = step->epsilon;
    double means[MAX_GROUP];
    double scales[MAX_GROUP];
    for (int64_t i = 0; i < rows; i++)
        means[i] = TYPED(run_add)(x + i * pitch, count) / (double)count;
    for (int64_t i = 0; i < rows; i++)
        scales[i] = 1 / sqrt(TYPED(variance)(x + i * pitch, count, means[i]) + epsilon);
    for (int64_t i = 0; i < rows; i++, x += pitch, y += count) {
        double mean = means[i];
        double scale = scales[i];
#pragma omp simd
        for (int64_t j = 0; j < count; j++)
            y[j] = (T)((x[j] - mean) * scale);
    }
}

static void TYPED(normalize)(const step *step, void *result, const void *x, walk_axis rows,
                             walk_axis columns)
{
    TYPED(by_groups)(TYPED(normalize_group), step, result, x, rows, columns.length);
}

#endif
