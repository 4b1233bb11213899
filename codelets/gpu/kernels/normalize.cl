/* The mean is kept in two parts, a rough one and what that missed: a row far from zero would
 * otherwise lose its deviations to the rounding of the mean. */
KERNEL(BUFFER(result), BUFFER(x), PARAMETERS(row_parameters))
{
    SHARED T slots[3][GROUP_SIZE];
    member own = member_of(&p.teams);
    GLOBAL const S *row = ELEMENTS(S, x) + offset_of(&p.rows, own.output);
    T length = (T)p.teams.length;

    total sum = {0, 0};
    for (uint32_t i = own.first; i < own.end; i += own.lanes)
        accumulate(&sum, COMBINE_ADD, FROM_S(row[i]));
    T rough = team_combine(slots[0], &own, COMBINE_ADD, sum.value) / length;

    total deviations = {0, 0}, squares = {0, 0};
    for (uint32_t i = own.first; i < own.end; i += own.lanes) {
        T deviation = FROM_S(row[i]) - rough;
        accumulate(&deviations, COMBINE_ADD, deviation);
        accumulate(&squares, COMBINE_ADD, deviation * deviation);
    }
    T missed = team_combine(slots[1], &own, COMBINE_ADD, deviations.value) / length;
    T variance = team_combine(slots[2], &own, COMBINE_ADD, squares.value) / length - missed * missed;

    union {
        int64_t bits;
        T value;
    } epsilon = {p.epsilon};
    T spread = sqrt(TYPED(max)(variance, 0) + epsilon.value);
    GLOBAL R *target = ELEMENTS(R, result) + own.output * p.teams.length;
    for (uint32_t i = own.first; i < own.end; i += own.lanes)
        target[i] = TO_R((FROM_S(row[i]) - rough - missed) / spread);
}
