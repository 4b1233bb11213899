#include "graph/export/forms.h"

#include <math.h>
#include <string.h>

#include "graph/ir/emit_fourier.h"
#include "graph/ir/emit_sparse.h"

/* Writes `op` on the first `count` inputs of x, then on `extra` unless that is NULL. */
static weft_node *write_on_inputs(exporter *exporter, const char *op, const node *x, int count,
                                  const char *extra)
{
    const char **names = graph_alloc(x->graph, (size_t)count + 2, sizeof *names);
    for (int i = 0; i < count; i++)
        names[i] = write_value(exporter, x->inputs[i]);
    names[count] = extra;
    return write_node(exporter, op, names, 1);
}

static const char *with_axis(weft_node *written, const node *x)
{
    weft_node_set_int(written, "axis", x->parameters->axis);
    return written->outputs[0];
}

static node *before_broadcast(node *x)
{
    if (x->kind == NODE_BROADCAST)
        x = x->inputs[0];
    return x->kind == NODE_RESHAPE && !x->inputs[0]->shape.rank ? x->inputs[0] : x;
}

/* ONNX's ops broadcast by themselves, so a map reads its inputs from before their broadcasts. */
static const char *write_map(exporter *exporter, node *x)
{
    scalar_form form = scalar_form_of(x);
    node *arguments[FORMULA_ARGUMENTS] = {0};
    memcpy(arguments, x->inputs, (size_t)x->input_count * sizeof(node *));
    arguments[FORMULA_ARGUMENTS - 1] = emit_integer(x->graph, WEFT_BOOL, 1);
    if (form.formula)
        return write_value(exporter, emit_formula(form.formula, arguments));
    weft_shape shape = {0};
    for (int i = 0; i < x->input_count; i++) {
        arguments[i] = before_broadcast(x->inputs[i]);
        shape_broadcast(&shape, &arguments[i]->shape, &shape);
    }
    if (!shape_equal(&shape, &x->shape))
        arguments[0] = x->inputs[0];
    weft_node *written = write_on_inputs(exporter, form.op, &(node){x->graph, .inputs = arguments},
                                         x->input_count, NULL);
    if (node_function(x) == SCALAR_CAST)
        weft_node_set_int(written, "to", x->dtype);
    if (node_function(x) == SCALAR_FMOD)
        weft_node_set_int(written, "fmod", 1);
    return written->outputs[0];
}

/* Views and moves */

static const char *write_same(exporter *exporter, node *x)
{
    return write_value(exporter, x->inputs[0]);
}

/* A copy may take the same bits as another type. */
static const char *write_copy(exporter *exporter, node *x)
{
    enum { BIT_CAST_OPSET = 26 };
    if (x->dtype == x->inputs[0]->dtype)
        return write_same(exporter, x);
    if (model_opset(exporter->result, "") < BIT_CAST_OPSET)
        graph_fail(x->graph, WEFT_UNSUPPORTED, "it needs BitCast: import opset %d or a later one",
                   BIT_CAST_OPSET);
    weft_node *written = write_on_inputs(exporter, "BitCast", x, 1, NULL);
    weft_node_set_int(written, "to", x->dtype);
    return written->outputs[0];
}

static const char *write_shaped(exporter *exporter, node *x)
{
    const char *shape = write_ints(exporter, x->shape.dims, x->shape.rank);
    return write_on_inputs(exporter, x->kind == NODE_RESHAPE ? "Reshape" : "Expand", x, 1, shape)
        ->outputs[0];
}

static const char *write_transpose(exporter *exporter, node *x)
{
    weft_node *written = write_on_inputs(exporter, "Transpose", x, 1, NULL);
    weft_node_set_ints(written, "perm", x->parameters->order, (size_t)x->shape.rank);
    return written->outputs[0];
}

static const char *write_slice(exporter *exporter, node *x)
{
    int rank = x->shape.rank;
    int64_t ends[MAX_RANK] = {0}, axes[MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        int64_t step = x->parameters->step[axis];
        int64_t last = x->parameters->start[axis] + (x->shape.dims[axis] - 1) * step;
        ends[axis] = step > 0 ? last + 1 : last ? last - 1 : INT64_MIN;
        axes[axis] = axis;
    }
    const char *inputs[6] = {write_value(exporter, x->inputs[0])};
    const int64_t *lists[] = {x->parameters->start, ends, axes, x->parameters->step};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        inputs[i + 1] = write_ints(exporter, lists[i], rank);
    return write_node(exporter, "Slice", inputs, 1)->outputs[0];
}

