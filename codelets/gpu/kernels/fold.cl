/* Each element of the result collects its own terms, so no two items write to one place. */

/* The inverse of tap_pixel: the position whose window has this tap on the pixel, or -1. */
FUNCTION int32_t tap_position(const sliding *window, uint32_t pixel, uint32_t tap)
{
    uint32_t position = 0;
    uint32_t pitch = 1;
    bool exists = true;
#pragma unroll
    for (int i = 0; i < WINDOW_AXES; i++) {
        const window_axis *axis = &window->axes[i];
        int32_t start =
            peel(&pixel, axis->image) + axis->pad - peel(&tap, axis->size) * axis->dilation;
        uint32_t at = start < 0 ? 0 : start;
        bool is_on_stride = peel(&at, axis->stride) == 0;
        exists &= start >= 0 && is_on_stride && at < axis->positions.value;
        position += at * pitch;
        pitch *= axis->positions.value;
    }
    return exists ? (int32_t)(pixel * pitch + position) : -1;
}

KERNEL(BUFFER(result), BUFFER(x), PARAMETERS(window_parameters))
{
    if (NUMBER >= p.count)
        return;
    uint32_t pixel = NUMBER;
    GLOBAL const T *channel = ELEMENTS(T, x) + peel(&pixel, p.window.channels);
    total sum = {0, 0};
    for (uint32_t tap = 0; tap < p.window.taps.value; tap++) {
        int32_t position = tap_position(&p.window, pixel, tap);
        if (position >= 0)
            accumulate(&sum, COMBINE_ADD,
                       channel[(position * p.window.taps.value + tap) * p.window.channels.value]);
    }
    ELEMENTS(T, result)[NUMBER] = sum.value;
}
