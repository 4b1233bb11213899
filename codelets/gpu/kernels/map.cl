/* What a map's generated kernel calls. */

/* The offset, in each input, of the element with this number. */
FUNCTION void locate(const map_parameters *p, uint32_t number, int32_t *at)
{
#pragma unroll
    for (int input = 0; input < INPUT_COUNT; input++)
        at[input] = 0;
    for (int axis = 0; axis <= p->inner_count; axis++) {
        int32_t place = axis < p->inner_count ? peel(&number, p->dims[axis]) : (int32_t)number;
#pragma unroll
        for (int input = 0; input < INPUT_COUNT; input++)
            at[input] += place * p->strides[axis * INPUT_COUNT + input];
    }
}

/* As in base/scalar.h. */
FUNCTION uint64_t scalar_integer_power(uint64_t base, uint64_t power, bool negative)
{
    if (negative && base != 1 && base != ~0UL)
        return 0;
    uint64_t result = 1;
    for (; power; power >>= 1, base *= base)
        if (power & 1)
            result *= base;
    return result;
}