static const char *write_concat(exporter *exporter, node *x)
{
    return with_axis(write_on_inputs(exporter, "Concat", x, x->input_count, NULL), x);
}

static const char *write_sequence(exporter *exporter, node *x)
{
    const char *op = x->input_count ? "SequenceConstruct" : "SequenceEmpty";
    weft_node *written = write_on_inputs(exporter, op, x, x->input_count, NULL);
    if (!x->input_count)
        weft_node_set_int(written, "dtype", x->dtype);
    return written->outputs[0];
}

/* Takes `places` along an axis, on which the place after the last holds `padding`. */
static node *take_padded(node *x, int axis, node *places, double padding)
{
    return emit_take(emit_concat((node *[]){x, emit_fill_along(x, axis, 1, padding)}, 2, axis),
                     places, axis);
}

static node *embed_axis(node *x, int axis, int64_t start, int64_t step, int64_t length)
{
    int64_t count = x->shape.dims[axis];
    if (step == 1)
        return emit_concat((node *[]){emit_fill_along(x, axis, start, 0), x,
                                      emit_fill_along(x, axis, length - start - count, 0)},
                           3, axis);
    int64_t *places = graph_alloc(x->graph, (size_t)length, sizeof *places);
    for (int64_t i = 0; i < length; i++)
        places[i] = count;
    for (int64_t i = 0; i < count; i++)
        places[start + i * step] = i;
    return take_padded(x, axis, emit_constant(x->graph, WEFT_INT64, SHAPE(length), places), 0);
}

static const char *write_embed(exporter *exporter, node *x)
{
    node *y = x->inputs[0];
    for (int axis = 0; axis < x->shape.rank; axis++)
        y = embed_axis(y, axis, x->parameters->start[axis], x->parameters->step[axis],
                       x->shape.dims[axis]);
    return write_value(exporter, y);
}

/* Along axes */

static const char *const reductions[SCALAR_COUNT][2] = {[SCALAR_ADD] = {"ReduceSum", "add"},
                                                        [SCALAR_MUL] = {"ReduceProd", "mul"},
                                                        [SCALAR_MIN] = {"ReduceMin", "min"},
                                                        [SCALAR_MAX] = {"ReduceMax", "max"},
                                                        [SCALAR_CAST] = {NULL, "none"}};

/* ONNX sums and multiplies in no type below 32 bits. Wider sums wrap to the same. */
static bool is_narrow(const node *x)
{
    return dtype_in(x->dtype, DTYPES_BITS) && weft_dtype_size(x->dtype) < sizeof(int32_t);
}

static node *widened(node *x)
{
    return emit_cast(x, WEFT_INT64);
}

static const char *write_reduce(exporter *exporter, node *x)
{
    axis_set set = (axis_set)x->parameters->reduced_axes;
    if (is_narrow(x))
        return write_value(
            exporter,
            emit_cast(emit_reduce(node_function(x), widened(x->inputs[0]), set), x->dtype));
    int64_t axes[MAX_RANK] = {0};
    int count = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (set >> axis & 1)
            axes[count++] = axis;
    return write_on_inputs(exporter, reductions[node_function(x)][0], x, 1,
                           write_ints(exporter, axes, count))
        ->outputs[0];
}

static const char *write_argreduce(exporter *exporter, node *x)
{
    weft_node *written =
        write_on_inputs(exporter, node_function(x) == SCALAR_MIN ? "ArgMin" : "ArgMax", x, 1, NULL);
    weft_node_set_int(written, "select_last_index", x->parameters->picks_last);
    return with_axis(written, x);
}

static const char *write_prefix(exporter *exporter, node *x)
{
    int axis = node_axis(x);
    if (is_narrow(x))
        return write_value(exporter, emit_cast(emit_prefix(widened(x->inputs[0]), axis), x->dtype));
    const char *name = write_value(exporter, emit_integer(x->graph, WEFT_INT64, axis));
    return write_on_inputs(exporter, "CumSum", x, 1, name)->outputs[0];
}

