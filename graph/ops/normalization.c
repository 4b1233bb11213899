/* Ops that scale values by statistics of their neighbours. */
#include "graph/ops/support.h"

static void lower_softmax(lowering *op)
{
    node *x = op->inputs[0];
    /* Before opset 13 the axis stood for all the axes from it on. */
    bool merges = op->opset < 13;
    int axis = op_axis(op, op_int(op, "axis", merges ? 1 : -1), x->shape.rank);
    node *result = emit_softmax(merges ? merge_axes_from(x, axis) : x, axis, op->entry->variant);
    op->outputs[0] = emit_reshape(result, &x->shape);
}

typedef struct mean_variance {
    node *mean, *variance;
} mean_variance;

static mean_variance moments_over(node *x, axis_set axes)
{
    node *mean = emit_mean(x, axes);
    return (mean_variance){mean, emit_mean(FORMULA("(a - b) * (a - b)", x, mean), axes)};
}

static double read_epsilon(lowering *op)
{
    return op_real(op, "epsilon", 1e-5);
}

static node *inverse_deviation(lowering *op, node *variance)
{
    return FORMULA("rsqrt(a + b)", variance, scalar_like(variance, read_epsilon(op)));
}

static node *apply_parameter(lowering *op, scalar_id function, node *x, size_t index,
                             const char *what)
{
    node *parameter = op_optional(op, index);
    if (!parameter)
        return x;
    expect_dtype(op, what, parameter, x->dtype);
    expect_broadcast(op, what, parameter, &x->shape);
    return emit_binary(function, x, parameter);
}

static void lower_layer_normalization(lowering *op)
{
    node *x = op->inputs[0];
    int axis = op_axis(op, op_int(op, "axis", -1), x->shape.rank);
    node *y = emit_reshape(emit_normalize(merge_axes_from(x, axis), read_epsilon(op)), &x->shape);
    y = apply_parameter(op, SCALAR_MUL, y, 1, "Scale");
    op->outputs[0] = apply_parameter(op, SCALAR_ADD, y, 2, "B");
    if (op->output_count == 1)
        return;
    /* The stash type is that of these two results. Nothing is computed in less than x's type. */
    weft_dtype stash = op_dtype(op, "stash_type", WEFT_FLOAT32);
    if (!dtype_in(stash, DTYPES_REAL | DTYPES_HALF))
        LOWER_FAIL(op, "stash_type cannot be %s", weft_dtype_name(stash));
    mean_variance found = moments_over(x, axes_from(axis, x->shape.rank));
    op->outputs[1] = found.mean;
    op->outputs[2] = inverse_deviation(op, found.variance);
}

/* An input of this shape, in x's type, lined up with x's axes from the second on. */
static node *channel_parameter(lowering *op, size_t index, const char *what,
                               const weft_shape *shape)
{
    node *x = op->inputs[0], *parameter = op->inputs[index];
    if (!dtype_in(parameter->dtype, DTYPES_REAL))
        expect_dtype(op, what, parameter, x->dtype);
    expect_shape(op, what, parameter, shape);
    return extend_rank(emit_cast(parameter, x->dtype), x->shape.rank - 1);
}

static node *standardize(lowering *op, mean_variance found, node *scale, node *bias)
{
    node *factor = emit_binary(SCALAR_MUL, scale, inverse_deviation(op, found.variance));
    return FORMULA("(a - b) * c + d", op->inputs[0], found.mean, factor, bias);
}

static void lower_instance_normalization(lowering *op)
{
    node *x = op->inputs[0];
    node *scale = channel_parameter(op, 1, "scale", SHAPE(x->shape.dims[1]));
    node *bias = channel_parameter(op, 2, "B", SHAPE(x->shape.dims[1]));
    op->outputs[0] = standardize(op, moments_over(x, axes_from(2, x->shape.rank)), scale, bias);
}

/* Before opset 14, asking for the statistics is what selects training. */
static bool is_training(lowering *op)
{
    size_t named = op->source->output_count;
    while (named > 1 && !op->source->outputs[named - 1][0])
        named--;
    if (op->opset < 14)
        return named > 1;
    bool training = op_flag(op, "training_mode", false);
    expect_range(op, "the number of outputs", (int64_t)named, 1, training ? 3 : 1);
    return training;
}

/* Sets two outputs: the new running statistic and the batch's own. Both get the type and shape of
 * the input that holds the old running one. */
