/* A template: the routines of tiny.h for the element type T, named by TYPED(). A matrix is an array
 * of vectors, row by row. Where lanes would take different branches, both are computed, and each
 * lane chooses. */

typedef T TYPED(vector) __attribute__((vector_size(VECTOR_BYTES)));
/* GCC 12 crashes on masks of 64-bit words with SSE2 alone, so a double has two words. */
typedef int32_t TYPED(mask) __attribute__((vector_size(VECTOR_BYTES)));

#define VECTOR TYPED(vector)
#define MASK TYPED(mask)
#define LANES (VECTOR_BYTES / (int)sizeof(T))
#define IS(comparison) ((MASK)(comparison))
#define ALL(value) ((VECTOR){0} + (T)(value))

static inline VECTOR TYPED(where)(MASK condition, VECTOR chosen, VECTOR otherwise)
{
    return (VECTOR)(((MASK)chosen & condition) | ((MASK)otherwise & ~condition));
}

static inline VECTOR TYPED(magnitude)(VECTOR x)
{
    return (VECTOR)((MASK)x & ~(MASK)-ALL(0));
}

/* `size` must not be negative. */
static inline VECTOR TYPED(with_sign)(VECTOR size, VECTOR sign)
{
    return (VECTOR)((MASK)size | ((MASK)sign & (MASK)-ALL(0)));
}

static inline VECTOR TYPED(larger)(VECTOR a, VECTOR b)
{
    return TYPED(where)(IS(a > b), a, b);
}

static inline VECTOR TYPED(root)(VECTOR x)
{
    EACH_LANE (lane)
        x[lane] = sqrt(x[lane]);
    return x;
}

/* Returns sum + a b, rounded as the micro-kernel of products rounds it. */
static inline VECTOR TYPED(add_product)(VECTOR sum, VECTOR a, VECTOR b)
{
#if defined __FMA__ || defined __aarch64__
    EACH_LANE (lane)
        sum[lane] = fma(a[lane], b[lane], sum[lane]);
    return sum;
#else
    return sum + a * b;
#endif
}

static inline void TYPED(swap_where)(MASK condition, VECTOR *a, VECTOR *b)
{
    MASK difference = ((MASK)*a ^ (MASK)*b) & condition;
    *a = (VECTOR)((MASK)*a ^ difference);
    *b = (VECTOR)((MASK)*b ^ difference);
}

static inline uint32_t TYPED(lanes_where)(MASK condition)
{
    const int words = sizeof(T) / sizeof(int32_t);
    int32_t any = 0;
    EACH_LANE (lane)
        any |= condition[lane * words];
    uint32_t bits = 0;
    for (int lane = 0; any && lane < LANES; lane++)
        bits |= (uint32_t)(condition[lane * words] != 0) << lane;
    return bits;
}

/* The lanes in which one of `count` elements, `stride` apart, is a NaN or an infinity. */
static inline MASK TYPED(not_finite)(const VECTOR *x, int64_t count, int64_t stride)
{
    MASK found = {0};
    for (int64_t i = 0; i < count; i++)
        found |= IS(x[i * stride] * 0 != 0);
    return found;
}

/* With `is_lower`, the upper triangle is not read, and becomes zeros. */
static void TYPED(load)(VECTOR *to, int64_t pitch, const lane_input *input, bool is_lower)
{
    const matrix a = input->first;
    const T *from[LANES];
    EACH_LANE (lane)
        from[lane] = input->data[lane];
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t j = 0; j < a.columns; j++) {
            VECTOR x = {0};
            if (!is_lower || j <= i)
                EACH_LANE (lane)
                    x[lane] = from[lane][i * a.row_stride + j * a.column_stride];
            to[i * pitch + j] = x;
        }
}

static void TYPED(store)(void *result, const void *room, int64_t length, int count)
{
    T *to = result;
    const T *from = room;
    for (int64_t i = 0; i < length && count == LANES; i++)
        EACH_LANE (lane)
            to[lane * length + i] = from[i * LANES + lane];
    for (int lane = 0; lane < count && count < LANES; lane++)
        for (int64_t i = 0; i < length; i++)
            to[lane * length + i] = from[i * LANES + lane];
}

