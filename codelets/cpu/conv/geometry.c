#include "codelets/cpu/conv/geometry.h"

_Static_assert(MAX_SPATIAL == 3, "the axes are DEEP, DOWN and ACROSS");

convolution convolution_of(const step *step)
{
    const weft_shape *result = &step->operands[0].shape;
    int rank = (int)step->window.rank;
    bool is_pool = step->primitive == PRIMITIVE_POOL;
    int64_t groups = is_pool ? result->dims[rank + 1] : step->groups;
    convolution conv = {.window = {MAX_SPATIAL, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}},
                        .places = {1, 1, 1},
                        .counts = {1, 1, 1},
                        .item = (int64_t)weft_dtype_size(step_dtype(step)),
                        .groups = groups,
                        .inputs = step->operands[1].shape.dims[rank + 1] / groups,
                        .outputs = result->dims[rank + 1] / groups,
                        .positions = shape_span(result, 0, rank + 1),
                        .taps = 1};
    for (int from = 0; from < rank; from++) {
        int axis = MAX_SPATIAL - rank + from;
        conv.window.size[axis] = step->window.size[from];
        conv.window.stride[axis] = step->window.stride[from];
        conv.window.dilation[axis] = step->window.dilation[from];
        conv.window.pad[axis] = step->window.pad[from];
        conv.places[axis] = step->operands[1].shape.dims[from + 1];
        conv.counts[axis] = result->dims[from + 1];
        conv.tap_strides[axis] = is_pool ? 0 : step->operands[2].strides[from + 1];
        conv.taps *= step->window.size[from];
    }
    conv.depth = conv.taps * conv.inputs;
    return conv;
}

bool convolution_is_depthwise(const step *step)
{
    const weft_shape *weights = &step->operands[2].shape;
    return step->groups > 1 && weights->dims[0] == step->groups &&
           weights->dims[weights->rank - 1] == 1;
}

bool convolution_mixes_channels(const step *step)
{
    return !convolution_is_depthwise(step);
}

bool convolution_is_pointwise(const convolution *conv)
{
    for (int axis = 0; axis < MAX_SPATIAL; axis++)
        if (conv->window.stride[axis] != 1 || conv->window.pad[axis] != 0 ||
            conv->counts[axis] != conv->places[axis])
            return false;
    return conv->taps == 1;
}

matrix convolution_tap(const convolution *conv, const operand *weights, const void *data,
                       int64_t tap)
{
    matrix result = {.data = data,
                     .item = conv->item,
                     .rows = conv->inputs,
                     .columns = conv->groups * conv->outputs,
                     .row_stride = weights->strides[weights->shape.rank - 1],
                     .column_stride = weights->strides[0]};
    for (int axis = MAX_SPATIAL - 1; axis >= 0; axis--) {
        result.data += tap % conv->window.size[axis] * conv->tap_strides[axis] * conv->item;
        tap /= conv->window.size[axis];
    }
    return result;
}

void convolution_pack_depthwise(const step *step, const void *plain, void *packed)
{
    convolution conv = convolution_of(step);
    for (int64_t tap = 0; tap < conv.taps; tap++)
        matrix_copy((char *)packed + tap * conv.groups * conv.item, conv.groups,
                    convolution_tap(&conv, &step->operands[2], plain, tap));
}

static weft_error *pack_whole(const void *plain, void *packed, const void *step, int64_t part)
{
    (void)part;
    convolution_pack_depthwise(step, plain, packed);
    return NULL;
}

weft_error *convolution_prepare_depthwise(const step *step, kernel_setup *setup,
                                          const void **packed)
{
    return weights_prepare(step, setup, digest_of_text("channels by tap"),
                           shape_bytes(&step->operands[2].shape, step_dtype(step)),
                           (packer){pack_whole, step, 1}, packed);
}