static const char *write_sort(exporter *exporter, node *x)
{
    const char *values = write_value(exporter, x->inputs[0]);
    const char *count = write_ints(exporter, &x->shape.dims[x->parameters->axis], 1);
    weft_node *written = write_node(exporter, "TopK", WEFT_NAMES(values, count), 2);
    weft_node_set_int(written, "largest", node_function(x) == SCALAR_MAX);
    with_axis(written, x);
    return written->outputs[1];
}

static const char *write_gather(exporter *exporter, node *x)
{
    node *places = before_broadcast(x->inputs[1]);
    int64_t length = x->shape.dims[x->parameters->axis];
    bool is_list = node_count(places) == length &&
                   (!places->shape.rank || places->shape.dims[x->parameters->axis] == length);
    if (!is_list)
        return with_axis(write_on_inputs(exporter, "GatherElements", x, 2, NULL), x);
    const char *list = write_value(exporter, emit_reshape(places, SHAPE(length)));
    return with_axis(write_on_inputs(exporter, "Gather", x, 1, list), x);
}

static const char *write_scatter(exporter *exporter, node *x)
{
    weft_node *written = write_on_inputs(exporter, "ScatterElements", x, 3, NULL);
    weft_node_set_string(written, "reduction", reductions[node_function(x)][1]);
    return with_axis(written, x);
}

static const char *write_matmul(exporter *exporter, node *x)
{
    if (!is_narrow(x))
        return write_on_inputs(exporter, "MatMul", x, 2, NULL)->outputs[0];
    return write_value(
        exporter, emit_cast(emit_matmul(widened(x->inputs[0]), widened(x->inputs[1])), x->dtype));
}

static const char *write_sparse(exporter *exporter, node *x)
{
    return write_value(exporter, x->kind == NODE_SPARSE
                                     ? emit_dense(x)
                                     : emit_product_spelled_out(product_parts_of(x)));
}

static const char *write_softmax(exporter *exporter, node *x)
{
    const char *op = x->parameters->is_logarithm ? "LogSoftmax" : "Softmax";
    return with_axis(write_on_inputs(exporter, op, x, 1, NULL), x);
}

static const char *write_normalize(exporter *exporter, node *x)
{
    axis_set axes = 1U << node_axis(x);
    node *centred = FORMULA("a - b", x->inputs[0], emit_mean(x->inputs[0], axes));
    return write_value(exporter, FORMULA("a * rsqrt(b + c)", centred,
                                         emit_mean(FORMULA("a * a", centred), axes),
                                         emit_real(x->graph, x->dtype, x->parameters->epsilon)));
}

/* Windows */

/* For each position and then each tap, its place among the pixels, or their count for padding. The
 * shapes are those of base/step.h. */
static node *tap_places(graph *graph, const window *window, const weft_shape *image,
                        const weft_shape *positions)
{
    int rank = (int)window->rank;
    weft_shape all = {2 * rank};
    for (int axis = 0; axis < rank; axis++) {
        all.dims[axis] = positions->dims[axis + 1];
        all.dims[rank + axis] = window->size[axis];
    }
    graph_check(graph, shape_check(&all));
    int64_t count = shape_count(&all);
    int64_t *places = graph_alloc(graph, (size_t)count, sizeof *places);
    for (int64_t i = 0; i < count; i++) {
        bool is_inside = true;
        for (int axis = 0; axis < rank && is_inside; axis++) {
            int64_t position = i / shape_span(&all, axis + 1, all.rank) % all.dims[axis];
            int64_t tap = i / shape_span(&all, rank + axis + 1, all.rank) % all.dims[rank + axis];
            int64_t at =
                position * window->stride[axis] + tap * window->dilation[axis] - window->pad[axis];
            is_inside = at >= 0 && at < image->dims[axis + 1];
            places[i] =
                is_inside ? places[i] * image->dims[axis + 1] + at : shape_span(image, 1, rank + 1);
        }
    }
    return emit_constant(graph, WEFT_INT64, SHAPE(count), places);
}

/* [n, everything between, c] */
static node *as_pixels(node *x)
{
    int last = x->shape.rank - 1;
    return emit_reshape(
        x, SHAPE(x->shape.dims[0], shape_span(&x->shape, 1, last), x->shape.dims[last]));
}

