#include "codelets/gpu/geometry.h"

#include <stdlib.h>

_Static_assert((int)VIEW_AXES == MAX_RANK && (int)WINDOW_AXES == MAX_SPATIAL &&
                   (int)GROUP_SIZE == DEVICE_GROUP_SIZE,
               "parameters.h repeats these");

enum {
    WARP_BITS = 5,         /* so many neighbouring items should read neighbouring memory */
    BUSY_ITEMS = 1 << 17,  /* about what a large GPU runs at once */
    TERMS_PER_LANE = 8,    /* with fewer, combining the lanes costs more than it saves */
    LEAST_PART_TERMS = 32, /* with fewer for each lane, a second pass costs more than it saves */
};

bool operand_fits(const operand *operand)
{
    int64_t reach = 0;
    for (int axis = 0; axis < operand->shape.rank; axis++)
        reach += (operand->shape.dims[axis] - 1) * llabs(operand->strides[axis]);
    return reach < INDEX_LIMIT && shape_count(&operand->shape) < INDEX_LIMIT;
}

/* The exponent of the least power of two that is not below the value. */
static int bits_for(int64_t value)
{
    return value > 1 ? 64 - __builtin_clzll((uint64_t)value - 1) : 0;
}

/* Granlund and Montgomery's method. `peel`, in kernels/common.cl, is exact below 2^31. */
divisor divisor_of(int64_t value)
{
    int shift = bits_for(value);
    int64_t multiplier = (((INT64_C(1) << shift) - value) << 32) / value + 1;
    return (divisor){(uint32_t)value, (uint32_t)multiplier, (uint32_t)shift};
}

device_view view_of(const operand *operand, int begin, int end)
{
    device_view made = {0};
    int64_t outer_length = 1;
    for (int axis = end - 1; axis >= begin; axis--) {
        int64_t length = operand->shape.dims[axis];
        if (length == 1)
            continue;
        if (outer_length > 1 && operand->strides[axis] != outer_length * made.outer_stride) {
            made.dims[made.inner_count] = divisor_of(outer_length);
            made.strides[made.inner_count++] = made.outer_stride;
            outer_length = 1;
        }
        if (outer_length == 1)
            made.outer_stride = (int32_t)operand->strides[axis];
        outer_length *= length;
    }
    return made;
}

device_view view_whole(const operand *operand)
{
    return view_of(operand, 0, operand->shape.rank);
}

device_view view_linear(int64_t stride)
{
    return (device_view){.outer_stride = (int32_t)stride};
}

int32_t view_closeness(const device_view *view)
{
    int32_t stride = view->inner_count ? view->strides[0] : view->outer_stride;
    return stride ? abs(stride) : INT32_MAX;
}

teams teams_whole(int64_t count, int64_t length, bool terms_adjoin)
{
    int worthwhile = bits_for(divide_up(length, TERMS_PER_LANE));
    int64_t lane_bits = 0;
    if (terms_adjoin) {
        lane_bits = max_int(min_int(worthwhile, GROUP_BITS), min_int(bits_for(length), WARP_BITS));
    } else {
        int64_t room = GROUP_BITS - min_int(bits_for(count), WARP_BITS);
        lane_bits = min_int(min_int(worthwhile, room), bits_for(divide_up(BUSY_ITEMS, count)));
    }
    return (teams){(uint32_t)count, (uint32_t)length, (uint32_t)lane_bits,
                   terms_adjoin,    (uint32_t)length, divisor_of(1)};
}

teams teams_split(int64_t count, int64_t length, bool terms_adjoin)
{
    teams made = teams_whole(count, length, terms_adjoin);
    int64_t lanes = INT64_C(1) << made.lane_bits;
    int64_t parts = min_int(BUSY_ITEMS / (count * lanes), length / (lanes * LEAST_PART_TERMS));
    if (parts > 1) {
        made.part_length = (uint32_t)(divide_up(length, parts * lanes) * lanes);
        made.parts = divisor_of(divide_up(length, made.part_length));
    }
    return made;
}

int64_t teams_group_count(const teams *teams)
{
    return divide_up(teams->count, GROUP_SIZE >> teams->lane_bits) * teams->parts.value;
}

sliding sliding_of(const window *window, const operand *image, const operand *positions)
{
    const divisor one = divisor_of(1);
    sliding made = {.channels = divisor_of(last_dim(image))};
    int64_t taps = 1;
    for (int i = 0; i < WINDOW_AXES; i++) {
        int64_t axis = window->rank - 1 - i;
        made.axes[i] = (window_axis){one, one, one, one};
        if (axis < 0)
            continue;
        /* A stride or a dilation beyond the limit is never taken even once. */
        made.axes[i] = (window_axis){divisor_of(image->shape.dims[axis + 1]),
                                     divisor_of(positions->shape.dims[axis + 1]),
                                     divisor_of(window->size[axis]),
                                     divisor_of(min_int(window->stride[axis], INDEX_LIMIT)),
                                     (int32_t)min_int(window->dilation[axis], INDEX_LIMIT),
                                     (int32_t)window->pad[axis]};
        taps *= window->size[axis];
    }
    made.taps = divisor_of(taps);
    return made;
}
