/* Convolution and pooling. ONNX has channels second and the primitives have them last; moving
 * them makes a view, so a run of these ops never copies. */
#include "graph/ops/sampling.h"
#include "graph/ops/support.h"

/* Far beyond any real window, and small enough that the product of two cannot overflow. */
#define MAX_WINDOW_VALUE INT32_MAX

typedef enum auto_pad { PAD_EXPLICIT, PAD_SAME_UPPER, PAD_SAME_LOWER, PAD_VALID } auto_pad;

typedef struct geometry {
    window window;
    auto_pad auto_pad;
    int64_t pad_after[MAX_SPATIAL];
    int64_t extent[MAX_SPATIAL]; /* of what the window slides over */
    int64_t positions[MAX_SPATIAL];
} geometry;

static int64_t window_span(const window *window, int axis)
{
    return (window->size[axis] - 1) * window->dilation[axis] + 1;
}

/* Reads a list of `count` values. If it is absent, each is `lowest`. */
static void read_values(lowering *op, const char *name, int count, int64_t lowest, int64_t *values)
{
    int_list list = op_ints(op, name);
    if (list.count > 0)
        expect_length(op, name, list.count, (size_t)count);
    for (int index = 0; index < count; index++) {
        values[index] = list.count > 0 ? list.items[index] : lowest;
        expect_range(op, name, values[index], lowest, MAX_WINDOW_VALUE);
    }
}

/* Reads all of a window but its size. */
static geometry read_steps(lowering *op, int rank)
{
    static const char *const modes[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};
    if (rank > MAX_SPATIAL)
        LOWER_UNSUPPORTED(op, "too many spatial axes: expected 1 to %d, got %d", MAX_SPATIAL, rank);
    geometry result = {{rank}, op_choice(op, "auto_pad", modes)};
    read_values(op, "strides", rank, 1, result.window.stride);
    read_values(op, "dilations", rank, 1, result.window.dilation);
    int64_t pads[2 * MAX_SPATIAL] = {0};
    if (result.auto_pad == PAD_EXPLICIT)
        read_values(op, "pads", 2 * rank, 0, pads);
    for (int axis = 0; axis < rank; axis++) {
        result.window.pad[axis] = pads[axis];
        result.pad_after[axis] = pads[rank + axis];
    }
    return result;
}

/* Reads the attributes. A convolution's weights give the window's size; a pool passes NULL. */
static geometry read_geometry(lowering *op, const node *weights)
{
    int rank = op->inputs[0]->shape.rank - 2;
    geometry result = read_steps(op, rank);
    window *window = &result.window;
    size_t stated = op_ints(op, "kernel_shape").count;
    if (!weights)
        expect_length(op, "kernel_shape", stated, (size_t)rank);
    read_values(op, "kernel_shape", rank, 1, window->size);
    for (int axis = 0; axis < rank && weights; axis++) {
        int64_t size = weights->shape.dims[axis + 2];
        if (stated && window->size[axis] != size)
            LOWER_FAIL(op, "kernel_shape does not fit W %s: expected %" PRId64 ", got %" PRId64,
                       shape_text(&weights->shape).text, size, window->size[axis]);
        expect_range(op, "the kernel's length", size, 1, MAX_WINDOW_VALUE);
        window->size[axis] = size;
    }
    return result;
}

static bool pads_to_same(const geometry *geometry)
{
    return geometry->auto_pad == PAD_SAME_UPPER || geometry->auto_pad == PAD_SAME_LOWER;
}

static void share_padding(geometry *geometry, int axis, int64_t total)
{
    total = max_int(total, 0);
    geometry->window.pad[axis] = (total + (geometry->auto_pad != PAD_SAME_UPPER)) / 2;
    geometry->pad_after[axis] = total - geometry->window.pad[axis];
}

static int64_t padded_extent(const geometry *geometry, int axis)
{
    return geometry->window.pad[axis] + geometry->extent[axis] + geometry->pad_after[axis];
}

