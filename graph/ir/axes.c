#include "graph/ir/axes.h"

#include "graph/ir/emit_custom.h"

/* The axis of y's input that is parallel to `axis` of y, or NO_AXIS. */
typedef int axis_rule(const node *y, int input, int axis);

static int same_axis(const node *y, int input, int axis)
{
    (void)y, (void)input;
    return axis;
}

static int transposed_axis(const node *y, int input, int axis)
{
    (void)input;
    return (int)y->parameters->order[axis];
}

static int unless_resized(const node *y, int input, int axis)
{
    return y->inputs[input]->shape.dims[axis] == y->shape.dims[axis] ? axis : NO_AXIS;
}

static int unless_worked_along(const node *y, int input, int axis)
{
    (void)input;
    return axis == y->parameters->axis ? NO_AXIS : axis;
}

static int gather_axis(const node *y, int input, int axis)
{
    return input == 1 ? axis : unless_worked_along(y, input, axis);
}

static int fft_axis(const node *y, int input, int axis)
{
    return axis == y->shape.rank - 1 ? NO_AXIS : unless_worked_along(y, input, axis);
}

static int batch_axis(const node *y, int input, int axis)
{
    (void)input;
    return axis < y->shape.rank - 2 ? axis : NO_AXIS;
}

/* The result has the rows of the left factor and the columns of the right one. */
static int matmul_axis(const node *y, int input, int axis)
{
    return axis == y->shape.rank - 2 + input ? axis : batch_axis(y, input, axis);
}

/* Each column of the right-hand side, the last input, is solved for alone. */
static int solve_axis(const node *y, int input, int axis)
{
    bool is_column = input == y->input_count - 1 && axis == y->shape.rank - 1;
    return is_column ? axis : batch_axis(y, input, axis);
}

/* The parallel axes of an image are axis 0, and any spatial axis along which the window has one
 * tap, a stride of 1 and no pad. */
static int image_axis(const node *y, int axis)
{
    const window *window = &y->parameters->window;
    int spatial = axis - 1;
    bool is_parallel = !axis || (spatial < window->rank && window->size[spatial] == 1 &&
                                 window->stride[spatial] == 1 && !window->pad[spatial]);
    return is_parallel ? unless_resized(y, 0, axis) : NO_AXIS;
}

static int conv_axis(const node *y, int input, int axis)
{
    if (input == 0)
        return image_axis(y, axis);
    return axis == y->shape.rank - 1 && y->parameters->groups == 1 ? 0 : NO_AXIS;
}

static int pool_axis(const node *y, int input, int axis)
{
    return axis == y->shape.rank - 1 ? y->inputs[input]->shape.rank - 1 : image_axis(y, axis);
}

static int custom_axis(const node *y, int input, int axis)
{
    return axis < custom_tiling(y).follows[input] ? axis : NO_AXIS;
}

/* A kind without a rule has no parallel axis. Attention needs none: only planning makes it. */
static axis_rule *const rules[NODE_KIND_COUNT] = {
    [NODE_CONCAT] = same_axis,
    [NODE_EMBED] = same_axis,
    [NODE_SLICE] = same_axis,
    [NODE_TRANSPOSE] = transposed_axis,
    [NODE_BROADCAST] = unless_resized,
    [NODE_REDUCE] = unless_resized,
    [NODE_ARGREDUCE] = unless_worked_along,
    [NODE_PREFIX] = unless_worked_along,
    [NODE_SORT] = unless_worked_along,
    [NODE_SOFTMAX] = unless_worked_along,
    [NODE_NORMALIZE] = unless_worked_along,
    [NODE_SCATTER] = unless_worked_along,
    [NODE_GATHER] = gather_axis,
    [NODE_FFT] = fft_axis,
    [NODE_MATMUL] = matmul_axis,
    [NODE_CONV] = conv_axis,
    [NODE_POOL] = pool_axis,
    [NODE_UNFOLD] = pool_axis,
    [NODE_FOLD] = pool_axis,
    [NODE_CHOLESKY] = batch_axis,
    [NODE_LU] = batch_axis,
    [NODE_REFLECT] = batch_axis,
    [NODE_SVD] = batch_axis,
    [NODE_EIGH] = batch_axis,
    [NODE_BAND] = batch_axis,
    [NODE_DIAGONAL] = batch_axis,
    [NODE_DETERMINANT] = batch_axis,
    [NODE_QR] = batch_axis,
    [NODE_SUBSTITUTE] = solve_axis,
    [NODE_SOLVE] = solve_axis,
    [NODE_CUSTOM] = custom_axis,
};

