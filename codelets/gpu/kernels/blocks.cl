/* Products of panels in local memory: SIDE terms, of a block of rows and of a block of columns. */

enum {
    SIDE = 16, /* the group's items form a square */
    SPAN = PRODUCT_BLOCK / SIDE,
    PITCH = PRODUCT_BLOCK + 4 /* staggers the banks, and keeps rows aligned */
};

/* Which term an item loads, and for which of every SIDE rows or columns. Neighbouring items go
 * whichever way the factor is closer in memory. */
FUNCTION uint32_t loaded_term(bool terms_adjoin)
{
    return terms_adjoin ? ITEM % SIDE : ITEM / SIDE;
}

FUNCTION uint32_t loaded_line(bool terms_adjoin)
{
    return loaded_term(!terms_adjoin);
}

/* Lines beyond the edge repeat the last one, and their sums are dropped. */
FUNCTION uint32_t clamped(uint32_t line, divisor count)
{
    return line < count.value ? line : count.value - 1;
}

/* Adds SIDE terms to the first `columns` of the item's square of sums. `columns` is a constant. */
FUNCTION void multiply_panels(T *sums, LOCAL const T *lefts, LOCAL const T *rights, int columns)
{
#pragma unroll
    for (int k = 0; k < SIDE; k++)
#pragma unroll
        for (int i = 0; i < SPAN; i++)
#pragma unroll
            for (int j = 0; j < columns; j++)
                sums[i * SPAN + j] =
                    multiply_add(lefts[k * PITCH + i], rights[k * PITCH + j], sums[i * SPAN + j]);
}
