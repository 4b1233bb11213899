/* Scans each part of each row. A lane has a run of consecutive terms, which is one term in a full
 * work-group. `carries` has the running sums of whole parts. The result may be x itself. */
KERNEL(BUFFER(result), BUFFER(x), BUFFER(carries), PARAMETERS(row_parameters))
{
    SHARED T sums[2][GROUP_SIZE];
    member own = member_of(&p.teams);
    GLOBAL const T *row = ELEMENTS(T, x) + offset_of(&p.rows, own.output);
    uint32_t run = GROUP_SPLIT == 1 ? 1 : p.teams.part_length / own.lanes;
    uint32_t first = own.first + own.lane * (run - 1);
    uint32_t end = first + run < own.end ? first + run : own.end;
    T sum = first < end ? row[offset_of(&p.terms, first)] : 0;
    for (uint32_t i = first + 1; i < end; i++)
        sum = TYPED(add)(sum, row[offset_of(&p.terms, i)]);
    sums[0][ITEM] = sum;
    BARRIER();
    uint32_t latest = 0;
    for (uint32_t reach = 1; reach < own.lanes; reach *= 2) {
        LOCAL const T *before = sums[latest];
        latest = 1 - latest;
        sums[latest][ITEM] =
            own.lane < reach ? before[ITEM] : TYPED(add)(before[ITEM - reach], before[ITEM]);
        BARRIER();
    }
    sum = own.lane ? sums[latest][ITEM - 1] : 0;
    for (uint32_t i = first; i < end; i++) {
        T term = row[offset_of(&p.terms, i)];
        sum = own.lane || i > first ? TYPED(add)(sum, term) : term;
        ELEMENTS(T, result)[own.output * p.teams.length + i] =
            own.part ? TYPED(add)(ELEMENTS(T, carries)[own.slot - 1], sum) : sum;
    }
}
