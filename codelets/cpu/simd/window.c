/* The window kernels: pool, unfold and fold. Their loops run along the channels. */
#include <string.h>

#include "base/memory.h"
#include "codelets/cpu/simd/kernels.h"

/* One spatial axis, and where the window now stands on it. */
typedef struct slider_axis {
    int64_t length, positions, size, stride, dilation, pad;
    int64_t image_pitch, tap_pitch; /* in elements */
    int64_t position;
    int64_t first_tap, tap_count; /* of the taps that lie inside the image */
} slider_axis;

/* A window that slides over every image of a batch. It has MAX_SPATIAL axes: the step's, with
 * axes of length 1 in front. */
typedef struct slider {
    slider_axis axes[MAX_SPATIAL];
    int64_t channels;
    int64_t image, image_count, image_elements;
    int64_t patch_elements; /* a patch is all the taps of one position */
} slider;

static void move_to(slider_axis *axis, int64_t position)
{
    int64_t start = position * axis->stride - axis->pad;
    int64_t end_tap = axis->size;
    if (start + (axis->size - 1) * axis->dilation >= axis->length)
        end_tap = divide_up(max_int(axis->length - start, 0), axis->dilation);
    axis->position = position;
    axis->first_tap = start < 0 ? divide_up(-start, axis->dilation) : 0;
    axis->tap_count = max_int(end_tap - axis->first_tap, 0);
}

static slider slider_start(const window *window, const weft_shape *image,
                           const weft_shape *positions)
{
    int64_t channels = image->dims[image->rank - 1];
    slider slider = {.channels = channels,
                     .image_count = image->dims[0],
                     .image_elements = channels,
                     .patch_elements = channels};
    for (int i = MAX_SPATIAL - 1, given = (int)window->rank - 1; i >= 0; i--, given--) {
        slider_axis *axis = &slider.axes[i];
        if (given >= 0)
            *axis = (slider_axis){image->dims[given + 1],  positions->dims[given + 1],
                                  window->size[given],     window->stride[given],
                                  window->dilation[given], window->pad[given]};
        else
            *axis = (slider_axis){1, 1, 1, 1, 1, 0};
        axis->image_pitch = slider.image_elements;
        axis->tap_pitch = slider.patch_elements;
        slider.image_elements *= axis->length;
        slider.patch_elements *= axis->size;
        move_to(axis, 0);
    }
    return slider;
}

static bool slider_next(slider *slider)
{
    for (int i = MAX_SPATIAL - 1; i >= 0; i--) {
        slider_axis *axis = &slider->axes[i];
        bool wraps = axis->position + 1 == axis->positions;
        move_to(axis, wraps ? 0 : axis->position + 1);
        if (!wraps)
            return true;
    }
    return ++slider->image < slider->image_count;
}

/* Starts a walk over the taps that lie inside the image. Offset `in_image` counts from the start
 * of the batch, and `in_patch` from that of the patch. Returns how many taps there are. */
static inline int64_t walk_taps(const slider *slider, walk *walk, int in_image, int in_patch)
{
    int64_t count = 1;
    walk_start(walk);
    walk->offsets[in_image] = slider->image * slider->image_elements;
    for (int i = 0; i < MAX_SPATIAL; i++) {
        const slider_axis *axis = &slider->axes[i];
        int64_t first =
            axis->position * axis->stride - axis->pad + axis->first_tap * axis->dilation;
        walk_axis taps = {.length = axis->tap_count};
        taps.strides[in_image] = axis->dilation * axis->image_pitch;
        taps.strides[in_patch] = axis->tap_pitch;
        walk_add(walk, taps);
        walk->offsets[in_image] += first * axis->image_pitch;
        walk->offsets[in_patch] += axis->first_tap * axis->tap_pitch;
        count *= axis->tap_count;
    }
    return count;
}