/* The taps [n * P.., k, c] of the windows that x is made from. */
static node *taps_of(const node *x, double padding)
{
    node *image = x->inputs[0];
    const window *window = &x->parameters->window;
    node *places = tap_places(x->graph, window, &image->shape, &x->shape);
    node *taps = take_padded(as_pixels(image), 1, places, padding);
    int64_t rows = shape_span(&x->shape, 0, (int)window->rank + 1), channels = taps->shape.dims[2];
    return emit_reshape(taps, SHAPE(rows, node_count(taps) / rows / channels, channels));
}

static const char *write_unfold(exporter *exporter, node *x)
{
    return write_value(exporter, emit_reshape(taps_of(x, 0), &x->shape));
}

static const char *write_pool(exporter *exporter, node *x)
{
    node *taps = taps_of(x, node_function(x) == SCALAR_MAX ? -INFINITY : 0);
    return write_value(exporter,
                       emit_reshape(emit_reduce(node_function(x), taps, 1U << 1), &x->shape));
}

static const char *write_fold(exporter *exporter, node *x)
{
    node *taps = as_pixels(x->inputs[0]);
    int64_t pixels = shape_span(&x->shape, 1, x->shape.rank - 1);
    node *places = tap_places(x->graph, &x->parameters->window, &x->shape, &x->inputs[0]->shape);
    node *sums = emit_scatter(SCALAR_ADD, emit_fill_along(taps, 1, pixels + 1, 0),
                              emit_broadcast(emit_insert_axis(places, 1), &taps->shape), taps, 1);
    return write_value(exporter, emit_reshape(emit_slice_axis(sums, 1, 0, 1, pixels), &x->shape));
}

/* Writes a convolution as a matrix product, for the types and pads that other runtimes' Conv
 * lacks. */
static node *conv_as_product(const node *x)
{
    node *taps = taps_of(x, 0), *weights = x->inputs[1];
    int64_t groups = x->parameters->groups, rows = taps->shape.dims[0];
    int64_t size = taps->shape.dims[1], channels = taps->shape.dims[2] / groups;
    taps = emit_move_axis(emit_reshape(taps, SHAPE(rows, size, groups, channels)), 2, 0);
    weights =
        emit_reshape(weights, SHAPE(groups, weights->shape.dims[0] / groups, size * channels));
    node *product = emit_matmul(emit_reshape(taps, SHAPE(groups, rows, size * channels)),
                                emit_move_axis(weights, 2, 1));
    return emit_reshape(emit_move_axis(product, 0, 1), &x->shape);
}

static const char *write_conv(exporter *exporter, node *x)
{
    const window *window = &x->parameters->window;
    int rank = (int)window->rank;
    int64_t pads[2 * MAX_SPATIAL] = {0};
    bool is_plain = x->dtype == WEFT_FLOAT32;
    for (int axis = 0; axis < rank; axis++) {
        int64_t overhang = (x->shape.dims[axis + 1] - 1) * window->stride[axis] +
                           (window->size[axis] - 1) * window->dilation[axis] + 1 -
                           window->pad[axis] - x->inputs[0]->shape.dims[axis + 1];
        is_plain &= overhang > -window->stride[axis]; /* or Conv would find another position */
        pads[axis] = window->pad[axis];
        pads[rank + axis] = max_int(overhang, 0);
    }
    if (!is_plain)
        return write_value(exporter, conv_as_product(x));
    node *operands[] = {emit_move_axis(x->inputs[0], rank + 1, 1),
                        emit_move_axis(x->inputs[1], rank + 1, 1)};
    weft_node *conv =
        write_on_inputs(exporter, "Conv", &(node){x->graph, .inputs = operands}, 2, NULL);
    weft_node_set_ints(conv, "strides", window->stride, (size_t)rank);
    weft_node_set_ints(conv, "dilations", window->dilation, (size_t)rank);
    weft_node_set_ints(conv, "pads", pads, 2 * (size_t)rank);
    weft_node_set_int(conv, "group", x->parameters->groups);
    node *result = opaque_input(exporter, x->dtype, &emit_move_axis(x, rank + 1, 1)->shape);
    write_known(exporter, result, conv->outputs[0]);
    return write_value(exporter, emit_move_axis(result, 1, rank + 1));
}

