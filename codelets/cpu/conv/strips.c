#include "codelets/cpu/conv/strips.h"

#include <math.h>

#include "base/memory.h"
#include "codelets/cpu/conv/geometry.h"
#include "codelets/cpu/conv/routines.h"

/* An x with more elements than this has left the second-level cache, and is worth prefetching. */
enum { CACHED_FLOATS = 100 << 10 };

/* The state of a step. */
typedef struct strip_plan {
    convolution conv; /* with a group for each channel */
    const strip_shape *shape;
    /* The routine's lines that make up one line of the window: 1, or one for each tap. */
    int64_t segments;
    int64_t span;         /* the pixels that a strip reads for one segment */
    int64_t pixel_step;   /* from one of those pixels to the next */
    const float *weights; /* [taps, channels], or NULL to pack them in each call */
    int64_t x_floats;
    size_t weights_room, padding_room;
} strip_plan;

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

static strip_plan plan_strips(const step *step, const conv_routines *routines)
{
    strip_plan plan = {convolution_of(step), .x_floats = shape_count(&step->operands[1].shape)};
    const strip_shape *shape = plan.shape = choose_shape(&plan.conv, routines->strips);
    plan.segments = plan.conv.window.size[ACROSS] / shape->size;
    plan.span = (shape->width - 1) * shape->stride + shape->size;
    plan.pixel_step = plan.conv.window.stride[ACROSS] / shape->stride;
    plan.padding_room = memory_round_up(plan.conv.groups * sizeof(float));
    return plan;
}

weft_error *strips_prepare(const step *step, kernel_setup *setup, vector_level level)
{
    strip_plan planned = plan_strips(step, conv_routines_for(level));
    const convolution *conv = &planned.conv;
    if (step->primitive == PRIMITIVE_CONV)
        TRY(convolution_prepare_depthwise(step, setup, (const void **)&planned.weights));
    planned.weights_room = setup->scratch_bytes;
    int64_t lines = min_int(conv->window.size[DOWN], conv->places[DOWN]) * planned.segments;
    setup->scratch_bytes += planned.padding_room + lines * planned.span * sizeof(float *);
    return kernel_keep_state(setup, &planned, sizeof planned);
}

/* The lines of the window that lie inside x, for a row of positions. */
typedef struct line_band {
    const float *top;
    int64_t first_line, lines;
} line_band;

static line_band band_at(const convolution *conv, const float *x, const position *position)
{
    line_band band = {0};
    for (int64_t down = conv->window.size[DOWN] - 1; down >= 0; down--) {
        int64_t pixel = position_line(position, conv, 0, down);
        if (pixel >= 0)
            band = (struct line_band){x + pixel * conv->groups, down, band.lines + 1};
    }
    return band;
}

/* Fills a strip's table of pixels. `left` is the place of the first one. */
static void list_pixels(const strip_plan *plan, line_band band, int64_t left, const float *padding,
                        const float **pixels)
{
    const convolution *conv = &plan->conv;
    const int64_t channels = conv->groups, places = conv->places[ACROSS];
    const int64_t span = plan->span, step = plan->pixel_step, lines = band.lines;
    const int64_t pitch = plan->segments * span;
    const int64_t line_pitch = conv->window.dilation[DOWN] * places * channels;
    for (int64_t segment = 0; segment < plan->segments;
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
static int64_t alike_strips(const strip_plan *plan, int64_t left)
{
    const convolution *conv = &plan->conv;
    int64_t right = left + (plan->span - 1) * plan->pixel_step +
                    (plan->segments - 1) * conv->window.dilation[ACROSS];
    if (left < 0 || right >= conv->places[ACROSS])
        return 1;
    int64_t advance = plan->shape->width * conv->window.stride[ACROSS];
    return 1 + (conv->places[ACROSS] - 1 - right) / advance;
}

/* The first of the lines below the band, if x is large and has them. */
static const float *lines_ahead(const strip_plan *plan, const float *x, line_band band)
{
    const convolution *conv = &plan->conv;
    int64_t line_floats = conv->places[ACROSS] * conv->groups;
    if (plan->x_floats < CACHED_FLOATS || !band.lines)
        return NULL;
    int64_t begin = band.top - x + band.lines * line_floats;
    return begin < plan->x_floats ? x + begin : NULL;
}

/* The scratch of a call. */
typedef struct strip_scratch {
    const float *weights;
    float *padding;
    const float **pixels;
} strip_scratch;

static void slide_row(const kernel_call *call, strip_scratch room, line_band band, target result)
{
    const strip_plan *plan = call->state;
    const convolution *conv = &plan->conv;
    const strip_shape *shape = plan->shape;
    bool is_pool = call->step->primitive == PRIMITIVE_POOL;
    int64_t stride = conv->window.stride[ACROSS];
    const float *ahead = lines_ahead(plan, call->data[1], band);
    strip strip = {room.pixels, band.lines * plan->segments,
                   .advance = shape->width * stride * conv->groups};
    if (!is_pool)
        strip.weights = room.weights + band.first_line * conv->window.size[ACROSS] * conv->groups;
    for (int64_t first = 0; first < result.rows; first += strip.result.rows) {
        int64_t left = first * stride - conv->window.pad[ACROSS];
        list_pixels(plan, band, left, room.padding, room.pixels);
        strip.result =
            target_block(result, first, alike_strips(plan, left) * shape->width, 0, result.columns);
        strip.ahead = ahead ? ahead + first * shape->stride * shape->stride * conv->groups : NULL;
        (is_pool ? shape->maximum : shape->convolve)(&strip);
    }
}

weft_error *strips_run(const kernel_call *call)
{
    const strip_plan *plan = call->state;
    const convolution *conv = &plan->conv;
    char *scratch = call->scratch;
    strip_scratch room = {plan->weights ? plan->weights : call->scratch,
                          (float *)(scratch + plan->weights_room),
                          (const float **)(scratch + plan->weights_room + plan->padding_room)};
    if (plan->weights_room)
        convolution_pack_depthwise(call->step, call->data[2], scratch);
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
