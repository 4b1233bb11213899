/* The transform of one group's work, for vectors of T. */

typedef struct TYPED(number) {
    VECTOR real, imaginary;
} TYPED(number);
#define NUMBER TYPED(number)

SPECIALISED NUMBER TYPED(plus)(NUMBER a, NUMBER b)
{
    return (NUMBER){a.real + b.real, a.imaginary + b.imaginary};
}

SPECIALISED NUMBER TYPED(minus)(NUMBER a, NUMBER b)
{
    return (NUMBER){a.real - b.real, a.imaginary - b.imaginary};
}

SPECIALISED NUMBER TYPED(conjugate)(NUMBER a)
{
    return (NUMBER){a.real, -a.imaginary};
}

/* a times -i, which is the first root of order 4. */
SPECIALISED NUMBER TYPED(quarter_turn)(NUMBER a)
{
    return (NUMBER){a.imaginary, -a.real};
}

SPECIALISED NUMBER TYPED(times_root)(NUMBER a, const T *root)
{
    VECTOR real = SPLAT(root[0]), imaginary = SPLAT(root[1]);
    return (NUMBER){MULTIPLY_ADD(a.real, real, -(a.imaginary * imaginary)),
                    MULTIPLY_ADD(a.real, imaginary, a.imaginary * real)};
}

SPECIALISED NUMBER TYPED(plus_multiple)(NUMBER a, NUMBER b, T factor)
{
    return (NUMBER){MULTIPLY_ADD(b.real, SPLAT(factor), a.real),
                    MULTIPLY_ADD(b.imaginary, SPLAT(factor), a.imaginary)};
}

/* A butterfly transforms x[0], x[span], ... in place, and multiplies by its twiddles. */
typedef struct TYPED(butterfly) {
    NUMBER *x;
    int64_t span;
    const T *twiddles;
    bool is_first; /* of its block, so that its twiddles would all be 1 */
} TYPED(butterfly);

SPECIALISED void TYPED(put)(TYPED(butterfly) at, int64_t k, NUMBER value)
{
    at.x[k * at.span] =
        at.is_first || !k ? value : TYPED(times_root)(value, at.twiddles + 2 * (k - 1));
}

SPECIALISED void TYPED(put_pair)(TYPED(butterfly) at, int k, int other, NUMBER a, NUMBER b)
{
    TYPED(put)(at, k, TYPED(plus)(a, b));
    TYPED(put)(at, other, TYPED(minus)(a, b));
}

/* Puts the transform of four values at every `spacing`-th result. */
SPECIALISED void TYPED(put_four)(TYPED(butterfly) at, int spacing, const NUMBER *x)
{
    TYPED(put_pair)(at, 0, 2 * spacing, TYPED(plus)(x[0], x[2]), TYPED(plus)(x[1], x[3]));
    NUMBER turned = TYPED(quarter_turn)(TYPED(minus)(x[1], x[3]));
    TYPED(put_pair)(at, spacing, 3 * spacing, TYPED(minus)(x[0], x[2]), turned);
}

/* Puts a + b / sqrt(2) at result k of eight, and a - b / sqrt(2) at result k + 4. */
SPECIALISED void TYPED(put_diagonal)(TYPED(butterfly) at, int k, NUMBER a, NUMBER b)
{
    TYPED(put)(at, k, TYPED(plus_multiple)(a, b, (T)M_SQRT1_2));
    TYPED(put)(at, k + 4, TYPED(plus_multiple)(a, b, (T)-M_SQRT1_2));
}

SPECIALISED void TYPED(radix_eight)(TYPED(butterfly) at)
{
    NUMBER sums[4], differences[4];
    UNROLLED (j, 4) {
        sums[j] = TYPED(plus)(at.x[j * at.span], at.x[(j + 4) * at.span]);
        differences[j] = TYPED(minus)(at.x[j * at.span], at.x[(j + 4) * at.span]);
    }
    TYPED(put_four)(at, 2, sums);
    NUMBER middle = TYPED(quarter_turn)(differences[2]);
    NUMBER real = TYPED(minus)(differences[1], differences[3]);
    NUMBER turned = TYPED(quarter_turn)(TYPED(plus)(differences[1], differences[3]));
    TYPED(put_diagonal)(at, 1, TYPED(plus)(differences[0], middle), TYPED(plus)(turned, real));
    TYPED(put_diagonal)(at, 3, TYPED(minus)(differences[0], middle), TYPED(minus)(turned, real));
}

/* Elements j and radix - j meet roots that are conjugates, and so do those two results. */
SPECIALISED void TYPED(radix_odd)(TYPED(butterfly) at, int radix, const T *roots)
{
    NUMBER sums[FOURIER_LARGEST_RADIX / 2], differences[FOURIER_LARGEST_RADIX / 2];
    NUMBER first = at.x[0], total = first;
    int pairs = radix / 2;
    UNROLLED (j, pairs) {
        NUMBER low = at.x[(j + 1) * at.span], high = at.x[(radix - j - 1) * at.span];
        sums[j] = TYPED(plus)(low, high);
        differences[j] = TYPED(minus)(high, low);
        total = TYPED(plus)(total, sums[j]);
    }
    at.x[0] = total;
    UNROLLED (pair, pairs) {
        int k = pair + 1;
        NUMBER even = first, odd = {0};
        int64_t power = 0;
        UNROLLED (j, pairs) {
            power += power + k < radix ? k : k - radix;
            even = TYPED(plus_multiple)(even, sums[j], roots[2 * power]);
            odd = TYPED(plus_multiple)(odd, differences[j], roots[2 * power + 1]);
        }
        TYPED(put_pair)(at, k, radix - k, even, TYPED(quarter_turn)(odd));
    }
}

