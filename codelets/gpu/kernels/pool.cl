/* A team for each element of the result. It has one lane, unless windows are few and large. */
KERNEL(BUFFER(result), BUFFER(x), PARAMETERS(window_parameters))
{
    SHARED T slots[GROUP_SIZE];
    member own = member_of(&p.teams);
    uint32_t position = own.output;
    GLOBAL const S *channel = ELEMENTS(S, x) + peel(&position, p.window.channels);
    total so_far = {identity(p.combine), 0};
    for (uint32_t tap = own.first; tap < own.end; tap += own.lanes) {
        int32_t pixel = tap_pixel(&p.window, position, tap);
        if (pixel >= 0)
            accumulate(&so_far, p.combine, FROM_S(channel[pixel * p.window.channels.value]));
    }
    T value = team_combine(slots, &own, p.combine, so_far.value);
    if (own.leads)
        ELEMENTS(R, result)[own.output] = TO_R(value);
}
