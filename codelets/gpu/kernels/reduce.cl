/* Gives a value for each part of each row. */
KERNEL(BUFFER(result), BUFFER(x), PARAMETERS(row_parameters))
{
    SHARED T slots[GROUP_SIZE];
    member own = member_of(&p.teams);
    GLOBAL const S *row = ELEMENTS(S, x) + offset_of(&p.rows, own.output);
    total so_far = {identity(p.combine), 0};
    for (uint32_t i = own.first; i < own.end; i += own.lanes)
        accumulate(&so_far, p.combine, FROM_S(row[offset_of(&p.terms, i)]));
    T value = team_combine(slots, &own, p.combine, so_far.value);
    if (own.leads)
        ELEMENTS(R, result)[own.slot] = TO_R(value);
}
