/* Part of level.h: depthwise convolution and max pooling. The sums of a strip's positions are
 * registers, and each pixel is loaded once for all the positions whose windows cover it. */

enum { LONGEST_LINE = 7 };

/* Each routine is compiled for constant values of these fields. */
typedef struct strip_kind {
    int size, stride, width;
    bool is_maximum;
} strip_kind;

INLINE void add_line(vector sums[STRIP_WIDE], strip_kind kind, const float *const *pixels,
                     int64_t offset, const vector weights[LONGEST_LINE], int lanes)
{
    UNROLLED (place, (kind.width - 1) * kind.stride + kind.size) {
        vector x = load_part(pixels[place] + offset, lanes);
        UNROLLED (i, kind.width) {
            int tap = place - i * kind.stride;
            if (tap >= 0 && tap < kind.size)
                sums[i] = kind.is_maximum ? larger_or_nan(sums[i], x)
                                          : multiply_add(x, weights[tap], sums[i]);
        }
    }
}

/* Computes one vector of channels for the positions from `row` on. Their pixels lie `offset`
 * elements beyond those in the strip's table. */
INLINE void slide_vector(const strip *strip, strip_kind kind, int64_t row, int64_t offset,
                         int64_t channel)
{
    const target *result = &strip->result;
    const int span = (kind.width - 1) * kind.stride + kind.size;
    int lanes = first_lanes(result->columns - channel);
    vector sums[STRIP_WIDE], weights[LONGEST_LINE];
    UNROLLED (i, kind.width)
        sums[i] = splat(kind.is_maximum ? -INFINITY : 0);
    for (int64_t line = 0; line < strip->lines; line++) {
        UNROLLED (tap, kind.size * !kind.is_maximum)
            weights[tap] = load_part(
                strip->weights + (line * kind.size + tap) * result->columns + channel, lanes);
        add_line(sums, kind, strip->pixels + line * span, offset + channel, weights, lanes);
    }
    vector bias = bias_at(result, channel, lanes);
    UNROLLED (i, kind.width * !kind.is_maximum)
        sums[i] += bias;
    UNROLLED (i, kind.width)
        if (row + i < result->rows)
            finish_vector(result, (row + i) * result->columns + channel, lanes, sums[i]);
}

INLINE void prefetch_vectors(const float *first, int count)
{
    UNROLLED (line, count * LANES / CACHE_LINE_FLOATS)
        __builtin_prefetch(first + line * CACHE_LINE_FLOATS, 0, 2);
}

/* The processor's prefetcher cannot follow so many lines. So each vector of a strip fetches, in
 * order, as much as it uses of the next lines of x and of the result two strips on. */
INLINE void prefetch_share(const strip *strip, strip_kind kind, int64_t done)
{
    int growth = kind.stride * kind.stride;
    prefetch_vectors(strip->ahead + done * growth, kind.width * growth);
    const float *result = (const float *)strip->result.data;
    prefetch_vectors(result + done + 2 * kind.width * strip->result.columns, kind.width);
}

INLINE void slide(const strip *shared, strip_kind kind)
{
    const strip strip = *shared; /* a copy that no store can touch */
    int64_t channels = strip.result.columns;
    for (int64_t row = 0, offset = 0; row < strip.result.rows;
         row += kind.width, offset += strip.advance)
        for (int64_t channel = 0; channel < channels; channel += LANES) {
            if (strip.ahead)
                prefetch_share(&strip, kind, row * channels + channel * kind.width);
            slide_vector(&strip, kind, row, offset, channel);
        }
}

/* X(size, stride, width) */
#define BOTH_WIDTHS(X, size, stride) X(size, stride, STRIP_NARROW) X(size, stride, STRIP_WIDE)
/* clang-format off */
#define STRIPS(X) \
    BOTH_WIDTHS(X, 3, 1) BOTH_WIDTHS(X, 3, 2) BOTH_WIDTHS(X, 5, 1) BOTH_WIDTHS(X, 5, 2) \
    BOTH_WIDTHS(X, 7, 1) X(2, 2, STRIP_WIDE) X(1, 1, STRIP_WIDE)
/* clang-format on */

#define DEFINE_STRIP(size, stride, width)                                                          \
    static void convolve_##size##_##stride##_##width(const strip *strip)                           \
    {                                                                                              \
        slide(strip, (strip_kind){size, stride, width, false});                                    \
    }                                                                                              \
    static void maximum_##size##_##stride##_##width(const strip *strip)                            \
    {                                                                                              \
        slide(strip, (strip_kind){size, stride, width, true});                                     \
    }
STRIPS(DEFINE_STRIP)

#define LIST_STRIP(size, stride, width)                                                            \
    {size, stride, width, convolve_##size##_##stride##_##width,                                    \
     maximum_##size##_##stride##_##width},
static const strip_shape strips[] = {STRIPS(LIST_STRIP)};