static int64_t count_positions(lowering *op, const geometry *geometry, int axis, bool round_up)
{
    int64_t stride = geometry->window.stride[axis], span = window_span(&geometry->window, axis);
    int64_t room = padded_extent(geometry, axis) - span + (round_up ? stride - 1 : 0);
    if (room < 0 && geometry->extent[axis] == 0)
        return 0;
    if (room < 0)
        LOWER_FAIL(op,
                   "the window is longer than axis %d with its pads: expected %" PRId64
                   " or less, got %" PRId64,
                   axis + 2, padded_extent(geometry, axis), span);
    int64_t last = room / stride;
    /* Rounding up adds no window that would start after the data. */
    if (round_up && last * stride >= geometry->window.pad[axis] + geometry->extent[axis])
        last--;
    return last + 1;
}

/* Slides the window over the op's first input. */
static geometry slide_window(lowering *op, const node *weights, bool round_up)
{
    geometry result = read_geometry(op, weights);
    for (int axis = 0; axis < result.window.rank; axis++) {
        int64_t extent = op->inputs[0]->shape.dims[axis + 2], stride = result.window.stride[axis];
        result.extent[axis] = extent;
        if (pads_to_same(&result)) {
            result.positions[axis] = divide_up(extent, stride);
            int64_t last_start = (result.positions[axis] - 1) * stride;
            share_padding(&result, axis, last_start + window_span(&result.window, axis) - extent);
        } else {
            result.positions[axis] =
                count_positions(op, &result, axis, round_up && result.auto_pad == PAD_EXPLICIT);
        }
    }
    return result;
}

/* Convolution */

/* Checks W against X, and returns the number of groups. */
static int64_t read_groups(lowering *op, bool transposed)
{
    const weft_shape *x = &op->inputs[0]->shape, *w = &op->inputs[1]->shape;
    expect_dtype(op, "W", op->inputs[1], op->inputs[0]->dtype);
    int64_t channels = x->dims[1], groups = op_bounded(op, "group", 1, 1, max_int(channels, 1));
    if (w->rank != x->rank || channels % groups != 0 || w->dims[0] % groups != 0 ||
        (transposed ? w->dims[0] != channels : w->dims[1] != channels / groups))
        LOWER_FAIL(op,
                   "X and W do not fit: expected [n, c, ..] and %s, got %s and %s, group %" PRId64,
                   transposed ? "[c, m / group, ..]" : "[m, c / group, ..]", shape_text(x).text,
                   shape_text(w).text, groups);
    return groups;
}

static void finish_convolution(lowering *op, node *y)
{
    node *bias = op_operand(op, 2, "B", SHAPE(y->shape.dims[y->shape.rank - 1]));
    op->outputs[0] = channels_second(bias ? emit_binary(SCALAR_ADD, y, bias) : y);
}

static void lower_conv(lowering *op)
{
    node *x = op->inputs[0], *weights = op->inputs[1];
    int64_t groups = read_groups(op, false);
    geometry sliding = slide_window(op, weights, false);
    finish_convolution(op, emit_conv(channels_last(x), channels_last(weights), &sliding.window,
                                     sliding.positions, groups));
}

/* Reads the window of a transposed op, whose input holds the positions and whose result has the
 * extent. */
static geometry spread_window(lowering *op, const node *weights)
{
    geometry result = read_geometry(op, weights);
    int rank = (int)result.window.rank;
    int64_t extra[MAX_SPATIAL] = {0};
    read_values(op, "output_padding", rank, 0, extra);
    int_list asked = op_ints(op, "output_shape");
    /* Some exporters put the batch and the channels in front. */
    size_t skipped = asked.count == (size_t)rank + 2 ? 2 : 0;
    if (asked.count > 0)
        expect_length(op, "output_shape", asked.count - skipped, (size_t)rank);
    for (int axis = 0; axis < rank; axis++) {
        int64_t positions = op->inputs[0]->shape.dims[axis + 2];
        int64_t stride = result.window.stride[axis];
        expect_range(op, "the input's length", positions, 0, MAX_ELEMENTS / stride);
        int64_t full = (positions - 1) * stride + window_span(&result.window, axis) + extra[axis];
        int64_t extent = full - result.window.pad[axis] - result.pad_after[axis];
        if (asked.count > 0)
            extent = asked.items[skipped + (size_t)axis];
        else if (pads_to_same(&result))
            extent = positions * stride;
        expect_range(op, "the result's length", extent, 0, MAX_ELEMENTS);
        if (asked.count > 0 || pads_to_same(&result))
            share_padding(&result, axis, full - extent);
        result.extent[axis] = extent;
    }
    return result;
}

