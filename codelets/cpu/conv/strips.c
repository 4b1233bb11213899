#include "codelets/cpu/conv/strips.h"

#include <math.h>

#include "base/memory.h"
#include "codelets/cpu/conv/geometry.h"
#include "codelets/cpu/conv/routines.h"

/* An x with more elements than this has left the second-level cache, and is worth prefetching. */
enum { CACHED_FLOATS = 100 << 10 };

/* The state of a step. */
typedef struct slider {
    convolution conv; /* with a group for each channel */
    const strip_shape *shape;
    /* The routine's lines that make up one line of the window: 1, or one for each tap. */
    int64_t segments;
    int64_t span;         /* the pixels that a strip reads for one segment */
    int64_t pixel_step;   /* from one of those pixels to the next */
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
    slider.segments = slider.conv.window.size[ACROSS] / shape->size;
    slider.span = (shape->width - 1) * shape->stride + shape->size;
    slider.pixel_step = slider.conv.window.stride[ACROSS] / shape->stride;
    slider.padding_room = memory_round_up(slider.conv.groups * sizeof(float));
    return slider;
}

weft_error *strips_prepare(const step *step, kernel_setup *setup, vector_level level)
{
    slider planned = slider_of(step, conv_routines_for(level));
    const convolution *conv = &planned.conv;
    if (step->primitive == PRIMITIVE_CONV)
        TRY(convolution_prepare_depthwise(step, setup, (const void **)&planned.weights));
    planned.weights_room = setup->scratch_bytes;
    int64_t lines = min_int(conv->window.size[DOWN], conv->places[DOWN]) * planned.segments;
    setup->scratch_bytes += planned.padding_room + lines * planned.span * sizeof(float *);
    return kernel_keep_state(setup, &planned, sizeof planned);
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

/* Fills a strip's table of pixels. `left` is the place of the first one. */
static void list_pixels(const slider *slider, band band, int64_t left, const float *padding,
                        const float **pixels)
{
    const convolution *conv = &slider->conv;
    const int64_t channels = conv->groups, places = conv->places[ACROSS];
    const int64_t span = slider->span, step = slider->pixel_step, lines = band.lines;
    const int64_t pitch = slider->segments * span;
    const int64_t line_pitch = conv->window.dilation[DOWN] * places * channels;
    for (int64_t segment = 0; segment < slider->segments;
         segment++, left += conv->window.dilation[ACROSS])
        for (int64_t i = 0, place = left; i < span; i++, place += step, pixels++) {
            bool is_inside = place >= 0 && place < places;
            for (int64_t down = 0; down < lines; down++)
                pixels[down * pitch] =
                    is_inside ? band.top + down * line_pitch + place * channels : padding;
        }
}

/* How many strips can share one table of pixels, starting with the strip whose first pixel is at
 * `left`. A strip that reads padding needs its own. */
static int64_t alike_strips(const slider *slider, int64_t left)
{
    const convolution *conv = &slider->conv;
    int64_t right = left + (slider->span - 1) * slider->pixel_step +
                    (slider->segments - 1) * conv->window.dilation[ACROSS];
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
typedef struct strip_scratch {
    const float *weights;
    float *padding;
    const float **pixels;
} strip_scratch;

static void slide_row(const kernel_call *call, strip_scratch room, band band, target result)
{
    const slider *slider = call->state;
    const convolution *conv = &slider->conv;
    const strip_shape *shape = slider->shape;
    bool is_pool = call->step->primitive == PRIMITIVE_POOL;
    int64_t stride = conv->window.stride[ACROSS];
    const float *ahead = lines_ahead(slider, call->data[1], band);
    strip strip = {room.pixels, band.lines * slider->segments,
                   .advance = shape->width * stride * conv->groups};
    if (!is_pool)
        strip.weights = room.weights + band.first_line * conv->window.size[ACROSS] * conv->groups;
    for (int64_t first = 0; first < result.rows; first += strip.result.rows) {
        int64_t left = first * stride - conv->window.pad[ACROSS];
        list_pixels(slider, band, left, room.padding, room.pixels);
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
    strip_scratch room = {slider->weights ? slider->weights : call->scratch,
                          (float *)(scratch + slider->weights_room),
                          (const float **)(scratch + slider->weights_room + slider->padding_room)};
    if (slider->weights_room)
        TRY(convolution_pack_depthwise(call->data[2], scratch, (void *)call->step));
    for (int64_t channel = 0; channel < conv->groups; channel++)
        room.padding[channel] = call->step->primitive == PRIMITIVE_POOL ? -INFINITY : 0;

    target whole = call_target(call);
    int64_t across = conv->counts[ACROSS];
    position position = {0};
    for (int64_t row = 0; row < whole.rows; row += across) {
        slide_row(call, room, band_at(conv, call->data[1], &position),
                  target_block(whole, row, across, 0, whole.columns));
        position.at[ACROSS] = across - 1;
        position_advance(&position, conv);
    }
    return NULL;
}
