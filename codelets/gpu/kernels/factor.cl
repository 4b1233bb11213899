/* A work-group factors one matrix a column at a time, and leaves what LAPACK's routine would. This
 * serves small matrices, and any that the library does not take. Every item works out each pivot
 * for itself, so all of them take the same branches. */

/* Takes the outer product of column j and of a row, whose elements lie `pitch` apart, from all that
 * lies below and to the right of element (j, j). */
FUNCTION void eliminate(GLOBAL T *a, uint32_t m, uint32_t n, uint32_t j, GLOBAL const T *row,
                        uint32_t pitch)
{
    uint32_t height = m - j - 1;
    for (uint32_t e = ITEM; e < height * (n - j - 1); e += GROUP_SIZE) {
        uint32_t i = j + 1 + e % height, k = j + 1 + e / height;
        a[k * m + i] = fma(-a[j * m + i], row[k * pitch], a[k * m + i]);
    }
}

FUNCTION void divide_below(GLOBAL T *column, uint32_t m, uint32_t j, T divisor)
{
    for (uint32_t i = j + 1 + ITEM; i < m && divisor != 0; i += GROUP_SIZE)
        column[i] /= divisor;
}

/* The first row from `first` on with the greatest magnitude; `first` if there is none. */
FUNCTION uint32_t largest_from(GLOBAL const T *column, uint32_t m, uint32_t first)
{
    uint32_t best = first;
    for (uint32_t i = first + 1; i < m; i++)
        best = fabs(column[i]) > fabs(column[best]) ? i : best;
    return best;
}

FUNCTION int32_t cholesky(GLOBAL T *a, uint32_t n)
{
    for (uint32_t j = 0; j < n; j++) {
        GLOBAL T *column = a + j * n;
        T root = sqrt(column[j]);
        if (!(root > 0))
            return (int32_t)j + 1;
        divide_below(column, n, j, root);
        GLOBAL_BARRIER();
        if (ITEM == 0)
            column[j] = root;
        eliminate(a, n, n, j, column, 1);
        GLOBAL_BARRIER();
    }
    return 0;
}

FUNCTION void lu(GLOBAL T *a, uint32_t m, uint32_t n, GLOBAL int32_t *swaps)
{
    for (uint32_t j = 0; j < n; j++) {
        uint32_t best = largest_from(a + j * m, m, j);
        GLOBAL_BARRIER();
        if (ITEM == 0)
            swaps[j] = (int32_t)best + 1;
        for (uint32_t k = ITEM; k < n; k += GROUP_SIZE) {
            T moved = a[k * m + best];
            a[k * m + best] = a[k * m + j];
            a[k * m + j] = moved;
        }
        GLOBAL_BARRIER();
        divide_below(a + j * m, m, j, a[j * m + j]);
        GLOBAL_BARRIER();
        eliminate(a, m, n, j, a + j, m);
        GLOBAL_BARRIER();
    }
}

/* What a reflection makes of element j. With nothing below that, there is no reflection. */
FUNCTION T reflected(GLOBAL const T *column, uint32_t m, uint32_t j)
{
    if (j + 1 == m || column[largest_from(column, m, j + 1)] == 0)
        return column[j];
    T scale = fabs(column[largest_from(column, m, j)]), squares = 0;
    for (uint32_t i = j; i < m; i++)
        squares = fma(column[i] / scale, column[i] / scale, squares);
    return -copysign(scale * sqrt(squares), column[j]);
}

FUNCTION void reflect(GLOBAL T *a, uint32_t m, uint32_t n, GLOBAL T *taus)
{
    for (uint32_t j = 0; j < n; j++) {
        GLOBAL T *v = a + j * m;
        T alpha = v[j], beta = reflected(v, m, j), tau = alpha == beta ? 0 : (beta - alpha) / beta;
        GLOBAL_BARRIER();
        divide_below(v, m, j, alpha - beta);
        if (ITEM == 0) {
            v[j] = beta;
            taus[j] = tau;
        }
        GLOBAL_BARRIER();
        for (uint32_t k = j + 1 + ITEM; k < n; k += GROUP_SIZE) {
            GLOBAL T *column = a + k * m;
            T weight = column[j];
            for (uint32_t i = j + 1; i < m; i++)
                weight = fma(v[i], column[i], weight);
            weight *= tau;
            column[j] -= weight;
            for (uint32_t i = j + 1; i < m; i++)
                column[i] = fma(-weight, v[i], column[i]);
        }
        GLOBAL_BARRIER();
    }
}

KERNEL(BUFFER(a), BUFFER(pivots), BUFFER(infos), PARAMETERS(panel_parameters))
{
    if (GROUP % GROUP_SPLIT)
        return;
    uint32_t matrix = GROUP / GROUP_SPLIT;
    GLOBAL T *a = ELEMENTS(T, a) + matrix * p.m * p.n;
    int32_t info = 0;
    if (p.method == FACTOR_CHOLESKY)
        info = cholesky(a, p.n);
    else if (p.method == FACTOR_LU)
        lu(a, p.m, p.n, ELEMENTS(int32_t, pivots) + matrix * p.n);
    else
        reflect(a, p.m, p.n, ELEMENTS(T, pivots) + matrix * p.n);
    if (ITEM == 0)
        ELEMENTS(int32_t, infos)[matrix] = info;
}