weft_error *simd_pool(const kernel_call *call)
{
    const typed_loops *loops = call->state;
    const step *step = call->step;
    const combine_loops *combine = loops->combine[step->combine];
    slider slider = slider_start(&step->window, &step->operands[1].shape, &step->operands[0].shape);
    _Alignas(MEMORY_ALIGNMENT) char totals[MAX_TOTALS * sizeof(double)];
    char *result = call->data[0];
    do {
        walk walk;
        bool has_taps = walk_taps(&slider, &walk, FROM, TO) > 0;
        walk_axis taps = walk_take(&walk);
        for (int64_t begin = 0; begin < slider.channels; begin += MAX_TOTALS) {
            walk_axis channels = {min_int(MAX_TOTALS, slider.channels - begin), {[FROM] = 1}};
            combine->start(totals, channels.length);
            for (bool more = has_taps; more; more = walk_next(&walk))
                combine->reduce(totals,
                                element_at(call->data[1], walk.offsets[FROM] + begin, loops->size),
                                &channels, &taps);
            combine->store(result, totals, channels.length);
            result += channels.length * loops->size;
        }
    } while (slider_next(&slider));
    return NULL;
}

/* The offset along one axis, in elements, of the `inside`-th of the taps that lie in the image. */
static int64_t tap_offset(const slider_axis *axis, int64_t inside)
{
    int64_t tap = axis->first_tap + inside;
    return (axis->position * axis->stride - axis->pad + tap * axis->dilation) * axis->image_pitch;
}

/* A patch of few channels is a few short runs, for which a walk would cost more than the copy. */
static void copy_patch(const slider *slider, char *patch, const char *image, int64_t size)
{
    const slider_axis *plane = slider->axes, *line = plane + 1, *pixel = plane + 2;
    int64_t run = pixel->dilation == 1 ? pixel->tap_count : 1;
    if (plane->tap_count * line->tap_count * pixel->tap_count * slider->channels <
        slider->patch_elements)
        memset(patch, 0, (size_t)(slider->patch_elements * size));
    for (int64_t i = 0; i < plane->tap_count; i++)
        for (int64_t j = 0; j < line->tap_count; j++)
            for (int64_t k = 0; k < pixel->tap_count; k += run) {
                int64_t to = (plane->first_tap + i) * plane->tap_pitch +
                             (line->first_tap + j) * line->tap_pitch +
                             (pixel->first_tap + k) * pixel->tap_pitch;
                int64_t from = tap_offset(plane, i) + tap_offset(line, j) + tap_offset(pixel, k);
                memcpy(patch + to * size, image + from * size,
                       (size_t)(run * slider->channels * size));
            }
}

weft_error *simd_unfold(const kernel_call *call)
{
    int64_t size = ((const typed_loops *)call->state)->size;
    const step *step = call->step;
    slider slider = slider_start(&step->window, &step->operands[1].shape, &step->operands[0].shape);
    char *patch = call->data[0];
    do {
        copy_patch(&slider, patch,
                   element_at(call->data[1], slider.image * slider.image_elements, size), size);
        patch += slider.patch_elements * size;
    } while (slider_next(&slider));
    return NULL;
}

weft_error *simd_fold(const kernel_call *call)
{
    const typed_loops *loops = call->state;
    const step *step = call->step;
    const operand *result = &step->operands[0];
    slider slider = slider_start(&step->window, &result->shape, &step->operands[1].shape);
    const char *patch = call->data[1];
    memset(call->data[0], 0, shape_bytes(&result->shape, result->dtype));
    do {
        walk walk;
        bool has_taps = walk_taps(&slider, &walk, TO, FROM) > 0;
        walk_add(&walk, (walk_axis){slider.channels, {1, 1}});
        walk_axis row = walk_take(&walk);
        for (bool more = has_taps; more; more = walk_next(&walk))
            loops->combine[SCALAR_ADD]->update(
                element_at(call->data[0], walk.offsets[TO], loops->size),
                element_at(patch, walk.offsets[FROM], loops->size), &row);
        patch += slider.patch_elements * loops->size;
    } while (slider_next(&slider));
    return NULL;
}
