/* An item takes one query of one head through the keys, and sums ATTENTION_RUN columns of its
 * result. This needs no local memory, and so runs in work-groups of any size. */

/* Where all of a query's scores are below this, as under a mask of -1e9, a library's rounding of
 * the greatest score can make every weight underflow. */
#define LEAST_TRUSTED_MASK ((T)-0x1p17F)

/* A library has rules of its own for a query that sees no key, and for NaN and infinity. */
FUNCTION bool can_be_trusted(const attention_parameters *p, GLOBAL const R *results, uint32_t width,
                             head_matrix mask, uint32_t query)
{
    bool is_finite = true;
    for (uint32_t j = 0; j < width; j++)
        is_finite &= fabs(FROM_R(results[j])) < HIGHEST;
    for (uint32_t key = 0; key < p->keys.value && is_finite; key++)
        if (mask_element(p, mask, query, key) > LEAST_TRUSTED_MASK)
            return true;
    return false;
}

KERNEL(BUFFER(result), BUFFER(q), BUFFER(k), BUFFER(v), BUFFER(mask),
       PARAMETERS(attention_parameters))
{
    if (NUMBER >= p.count)
        return;
    uint32_t batch = NUMBER;
    uint32_t left = peel(&batch, p.column_blocks) * ATTENTION_RUN;
    GLOBAL R *target = ELEMENTS(R, result) + batch * p.width + left;
    int32_t head = peel(&batch, p.head_count);
    uint32_t query = peel(&batch, p.queries);
    uint32_t width = p.width - left < ATTENTION_RUN ? p.width - left : ATTENTION_RUN;
    head_matrix queries = matrix_of(ELEMENTS(S, q), &p.q, batch, head);
    head_matrix keys = matrix_of(ELEMENTS(S, k), &p.k, batch, head);
    head_matrix values = matrix_of(ELEMENTS(S, v), &p.v, batch, head);
    head_matrix mask = matrix_of(ELEMENTS(S, mask), &p.mask, batch, head);
    if (p.mends && can_be_trusted(&p, target, width, mask, query))
        return;

    T peak = LOWEST, total = 0, sums[ATTENTION_RUN] = {0}, shrink = shrink_of(&p);
    for (uint32_t key = 0; key < p.keys.value; key++) {
        T product = 0;
        for (uint32_t i = 0; i < p.depth; i++)
            product = fma(element(queries, query, i), element(keys, key, i), product);
        T score = score_of(&p, mask, product, query, key), before = peak;
        peak = fmax(peak, score);
        T shift = peak == LOWEST ? 0 : peak;
        T fading = exp(before - shift), weight = exp(score - shift) * shrink;
        total = total * fading + weight;
#pragma unroll
        for (uint32_t j = 0; j < ATTENTION_RUN; j++)
            if (j < width)
                sums[j] = fma(fmax(weight, (T)0), element(values, key, left + j), sums[j] * fading);
    }
#pragma unroll
    for (uint32_t j = 0; j < ATTENTION_RUN; j++)
        if (j < width)
            target[j] = attended(&p, sums[j], total);
}