static void output_statistic(lowering *op, size_t index, node *of_batch)
{
    node *running = op->inputs[index + 2];
    node *momentum = scalar_like(running, op_real(op, "momentum", 0.9));
    of_batch = emit_cast(emit_reshape(of_batch, &running->shape), running->dtype);
    op->outputs[index] = FORMULA("a * c + b * (1 - c)", running, of_batch, momentum);
    op->outputs[index + 2] = of_batch;
}

static void lower_batch_normalization(lowering *op)
{
    node *x = op->inputs[0];
    int rank = x->shape.rank;
    /* With spatial = 0, which ended in opset 9, each element of a sample has its own statistics. */
    int end = op->opset >= 9 || op_flag(op, "spatial", true) ? 2 : rank;
    weft_shape shape = {1, {1}};
    for (int axis = 1; axis < end && axis < rank; axis++) {
        shape.dims[axis - 1] = x->shape.dims[axis];
        shape.rank = axis;
    }
    node *scale = channel_parameter(op, 1, "scale", &shape);
    node *bias = channel_parameter(op, 2, "B", &shape);
    node *mean = channel_parameter(op, 3, "mean", &shape);
    node *variance = channel_parameter(op, 4, "var", &shape);
    if (is_training(op)) {
        mean_variance found = moments_over(x, 1U | axes_from(end, rank));
        op->outputs[0] = standardize(op, found, scale, bias);
        output_statistic(op, 1, found.mean);
        output_statistic(op, 2, found.variance);
        return;
    }
    /* Inference is one product and one sum with small operands, which can be folded into a
     * convolution's weights and bias. */
    node *factor = emit_binary(SCALAR_MUL, scale, inverse_deviation(op, variance));
    op->outputs[0] = FORMULA("a * b + c", x, factor, FORMULA("a - b * c", bias, mean, factor));
}

static void lower_rms_normalization(lowering *op)
{
    node *x = op->inputs[0], *scale = op->inputs[1];
    int axis = op_axis(op, op_int(op, "axis", -1), x->shape.rank);
    emit_check_type(scale, DTYPES_REAL);
    expect_broadcast(op, "scale", scale, &x->shape);
    node *power = emit_mean(FORMULA("a * a", x), axes_from(axis, x->shape.rank));
    node *y = emit_binary(SCALAR_MUL, x, inverse_deviation(op, power));
    op->outputs[0] = emit_binary(SCALAR_MUL, emit_cast(y, scale->dtype), scale);
}

static void lower_group_normalization(lowering *op)
{
    node *x = op->inputs[0];
    int64_t samples = x->shape.dims[0], channels = x->shape.dims[1];
    int64_t groups = op_count(op, "num_groups"), size = shape_span(&x->shape, 1, x->shape.rank);
    expect_multiple(op, "the number of channels", channels, groups);
    node *y =
        emit_normalize(emit_reshape(x, SHAPE(samples, groups, size / groups)), read_epsilon(op));
    /* Before opset 21 each group had one scale and one bias. */
    if (op->opset >= 21)
        y = emit_reshape(y, &x->shape);
    const weft_shape *shape = SHAPE(y->shape.dims[1]);
    node *scale = extend_rank(op_operand(op, 1, "scale", shape), y->shape.rank - 1);
    node *bias = extend_rank(op_operand(op, 2, "bias", shape), y->shape.rank - 1);
    op->outputs[0] = emit_reshape(FORMULA("a * b + c", y, scale, bias), &x->shape);
}

static void lower_mean_variance_normalization(lowering *op)
{
    static const int64_t usual[] = {0, 2, 3};
    node *x = op->inputs[0];
    int_list listed = op_ints(op, "axes");
    listed = listed.given ? listed : (int_list){true, COUNT_OF(usual), usual};
    mean_variance found = moments_over(x, op_reduced_axes(op, listed, x->shape.rank));
    node *deviation =
        FORMULA("norm_root(a) + b", found.variance, scalar_like(x, op_real(op, "epsilon", 1e-9)));
    op->outputs[0] = FORMULA("(a - b) / c", x, found.mean, deviation);
}

static void lower_lp_normalization(lowering *op)
{
    node *x = op->inputs[0];
    int axis = op_axis(op, op_int(op, "axis", -1), x->shape.rank);
    int64_t power = op_bounded(op, "p", 2, 1, 2);
    node *sum = emit_reduce(SCALAR_ADD, FORMULA(power == 1 ? "abs(a)" : "a * a", x), 1U << axis);
    node *norm = power == 1 ? sum : emit_unary(SCALAR_NORM_ROOT, sum);
    op->outputs[0] = FORMULA("where(equal(b, 0), 0, a / b)", x, norm);
}

