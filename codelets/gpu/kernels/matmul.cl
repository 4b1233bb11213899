/* A matmul's left factor. What `left_row` gives is worked out once, and passed to `left_term`. */

FUNCTION int32_t left_row(const product_parameters *p, uint32_t h, uint32_t i)
{
    return offset_of(&p->a_rows, h * p->m.value + i);
}

FUNCTION T left_term(const product_parameters *p, GLOBAL const S *a, uint32_t h, int32_t row,
                     uint32_t k)
{
    return FROM_S(a[row + (int32_t)k * p->a_stride]);
}

/* The h, i and j of the result's element with this number. */
FUNCTION void split_number(const product_parameters *p, uint32_t number, uint32_t *h, uint32_t *i,
                           uint32_t *j)
{
    *j = peel(&number, p->n);
    *i = peel(&number, p->m);
    *h = number;
}
