/* The geometry of a convolution or a pool: where each window stands, and which pixels it reads. */
#pragma once

#include "codelets/cpu/gemm/matrix.h"

/* The spatial axes of a `convolution`. */
enum { DEEP, DOWN, ACROSS };

/* A conv step, with spatial axes of length 1 in front to make three of them. For each group it is
 * the product of the patches, [positions, depth], and the weights, [depth, outputs]. */
typedef struct convolution {
    window window;
    int64_t places[MAX_SPATIAL];      /* of x */
    int64_t counts[MAX_SPATIAL];      /* of the window's positions */
    int64_t tap_strides[MAX_SPATIAL]; /* of w */
    int64_t item;
    int64_t groups;
    int64_t inputs, outputs; /* channels of one group */
    int64_t positions;       /* in all images */
    int64_t taps;
    int64_t depth; /* taps * inputs */
} convolution;

/* Where a window stands. */
typedef struct position {
    int64_t image;
    int64_t at[MAX_SPATIAL];
} position;

/* The step may also be a pool, which counts as a depthwise convolution. */
convolution convolution_of(const step *step);
/* Whether each output channel reads just the input channel of its own number. */
bool convolution_is_depthwise(const step *step);
/* The opposite of convolution_is_depthwise, for the `applies` of a kernel. */
bool convolution_mixes_channels(const step *step);
/* Whether x, as it lies, is the matrix of patches. */
bool convolution_is_pointwise(const convolution *conv);
/* The weights of one tap for all groups: [inputs, groups * outputs]. */
matrix convolution_tap(const convolution *conv, const operand *weights, const void *data,
                       int64_t tap);
/* Packs depthwise weights as [taps, channels]. */
void convolution_pack_depthwise(const step *step, const void *plain, void *packed);
/* Calls weights_prepare for the layout of convolution_pack_depthwise. */
weft_error *convolution_prepare_depthwise(const step *step, kernel_setup *setup,
                                          const void **packed);

/* Moves to the next position, in the order of the result's rows. */
static inline void position_advance(position *position, const convolution *conv)
{
    for (int axis = MAX_SPATIAL - 1; axis >= 0; axis--) {
        if (++position->at[axis] < conv->counts[axis])
            return;
        position->at[axis] = 0;
    }
    position->image++;
}

/* The place in x that a tap reads along one axis. It may lie outside. */
static inline int64_t position_place(const position *position, const convolution *conv, int axis,
                                     int64_t tap)
{
    const window *window = &conv->window;
    return position->at[axis] * window->stride[axis] + tap * window->dilation[axis] -
           window->pad[axis];
}

/* The number of the first pixel in the line of x that the given taps along DEEP and DOWN read, or
 * -1 if that line is padding. */
static inline int64_t position_line(const position *position, const convolution *conv,
                                    int64_t plane_tap, int64_t line_tap)
{
    int64_t plane = position_place(position, conv, DEEP, plane_tap);
    int64_t line = position_place(position, conv, DOWN, line_tap);
    if (plane < 0 || plane >= conv->places[DEEP] || line < 0 || line >= conv->places[DOWN])
        return -1;
    return ((position->image * conv->places[DEEP] + plane) * conv->places[DOWN] + line) *
           conv->places[ACROSS];
}
