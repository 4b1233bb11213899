#include "codelets/cpu/conv/geometry.h"

#include <string.h>

_Static_assert(MAX_SPATIAL == 3, "patches are gathered plane by plane and line by line");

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

weft_error *convolution_pack_depthwise(const void *plain, void *packed, void *context)
{
    const step *step = context;
    convolution conv = convolution_of(step);
    for (int64_t tap = 0; tap < conv.taps; tap++)
        matrix_copy((char *)packed + tap * conv.groups * conv.item, conv.groups,
                    convolution_tap(&conv, &step->operands[2], plain, tap));
    return NULL;
}

weft_error *convolution_prepare_depthwise(const step *step, kernel_setup *setup,
                                          const void **packed)
{
    return weights_prepare(step, setup, digest_of_text("channels by tap"),
                           shape_bytes(&step->operands[2].shape, step_dtype(step)),
                           convolution_pack_depthwise, (void *)step, packed);
}

static position position_at(const convolution *conv, int64_t index)
{
    position result;
    for (int axis = MAX_SPATIAL - 1; axis >= 0; axis--) {
        result.at[axis] = index % conv->counts[axis];
        index /= conv->counts[axis];
    }
    result.image = index;
    return result;
}

/* A part of a patch that is contiguous in x, except for padding at its ends. */
typedef struct patch_stretch {
    int64_t tap[MAX_SPATIAL]; /* the first one */
    int64_t taps;             /* along the last axis */
    int64_t begin, end;       /* the wanted elements among those of these taps */
} patch_stretch;

static inline void gather_stretch(const convolution *conv, const char *x, const position *position,
                                  const patch_stretch *stretch, char *to)
{
    int64_t line = position_line(position, conv, stretch->tap[DEEP], stretch->tap[DOWN]);
    int64_t place = position_place(position, conv, ACROSS, stretch->tap[ACROSS]);
    int64_t begin = max_int(stretch->begin, min_int(-place, stretch->taps) * conv->inputs);
    int64_t end = min_int(stretch->end, max_int(conv->places[ACROSS] - place, 0) * conv->inputs);
    if (line < 0)
        end = begin;
    if (begin > stretch->begin || end < stretch->end)
        memset(to, 0, (stretch->end - stretch->begin) * conv->item);
    if (begin >= end)
        return;
    memcpy(to + (begin - stretch->begin) * conv->item,
           x + ((line + place) * conv->groups * conv->inputs + begin) * conv->item,
           (end - begin) * conv->item);
}

static void gather_patches(const convolution *conv, const char *x, patch_block block, char *room)
{
    const int64_t *size = conv->window.size;
    int64_t taps = conv->groups == 1 && conv->window.dilation[ACROSS] == 1 ? size[ACROSS] : 1;
    int64_t length = taps * conv->inputs;
    position first = position_at(conv, block.row);
    for (int64_t done = 0; done < block.columns;) {
        int64_t tap = (block.column + done) / length * taps;
        patch_stretch stretch = {.tap = {tap / size[ACROSS] / size[DOWN],
                                         tap / size[ACROSS] % size[DOWN], tap % size[ACROSS]},
                                 .taps = taps,
                                 .begin = (block.column + done) % length};
        stretch.end = min_int(length, stretch.begin + block.columns - done);
        position position = first;
        for (int64_t row = 0; row < block.rows; row++) {
            gather_stretch(conv, x, &position, &stretch,
                           room + (row * block.columns + done) * conv->item);
            position_advance(&position, conv);
        }
        done += stretch.end - stretch.begin;
    }
}

matrix convolution_patches(const convolution *conv, const void *x, patch_block block, void *room)
{
    const char *group = (const char *)x + block.group * conv->inputs * conv->item;
    if (convolution_is_pointwise(conv)) {
        matrix all = {group, conv->item, conv->positions, conv->inputs, conv->groups * conv->inputs,
                      1};
        return matrix_block(all, block.row, block.rows, block.column, block.columns);
    }
    block.rows = min_int(block.rows, conv->positions - block.row);
    block.columns = min_int(block.columns, conv->depth - block.column);
    gather_patches(conv, group, block, room);
    return dense_matrix(room, conv->item, block.rows, block.columns);
}