static bool keeps_order(const node *y)
{
    return y->kind == NODE_MAP || y->kind == NODE_COPY || y->kind == NODE_RESHAPE ||
           y->kind == NODE_VARIABLE;
}

static int64_t axis_stride(const weft_shape *shape, int axis)
{
    return shape_span(shape, axis + 1, shape->rank);
}

int layout_axis(row_layout layout, const weft_shape *shape, int64_t *inner)
{
    for (int axis = 0; axis < shape->rank && layout.stride && shape_count(shape); axis++) {
        int64_t stride = axis_stride(shape, axis);
        *inner = layout.stride / stride;
        if (layout.stride % stride == 0 && shape->dims[axis] % (*inner * layout.count) == 0)
            return axis;
    }
    return NO_AXIS;
}

/* Returns the rows' stride along an axis of the input of a slice or an embed, or 0 if the node
 * mixes rows. It keeps them apart if it takes whole sets of rows, as from two batches end to end,
 * or if it takes the same places from each row. */
static int64_t inner_through_slice(const node *y, int axis, int64_t count, int64_t inner)
{
    int64_t start = y->parameters->start[axis], step = y->parameters->step[axis];
    int64_t length = y->inputs[0]->shape.dims[axis];
    if (step == 1)
        return start % (count * inner) == 0 ? inner : 0;
    if (step < 0 || start >= step)
        return 0;
    if (y->kind == NODE_SLICE)
        return length == y->shape.dims[axis] * step ? inner * step : 0;
    return length * step == y->shape.dims[axis] && inner % step == 0 ? inner / step : 0;
}

static bool joins_whole_sets(const node *y, int axis, int64_t set)
{
    for (int i = 0; i < y->input_count; i++)
        if (y->inputs[i]->shape.dims[axis] % set)
            return false;
    return true;
}

row_layout layout_of_input(const node *y, int input, row_layout layout)
{
    if (keeps_order(y))
        return layout;
    const weft_shape *shape = &y->inputs[input]->shape;
    row_layout whole = {layout.count};
    int64_t inner = 0;
    int axis = layout_axis(layout, &y->shape, &inner);
    int own = axis == NO_AXIS || !rules[y->kind] ? NO_AXIS : rules[y->kind](y, input, axis);
    if (own == NO_AXIS ||
        (y->kind == NODE_CONCAT && !joins_whole_sets(y, axis, layout.count * inner)))
        return whole;
    if (y->kind == NODE_SLICE || y->kind == NODE_EMBED)
        inner = inner_through_slice(y, axis, layout.count, inner);
    if (!inner || shape->dims[own] % (layout.count * inner))
        return whole;
    return (row_layout){layout.count, inner * axis_stride(shape, own)};
}

row_layout layout_of_result(const node *y, int input, row_layout layout)
{
    if (keeps_order(y))
        return layout;
    int64_t inner = 0;
    int own = layout_axis(layout, &y->inputs[input]->shape, &inner);
    if (own != NO_AXIS && y->kind == NODE_SLICE && y->parameters->step[own] > 1)
        inner /= y->parameters->step[own];
    if (own != NO_AXIS && y->kind == NODE_EMBED && y->parameters->step[own] > 1)
        inner *= y->parameters->step[own];
    for (int axis = 0; axis < y->shape.rank && own != NO_AXIS; axis++) {
        if (inner > y->shape.dims[axis] / layout.count)
            continue;
        row_layout result = {layout.count, inner * axis_stride(&y->shape, axis)};
        if (layout_of_input(y, input, result).stride == layout.stride)
            return result;
    }
    return (row_layout){layout.count};
}
