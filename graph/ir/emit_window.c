/* The primitives with windows, and the adjoints of convolution, which are made from them. */
#include <inttypes.h>

#include "graph/ir/emit.h"

/* The parameters of a window, with its unused entries zero. */
static node_parameters checked_window(const node *x, const window *given, int other_axes)
{
    if (given->rank < 1 || given->rank > MAX_SPATIAL)
        graph_fail(x->graph, WEFT_UNSUPPORTED, "expected 1 to %d spatial axes, got %" PRId64,
                   MAX_SPATIAL, given->rank);
    if (x->shape.rank != given->rank + other_axes)
        graph_fail(x->graph, WEFT_INVALID, "expected a tensor of rank %" PRId64 ", got %s",
                   given->rank + other_axes, shape_text(&x->shape).text);
    node_parameters parameters = {0};
    window *window = &parameters.window;
    window->rank = given->rank;
    for (int axis = 0; axis < given->rank; axis++) {
        int64_t values[] = {given->size[axis], given->stride[axis], given->dilation[axis],
                            given->pad[axis] + 1};
        for (size_t i = 0; i < COUNT_OF(values); i++)
            if (values[i] < 1 || values[i] > INT32_MAX)
                graph_fail(x->graph, WEFT_INVALID,
                           "a window's size, stride, dilation or pad is out of range on axis %d",
                           axis);
        window->size[axis] = given->size[axis];
        window->stride[axis] = given->stride[axis];
        window->dilation[axis] = given->dilation[axis];
        window->pad[axis] = given->pad[axis];
    }
    return parameters;
}

static int64_t tap_count(graph *graph, const window *window)
{
    weft_shape taps = {.rank = (int)window->rank};
    for (int axis = 0; axis < taps.rank; axis++)
        taps.dims[axis] = window->size[axis];
    graph_check(graph, shape_check(&taps));
    return shape_count(&taps);
}

/* [batch, spatial.., channels] */
static weft_shape image_shape(int64_t batch, const window *window, const int64_t *spatial,
                              int64_t channels)
{
    weft_shape shape = {1, {batch}};
    for (int axis = 0; axis < window->rank; axis++)
        shape.dims[shape.rank++] = spatial[axis];
    shape.dims[shape.rank++] = channels;
    return shape;
}

static int64_t channels_of(const node *x)
{
    return x->shape.dims[x->shape.rank - 1];
}

static node *emit_windowed(node_kind kind, node *x, node *weights, weft_shape shape,
                           const node_parameters *parameters)
{
    return emit_of_kind(kind, x->dtype, &shape, (node *[]){x, weights}, weights ? 2 : 1,
                        parameters);
}

static void check_weights(const node *x, const node *weights, const window *window, int64_t groups)
{
    emit_check_type(x, DTYPES_NUMBER);
    emit_check_same_type(x, weights);
    weft_shape expected =
        image_shape(weights->shape.dims[0], window, window->size, channels_of(weights));
    if (!shape_equal(&expected, &weights->shape))
        graph_fail(x->graph, WEFT_INVALID, "expected weights of shape %s (channels last), got %s",
                   shape_text(&expected).text, shape_text(&weights->shape).text);
    if (groups < 1 || weights->shape.dims[0] % groups)
        graph_fail(x->graph, WEFT_INVALID, "%" PRId64 " filters do not form %" PRId64 " groups",
                   weights->shape.dims[0], groups);
}

static void check_channels(const node *x, int64_t per_group, int64_t groups)
{
    if (channels_of(x) % groups || channels_of(x) / groups != per_group)
        graph_fail(x->graph, WEFT_INVALID,
                   "channels differ: expected %" PRId64 " in each of %" PRId64
                   " groups, got %" PRId64 " in all",
                   per_group, groups, channels_of(x));
}

node *emit_conv(node *x, node *weights, const window *window, const int64_t *positions,
                int64_t groups)
{
    node_parameters parameters = checked_window(x, window, 2);
    check_weights(x, weights, window, groups);
    check_channels(x, channels_of(weights), groups);
    parameters.groups = groups;
    return emit_windowed(NODE_CONV, x, weights,
                         image_shape(x->shape.dims[0], window, positions, weights->shape.dims[0]),
                         &parameters);
}

node *emit_pool(scalar_id combine, node *x, const window *window, const int64_t *positions)
{
    node_parameters parameters = checked_window(x, window, 2);
    emit_check_type(x, DTYPES_NUMBER);
    parameters.function = combine;
    return emit_windowed(NODE_POOL, x, NULL,
                         image_shape(x->shape.dims[0], window, positions, channels_of(x)),
                         &parameters);
}