static void lower_local_response_normalization(lowering *op)
{
    node *x = op->inputs[0];
    int64_t size = op_count(op, "size");
    /* The window slides over the channels, and the pixels serve as the pool's channels. */
    node *sums = emit_pool(SCALAR_ADD, merge_axes_from(FORMULA("a * a", x), 2),
                           &(window){1, {size}, {1}, {1}, {(size - 1) / 2}}, &x->shape.dims[1]);
    op->outputs[0] = FORMULA("a / pow(c + d * b, e)", x, emit_reshape(sums, &x->shape),
                             scalar_like(x, op_real(op, "bias", 1)),
                             scalar_like(x, op_real(op, "alpha", 1e-4) / (double)size),
                             scalar_like(x, op_real(op, "beta", 0.75)));
}

static void lower_hardmax(lowering *op)
{
    node *x = op->inputs[0];
    bool merges = op->opset < 13;
    int axis = op_axis(op, op_int(op, "axis", merges ? 1 : -1), x->shape.rank);
    node *rows = merges ? merge_axes_from(x, axis) : x;
    if (node_count(x) > 0)
        rows = emit_binary(SCALAR_EQUAL, emit_argreduce(SCALAR_MAX, rows, axis, false),
                           places_along(rows, axis));
    op->outputs[0] = emit_reshape(emit_cast(rows, x->dtype), &x->shape);
}

const op_entry normalization_ops[] = {
    {"Softmax", NULL, 1, 0, 1, 1, 1, DTYPES_REAL, 1, 0, lower_softmax,
     "Exponentials that sum to 1 along an axis", .variant = false, .attributes = "int axis"},
    {"LogSoftmax", NULL, 1, 0, 1, 1, 1, DTYPES_REAL, 1, 0, lower_softmax,
     "Logarithm of the softmax", .variant = true, .attributes = "int axis"},
    {"LayerNormalization", NULL, 17, 0, 2, 3, 3, DTYPES_REAL, 1, 0, lower_layer_normalization,
     "Standardises over the last axes, then scales and shifts",
     .signature = "T -> T stash_type|float32", .attributes = "int axis stash_type; float epsilon"},
    {"InstanceNormalization", NULL, 6, 0, 3, 3, 1, DTYPES_REAL, 2, 0, lower_instance_normalization,
     "Standardises each channel of each sample, then scales and shifts",
     .attributes = "float epsilon"},
    {"BatchNormalization", NULL, 6, 0, 5, 5, 5, DTYPES_REAL, 1, 0, lower_batch_normalization,
     "Standardises each channel by stored statistics or the batch's, then scales and shifts",
     .signature = "T U U V -> T V",
     .attributes = "int is_test<7 spatial<9 training_mode>=14; float epsilon momentum"},
    {"RMSNormalization", NULL, 23, 0, 2, 2, 1, DTYPES_REAL, 1, 0, lower_rms_normalization,
     "Divides by the root mean square over the last axes, then scales", .signature = "_ T -> T",
     .attributes = "int axis stash_type; float epsilon"},
    {"GroupNormalization", NULL, 18, 0, 3, 3, 1, DTYPES_REAL, 2, 0, lower_group_normalization,
     "Standardises each group of a sample's channels, then scales and shifts",
     .attributes = "int num_groups stash_type>=21; float epsilon"},
    {"MeanVarianceNormalization", NULL, 9, 0, 1, 1, 1, DTYPES_REAL, 0, 0,
     lower_mean_variance_normalization, "Standardises over some axes",
     .attributes = "ints axes; float epsilon>=29"},
    {"LpNormalization", NULL, 1, 0, 1, 1, 1, DTYPES_REAL, 1, 0, lower_lp_normalization,
     "Divides by the 1-norm or 2-norm along an axis; zeros stay zeros", .attributes = "int axis p"},
    {"LRN", NULL, 1, 0, 1, 1, 1, DTYPES_REAL, 2, 0, lower_local_response_normalization,
     "Divides by a power of the squares in the neighbouring channels",
     .attributes = "int size; float alpha beta bias"},
    {"Hardmax", NULL, 1, 0, 1, 1, 1, DTYPES_REAL, 1, OP_PIECEWISE, lower_hardmax,
     "1 at the first maximum along an axis, and 0 elsewhere", .attributes = "int axis"},
    {0},
};