SPECIALISED void TYPED(run_butterfly)(TYPED(butterfly) at, int radix, const T *roots)
{
    const NUMBER *x = at.x;
    if (radix == 2)
        TYPED(put_pair)(at, 0, 1, x[0], x[at.span]);
    else if (radix == 4)
        TYPED(put_four)(at, 1, (NUMBER[]){x[0], x[at.span], x[2 * at.span], x[3 * at.span]});
    else if (radix == 8)
        TYPED(radix_eight)(at);
    else
        TYPED(radix_odd)(at, radix, roots);
}

SPECIALISED void TYPED(run_radix)(const fft_pass *pass, int radix, NUMBER *x, int64_t count)
{
    int64_t span = pass->span;
    const T *roots = pass->roots, *first_twiddles = pass->twiddles;
    for (NUMBER *block = x; block < x + count; block += radix * span) {
        TYPED(run_butterfly)((TYPED(butterfly)){block, span, .is_first = true}, radix, roots);
        const T *twiddles = first_twiddles;
        for (int64_t j = 1; j < span; j++, twiddles += 2 * (int64_t)(radix - 1))
            TYPED(run_butterfly)((TYPED(butterfly)){block + j, span, twiddles}, radix, roots);
    }
}

/* Runs a pass on `count` elements, which are whole blocks. */
static void TYPED(run_pass)(const fft_pass *pass, NUMBER *x, int64_t count)
{
#define FIXED_RADIX(radix)                                                                         \
    case radix:                                                                                    \
        TYPED(run_radix)(pass, radix, x, count);                                                   \
        break
    switch (pass->radix) {
        FIXED_RADIX(2);
        FIXED_RADIX(3);
        FIXED_RADIX(4);
        FIXED_RADIX(5);
        FIXED_RADIX(7);
        FIXED_RADIX(8);
        FIXED_RADIX(11);
    default:
        TYPED(run_radix)(pass, pass->radix | 1, x, count);
    }
}

/* Goes depth first, so that a block which fits the first-level cache has its passes there. */
static void TYPED(run_passes)(const fft_plan *plan, NUMBER *x)
{
    enum { CACHED = (16 << 10) / sizeof(NUMBER) };
    const fft_pass *end = plan->passes + plan->pass_count, *small = plan->passes;
    while (small < end - 1 && small->radix * small->span > CACHED)
        small++;
    int64_t part = small->radix * small->span;
    for (int64_t begin = 0; begin < plan->size; begin += part) {
        for (const fft_pass *pass = plan->passes; pass < small; pass++)
            if (begin % (pass->radix * pass->span) == 0)
                TYPED(run_pass)(pass, x + begin, pass->radix * pass->span);
        for (const fft_pass *pass = small; pass < end; pass++)
            TYPED(run_pass)(pass, x + begin, part);
    }
}

/* Converts between the spectrum of a real line and that of its pairs of elements, taken as complex
 * numbers. The two directions differ only in a sign, and both give twice the values. */
SPECIALISED void TYPED(join_halves)(const fft_plan *plan, NUMBER *x, bool gives_pairs)
{
    const int32_t *places = plan->places;
    const T *roots = plan->roots;
    for (int64_t k = 0, size = plan->size; 2 * k <= size; k++) {
        NUMBER *low = x + places[k], *high = x + places[size - k];
        NUMBER mirrored = TYPED(conjugate)(*high), even = TYPED(plus)(*low, mirrored);
        NUMBER odd = gives_pairs ? TYPED(minus)(mirrored, *low) : TYPED(minus)(*low, mirrored);
        odd = TYPED(quarter_turn)(TYPED(times_root)(odd, roots + 2 * k));
        *high = TYPED(conjugate)(TYPED(minus)(even, odd));
        *low = TYPED(plus)(even, odd);
    }
}

/* The real part of a transform is the transform of its input's Hermitian part. This leaves the
 * first half of twice that. */
static void TYPED(keep_hermitian)(const fft_plan *plan, NUMBER *x)
{
    for (int64_t k = plan->size + 1; k < plan->input_count; k++)
        x[plan->length - k] = TYPED(plus)(x[plan->length - k], TYPED(conjugate)(x[k]));
    x[0] = (NUMBER){2 * x[0].real};
    x[plan->size] = (NUMBER){2 * x[plan->size].real};
}

static void TYPED(halve)(VECTOR *work, const vector_list *list)
{
    for (int i = 0; i < list->count; i++)
        work[list->indices[i]] *= (T)0.5;
}

static void TYPED(transform)(const fft_plan *plan, void *work)
{
    NUMBER *x = work;
    TYPED(halve)(work, &plan->halved_inputs);
    if (plan->method == METHOD_REAL_RESULT) {
        TYPED(keep_hermitian)(plan, x);
        TYPED(join_halves)(plan, x, true);
    }
    if (plan->pass_count)
        TYPED(run_passes)(plan, x);
    if (plan->method == METHOD_REAL_INPUT) {
        x[plan->size] = x[0];
        TYPED(join_halves)(plan, x, false);
    }
    for (int64_t k = 1; k < plan->size && plan->mirrors; k++)
        x[plan->length - k] = TYPED(conjugate)(x[plan->places[k]]);
    TYPED(halve)(work, &plan->halved_results);
}
