/* What a piecewise step's generated kernel calls. */

/* The index, along each axis of the result, of the element with this number. */
FUNCTION void find_place(const piecewise_parameters *p, uint32_t number, uint32_t *place)
{
#pragma unroll
    for (int axis = RANK - 1; axis > 0; axis--)
        place[axis] = (uint32_t)peel(&number, p->dims[axis - 1]);
    place[0] = number;
}

FUNCTION int32_t offset_at(const piecewise_parameters *p, int input, const uint32_t *place)
{
    uint32_t offset = p->words[input * (1 + RANK)];
#pragma unroll
    for (int axis = 0; axis < RANK; axis++)
        offset += place[axis] * p->words[input * (1 + RANK) + 1 + axis];
    return (int32_t)offset;
}

/* Whether a place is in the patch that the words from `first` on describe. */
FUNCTION bool is_inside(const piecewise_parameters *p, int first, const uint32_t *place)
{
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < RANK; axis++)
        inside &= place[axis] - p->words[first + 2 * axis] < p->words[first + 2 * axis + 1];
    return inside;
}