/* Only the whole transform of an input of its full length is left to DFT, whose other cases are
 * missing or differ from one opset, or one runtime, to the next. */
static const char *write_fft(exporter *exporter, node *x)
{
    enum { AXIS_INPUT_OPSET = 20 };
    fourier fourier = x->parameters->fourier;
    int axis = node_axis(x);
    node *y = x->inputs[0];
    y = fourier.halves_input_ends ? emit_halved_ends(y, axis, fourier.length) : y;
    y = embed_axis(y, axis, 0, 1, fourier.length);
    const char *inputs[4] = {write_value(exporter, y)};
    if (model_opset(exporter->result, "") >= AXIS_INPUT_OPSET) {
        inputs[1] = "";
        inputs[2] = write_value(exporter, emit_integer(x->graph, WEFT_INT64, axis));
    }
    weft_node *written = write_node(exporter, "DFT", inputs, 1);
    if (!inputs[2])
        with_axis(written, x);
    weft_node_set_int(written, "inverse", fourier.inverse);
    weft_shape shape = y->shape;
    shape.dims[shape.rank - 1] = 2;
    y = opaque_input(exporter, x->dtype, &shape);
    write_known(exporter, y, written->outputs[0]);
    y = emit_slice(y, (int64_t[MAX_RANK]){0}, NULL, &x->shape);
    y = fourier.halves_result_ends ? emit_halved_ends(y, axis, fourier.length) : y;
    double scale = fourier.scale / (fourier.inverse ? 1.0 / fourier.length : 1);
    return write_value(exporter, emit_binary(SCALAR_MUL, y, emit_real(x->graph, x->dtype, scale)));
}

static standard_form *const forms[NODE_KIND_COUNT] = {
    [NODE_MAP] = write_map,
    [NODE_COPY] = write_copy,
    [NODE_CONCAT] = write_concat,
    [NODE_EMBED] = write_embed,
    [NODE_REDUCE] = write_reduce,
    [NODE_ARGREDUCE] = write_argreduce,
    [NODE_PREFIX] = write_prefix,
    [NODE_GATHER] = write_gather,
    [NODE_SCATTER] = write_scatter,
    [NODE_MATMUL] = write_matmul,
    [NODE_COO_PRODUCT] = write_sparse,
    [NODE_SPARSE] = write_sparse,
    [NODE_CONV] = write_conv,
    [NODE_POOL] = write_pool,
    [NODE_UNFOLD] = write_unfold,
    [NODE_FOLD] = write_fold,
    [NODE_SOFTMAX] = write_softmax,
    [NODE_NORMALIZE] = write_normalize,
    [NODE_FFT] = write_fft,
    [NODE_RESHAPE] = write_shaped,
    [NODE_TRANSPOSE] = write_transpose,
    [NODE_BROADCAST] = write_shaped,
    [NODE_SLICE] = write_slice,
    [NODE_VARIABLE] = write_same,
    [NODE_SEQUENCE] = write_sequence,
    [NODE_SORT] = write_sort,
    [NODE_BAND] = write_band,
    [NODE_DIAGONAL] = write_diagonal,
    [NODE_CHOLESKY] = write_cholesky,
    [NODE_SUBSTITUTE] = write_substitute,
    [NODE_LU] = write_lu,
    [NODE_SOLVE] = write_solve,
    [NODE_DETERMINANT] = write_determinant,
    [NODE_QR] = write_qr,
};

standard_form *form_of(const node *x)
{
    bool is_map = x->kind == NODE_MAP;
    if (is_map && node_function(x) == SCALAR_SCRAMBLE)
        graph_fail(x->graph, WEFT_UNSUPPORTED,
                   "standard ops cannot draw the same random numbers again: draw them with a node "
                   "of the main graph that does not depend on what is differentiated");
    if (!forms[x->kind] || (is_map && !scalar_form_of(x).op && !scalar_form_of(x).formula))
        graph_fail(x->graph, WEFT_UNSUPPORTED,
                   "its primitive '%s' has no form in standard ops: split the model there and "
                   "compute that step outside it, or run the model with weft",
                   node_kind_name(x));
    return forms[x->kind];
}
