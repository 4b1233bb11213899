/* A team for each row, which finds its peak, sums its exponentials and then scales them. */
KERNEL(BUFFER(result), BUFFER(x), PARAMETERS(row_parameters))
{
    SHARED T peaks[GROUP_SIZE], sums[GROUP_SIZE], counts[GROUP_SIZE];
    member own = member_of(&p.teams);
    GLOBAL const S *row = ELEMENTS(S, x) + offset_of(&p.rows, own.output);
    GLOBAL R *target = ELEMENTS(R, result) + own.output * p.teams.length;

    T peak = LOWEST;
    for (uint32_t i = own.first; i < own.end; i += own.lanes)
        peak = TYPED(max)(peak, FROM_S(row[i]));
    peak = team_combine(peaks, &own, COMBINE_MAX, peak);

    /* Terms of 1 are counted apart, since the logarithm would lose a small rest beside them. */
    total so_far = {0, 0};
    T ones = 0;
    for (uint32_t i = own.first; i < own.end; i += own.lanes) {
        T power = exp(FROM_S(row[i]) - peak);
        T whole = power == 1 ? 1 : 0;
        accumulate(&so_far, COMBINE_ADD, power - whole);
        ones += whole;
    }
    T rest = team_combine(sums, &own, COMBINE_ADD, so_far.value);
    rest += team_combine(counts, &own, COMBINE_ADD, ones) - 1;

    T log_sum = p.logarithm ? log1p(rest) : 0;
    for (uint32_t i = own.first; i < own.end; i += own.lanes) {
        T shifted = FROM_S(row[i]) - peak;
        target[i] = TO_R(p.logarithm ? shifted - log_sum : exp(shifted) / (1 + rest));
    }
}
