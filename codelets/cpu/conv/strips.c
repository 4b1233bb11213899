/* Depthwise convolution and max pooling, a strip of neighbouring positions at a time. */
#include <math.h>

#include "base/memory.h"
#include "codelets/cpu/conv/conv.h"

/* A larger x has left the second-level cache. */
enum { CACHED_FLOATS = 100 << 10 };

typedef struct slider {
    convolution conv; /* with a group for each channel */
    const strip_shape *shape;
    /* A line of the window is this many of the routine's: 1, or one for each tap. */
    int64_t pieces;
    int64_t span;         /* the pixels of each */
    int64_t pixel_step;   /* from one of them to the next */
    const float *weights; /* [taps, channels], or NULL to pack them in each call */
    int64_t x_floats;
    size_t weights_room, padding_room;
} slider;

/* The routine for the window's lines that wastes least on a row's last strip. */
static const strip_shape *choose_shape(const convolution *conv, const strip_shape *shape)
{
    const window *window = &conv->window;
    int64_t count = conv->counts[ACROSS];
    const strip_shape *best = NULL;
    for (; shape->size > 1; shape++)
        if (shape->size == window->size[ACROSS] && shape->stride == window->stride[ACROSS] &&
            window->dilation[ACROSS] == 1 &&
            (!best || divide_up(count, shape->width) < divide_up(count, best->width)))
            best = shape;
    return best ? best : shape;
}

static slider slider_of(const step *step, const conv_routines *routines)
{
    slider slider = {convolution_of(step), .x_floats = shape_count(&step->operands[1].shape)};
    const strip_shape *shape = slider.shape = choose_shape(&slider.conv, routines->strips);
    slider.pieces = slider.conv.window.size[ACROSS] / shape->size;
    slider.span = (shape->width - 1) * shape->stride + shape->size;
    slider.pixel_step = slider.conv.window.stride[ACROSS] / shape->stride;
    slider.padding_room = memory_round_up(slider.conv.groups * sizeof(float));
    return slider;
}

weft_error *strips_prepare(const step *step, kernel_setup *setup, const conv_routines *routines)
{
    slider planned = slider_of(step, routines);
    const convolution *conv = &planned.conv;
    if (step->primitive == PRIMITIVE_CONV)
        TRY(weights_prepare(step, setup, digest_of_text("channels by tap"),
                            conv->taps * conv->groups * sizeof(float), convolution_pack_depthwise,
                            (void *)step, (const void **)&planned.weights));
    planned.weights_room = setup->scratch_bytes;
    int64_t lines = min_int(conv->window.size[DOWN], conv->places[DOWN]) * planned.pieces;
    setup->scratch_bytes += planned.padding_room + lines * planned.span * sizeof(float *);
    slider *kept = setup->state = memory_zeroed(1, sizeof *kept);
    if (!kept)
        return error_no_memory();
    *kept = planned;
    return NULL;
}

/* The lines of the window that lie inside x, for a row of positions. */
typedef struct band {
    const float *top;
    int64_t first_line, lines;
} band;

static band band_at(const convolution *conv, const float *x, const position *position)
{
    band band = {0};
    for (int64_t down = conv->window.size[DOWN] - 1; down >= 0; down--) {
        int64_t pixel = position_line(position, conv, 0, down);
        if (pixel >= 0)
            band = (struct band){x + pixel * conv->groups, down, band.lines + 1};
    }
    return band;
}

/* `left` is the place of the first pixel. */
static void list_pixels(const slider *slider, band band, int64_t left, const float *padding,
                        const float **pixels)
{
    const convolution *conv = &slider->conv;
    const int64_t channels = conv->groups, places = conv->places[ACROSS];
    const int64_t span = slider->span, step = slider->pixel_step, lines = band.lines;
    const int64_t pitch = slider->pieces * span;
    const int64_t line_pitch = conv->window.dilation[DOWN] * places * channels;
    for (int64_t piece = 0; piece < slider->pieces; piece++, left += conv->window.dilation[ACROSS])
        for (int64_t i = 0, place = left; i < span; i++, place += step, pixels++) {
            bool is_inside = place >= 0 && place < places;
            for (int64_t down = 0; down < lines; down++)
                pixels[down * pitch] =
                    is_inside ? band.top + down * line_pitch + place * channels : padding;
        }
}

/* How many strips can share a table, from one whose first pixel is at `left`. */
static int64_t alike_strips(const slider *slider, int64_t left)
{
    const convolution *conv = &slider->conv;
    int64_t right = left + (slider->span - 1) * slider->pixel_step +
                    (slider->pieces - 1) * conv->window.dilation[ACROSS];
    if (left < 0 || right >= conv->places[ACROSS])
        return 1;
    int64_t advance = slider->shape->width * conv->window.stride[ACROSS];
    return 1 + (conv->places[ACROSS] - 1 - right) / advance;
}

/* The first of the lines below the band, if x is large and has them. */
static const float *lines_ahead(const slider *slider, const float *x, band band)
{
    const convolution *conv = &slider->conv;
    int64_t line_floats = conv->places[ACROSS] * conv->groups;
    if (slider->x_floats < CACHED_FLOATS || !band.lines)
        return NULL;
    int64_t begin = band.top - x + band.lines * line_floats;
    return begin < slider->x_floats ? x + begin : NULL;
}

/* The scratch of a call. */
typedef struct workspace {
    const float *weights;
    float *padding;
    const float **pixels;
} workspace;

static void slide_row(const kernel_call *call, workspace workspace, band band, target result)
{
    const slider *slider = call->state;
    const convolution *conv = &slider->conv;
    const strip_shape *shape = slider->shape;
    bool is_pool = call->step->primitive == PRIMITIVE_POOL;
    int64_t stride = conv->window.stride[ACROSS];
    const float *ahead = lines_ahead(slider, call->data[1], band);
    strip strip = {workspace.pixels, band.lines * slider->pieces,
                   .advance = shape->width * stride * conv->groups};
    if (!is_pool)
        strip.weights =
            workspace.weights + band.first_line * conv->window.size[ACROSS] * conv->groups;
    for (int64_t first = 0; first < result.rows; first += strip.result.rows) {
        int64_t left = first * stride - conv->window.pad[ACROSS];
        list_pixels(slider, band, left, workspace.padding, workspace.pixels);
        strip.result = target_block(result, first, alike_strips(slider, left) * shape->width, 0,
                                    result.columns);
        strip.ahead = ahead ? ahead + first * shape->stride * shape->stride * conv->groups : NULL;
        (is_pool ? shape->maximum : shape->convolve)(&strip);
    }
}

weft_error *strips_run(const kernel_call *call)
{
    const slider *slider = call->state;
    const convolution *conv = &slider->conv;
    char *scratch = call->scratch;
    workspace workspace = {slider->weights ? slider->weights : call->scratch,
                           (float *)(scratch + slider->weights_room),
                           (const float **)(scratch + slider->weights_room + slider->padding_room)};
    if (slider->weights_room)
        TRY(convolution_pack_depthwise(call->data[2], scratch, (void *)call->step));
    for (int64_t channel = 0; channel < conv->groups; channel++)
        workspace.padding[channel] = call->step->primitive == PRIMITIVE_POOL ? -INFINITY : 0;

    target whole = call_target(call);
    int64_t across = conv->counts[ACROSS];
    position position = {0};
    for (int64_t row = 0; row < whole.rows; row += across) {
        slide_row(call, workspace, band_at(conv, call->data[1], &position),
                  target_block(whole, row, across, 0, whole.columns));
        position.at[ACROSS] = across - 1;
        position_advance(&position, conv);
    }
    return NULL;
}
