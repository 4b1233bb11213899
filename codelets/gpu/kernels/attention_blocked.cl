/* A work-group takes a block of one head's queries through the keys, a block at a time, and sums
 * one block of the result's columns. The weights are relative to the largest score so far, so no
 * matrix of scores is stored. An item has SPAN queries, and is one of SIDE lanes that share
 * them. */

/* Loads SIDE terms, from `done` on, of a block of rows. */
FUNCTION void load_terms(LOCAL T *panel, head_matrix from, uint32_t first, divisor rows,
                         uint32_t done, uint32_t depth)
{
    bool terms_adjoin = from.row_stride != 1;
    uint32_t term = loaded_term(terms_adjoin);
#pragma unroll
    for (int q = 0; q < SPAN; q++) {
        uint32_t line = q * SIDE + loaded_line(terms_adjoin);
        panel[term * PITCH + line] =
            done + term < depth ? element(from, clamped(first + line, rows), done + term) : 0;
    }
}

/* Loads the values of every SPAN-th key from `first`. A lane has every SIDE-th column, so that
 * narrow values leave whole columns of each item's square unused, rather than whole items. */
FUNCTION void load_values(LOCAL T *panel, head_matrix from, const attention_parameters *p,
                          uint32_t first, uint32_t left)
{
    uint32_t key = first + ITEM / SIDE * SPAN;
#pragma unroll
    for (int q = 0; q < SPAN; q++) {
        uint32_t column = left + q * SIDE + ITEM % SIDE;
        panel[ITEM / SIDE * PITCH + ITEM % SIDE * SPAN + q] =
            key < p->keys.value && column < p->width ? element(from, key, column) : 0;
    }
}

/* What each lane knows of one query. */
typedef struct softmax {
    T peak;
    T total; /* of this lane's weights */
} softmax;

/* Turns one query's scores into weights. `peaks` has every lane's largest. */
FUNCTION void weigh(softmax *so_far, T *scores, T *sums, LOCAL const T *peaks, T shrink)
{
    T peak = so_far->peak;
#pragma unroll
    for (int lane = 0; lane < SIDE; lane++)
        peak = fmax(peak, peaks[lane * PITCH]);
    T shift = peak == LOWEST ? 0 : peak;
    T fading = exp(so_far->peak - shift);
    so_far->peak = peak;
    so_far->total *= fading;
#pragma unroll
    for (int j = 0; j < SPAN; j++) {
        T weight = exp(scores[j] - shift) * shrink;
        so_far->total += weight;
        scores[j] = fmax(weight, (T)0);
        sums[j] *= fading;
    }
}

/* Stores each query's first weight, and shifts the others down: registers cannot be indexed. */
FUNCTION void pass_weights(LOCAL T *slots, T *weights)
{
#pragma unroll
    for (int i = 0; i < SPAN; i++) {
        slots[i] = weights[i * SPAN];
#pragma unroll
        for (int j = 1; j < SPAN; j++)
            weights[i * SPAN + j - 1] = weights[i * SPAN + j];
    }
}

FUNCTION void store_row(GLOBAL R *row, const attention_parameters *p, uint32_t left, const T *sums,
                        LOCAL const T *totals)
{
    T total = 0;
#pragma unroll
    for (int lane = 0; lane < SIDE; lane++)
        total += totals[lane * PITCH];
#pragma unroll
    for (int j = 0; j < SPAN; j++) {
        uint32_t column = left + j * SIDE + ITEM % SIDE;
        if (column < p->width)
            row[column] = attended(p, sums[j], total);
    }
}

KERNEL(BUFFER(result), BUFFER(q), BUFFER(k), BUFFER(v), BUFFER(mask),
       PARAMETERS(attention_parameters))
{
    SHARED T lefts[SIDE * PITCH], rights[SIDE * PITCH];
    uint32_t batch = GROUP;
    uint32_t left = peel(&batch, p.column_blocks) * PRODUCT_BLOCK;
    uint32_t top = peel(&batch, p.row_blocks) * PRODUCT_BLOCK;
    int32_t head = peel(&batch, p.head_count);
    head_matrix queries = matrix_of(ELEMENTS(S, q), &p.q, batch, head);
    head_matrix keys = matrix_of(ELEMENTS(S, k), &p.k, batch, head);
    head_matrix values = matrix_of(ELEMENTS(S, v), &p.v, batch, head);
    head_matrix mask = matrix_of(ELEMENTS(S, mask), &p.mask, batch, head);
    uint32_t row = ITEM / SIDE * SPAN, lane = ITEM % SIDE;

    softmax softmaxes[SPAN];
#pragma unroll
    for (int i = 0; i < SPAN; i++) {
        softmaxes[i].peak = LOWEST;
        softmaxes[i].total = 0;
    }
    T sums[SPAN * SPAN] = {0};
    T shrink = shrink_of(&p);
    for (uint32_t first = 0; first < p.keys.value; first += PRODUCT_BLOCK) {
        T scores[SPAN * SPAN] = {0};
        for (uint32_t done = 0; done < p.depth; done += SIDE) {
            load_terms(lefts, queries, top, p.queries, done, p.depth);
            load_terms(rights, keys, first, p.keys, done, p.depth);
            BARRIER();
            multiply_panels(scores, lefts + row, rights + lane * SPAN, SPAN);
            BARRIER();
        }
#pragma unroll
        for (int i = 0; i < SPAN; i++) {
            T peak = LOWEST;
#pragma unroll
            for (int j = 0; j < SPAN; j++) {
                T *score = &scores[i * SPAN + j];
                uint32_t query = clamped(top + row + i, p.queries), key = first + lane * SPAN + j;
                *score = key < p.keys.value ? score_of(&p, mask, *score, query, key) : LOWEST;
                peak = fmax(peak, *score);
            }
            lefts[lane * PITCH + row + i] = peak;
        }
        BARRIER();
#pragma unroll
        for (int i = 0; i < SPAN; i++)
            weigh(&softmaxes[i], scores + i * SPAN, sums + i * SPAN, lefts + row + i, shrink);
        BARRIER();
#pragma unroll 1
        for (int turn = 0; turn < SPAN; turn++) {
            pass_weights(lefts + lane * PITCH + row, scores);
            load_values(rights, values, &p, first + turn, left);
            BARRIER();
            if (p.width - left <= PRODUCT_BLOCK / 2)
                multiply_panels(sums, lefts + row, rights + lane * SPAN, SPAN / 2);
            else
                multiply_panels(sums, lefts + row, rights + lane * SPAN, SPAN);
            BARRIER();
        }
    }

#pragma unroll
    for (int i = 0; i < SPAN; i++)
        lefts[lane * PITCH + row + i] = softmaxes[i].total;
    BARRIER();
#pragma unroll
    for (int i = 0; i < SPAN; i++) {
        uint32_t query = top + row + i;
        uint32_t number = (batch * p.queries.value + query) * p.head_count.value + head;
        if (query < p.queries.value)
            store_row(ELEMENTS(R, result) + number * p.width, &p, left, sums + i * SPAN,
                      lefts + row + i);
    }
}