static uint32_t TYPED(multiply)(const step *step, const lane_input *inputs, void *room)
{
    (void)step;
    int64_t m = inputs[0].first.rows, depth = inputs[0].first.columns, n = inputs[1].first.columns;
    VECTOR *result = room, *a = result + m * n, *b = a + m * depth;
    TYPED(load)(a, depth, &inputs[0], false);
    TYPED(load)(b, n, &inputs[1], false);
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) {
            VECTOR sum = {0};
            for (int64_t k = 0; k < depth; k++)
                sum = TYPED(add_product)(sum, a[i * depth + k], b[k * n + j]);
            result[i * n + j] = sum;
        }
    return 0;
}

/* A NaN or an infinity anywhere in the triangle reaches a pivot. */
static uint32_t TYPED(cholesky)(const step *step, const lane_input *inputs, void *room)
{
    (void)step;
    int64_t n = inputs->first.rows;
    VECTOR *l = room;
    MASK failed = {0};
    TYPED(load)(l, n, inputs, true);
    for (int64_t j = 0; j < n; j++) {
        for (int64_t i = j; i < n; i++) {
            VECTOR rest = l[i * n + j];
            for (int64_t k = 0; k < j; k++)
                rest = TYPED(add_product)(rest, -l[i * n + k], l[j * n + k]);
            l[i * n + j] = i == j ? TYPED(root)(rest) : rest / l[j * n + j];
        }
        failed |= ~IS(l[j * n + j] > 0);
    }
    return TYPED(lanes_where)(failed | TYPED(not_finite)(l, n, n + 1));
}

/* A solve from the right is one from the left, on the transposes. */
static uint32_t TYPED(substitute)(const step *step, const lane_input *inputs, void *room)
{
    matrix b = inputs[1].first;
    int64_t n = inputs[0].first.rows, count = b.rows * b.columns / n;
    VECTOR *x = room, *a = x + n * count;
    TYPED(load)(a, n, &inputs[0], false);
    TYPED(load)(x, b.columns, &inputs[1], false);
    bool right = step->from_right, goes_down = step->upper == right;
    int64_t a_down = right ? 1 : n, a_across = right ? n : 1;
    int64_t x_down = right ? 1 : count, x_across = right ? n : 1;
    for (int64_t done = 0; done < n; done++) {
        int64_t i = goes_down ? done : n - 1 - done, first = goes_down ? 0 : i + 1;
        for (VECTOR *column = x; column < x + count * x_across; column += x_across) {
            VECTOR rest = column[i * x_down];
            for (int64_t k = first; k < first + done; k++)
                rest = TYPED(add_product)(rest, -a[i * a_down + k * a_across], column[k * x_down]);
            column[i * x_down] = step->unit ? rest : rest / a[i * n + i];
        }
    }
    return TYPED(lanes_where)(TYPED(not_finite)(x, n * count, 1) |
                              TYPED(not_finite)(a, step->unit ? 0 : n, n + 1));
}

/* Brings each lane's pivot for column j to row j. Returns the lanes in which that is a swap. */
static MASK TYPED(pivot)(VECTOR *a, int64_t m, int64_t pitch, int64_t j)
{
    VECTOR largest = TYPED(magnitude)(a[j * pitch + j]), best = ALL(j);
    for (int64_t i = j + 1; i < m; i++) {
        VECTOR size = TYPED(magnitude)(a[i * pitch + j]);
        best = TYPED(where)(IS(size > largest), ALL(i), best);
        largest = TYPED(larger)(size, largest);
    }
    for (int64_t i = j + 1; i < m; i++)
        for (int64_t k = 0; k < pitch - 1; k++)
            TYPED(swap_where)(IS(best == (T)i), &a[j * pitch + k], &a[i * pitch + k]);
    return IS(best != (T)j);
}

static uint32_t TYPED(lu)(const step *step, const lane_input *inputs, void *room)
{
    (void)step;
    int64_t m = inputs->first.rows, n = inputs->first.columns, pitch = n + 2;
    VECTOR *a = room, sign = ALL(1);
    MASK failed = {0};
    TYPED(load)(a, pitch, inputs, false);
    for (int64_t i = 0; i < m; i++) {
        failed |= TYPED(not_finite)(a + i * pitch, n, 1);
        a[i * pitch + n] = ALL(i);
    }
    for (int64_t j = 0; j < n; j++) {
        sign = TYPED(where)(TYPED(pivot)(a, m, pitch, j), -sign, sign);
        const VECTOR *top = a + j * pitch;
        VECTOR divisor = TYPED(where)(IS(top[j] == 0), ALL(1), top[j]);
        for (VECTOR *row = a + (j + 1) * pitch; row < a + m * pitch; row += pitch) {
            VECTOR factor = row[j] /= divisor;
            for (int64_t k = j + 1; k < n; k++)
                row[k] = TYPED(add_product)(row[k], -factor, top[k]);
        }
    }
    for (int64_t i = 0; i < m; i++)
        a[i * pitch + n + 1] = sign;
    return TYPED(lanes_where)(failed);
}

