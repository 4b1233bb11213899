/* A team for each row, which finds its peak, sums its exponentials and then scales them. */
KERNEL(BUFFER(result), BUFFER(x), PARAMETERS(row_parameters))
{
    SHARED T peaks[GROUP_SIZE], sums[GROUP_SIZE], counts[GROUP_SIZE];
    member own = member_of(&p.teams);
    GLOBAL const T *row = ELEMENTS(T, x) + offset_of(&p.rows, own.output);
    GLOBAL T *target = ELEMENTS(T, result) + own.output * p.teams.length;

    T peak = LOWEST;
    for (uint32_t i = own.first; i < own.end; i += own.lanes)
        peak = TYPED(max)(peak, row[i]);
    peak = team_combine(peaks, &own, COMBINE_MAX, peak);

    /* Terms of 1 are counted apart, since the logarithm would lose a small rest beside them. */
    total so_far = {0, 0};
    T ones = 0;
    for (uint32_t i = own.first; i < own.end; i += own.lanes) {
        T shifted = row[i] - peak;
        T power = exp(shifted);
        T whole = power == 1 ? 1 : 0;
        target[i] = p.logarithm ? shifted : power;
        accumulate(&so_far, COMBINE_ADD, power - whole);
        ones += whole;
    }
    T rest = team_combine(sums, &own, COMBINE_ADD, so_far.value);
    rest += team_combine(counts, &own, COMBINE_ADD, ones) - 1;

    T log_sum = p.logarithm ? log1p(rest) : 0;
    for (uint32_t i = own.first; i < own.end; i += own.lanes)
        target[i] = p.logarithm ? target[i] - log_sum : target[i] / (1 + rest);
}
