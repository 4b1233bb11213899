/* Ops that combine the elements along some axes. */
#include "graph/ops/support.h"

typedef node *reducer(lowering *op, node *x, axis_set axes);

static void reduce_with(lowering *op, reducer *reduce, int axes_input_since)
{
    node *x = op->inputs[0];
    int_list listed = op_moved_ints(op, "axes", 1, axes_input_since, MAX_RANK);
    listed.given = listed.count > 0 || op_flag(op, "noop_with_empty_axes", false);
    axis_set axes = op_axes(op, listed, x->shape.rank).set;
    node *result = emit_cast(reduce(op, x, axes), x->dtype);
    op->outputs[0] = op_flag(op, "keepdims", true) ? result : emit_remove_axes(result, axes);
}

/* The row's function, over the row's formula of the elements. */
static node *combine(lowering *op, node *x, axis_set axes)
{
    return emit_reduce(op->row->variant, op->row->formula ? FORMULA(op->row->formula, x) : x, axes);
}

static node *mean(lowering *op, node *x, axis_set axes)
{
    (void)op;
    return mean_over(x, axes);
}

static node *euclidean_norm(lowering *op, node *x, axis_set axes)
{
    return emit_unary(SCALAR_NORM_ROOT, combine(op, as_real(x), axes));
}

static node *log_sum(lowering *op, node *x, axis_set axes)
{
    return emit_unary(SCALAR_LOG, combine(op, as_real(x), axes));
}

static node *log_sum_exp(lowering *op, node *x, axis_set axes)
{
    x = as_real(x);
    /* An infinite maximum is the result already, and subtracting it would make NaN. */
    node *shift = FORMULA("where(less(abs(a), inf), a, 0)", emit_reduce(SCALAR_MAX, x, axes));
    return emit_binary(SCALAR_ADD, log_sum(op, FORMULA("exp(a - b)", x, shift), axes), shift);
}

static void lower_sum(lowering *op)
{
    reduce_with(op, combine, 13);
}

static void lower_combine(lowering *op)
{
    reduce_with(op, combine, 18);
}

static void lower_mean(lowering *op)
{
    reduce_with(op, mean, 18);
}

static void lower_euclidean_norm(lowering *op)
{
    reduce_with(op, euclidean_norm, 18);
}

static void lower_log_sum(lowering *op)
{
    reduce_with(op, log_sum, 18);
}

static void lower_log_sum_exp(lowering *op)
{
    reduce_with(op, log_sum_exp, 18);
}

static void lower_argument(lowering *op)
{
    node *x = op->inputs[0];
    int axis = op_axis(op, op_int(op, "axis", 0), x->shape.rank);
    node *place =
        emit_argreduce(op->row->variant, x, axis, op_flag(op, "select_last_index", false));
    op->outputs[0] = op_flag(op, "keepdims", true) ? place : emit_remove_axes(place, 1U << axis);
}

static node *reversed(node *x, int axis)
{
    int64_t length = x->shape.dims[axis];
    return emit_slice_axis(x, axis, length - 1, -1, length);
}

/* `count` places further along the axis, behind copies of `filler`. */
static node *delayed(node *x, int axis, int64_t count, double filler)
{
    weft_shape gap = x->shape;
    gap.dims[axis] = count;
    node *parts[] = {emit_fill(x->graph, x->dtype, &gap, filler),
                     emit_slice_axis(x, axis, 0, 1, x->shape.dims[axis] - count)};
    return emit_concat(parts, COUNT_OF(parts), axis);
}

/* Each pass doubles the run of elements that a product covers. Nothing divides, so zeros need no
 * care, in the gradient either. */
static node *running_products(node *x, int axis)
{
    for (int64_t run = 1; run < x->shape.dims[axis]; run *= 2)
        x = emit_binary(SCALAR_MUL, delayed(x, axis, run, 1), x);
    return x;
}

static void lower_cumulative(lowering *op)
{
    node *x = op->inputs[0];
    bool multiplies = op->row->variant == SCALAR_MUL;
    bool reverse = op_flag(op, "reverse", false), exclusive = op_flag(op, "exclusive", false);
    int axis = op_axis(op, op_single_value(op, op->inputs[1], "axis"), x->shape.rank);
    if (node_count(x) > 0) {
        x = reverse ? reversed(x, axis) : x;
        x = exclusive ? delayed(x, axis, 1, multiplies) : x;
        x = multiplies ? running_products(x, axis) : emit_prefix(x, axis);
        x = reverse ? reversed(x, axis) : x;
    }
    op->outputs[0] = x;
}

/* clang-format off */
#define REDUCE(name, types, lower, ID, term, description) \
    {name, NULL, 1, 0, 1, 2, 1, DTYPES_##types, 0, 0, lower, description, SCALAR_##ID, \
     .formula = (term)}
/* clang-format on */

const op_row reduction_ops[] = {
    REDUCE("ReduceSum", NUMBER, lower_sum, ADD, NULL, "Sum over some axes"),
    REDUCE("ReduceProd", NUMBER, lower_combine, MUL, NULL, "Product over some axes"),
    REDUCE("ReduceMin", ANY, lower_combine, MIN, NULL, "Least value over some axes; NaN wins"),
    REDUCE("ReduceMax", ANY, lower_combine, MAX, NULL, "Greatest value over some axes; NaN wins"),
    REDUCE("ReduceMean", NUMBER, lower_mean, ADD, NULL, "Mean over some axes"),
    REDUCE("ReduceSumSquare", NUMBER, lower_combine, ADD, "a * a", "Sum of squares over some axes"),
    REDUCE("ReduceL1", NUMBER, lower_combine, ADD, "abs(a)", "Sum of magnitudes over some axes"),
    REDUCE("ReduceL2", NUMBER, lower_euclidean_norm, ADD, "a * a", "Euclidean norm over some axes"),
    REDUCE("ReduceLogSum", NUMBER, lower_log_sum, ADD, NULL, "Logarithm of the sum over some axes"),
    REDUCE("ReduceLogSumExp", NUMBER, lower_log_sum_exp, ADD, NULL,
           "Logarithm of the sum of exponentials over some axes, without overflow"),
    {"ArgMin", NULL, 1, 0, 1, 1, 1, DTYPES_NUMBER, 1, OP_PIECEWISE, lower_argument,
     "Where the least value lies along an axis", SCALAR_MIN},
    {"ArgMax", NULL, 1, 0, 1, 1, 1, DTYPES_NUMBER, 1, OP_PIECEWISE, lower_argument,
     "Where the greatest value lies along an axis", SCALAR_MAX},
    {"CumSum", NULL, 11, 0, 2, 2, 1, DTYPES_NUMBER, 1, 0, lower_cumulative,
     "Running sums along an axis", SCALAR_ADD},
    {"CumProd", NULL, 26, 0, 2, 2, 1, DTYPES_NUMBER, 1, 0, lower_cumulative,
     "Running products along an axis", SCALAR_MUL},
    {0},
};
