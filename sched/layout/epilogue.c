#include "sched/layout/epilogue.h"

#include <string.h>

#include "graph/ir/formula.h"
#include "sched/layout/halves.h"

static int64_t channel_count(const scheduled_step *scheduled)
{
    const weft_shape *shape = &scheduled->step.operands[0].shape;
    return shape->dims[shape->rank - 1];
}

static bool is_laid_out_like(const operand *other, const operand *product)
{
    for (int axis = 0; axis < product->shape.rank; axis++)
        if (product->shape.dims[axis] > 1 && other->strides[axis] != product->strides[axis])
            return false;
    return true;
}

/* Whether `other` is a dense vector along the product's channels, broadcast along the rest. */
static bool is_per_channel(const operand *other, const operand *product, int64_t channels)
{
    operand expected = *product;
    for (int axis = 0; axis < product->shape.rank; axis++) {
        int64_t stride = product->strides[axis];
        if (stride % channels == 0)
            expected.strides[axis] = 0;
        else if (product->shape.dims[axis] > 1 && channels % (stride * product->shape.dims[axis]))
            return false;
    }
    return is_laid_out_like(other, &expected);
}

static node *constant_vector(const buffer *buffer, int64_t offset, int64_t length)
{
    node *flat = emit_reshape(buffer->constant, SHAPE(node_count(buffer->constant)));
    return emit_slice_axis(flat, 0, offset, 1, length);
}

static void replace_operand(layout *layout, scheduled_step *scheduled, int index, node *constant)
{
    view view = layout_constant(layout, constant);
    scheduled->buffers[index] = view.buffer;
    scheduled->offsets[index] = 0;
    scheduled->step.operands[index] = view.operand;
}

/* Whether a constant condition is true throughout. Fast math takes that for granted. */
static bool holds_for_all(const layout *layout, node *condition)
{
    node *flat = emit_reshape(condition, SHAPE(node_count(condition)));
    return layout->graph->settings.fast_math ||
           layout->settings.holds(layout->settings.context, emit_reduce(SCALAR_MIN, flat, 1));
}

/* ONNX leaves open how BatchNormalization rounds, and how one op such as Gemm applies its own
 * factors and terms. Separate nodes must keep their rounding: x w + 1 + 1e-8 is never 0. */
static bool may_round_otherwise(const layout *layout, const scheduled_step *scheduled)
{
    const weft_node *origin = layout->graph->origin;
    return layout->graph->settings.fast_math ||
           (origin && (origin == scheduled->origin || !strcmp(origin->op, "BatchNormalization")));
}

/* Tests for an empty fraction, so 0 and the infinities pass as well. */
static node *is_power_of_two(node *x)
{
    bool is_single = x->dtype == WEFT_FLOAT32;
    node *bits = emit_reinterpret(x, is_single ? WEFT_INT32 : WEFT_INT64);
    int64_t fraction = ((int64_t)1 << (is_single ? 23 : 52)) - 1;
    return FORMULA("equal(and(a, b), 0)", bits, emit_integer(x->graph, bits->dtype, fraction));
}

/* Adding a large number and taking it away again is a way to round, which their sum would undo. So
 * a bias must not be far larger than its sum, or than the mean of all the sums. */
static bool may_add(const layout *layout, node *bias, node *vector)
{
    node *sums = FORMULA("abs(a + b)", bias, vector);
    node *count = emit_real(layout->graph, bias->dtype, (double)node_count(bias));
    return holds_for_all(layout,
                         FORMULA("and(less_equal(abs(a), 256 * max(b, c / d)), less(b, inf))", bias,
                                 sums, emit_reduce(SCALAR_ADD, sums, 1), count));
}

/* Each channel's scaled weights must be 0, or far enough from overflow and underflow that the terms
 * of its sum stay clear of both. */
static bool may_scale(const layout *layout, const scheduled_step *scheduled, node *bias,
                      node *scale)
{
    node *weights = scheduled->weights;
    int rank = weights->shape.rank;
    int channel_axis = scheduled->step.primitive == PRIMITIVE_CONV ? 0 : rank - 1;
    axis_set others = (axis_set)((1 << rank) - 1 - (1 << channel_axis));
    node *peaks = emit_reshape(FORMULA("max(a, -b)", emit_reduce(SCALAR_MAX, weights, others),
                                       emit_reduce(SCALAR_MIN, weights, others)),
                               &scale->shape);
    node *fits =
        FORMULA("and(less(a * b, d), or(less(c, a * b), equal(min(a, b), 0)))", peaks,
                emit_unary(SCALAR_ABS, scale), emit_real(layout->graph, scale->dtype, 0x1p-100),
                emit_real(layout->graph, scale->dtype, 0x1p40));
    return holds_for_all(layout,
                         bias ? FORMULA("and(c, less(abs(a * b), inf))", bias, scale, fits) : fits);
}

/* Takes a vector with one value for each channel: as the bias, or folded into the constant bias and
 * weights that the product has. Returns false, and changes nothing, if it cannot. */