static void lower_conv_transpose(lowering *op)
{
    node *x = op->inputs[0], *weights = op->inputs[1];
    int64_t groups = read_groups(op, true);
    geometry sliding = spread_window(op, weights);
    finish_convolution(op, emit_conv_transposed(channels_last(x), channels_last(weights),
                                                &sliding.window, sliding.extent, groups));
}

/* Where each tap of each window lies along one axis, before it is moved: [taps, positions]. */
static node *tap_coordinates(lowering *op, const geometry *sliding, int axis)
{
    const window *window = &sliding->window;
    node *parts[2];
    for (int part = 0; part < 2; part++) {
        weft_shape shape = op_shape(
            op, (int_list){true, (size_t)window->rank, part ? sliding->positions : window->size});
        node *places = extend_rank(emit_iota(op->graph, shape.dims[axis]), shape.rank - axis);
        parts[part] = merge_axes_from(emit_broadcast(places, &shape), 0);
    }
    return FORMULA("a * b + c * d - e", emit_insert_axis(parts[0], 1),
                   scalar_like(parts[0], (double)window->dilation[axis]), parts[1],
                   scalar_like(parts[0], (double)window->stride[axis]),
                   scalar_like(parts[0], (double)window->pad[axis]));
}

/* What the moved taps read, as [n, positions, taps, c]. */
static node *deformed_patches(lowering *op, const geometry *sliding, weft_shape result)
{
    node *x = op->inputs[0];
    int rank = x->shape.rank - 2;
    int64_t samples = x->shape.dims[0], channels = x->shape.dims[1];
    int64_t groups = op_bounded(op, "offset_group", 1, 1, channels);
    expect_multiple(op, "the number of channels", channels, groups);
    int64_t count = shape_span(&op->inputs[1]->shape, 2, rank + 2),
            places = shape_span(&result, 2, rank + 2);
    graph_check(op->graph, shape_check(SHAPE(samples, groups, count, places)));
    result.dims[1] = groups * count * rank;
    node *offsets = emit_reshape(op_operand(op, 2, "offset", &result),
                                 SHAPE(samples * groups, count, rank, places));
    node **moves = unstack(op, offsets, 2);
    taps axes[MAX_SPATIAL];
    for (int axis = 0; axis < rank; axis++) {
        node *coordinates =
            FORMULA("a + b", moves[axis], emit_cast(tap_coordinates(op, sliding, axis), x->dtype));
        axes[axis] = taps_around(coordinates, sliding->extent[axis], SAMPLE_LINEAR, BORDER_ZEROS);
    }
    node *images = emit_reshape(
        x, SHAPE(samples * groups, channels / groups, shape_span(&x->shape, 2, rank + 2)));
    node *patches = sample_images(channels_last(images), NULL, axes, rank, SCALAR_ADD);
    result.dims[1] = groups * count;
    node *mask = op_operand(op, 4, "mask", &result);
    if (mask)
        patches = FORMULA("a * b", patches,
                          emit_reshape(mask, SHAPE(samples * groups, count, places, 1)));
    patches = emit_reshape(patches, SHAPE(samples, groups, count, places, channels / groups));
    return merge_axes_from(emit_transpose(patches, (int64_t[]){0, 3, 2, 1, 4}), 3);
}

/* `x`'s samples and channels, with these lengths for the rest. */
static weft_shape resized_shape(lowering *op, const node *x, const int64_t *lengths, int64_t rank)
{
    weft_shape shape = {2, {x->shape.dims[0], x->shape.dims[1]}};
    for (int axis = 0; axis < rank; axis++)
        shape.dims[shape.rank++] = lengths[axis];
    graph_check(op->graph, shape_check(&shape));
    return shape;
}