/* Turns `count` elements, `pitch` apart, into the vector of the reflection that clears all but the
 * first, and returns what that becomes. With nothing to clear, `*tau` is 0. */
static VECTOR TYPED(make_reflection)(VECTOR *column, int64_t count, int64_t pitch, VECTOR *tau)
{
    VECTOR head = column[0], largest = {0}, squares = {0};
    for (int64_t i = 1; i < count; i++)
        largest = TYPED(larger)(TYPED(magnitude)(column[i * pitch]), largest);
    MASK reflects = IS(largest > 0);
    VECTOR scale = TYPED(where)(reflects, TYPED(larger)(TYPED(magnitude)(head), largest), ALL(1));
    for (int64_t i = 0; i < count; i++) {
        VECTOR share = column[i * pitch] / scale;
        squares = TYPED(add_product)(squares, share, share);
    }
    VECTOR image = TYPED(with_sign)(scale * TYPED(root)(squares), -head);
    VECTOR divisor = TYPED(where)(reflects, head - image, ALL(1));
    for (int64_t i = 1; i < count; i++)
        column[i * pitch] /= divisor;
    column[0] = ALL(1);
    *tau = TYPED(where)(reflects, (image - head) / image, ALL(0));
    return TYPED(where)(reflects, image, head);
}

static uint32_t TYPED(reflect)(const step *step, const lane_input *inputs, void *room)
{
    (void)step;
    int64_t m = inputs->first.rows, n = inputs->first.columns;
    VECTOR *v = room, *t = v + m * n, *r = t + n * n;
    TYPED(load)(v, n, inputs, false);
    MASK failed = TYPED(not_finite)(v, m * n, 1);
    for (int64_t j = 0; j < n; j++) {
        VECTOR tau, products[TINY_SIDE];
        r[j * n + j] = TYPED(make_reflection)(&v[j * n + j], m - j, n, &tau);
        for (int64_t k = 0; k < n; k++) {
            VECTOR sum = {0};
            for (int64_t i = j; i < m; i++)
                sum = TYPED(add_product)(sum, v[i * n + j], v[i * n + k]);
            products[k] = -tau * sum;
        }
        for (int64_t k = j + 1; k < n; k++) {
            for (int64_t i = j; i < m; i++)
                v[i * n + k] = TYPED(add_product)(v[i * n + k], products[k], v[i * n + j]);
            r[j * n + k] = v[j * n + k];
            v[j * n + k] = r[k * n + j] = t[k * n + j] = ALL(0);
        }
        for (int64_t i = 0; i < j; i++) {
            VECTOR sum = {0};
            for (int64_t k = i; k < j; k++)
                sum = TYPED(add_product)(sum, t[i * n + k], products[k]);
            t[i * n + j] = sum;
        }
        t[j * n + j] = tau;
    }
    return TYPED(lanes_where)(failed);
}

static inline void TYPED(turn)(MASK turns, VECTOR cosine, VECTOR sine, VECTOR *x, VECTOR *y)
{
    VECTOR old = *x;
    *x = TYPED(where)(turns, TYPED(add_product)(cosine * old, -sine, *y), old);
    *y = TYPED(where)(turns, TYPED(add_product)(cosine * *y, sine, old), *y);
}

/* Jacobi's rotation, which clears element (q, p) of the lower triangle a in the lanes `turns`. */
static void TYPED(rotate)(VECTOR *a, VECTOR *vectors, int64_t n, int64_t p, int64_t q, MASK turns)
{
    VECTOR *first = &a[p * n + p], *second = &a[q * n + q], *between = &a[q * n + p];
    VECTOR ratio = (*second / 2 - *first / 2) / *between;
    VECTOR tangent =
        TYPED(with_sign)(1 / (TYPED(magnitude)(ratio) + TYPED(root)(ratio * ratio + 1)), ratio);
    VECTOR cosine = 1 / TYPED(root)(tangent * tangent + 1), sine = tangent * cosine;
    *first = TYPED(where)(turns, *first - tangent * *between, *first);
    *second = TYPED(where)(turns, *second + tangent * *between, *second);
    *between = TYPED(where)(turns, ALL(0), *between);
    for (int64_t k = 0; k < n; k++) {
        TYPED(turn)(turns, cosine, sine, &vectors[k * n + p], &vectors[k * n + q]);
        if (k != p && k != q)
            TYPED(turn)
        (turns, cosine, sine, &a[k < p ? p * n + k : k * n + p], &a[k < q ? q * n + k : k * n + q]);
    }
}

