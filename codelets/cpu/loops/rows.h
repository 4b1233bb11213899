/* The loops that take one row of type T at a time: argreduce, prefix, softmax and normalize. */

SPECIALISED bool TYPED(is_same)(T a, T b)
{
#ifdef T_IS_REAL
    return (a == b) | (isunordered(a, a) & isunordered(b, b));
#else
    return a == b;
#endif
}

/* Finds the extreme as a reduction does, and then looks for it from the end that wins a tie. */
static void TYPED(argreduce)(const step *step, void *result, const void *row_start,
                             const walk_axis *row)
{
    const T *x = row_start;
    TOTAL total = x[0];
    reduce_loop *reduce = step->combine == SCALAR_MIN ? TYPED(reduce_MIN) : TYPED(reduce_MAX);
    reduce(&total, x, &(walk_axis){.length = 1}, row);
    const T extreme = (T)total;

    int64_t stride = row->strides[FROM];
    int64_t passed = 0;
    for (; stride == 1 && passed + 4 * LANES <= row->length; passed += 4 * LANES) {
        const T *run = step->last ? x + row->length - passed - 4 * LANES : x + passed;
        int found = 0;
#pragma omp simd reduction(| : found)
        for (int i = 0; i < 4 * LANES; i++)
            found |= TYPED(is_same)(run[i], extreme);
        if (found)
            break;
    }
    int64_t place = step->last ? row->length - 1 - passed : passed;
    while (!TYPED(is_same)(x[place * stride], extreme))
        place += step->last ? -1 : 1;
    *(int64_t *)result = place;
}

static void TYPED(prefix)(const step *step, void *result, const void *x, const walk_axis *row)
{
    (void)step;
    const walk_axis along = *row;
    TOTAL sum = 0;
    for (int64_t i = 0; i < along.length; i++) {
        sum = TYPED(combined)(SCALAR_ADD, sum, ((const T *)x)[i * along.strides[FROM]]);
        ((T *)result)[i] = (T)sum;
    }
}

#ifdef T_IS_REAL

/* A NaN may be missed, and then it shows in the sum of the exponentials. */
SPECIALISED T TYPED(peak_of)(const T *x, int64_t count)
{
    T peak = -INFINITY;
#pragma omp simd reduction(max : peak)
    for (int64_t i = 0; i < count; i++)
        peak = x[i] > peak ? x[i] : peak;
    return peak;
}

/* Takes the exponentials of one chunk less its peak. Those too small to be normal numbers are
 * given as 0: attention masks make many of them, and libmvec would take each on its slow path. */
SPECIALISED void TYPED(exponentiate)(T *powers, double *sums, const T *x, T peak)
{
    const T least = sizeof(T) == sizeof(float) ? -87 : -708;
    FOR_LANES (lane, LANES) {
        T shifted = x[lane] - peak;
        T power = exp(shifted < least ? least : shifted);
        powers[lane] = shifted < least ? 0 : power;
    }
    FOR_LANES (lane, LANES)
        sums[lane] += powers[lane];
}

static void TYPED(softmax)(const step *step, void *result, const void *row_start,
                           const walk_axis *row)
{
    const T *x = row_start;
    T *y = result;
    int64_t count = row->length;
    int64_t body = count - count % LANES;
    bool logarithm = step->logarithm;
    T peak = TYPED(peak_of)(x, count);

    double sums[LANES] = {0};
    T spare[LANES];
    for (int64_t i = 0; i < body; i += LANES)
        TYPED(exponentiate)(logarithm ? spare : y + i, sums, x + i, peak);
    if (body < count) {
        size_t bytes = (size_t)(count - body) * sizeof(T);
        FOR_LANES (lane, LANES)
            spare[lane] = -INFINITY;
        memcpy(spare, x + body, bytes);
        TYPED(exponentiate)(spare, sums, spare, peak);
        if (!logarithm)
            memcpy(y + body, spare, bytes);
    }

    double sum = TYPED(combine_lanes)(SCALAR_ADD, sums);
    if (logarithm) {
        T shift = (T)log(sum);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            y[i] = x[i] - peak - shift;
    } else {
        T scale = (T)(1 / sum);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            y[i] *= scale;
    }
}

/* The variance comes from a second pass, in double, so that a large mean costs no accuracy. */
static void TYPED(normalize)(const step *step, void *result, const void *row_start,
                             const walk_axis *row)
{
    const T *x = row_start;
    int64_t count = row->length;
    int64_t body = count - count % LANES;
    double mean = TYPED(total_of)(SCALAR_ADD, x, count) / (double)count;

    double lanes[LANES] = {0};
    for (int64_t i = 0; i < body; i += LANES)
        FOR_LANES (lane, LANES)
            lanes[lane] += (x[i + lane] - mean) * (x[i + lane] - mean);
    double squares = TYPED(combine_lanes)(SCALAR_ADD, lanes);
    for (int64_t i = body; i < count; i++)
        squares += (x[i] - mean) * (x[i] - mean);

    double scale = 1 / sqrt(squares / (double)count + step->epsilon);
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        ((T *)result)[i] = (T)((x[i] - mean) * scale);
}

#endif
