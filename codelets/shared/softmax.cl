KERNEL(BUFFER(result), BUFFER(x), PARAMETERS(row_parameters))
{
    SHARED T peaks[GROUP_SIZE], sums[GROUP_SIZE];
    seat own = seat_among(&p.teams);
    GLOBAL const T *row = ELEMENTS(T, x) + offset_of(&p.rows, own.output);
    GLOBAL T *target = ELEMENTS(T, result) + own.output * p.teams.length;

    T peak = LOWEST;
    for (uint32_t i = own.first; i < own.end; i += own.lanes)
        peak = TYPED(max)(peak, row[i]);
    peak = team_combine(peaks, &own, COMBINE_MAX, peak);

    total so_far = {0, 0};
    for (uint32_t i = own.first; i < own.end; i += own.lanes) {
        T shifted = row[i] - peak;
        T power = exp(shifted);
        target[i] = p.logarithm ? shifted : power;
        accumulate(&so_far, COMBINE_ADD, power);
    }
    T sum = team_combine(sums, &own, COMBINE_ADD, so_far.value);

    T log_sum = p.logarithm ? log(sum) : 0;
    for (uint32_t i = own.first; i < own.end; i += own.lanes)
        target[i] = p.logarithm ? target[i] - log_sum : target[i] / sum;
}
