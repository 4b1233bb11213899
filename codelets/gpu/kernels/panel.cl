/* What comes before and after a factorisation or a solve: checks, and copies to and from the dense
 * matrices `a` that LAPACK's routines work on. Those of a factorisation are stored by columns. */

typedef struct place {
    uint32_t matrix, row, column;
} place;

/* Of a launch's failures, the least pivot of the first matrix is kept, as on the CPU. */
FUNCTION void complain(const panel_parameters *p, GLOBAL fault *report, place at, uint32_t pivot,
                       uint32_t trouble)
{
    if (p->gives_nan) {
        ((GLOBAL uint32_t *)report)[at.matrix] = 1;
        return;
    }
    uint32_t owner = COMPARE_AND_SWAP_32(&report->owner, 0U, p->mark);
    if (!owner) {
        report->tag = p->tag;
        report->length = p->n;
    }
    if (!owner || owner == p->mark)
        ATOMIC_MAX_32(&report->trouble, ~((at.matrix * p->n + pivot) << TROUBLE_BITS | trouble));
}

FUNCTION bool is_finite(T value)
{
    return fabs(value) < HIGHEST;
}

FUNCTION uint32_t by_columns(const panel_parameters *p, place at, uint32_t row, uint32_t column)
{
    return (at.matrix * p->n + column) * p->m + row;
}

/* A NaN is replaced, since it could make a library choose a pivot beyond the matrix. */
FUNCTION T loaded(const panel_parameters *p, place at, T value, GLOBAL fault *report)
{
    if (p->method == FACTOR_CHOLESKY && at.column > at.row)
        return 0;
    if (!is_finite(value))
        complain(p, report, at, at.column, PANEL_NOT_FINITE);
    return is_finite(value) ? value : 0;
}

/* A library need not notice a pivot that has overflowed to NaN. */
FUNCTION T cholesky_element(const panel_parameters *p, place at, GLOBAL const T *a, int32_t info,
                            GLOBAL fault *report)
{
    T value = at.column <= at.row ? a[by_columns(p, at, at.row, at.column)] : 0;
    if (at.row == at.column && (info > 0 ? at.row + 1 == (uint32_t)info : !is_finite(value)))
        complain(p, report, at, at.row, PANEL_INDEFINITE);
    return value;
}

/* The two last columns have the row's origin, found by undoing the swaps, and their sign. */
FUNCTION T lu_element(const panel_parameters *p, place at, GLOBAL const T *a,
                      GLOBAL const int32_t *swaps)
{
    if (at.column < p->n)
        return a[by_columns(p, at, at.row, at.column)];
    uint32_t origin = at.row;
    T sign = 1;
    for (uint32_t k = p->n; k-- > 0;) {
        uint32_t other = (uint32_t)swaps[k] - 1;
        origin = origin == k ? other : origin == other ? k : origin;
        sign = other == k ? sign : -sign;
    }
    return at.column == p->n ? (T)origin : sign;
}

/* V, then the diagonal matrix D of the taus, where T will be, and then R. */
FUNCTION T reflect_element(const panel_parameters *p, place at, GLOBAL const T *a,
                           GLOBAL const T *taus)
{
    if (at.row < p->m)
        return at.row > at.column ? a[by_columns(p, at, at.row, at.column)] : at.row == at.column;
    uint32_t row = (at.row - p->m) % p->n;
    if (at.row < p->m + p->n)
        return row == at.column ? taus[row] : 0;
    return row <= at.column ? a[by_columns(p, at, row, at.column)] : 0;
}

/* T solves T U = D, where U has a unit diagonal, and above it the elements of V' V D. */
FUNCTION T gram_element(const panel_parameters *p, place at, GLOBAL const T *v,
                        GLOBAL const T *taus)
{
    T sum = 0;
    for (uint32_t k = at.column; k < p->m && at.row < at.column; k++)
        sum = fma(v[k * p->n + at.row], v[k * p->n + at.column], sum);
    return sum * taus[at.column];
}

/* Solves for one of the m right-hand sides, which `at.row` names. */
FUNCTION void substitute(const panel_parameters *p, place at, GLOBAL const T *a, GLOBAL T *x)
{
    uint32_t n = p->n, pitch = p->from_right ? 1 : p->m;
    uint32_t own = p->from_right ? 1 : n, other = p->from_right ? n : 1;
    bool goes_down = p->upper == p->from_right;
    x += at.row * (p->from_right ? n : 1);
    for (uint32_t done = 0; done < n; done++) {
        uint32_t i = goes_down ? done : n - 1 - done;
        T rest = x[i * pitch];
        for (uint32_t k = goes_down ? 0 : i + 1; k < (goes_down ? i : n); k++)
            rest = fma(-a[i * own + k * other], x[k * pitch], rest);
        x[i * pitch] = p->unit ? rest : rest / a[i * n + i];
    }
}

KERNEL(BUFFER(x), BUFFER(a), BUFFER(pivots), BUFFER(infos), BUFFER(report),
       PARAMETERS(panel_parameters))
{
    if (NUMBER >= p.count)
        return;
    place at = {NUMBER, 0, 0};
    at.column = peel(&at.matrix, p.columns);
    at.row = peel(&at.matrix, p.rows);
    GLOBAL T *x = ELEMENTS(T, x), *a = ELEMENTS(T, a);
    GLOBAL fault *report = ELEMENTS(fault, report);
    uint32_t first = at.matrix * p.n; /* of the matrix's pivots */
    if (p.phase == PANEL_LOAD) {
        a[by_columns(&p, at, at.row, at.column)] =
            loaded(&p, at, x[offset_of(&p.from, NUMBER)], report);
    } else if (p.phase == PANEL_STORE_CHOLESKY) {
        x[NUMBER] = cholesky_element(&p, at, a, ELEMENTS(int32_t, infos)[at.matrix], report);
    } else if (p.phase == PANEL_STORE_LU) {
        x[NUMBER] = lu_element(&p, at, a, ELEMENTS(int32_t, pivots) + first);
    } else if (p.phase == PANEL_STORE_REFLECT) {
        x[NUMBER] = reflect_element(&p, at, a, ELEMENTS(T, pivots) + first);
    } else if (p.phase == PANEL_GRAM) {
        a[NUMBER] =
            gram_element(&p, at, x + at.matrix * p.batch_pitch, ELEMENTS(T, pivots) + first);
    } else if (p.phase == PANEL_CHECK_DIAGONAL) {
        T pivot = a[(first + at.row) * p.n + at.row];
        if (pivot == 0 || fabs(pivot) == HIGHEST)
            complain(&p, report, at, at.row, pivot == 0 ? PANEL_SINGULAR : PANEL_INFINITE_PIVOT);
    } else if (p.phase == PANEL_SUBSTITUTE) {
        substitute(&p, at, a + first * p.n, x + at.matrix * p.batch_pitch);
    } else if (p.phase == PANEL_GIVE_NAN) {
        if (((GLOBAL uint32_t *)report)[at.matrix])
            x[NUMBER] = p.method == FACTOR_LU && at.column == p.n ? (T)at.row : HIGHEST - HIGHEST;
    } else if (!is_finite(x[NUMBER])) {
        complain(&p, report, at, p.from_right ? at.column : at.row, PANEL_NOT_FINITE);
    }
}