static bool absorb_vector(layout *layout, scheduled_step *scheduled, scalar_id function,
                          const view *other)
{
    epilogue *epilogue = &scheduled->step.epilogue;
    int64_t channels = channel_count(scheduled);
    if (function == SCALAR_ADD && !epilogue->bias) {
        view vector = *other;
        vector.operand.shape = *SHAPE(channels);
        operand_make_dense(&vector.operand);
        epilogue->bias = scheduled_add_operand(scheduled, &vector, 0);
        return true;
    }
    if (!layout->graph->settings.fold || !other->buffer->constant ||
        dtype_in(other->operand.dtype, DTYPES_HALF) ||
        (epilogue->bias && !scheduled->buffers[epilogue->bias]->constant) ||
        (function == SCALAR_MUL && !scheduled->weights))
        return false;
    node *vector = constant_vector(other->buffer, other->offset, channels);
    int index = epilogue->bias;
    node *bias =
        index ? constant_vector(scheduled->buffers[index], scheduled->offsets[index], channels)
              : NULL;
    if (!may_round_otherwise(layout, scheduled) &&
        !(function == SCALAR_MUL && holds_for_all(layout, is_power_of_two(vector))))
        return false;
    if (function == SCALAR_MUL ? !may_scale(layout, scheduled, bias, vector)
                               : !may_add(layout, bias, vector))
        return false;
    if (bias)
        replace_operand(layout, scheduled, index, emit_binary(function, bias, vector));
    if (function == SCALAR_MUL) {
        /* A convolution's weights have the result's channels first, and a matmul's last. */
        while (scheduled->step.primitive == PRIMITIVE_CONV &&
               vector->shape.rank < scheduled->weights->shape.rank)
            vector = emit_insert_axis(vector, 1);
        scheduled->weights = emit_binary(SCALAR_MUL, scheduled->weights, vector);
        replace_operand(layout, scheduled, 2, scheduled->weights);
    }
    return true;
}

/* Whether `other` is a rectangle of a larger matrix, which a task with columns gets packed. That
 * takes the pitch of the matrix's own tiles, if it has any columns (sched/plan/axes.h). */
static bool is_packed_for(const scheduled_step *product, const view *other)
{
    const scheduled_step *writer = other->buffer->writer;
    const operand *part = &other->operand;
    return product->cyclic.tile_rows && product->step.operands[0].shape.rank == 2 &&
           shape_equal(&part->shape, &product->step.operands[0].shape) &&
           !other->buffer->constant && part->strides[1] == 1 && part->strides[0] > 0 &&
           other->offset % part->strides[0] + part->shape.dims[1] <= part->strides[0] &&
           (!writer || writer->cyclic_columns == part->strides[0]);
}

/* An epilogue runs in the order bias, residual, ReLU, so none may come after a later one. */
static bool absorb(layout *layout, scalar_id function, const view *product, const view *other)
{
    scheduled_step *scheduled = product->buffer->writer;
    step *step = &scheduled->step;
    if (step->epilogue.relu)
        return false;
    if (function == SCALAR_RELU) {
        step->epilogue.relu = true;
        return true;
    }
    if (step->epilogue.residual ||
        (other->buffer->writer && other->buffer->writer->index >= scheduled->index))
        return false;
    if (is_per_channel(&other->operand, &product->operand, channel_count(scheduled)))
        return absorb_vector(layout, scheduled, function, other);
    bool is_dense = is_laid_out_like(&other->operand, &product->operand);
    if (function != SCALAR_ADD ||
        !(is_dense || (operand_is_dense(&product->operand) && is_packed_for(scheduled, other))))
        return false;
    view residual = {other->buffer, other->offset, is_dense ? step->operands[0] : other->operand};
    residual.operand.dtype = other->operand.dtype;
    residual.operand.constant = other->operand.constant;
    step->epilogue.residual = scheduled_add_operand(scheduled, &residual, step->outer);
    return true;
}

/* Whether the product can store its result in this type once it has absorbed x. Its bias and its
 * residual must have that type too. A half must be the factors' type, and what x is rounded to. */
static bool can_store(const layout *layout, const step *product, const node *x, weft_dtype dtype)
{
    if (!dtype_in(dtype, DTYPES_HALF))
        return dtype == product->operands[0].dtype;
    return dtype == step_dtype(product) && dtype == halves_target(layout, x) &&
           (dtype == product->operands[0].dtype ||
            (!product->epilogue.bias && !product->epilogue.residual));
}

const view *epilogue_absorb(layout *layout, node *x)
{
    scalar_id function = node_function(x);
    if (function != SCALAR_ADD && function != SCALAR_MUL && function != SCALAR_RELU)
        return NULL;
    for (int i = 0; i < x->input_count; i++) {
        const node_layout *product = layout_of(layout, x->inputs[i]);
        const view *other = layout_of(layout, x->inputs[x->input_count - 1 - i])->view;
        if (!product->is_open || !other)
            continue;
        buffer *result = product->view->buffer;
        weft_dtype dtype = other->operand.dtype;
        if (can_store(layout, &result->writer->step, x, dtype) &&
            absorb(layout, function, product->view, other)) {
            result->dtype = result->writer->step.operands[0].dtype = product->view->operand.dtype =
                dtype;
            return product->view;
        }
    }
    return NULL;
}