/* DeformConv samples its patches, and then is an ordinary convolution over each row of them. */
static void lower_deform_conv(lowering *op)
{
    int64_t groups = read_groups(op, false);
    geometry sliding = slide_window(op, op->inputs[1], false);
    weft_shape shape = resized_shape(op, op->inputs[0], sliding.positions, sliding.window.rank);
    node *patches = deformed_patches(op, &sliding, shape);
    node *weights = emit_insert_axis(channels_last(merge_axes_from(op->inputs[1], 2)), 1);
    node *y = emit_conv(patches, weights, &(window){2, {1, patches->shape.dims[2]}, {1, 1}, {1, 1}},
                        (int64_t[]){patches->shape.dims[1], 1}, groups);
    shape.dims[1] = weights->shape.dims[0];
    node *bias = op_operand(op, 3, "B", SHAPE(shape.dims[1]));
    op->outputs[0] = emit_reshape(channels_second(bias ? FORMULA("a + b", y, bias) : y), &shape);
}

static void lower_columns_to_image(lowering *op)
{
    node *x = op->inputs[0];
    expect_rank(op, "the input", x, 3);
    weft_shape image = op_shape(op, op_values(op, op->inputs[1], "image_shape", MAX_SPATIAL));
    weft_shape block = op_shape(op, op_values(op, op->inputs[2], "block_shape", MAX_SPATIAL));
    expect_range(op, "the length of image_shape", image.rank, 1, MAX_SPATIAL);
    expect_length(op, "block_shape", (size_t)block.rank, (size_t)image.rank);
    geometry sliding = read_steps(op, image.rank);
    weft_shape patches = {1, {x->shape.dims[0]}};
    for (int axis = 0; axis < image.rank; axis++) {
        expect_range(op, "block_shape", block.dims[axis], 1, MAX_WINDOW_VALUE);
        sliding.window.size[axis] = block.dims[axis];
        sliding.extent[axis] = image.dims[axis];
        op_append_dim(op, &patches, count_positions(op, &sliding, axis, false));
    }
    graph_check(op->graph, shape_check(&patches));
    int64_t count = shape_count(&block), places = shape_span(&patches, 1, patches.rank);
    expect_multiple(op, "the number of rows", x->shape.dims[1], count);
    expect_length(op, "the last axis", (size_t)x->shape.dims[2], (size_t)places);
    op_append_dim(op, &patches, count);
    op_append_dim(op, &patches, x->shape.dims[1] / count);
    x = emit_reshape(x, SHAPE(x->shape.dims[0], x->shape.dims[1] / count, count, places));
    x = emit_reshape(emit_transpose(x, (int64_t[]){0, 3, 2, 1}), &patches);
    op->outputs[0] = channels_second(emit_fold(x, &sliding.window, sliding.extent));
}

/* Pooling */

/* [1, extent.., 1], which broadcasts over samples and channels. */
static weft_shape image_shape(const geometry *geometry)
{
    weft_shape shape = {1, {1}};
    for (int axis = 0; axis < geometry->window.rank; axis++)
        shape.dims[shape.rank++] = geometry->extent[axis];
    shape.dims[shape.rank++] = 1;
    return shape;
}

/* How many taps of each window count toward its average. With ceil_mode a window can reach past
 * the pads, and what lies there never counts. */
static node *tap_counts(lowering *op, geometry counted)
{
    window *window = &counted.window;
    bool pads_count = op_flag(op, "count_include_pad", false), all_whole = true;
    double taps = 1;
    for (int axis = 0; axis < window->rank; axis++) {
        if (pads_count) {
            counted.extent[axis] = padded_extent(&counted, axis);
            window->pad[axis] = 0;
        }
        int64_t last_start = (counted.positions[axis] - 1) * window->stride[axis];
        if (window->pad[axis] > 0 || last_start + window_span(window, axis) > counted.extent[axis])
            all_whole = false;
        taps *= (double)window->size[axis];
    }
    if (all_whole)
        return scalar_like(op->inputs[0], taps);
    weft_shape shape = image_shape(&counted);
    node *ones = emit_fill(op->graph, op->inputs[0]->dtype, &shape, 1);
    return emit_pool(SCALAR_ADD, ones, window, counted.positions);
}

