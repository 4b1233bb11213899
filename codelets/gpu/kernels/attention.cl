/* What the two kernels of attention have in common. */

#define HIDDEN_SCORE ((T)-0x1p100F) /* as in base/step.h */

typedef struct head_matrix {
    GLOBAL const S *data;
    int32_t first, row_stride, column_stride;
} head_matrix;

FUNCTION head_matrix matrix_of(GLOBAL const S *data, const heads *of, uint32_t batch, int32_t head)
{
    head_matrix made = {data, offset_of(&of->batch, batch) + head * of->head_stride, of->row_stride,
                        of->column_stride};
    return made;
}

FUNCTION int32_t place_in(head_matrix of, uint32_t row, uint32_t column)
{
    return of.first + (int32_t)row * of.row_stride + (int32_t)column * of.column_stride;
}

FUNCTION T element(head_matrix of, uint32_t row, uint32_t column)
{
    return FROM_S(of.data[place_in(of, row, column)]);
}

FUNCTION T mask_element(const attention_parameters *p, head_matrix mask, uint32_t query,
                        uint32_t key)
{
    if (sizeof(S) < sizeof(T) && p->has_wide_mask)
        return ((GLOBAL const T *)mask.data)[place_in(mask, query, key)];
    return p->has_mask ? element(mask, query, key) : 0;
}

/* An infinite score makes its softmax NaN, as a NaN does. */
FUNCTION T score_of(const attention_parameters *p, head_matrix mask, T product, uint32_t query,
                    uint32_t key)
{
    T added = mask_element(p, mask, query, key);
    T score = p->hides && added <= HIDDEN_SCORE ? added : product * *(const T *)&p->scale + added;
    return score == HIGHEST ? score - score : score;
}

/* Every weight is multiplied by this, which keeps their total below 1 and the sums from
 * overflowing. */
FUNCTION T shrink_of(const attention_parameters *p)
{
    return ldexp((T)1, -1 - ilogb((T)p->keys.value));
}

/* A weight that is NaN counts in the total alone, so that the sum still tells whether the values
 * were finite. */
FUNCTION R attended(const attention_parameters *p, T sum, T total)
{
    return TO_R(p->clears_nan && !(total > 0) ? 0 * sum : sum / total);
}