/* The lanes in which element (q, p) is more than rounding error beside either of its diagonal
 * elements. A bound from the whole matrix would leave a block of small elements unsolved. */
static inline MASK TYPED(is_coupled)(const VECTOR *a, int64_t n, int64_t p, int64_t q)
{
    VECTOR size = TYPED(magnitude)(a[q * n + p]);
    return IS(size > TYPED(magnitude)(a[p * n + p]) * (EPSILON / 4)) |
           IS(size > TYPED(magnitude)(a[q * n + q]) * (EPSILON / 4));
}

/* Returns the lanes that have not converged. One that has is left as it is by later sweeps. */
static MASK TYPED(diagonalise)(VECTOR *a, VECTOR *vectors, int64_t n, MASK failed)
{
    enum { MOST_SWEEPS = 50 };
    for (int64_t i = 0; i < n * n; i++)
        vectors[i] = ALL(i % (n + 1) == 0);
    MASK has_turned = ~failed;
    for (int sweep = 0; sweep < MOST_SWEEPS && TYPED(lanes_where)(has_turned); sweep++) {
        has_turned = (MASK){0};
        for (int64_t p = 0; p < n; p++)
            for (int64_t q = p + 1; q < n; q++) {
                MASK turns = TYPED(is_coupled)(a, n, p, q) & ~failed;
                if (TYPED(lanes_where)(turns))
                    TYPED(rotate)(a, vectors, n, p, q, turns);
                has_turned |= turns;
            }
    }
    return has_turned;
}

/* Makes the first large element of a column positive, as codelets/cpu/linalg/factor.c does. */
static void TYPED(fix_sign)(VECTOR *column, int64_t n)
{
    VECTOR largest = {0}, first = {0};
    for (int64_t i = 0; i < n; i++)
        largest = TYPED(larger)(TYPED(magnitude)(column[i * n]), largest);
    for (int64_t i = n; i-- > 0;)
        first = TYPED(where)(IS(TYPED(magnitude)(column[i * n]) >= (T)LARGE_SHARE * largest),
                             column[i * n], first);
    for (int64_t i = 0; i < n; i++)
        column[i * n] *= TYPED(with_sign)(ALL(1), first);
}

static uint32_t TYPED(eigh)(const step *step, const lane_input *inputs, void *room)
{
    (void)step;
    int64_t n = inputs->first.rows;
    VECTOR *values = room, *vectors = values + n, *a = vectors + n * n;
    TYPED(load)(a, n, inputs, true);
    MASK failed = TYPED(not_finite)(a, n * n, 1);
    failed |= TYPED(diagonalise)(a, vectors, n, failed);
    for (int64_t j = 0; j < n; j++)
        values[j] = a[j * n + j];
    for (int64_t p = 0; p < n; p++) {
        for (int64_t q = p + 1; q < n; q++) {
            MASK is_less = IS(values[q] < values[p]);
            for (VECTOR *row = values; row < vectors + n * n; row += n)
                TYPED(swap_where)(is_less, &row[p], &row[q]);
        }
        TYPED(fix_sign)(vectors + p, n);
    }
    return TYPED(lanes_where)(failed);
}

const tiny_routines JOIN(LEVEL_NAME, TYPED(tiny)) = {LANES,
                                                     TYPED(store),
                                                     {[PRIMITIVE_MATMUL] = TYPED(multiply),
                                                      [PRIMITIVE_CHOLESKY] = TYPED(cholesky),
                                                      [PRIMITIVE_SUBSTITUTE] = TYPED(substitute),
                                                      [PRIMITIVE_LU] = TYPED(lu),
                                                      [PRIMITIVE_REFLECT] = TYPED(reflect),
                                                      [PRIMITIVE_EIGH] = TYPED(eigh)}};

#undef ALL
#undef EPSILON
#undef IS
#undef LANES
#undef MASK
#undef T
#undef TYPE_NAME
#undef VECTOR