static void lower_average_pool(lowering *op)
{
    geometry sliding = slide_window(op, NULL, op_flag(op, "ceil_mode", false));
    node *sums =
        emit_pool(SCALAR_ADD, channels_last(op->inputs[0]), &sliding.window, sliding.positions);
    op->outputs[0] = channels_second(emit_binary(SCALAR_DIV, sums, tap_counts(op, sliding)));
}

/* The places of an image, numbered from 1 so that the padding's 0 is none of them. */
static node *numbered_places(lowering *op, const geometry *geometry)
{
    weft_shape shape = image_shape(geometry), reversed = shape;
    node *numbers = FORMULA("a + 1", emit_iota(op->graph, shape_count(&shape)));
    if (!op_flag(op, "storage_order", false))
        return emit_reshape(numbers, &shape);
    int64_t order[MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        order[axis] = shape.rank - 1 - axis;
        reversed.dims[axis] = shape.dims[order[axis]];
    }
    return emit_transpose(emit_reshape(numbers, &reversed), order);
}

/* For each window, the flat index in the input of the first tap that holds its maximum. */
static node *maximum_indices(lowering *op, const geometry *sliding, node *x, node *maxima)
{
    int tap_axis = x->shape.rank - 1;
    node *taps = emit_unfold(x, &sliding->window, sliding->positions);
    node *places = emit_unfold(numbered_places(op, sliding), &sliding->window, sliding->positions);
    node *wins = FORMULA("and(c, or(equal(a, b), not_equal(a, a)))", taps,
                         emit_insert_axis(maxima, tap_axis), emit_cast(places, WEFT_BOOL));
    node *first = emit_argreduce(SCALAR_MAX, emit_cast(wins, WEFT_UINT8), tap_axis, false);
    node *place = emit_gather(emit_broadcast(places, &taps->shape), first, tap_axis);

    const weft_shape *input = &op->inputs[0]->shape;
    node *images = emit_reshape(emit_iota(op->graph, shape_span(input, 0, 2)),
                                SHAPE(input->dims[0], input->dims[1]));
    return FORMULA("a * b + c - 1", extend_rank(images, input->rank),
                   emit_integer(op->graph, WEFT_INT64, shape_span(input, 2, input->rank)),
                   channels_second(emit_remove_axes(place, 1U << tap_axis)));
}

static void lower_max_pool(lowering *op)
{
    geometry sliding = slide_window(op, NULL, op_flag(op, "ceil_mode", false));
    node *x = channels_last(op->inputs[0]);
    node *maxima = emit_pool(SCALAR_MAX, x, &sliding.window, sliding.positions);
    op->outputs[0] = channels_second(maxima);
    if (op->output_count > 1)
        op->outputs[1] = maximum_indices(op, &sliding, x, maxima);
}

static void lower_global_average_pool(lowering *op)
{
    node *x = op->inputs[0];
    op->outputs[0] = emit_mean(x, axes_from(2, x->shape.rank));
}

static void lower_global_max_pool(lowering *op)
{
    node *x = op->inputs[0];
    op->outputs[0] = emit_reduce(SCALAR_MAX, x, axes_from(2, x->shape.rank));
}

/* MaxUnpool's indices are places in its result, as MaxPool's are places in its input. */
static void lower_max_unpool(lowering *op)
{
    node *x = op->inputs[0];
    geometry sliding = spread_window(op, NULL);
    weft_shape shape = resized_shape(op, x, sliding.extent, sliding.window.rank);
    if (op_optional(op, 2)) {
        shape = op_shape(op, op_values(op, op->inputs[2], "output_shape", MAX_RANK));
        expect_length(op, "output_shape", (size_t)shape.rank, (size_t)x->shape.rank);
    }
    int64_t count = shape_count(&shape);
    node *places = unsigned_index(merge_axes_from(op_indices(op, 1, "I", &x->shape), 0), count);
    node *zeros = emit_fill(op->graph, x->dtype, SHAPE(count), 0);
    op->outputs[0] =
        emit_reshape(emit_scatter(SCALAR_CAST, zeros, places, merge_axes_from(x, 0), 0), &shape);
}

