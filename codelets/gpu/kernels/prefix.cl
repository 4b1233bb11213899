/* Scans each part of each row, which has one term for each lane. `carries` has the running sums of
 * whole parts. The result may be x itself. */
KERNEL(BUFFER(result), BUFFER(x), BUFFER(carries), PARAMETERS(row_parameters))
{
    SHARED T sums[2][GROUP_SIZE];
    member own = member_of(&p.teams);
    GLOBAL const T *row = ELEMENTS(T, x) + offset_of(&p.rows, own.output);
    sums[0][ITEM] = own.first < own.end ? row[offset_of(&p.terms, own.first)] : 0;
    BARRIER();
    for (uint32_t round = 0; round < p.teams.lane_bits; round++) {
        uint32_t reach = 1U << round;
        LOCAL const T *before = sums[round % 2];
        sums[1 - round % 2][ITEM] =
            own.lane < reach ? before[ITEM] : TYPED(add)(before[ITEM - reach], before[ITEM]);
        BARRIER();
    }
    if (own.first < own.end) {
        T sum = sums[p.teams.lane_bits % 2][ITEM];
        ELEMENTS(T, result)[own.output * p.teams.length + own.first] =
            own.part ? TYPED(add)(ELEMENTS(T, carries)[own.slot - 1], sum) : sum;
    }
}
