/* The innermost loops of strips.c and winograd.c, in float32, for AVX2 and for AVX-512.
 *
 * Channels fill the vectors. The loops know no geometry: they find pixels through tables of
 * pointers, in which padding is a pointer to a pixel that changes nothing. */
#pragma once

#include "codelets/cpu/gemm/microkernel.h"
#include "config.h"

enum { CACHE_LINE_FLOATS = CACHE_LINE / sizeof(float) };

/* A few neighbouring positions of a window that keeps channels apart. */
enum { STRIP_NARROW = 7, STRIP_WIDE = 8 };

typedef struct strip {
    /* For each line of the window, the pixels that it passes over from the first position to the
     * last. Positions beyond the result's rows are computed, and not stored. */
    const float *const *pixels;
    int64_t lines;
    const float *weights; /* of the first line: [taps, channels] */
    target result;
    /* The elements of x from one strip to the next, for as many as the result has rows for. */
    int64_t advance;
    /* The start of lines that the next row of positions will read, to fetch them; or NULL. */
    const float *ahead;
} strip;

typedef void strip_routine(const strip *strip);

/* The routines for lines of `size` taps that move by `stride` pixels. */
typedef struct strip_shape {
    int64_t size, stride, width;
    strip_routine *convolve, *maximum;
} strip_shape;

/* Winograd's F(4 x 4, 3 x 3): a patch of 6 x 6 pixels gives a square of 4 x 4. */
enum { PATCH_SIDE = 6, SQUARE_SIDE = 4, WINOGRAD_POINTS = PATCH_SIDE * PATCH_SIDE };

/* Two more points go through the same products, and judge the others. The ceiling sums the
 * largest pixels times a filter's |w|, which the rounding errors scale with. The floor sums to
 * a lower bound on the sum of |x w| in each window of the square. */
enum { CEILING_POINT = WINOGRAD_POINTS, FLOOR_POINT, SPECTRUM_POINTS };

/* One vector of values for each point, `pitch` elements apart. */
typedef struct spectrum {
    float *data;
    int64_t pitch;
} spectrum;

/* The pixels that a square reads, and the size of that square. */
typedef struct patch {
    const float *pixels[WINOGRAD_POINTS];
    int64_t lines, columns;
} patch;

/* A square of the result, which is cut short at the image's edges. */
typedef struct square {
    target corner;      /* its first line */
    int64_t lines;      /* at most SQUARE_SIDE */
    int64_t line_pitch; /* in elements */
    /* The sums by the direct method, [SQUARE_SIDE, SQUARE_SIDE, whole vectors], which replace those
     * that are not accurate. NULL if all are accurate. */
    const float *direct;
} square;

typedef struct conv_routines {
    /* The last has lines of one tap, which can express any window. */
    const strip_shape *strips;

    /* Transforms `count` channels of a patch's pixels, from `first` on. It writes whole vectors. */
    void (*transform_patch)(spectrum to, const patch *from, int64_t first, int64_t count);
    /* Transforms `count` elements, in whole vectors, of nine taps that lie `tap_pitch` apart. */
    void (*transform_weights)(spectrum to, const float *taps, int64_t tap_pitch, int64_t count);
    /* Whether the first `count` channels' errors will be small against each of their windows. */
    bool (*sums_are_accurate)(spectrum sums, int64_t count);
    /* Transforms the sums back, applies the epilogue and stores the square. */
    void (*transform_sums)(const square *to, spectrum from);
} conv_routines;

extern const conv_routines conv_routines_avx2, conv_routines_avx512;

/* NULL at the baseline level, which has none. */
static inline const conv_routines *conv_routines_for(vector_level level)
{
#ifdef HAVE_X86_64
    if (level != VECTOR_BASELINE)
        return level == VECTOR_AVX2 ? &conv_routines_avx2 : &conv_routines_avx512;
#endif
    (void)level;
    return NULL;
}
