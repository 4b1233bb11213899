/* An item for each element of the patches. Padding reads as 0. */
KERNEL(BUFFER(result), BUFFER(x), PARAMETERS(window_parameters))
{
    if (NUMBER >= p.count)
        return;
    uint32_t position = NUMBER;
    uint32_t channel = peel(&position, p.window.channels);
    uint32_t tap = peel(&position, p.window.taps);
    int32_t pixel = tap_pixel(&p.window, p.first_position + position, tap);
    ELEMENTS(T, result)[NUMBER] =
        pixel < 0 ? 0 : ELEMENTS(T, x)[pixel * p.window.channels.value + channel];
}
