/* A work-group makes one square block of the result, and an item a small square of that, in
 * registers. The factors pass through local memory, SIDE terms at a time. */

KERNEL(BUFFER(result), BUFFER(a), BUFFER(b), BUFFER(bias), BUFFER(residual),
       PARAMETERS(product_parameters))
{
    SHARED T lefts[SIDE * PITCH], rights[SIDE * PITCH];
    uint32_t h = GROUP;
    uint32_t left = peel(&h, p.column_blocks) * PRODUCT_BLOCK;
    uint32_t top = peel(&h, p.row_blocks) * PRODUCT_BLOCK;

    int32_t rows[SPAN], columns[SPAN];
#pragma unroll
    for (int q = 0; q < SPAN; q++) {
        rows[q] = left_row(&p, h, clamped(top + q * SIDE + loaded_line(p.a_terms_adjoin), p.m));
        uint32_t j = clamped(left + q * SIDE + loaded_line(p.b_terms_adjoin), p.n);
        columns[q] = offset_of(&p.b_columns, h * p.n.value + j);
    }

    T sums[SPAN * SPAN] = {0};
    for (uint32_t done = 0; done < p.k; done += SIDE) {
        uint32_t a_term = loaded_term(p.a_terms_adjoin);
        uint32_t b_term = loaded_term(p.b_terms_adjoin);
        bool has_b = done + b_term < p.k;
        int32_t b_row = has_b ? offset_of(&p.b_terms, done + b_term) : 0;
#pragma unroll
        for (int q = 0; q < SPAN; q++) {
            lefts[a_term * PITCH + q * SIDE + loaded_line(p.a_terms_adjoin)] =
                done + a_term < p.k ? left_term(&p, ELEMENTS(S, a), h, rows[q], done + a_term) : 0;
            rights[b_term * PITCH + q * SIDE + loaded_line(p.b_terms_adjoin)] =
                has_b ? FROM_S(ELEMENTS(S, b)[b_row + columns[q]]) : 0;
        }
        BARRIER();
        multiply_panels(sums, lefts + ITEM / SIDE * SPAN, rights + ITEM % SIDE * SPAN, SPAN);
        BARRIER();
    }

    GLOBAL R *target = ELEMENTS(R, result);
#pragma unroll
    for (int q = 0; q < SPAN * SPAN; q++) {
        uint32_t i = top + ITEM / SIDE * SPAN + q / SPAN;
        uint32_t j = left + ITEM % SIDE * SPAN + q % SPAN;
        uint32_t number = h * p.batch_pitch + i * p.row_pitch + j;
        if (i < p.m.value && j < p.n.value)
            target[number] =
                finished(&p.finish, sums[q], number, ELEMENTS(R, bias), ELEMENTS(R, residual));
    }
}