static node *read_power(lowering *op)
{
    return scalar_like(op->inputs[0], (double)op_bounded(op, "p", 2, 1, INT32_MAX));
}

/* At the origin a norm's subgradient is 0. */
static node *root_of(lowering *op, node *sums)
{
    return FORMULA(op_int(op, "p", 2) == 2 ? "norm_root(a)"
                                           : "where(equal(a, 0), 0, pow(a, 1 / b))",
                   sums, read_power(op));
}

static void lower_lp_pool(lowering *op)
{
    geometry sliding = slide_window(op, NULL, op_flag(op, "ceil_mode", false));
    node *powers = FORMULA("pow(abs(a), b)", channels_last(op->inputs[0]), read_power(op));
    op->outputs[0] = channels_second(
        root_of(op, emit_pool(SCALAR_ADD, powers, &sliding.window, sliding.positions)));
}

static void lower_global_lp_pool(lowering *op)
{
    node *powers = FORMULA("pow(abs(a), b)", op->inputs[0], read_power(op));
    op->outputs[0] = root_of(op, emit_reduce(SCALAR_ADD, powers, axes_from(2, powers->shape.rank)));
}

const op_entry window_ops[] = {
    {"Conv", NULL, 1, 0, 2, 3, 1, DTYPES_REAL, 3, 0, lower_conv,
     "Convolution over one to three axes, in groups",
     .attributes = "int group; ints dilations kernel_shape pads strides; string auto_pad"},
    {"ConvTranspose", NULL, 1, 0, 2, 3, 1, DTYPES_REAL, 3, 0, lower_conv_transpose,
     "The adjoint of a convolution over one to three axes",
     .attributes = "int group; ints dilations kernel_shape output_padding output_shape pads "
                   "strides; string auto_pad"},
    {"AveragePool", NULL, 1, 0, 1, 1, 1, DTYPES_REAL, 3, 0, lower_average_pool,
     "Mean of each window over one to three axes",
     .attributes = "int ceil_mode>=10 count_include_pad>=7; ints dilations>=19 kernel_shape pads "
                   "strides; string auto_pad"},
    {"MaxPool", NULL, 1, 0, 1, 1, 2, DTYPES_NUMBER, 3, 0, lower_max_pool,
     "Greatest value of each window over one to three axes, and its index",
     .signature = "T -> T int64",
     .attributes = "int ceil_mode>=10 storage_order>=8; ints dilations>=10 kernel_shape pads "
                   "strides; string auto_pad"},
    {"GlobalAveragePool", NULL, 1, 0, 1, 1, 1, DTYPES_REAL, 2, 0, lower_global_average_pool,
     "Mean of each channel of each sample"},
    {"GlobalMaxPool", NULL, 1, 0, 1, 1, 1, DTYPES_REAL, 2, 0, lower_global_max_pool,
     "Greatest value of each channel of each sample"},
    {"LpPool", NULL, 2, 0, 1, 1, 1, DTYPES_REAL, 3, 0, lower_lp_pool,
     "The p-norm of each window over one to three axes",
     .attributes = "int ceil_mode>=18 p; ints dilations>=18 kernel_shape pads strides; string "
                   "auto_pad"},
    {"GlobalLpPool", NULL, 2, 0, 1, 1, 1, DTYPES_REAL, 2, 0, lower_global_lp_pool,
     "The p-norm of each channel of each sample", .attributes = "int p"},
    {"MaxUnpool", NULL, 9, 0, 2, 3, 1, DTYPES_REAL, 3, 0, lower_max_unpool,
     "Puts maxima back at their indices, among zeros", .signature = "T _ -> T",
     .attributes = "ints kernel_shape pads strides"},
    {"Col2Im", NULL, 18, 0, 3, 3, 1, DTYPES_NUMBER, 3, 0, lower_columns_to_image,
     "Adds overlapping blocks together into an image", .signature = "T _ -> T",
     .attributes = "ints dilations pads strides"},
    {"DeformConv", NULL, 19, 0, 3, 5, 1, DTYPES_REAL, 3, 0, lower_deform_conv,
     "Convolution whose taps are moved by given offsets",
     .attributes = "int group offset_group; ints dilations kernel_shape pads strides"},
    {0},
};