static weft_shape unfolded_shape(const node *x, const window *window, const int64_t *positions,
                                 int64_t channels)
{
    weft_shape shape =
        image_shape(x->shape.dims[0], window, positions, tap_count(x->graph, window));
    shape.dims[shape.rank++] = channels;
    return shape;
}

node *emit_unfold(node *x, const window *window, const int64_t *positions)
{
    node_parameters parameters = checked_window(x, window, 2);
    return emit_windowed(NODE_UNFOLD, x, NULL, unfolded_shape(x, window, positions, channels_of(x)),
                         &parameters);
}

node *emit_fold(node *x, const window *window, const int64_t *extent)
{
    node_parameters parameters = checked_window(x, window, 3);
    emit_check_type(x, DTYPES_NUMBER);
    return emit_windowed(NODE_FOLD, x, NULL,
                         image_shape(x->shape.dims[0], window, extent, channels_of(x)),
                         &parameters);
}

/* y[n, P.., o] as one matrix [n * P.., o / groups] for each group. */
static node *by_group(node *y, int64_t groups)
{
    int64_t rows = shape_span(&y->shape, 0, y->shape.rank - 1);
    return emit_move_axis(emit_reshape(y, SHAPE(rows, groups, channels_of(y) / groups)), 1, 0);
}

/* With strides of 1, the adjoint of a window is the same window backward, with the complementary
 * pads. Returns false if the window has no such mirror image. */
static bool mirror_window(const window *given, window *mirrored)
{
    bool can = true;
    *mirrored = *given;
    for (int axis = 0; axis < given->rank; axis++) {
        mirrored->pad[axis] = (given->size[axis] - 1) * given->dilation[axis] - given->pad[axis];
        can &=
            given->stride[axis] == 1 && mirrored->pad[axis] >= 0 && mirrored->pad[axis] < INT32_MAX;
    }
    return can;
}

/* From [o, K.., c / groups] to [c, K.., o / groups], with the taps in reverse order. */
static node *mirror_weights(node *weights, const window *window, int64_t groups)
{
    int64_t filters = weights->shape.dims[0] / groups, channels = channels_of(weights);
    int64_t taps = tap_count(weights->graph, window);
    node *grouped = emit_reshape(weights, SHAPE(groups, filters, taps, channels));
    grouped = emit_transpose(emit_reverse(grouped, 2), (int64_t[]){0, 3, 2, 1});
    weft_shape shape = image_shape(groups * channels, window, window->size, filters);
    return emit_reshape(grouped, &shape);
}

node *emit_conv_transposed(node *y, node *weights, const window *window, const int64_t *extent,
                           int64_t groups)
{
    checked_window(y, window, 2);
    check_weights(y, weights, window, groups);
    int64_t filters = weights->shape.dims[0] / groups;
    check_channels(y, filters, groups);
    struct window mirrored;
    if (mirror_window(window, &mirrored) && node_count(weights))
        return emit_conv(y, mirror_weights(weights, window, groups), &mirrored, extent, groups);
    int64_t taps = tap_count(y->graph, window);
    int64_t channels = channels_of(weights);
    node *product = emit_matmul(by_group(y, groups),
                                emit_reshape(weights, SHAPE(groups, filters, taps * channels)));
    product = emit_reshape(product, SHAPE(groups, product->shape.dims[1], taps, channels));
    weft_shape shape = unfolded_shape(y, window, y->shape.dims + 1, groups * channels);
    return emit_fold(emit_reshape(emit_move_axis(product, 0, 2), &shape), window, extent);
}

node *emit_conv_weights(node *x, node *y, const window *window, int64_t groups)
{
    int64_t rows = shape_span(&y->shape, 0, y->shape.rank - 1);
    int64_t taps = tap_count(x->graph, window);
    int64_t channels = channels_of(x) / groups;
    node *patches = emit_unfold(x, window, y->shape.dims + 1);
    weft_shape shape = image_shape(channels_of(y), window, window->size, channels);
    /* With one group this is a plain product x' dy, which planning knows how to cut. */
    node *left = groups == 1 ? emit_reshape(y, SHAPE(rows, channels_of(y))) : by_group(y, groups);
    if (groups > 1)
        patches = emit_move_axis(emit_reshape(patches, SHAPE(rows, taps, groups, channels)), 2, 0);
    node *product = emit_matmul(emit_move_axis(left, left->shape.rank - 1, left->shape.rank - 2),
                                emit_reshape(patches, SHAPE(groups, rows, taps * channels)));
    return emit_reshape(product, &shape);
}
