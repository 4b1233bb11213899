/* A convolution's left factor, the matrix of patches, which is read straight from the image.
 * The functions are as in matmul.cl. */

FUNCTION int32_t left_row(const product_parameters *p, uint32_t h, uint32_t i)
{
    return i;
}

FUNCTION T left_term(const product_parameters *p, GLOBAL const S *a, uint32_t h, int32_t row,
                     uint32_t k)
{
    uint32_t channel = h * p->group_channels.value + peel(&k, p->group_channels);
    int32_t pixel = tap_pixel(&p->window, row, k);
    return pixel < 0 ? 0 : FROM_S(a[pixel * p->window.channels.value + channel]);
}

FUNCTION void split_number(const product_parameters *p, uint32_t number, uint32_t *h, uint32_t *i,
                           uint32_t *j)
{
    *j = peel(&number, p->n);
    *h = peel(&number, p->batch);
    *i = number;
}
