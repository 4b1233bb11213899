/* Ops that combine the elements along some axes. */
#include <math.h>
#include <string.h>

#include "graph/ops/support.h"

enum { MAX_LISTED_AXES = 4 * MAX_RANK }; /* an axis may be listed twice */

static axis_set read_axes(lowering *op)
{
    int input_since = strcmp(op->entry->name, "ReduceSum") == 0 ? 13 : 18;
    int_list listed = op_moved_ints(op, "axes", 1, input_since, MAX_LISTED_AXES);
    bool keeps_all = !listed.count && op_flag(op, "noop_with_empty_axes", false);
    return keeps_all ? 0 : op_reduced_axes(op, listed, op->inputs[0]->shape.rank);
}

/* `result` still has the reduced axes, with length 1. */
static void give_reduced(lowering *op, node *result, axis_set axes)
{
    op->outputs[0] = op_flag(op, "keepdims", true) ? result : emit_remove_axes(result, axes);
}

/* Applies the entry's formula, if any, to each element, and reduces by the entry's function. */
static node *combine(lowering *op, node *x, axis_set axes)
{
    return emit_reduce(op->entry->variant, op->entry->formula ? FORMULA(op->entry->formula, x) : x,
                       axes);
}

static void lower_combine(lowering *op)
{
    axis_set axes = read_axes(op);
    give_reduced(op, combine(op, op->inputs[0], axes), axes);
}

static void lower_mean(lowering *op)
{
    axis_set axes = read_axes(op);
    give_reduced(op, emit_mean(op->inputs[0], axes), axes);
}

static void lower_euclidean_norm(lowering *op)
{
    axis_set axes = read_axes(op);
    give_reduced(op, emit_unary(SCALAR_NORM_ROOT, combine(op, as_real(op->inputs[0]), axes)), axes);
}

static void lower_log_sum(lowering *op)
{
    axis_set axes = read_axes(op);
    give_reduced(op, emit_unary(SCALAR_LOG, combine(op, as_real(op->inputs[0]), axes)), axes);
}

static void lower_log_sum_exp(lowering *op)
{
    axis_set axes = read_axes(op);
    node *x = as_real(op->inputs[0]);
    /* An infinite maximum is the result already, and subtracting it would make NaN. */
    node *shift = FORMULA("where(less(abs(a), inf), a, 0)", emit_reduce(SCALAR_MAX, x, axes));
    /* Each term near 1 has 1 taken off and counted apart, so that the small terms are not rounded
     * away. */
    node *terms = FORMULA("exp(a - b)", x, shift);
    node *ones = emit_cast(FORMULA("less(0.5, a)", terms), x->dtype);
    node *result =
        FORMULA("log1p(a + (b - 1)) + c", combine(op, FORMULA("a - b", terms, ones), axes),
                combine(op, ones, axes), shift);
    give_reduced(op, result, axes);
}

static void lower_argument(lowering *op)
{
    node *x = op->inputs[0];
    int axis = op_axis(op, op_int(op, "axis", 0), x->shape.rank);
    node *place =
        emit_argreduce(op->entry->variant, x, axis, op_flag(op, "select_last_index", false));
    give_reduced(op, place, 1U << axis);
}

/* Shifts x by `count` places along the axis, and fills the gap at the start with `filler`. */
static node *delayed(node *x, int axis, int64_t count, double filler)
{
    node *parts[] = {emit_fill_along(x, axis, count, filler),
                     emit_slice_axis(x, axis, 0, 1, x->shape.dims[axis] - count)};
    return emit_concat(parts, COUNT_OF(parts), axis);
}

/* Returns the running results of `join`, whose identity is `neutral`. Each pass doubles the run of
 * elements that a result covers. Nothing is divided out, so a product's zeros need no care. */
static node *running(node *x, int axis, node *(*join)(node *, node *), double neutral)
{
    for (int64_t run = 1; run < x->shape.dims[axis] && node_count(x) > 0; run *= 2)
        x = join(delayed(x, axis, run, neutral), x);
    return x;
}

static node *multiply(node *a, node *b)
{
    return emit_binary(SCALAR_MUL, a, b);
}

/* Returns log(exp(a) + exp(b)). The difference of two equal infinities is taken as 0. */
static node *add_logarithms(node *a, node *b)
{
    return FORMULA("a + softplus(where(and(equal(a, b), equal(abs(a), inf)), 0, b - a))",
                   FORMULA("where(less(a, b), b, a)", a, b),
                   FORMULA("where(less(a, b), a, b)", a, b));
}

static void lower_log_cumulative(lowering *op)
{
    node *x = op->inputs[0];
    int axis = op_axis(op, op_int(op, "axis", 0), x->shape.rank);
    op->outputs[0] = running(x, axis, add_logarithms, -INFINITY);
}

static void lower_cumulative(lowering *op)
{
    node *x = op->inputs[0];
    bool multiplies = op->entry->variant == SCALAR_MUL;
    bool reverse = op_flag(op, "reverse", false), exclusive = op_flag(op, "exclusive", false);
    int axis = op_axis(op, op_single_value(op, op->inputs[1], "axis"), x->shape.rank);
    if (node_count(x) > 0) {
        x = reverse ? emit_reverse(x, axis) : x;
        x = exclusive ? delayed(x, axis, 1, multiplies) : x;
        x = multiplies ? running(x, axis, multiply, 1) : emit_prefix(x, axis);
        x = reverse ? emit_reverse(x, axis) : x;
    }
    op->outputs[0] = x;
}

/* clang-format off */
/* `moved` is the opset in which the axes became an input. */
#define REDUCE(name, moved, types, lower, ID, term, description) \
    {name, NULL, 1, 0, 1, 2, 1, DTYPES_##types, 0, 0, lower, description, SCALAR_##ID, \
     .formula = (term), .signature = "T _ -> T", \
     .attributes = "int keepdims noop_with_empty_axes>=" #moved "; ints axes<" #moved}
/* clang-format on */

const op_entry reduction_ops[] = {
    REDUCE("ReduceSum", 13, NUMBER, lower_combine, ADD, NULL, "Sum over some axes"),
    REDUCE("ReduceProd", 18, NUMBER, lower_combine, MUL, NULL, "Product over some axes"),
    REDUCE("ReduceMin", 18, ANY, lower_combine, MIN, NULL, "Least value over some axes; NaN wins"),
    REDUCE("ReduceMax", 18, ANY, lower_combine, MAX, NULL,
           "Greatest value over some axes; NaN wins"),
    REDUCE("ReduceMean", 18, NUMBER, lower_mean, ADD, NULL, "Mean over some axes"),
    REDUCE("ReduceSumSquare", 18, NUMBER, lower_combine, ADD, "a * a",
           "Sum of squares over some axes"),
    REDUCE("ReduceL1", 18, NUMBER, lower_combine, ADD, "abs(a)",
           "Sum of magnitudes over some axes"),
    REDUCE("ReduceL2", 18, NUMBER, lower_euclidean_norm, ADD, "a * a",
           "Euclidean norm over some axes"),
    REDUCE("ReduceLogSum", 18, NUMBER, lower_log_sum, ADD, NULL,
           "Logarithm of the sum over some axes"),
    REDUCE("ReduceLogSumExp", 18, NUMBER, lower_log_sum_exp, ADD, NULL,
           "Logarithm of the sum of exponentials over some axes, without overflow"),
    {"ArgMin", NULL, 1, 0, 1, 1, 1, DTYPES_NUMBER, 1, OP_PIECEWISE, lower_argument,
     "Where the least value lies along an axis", SCALAR_MIN, .signature = "_ -> int64",
     .attributes = "int axis keepdims select_last_index>=12"},
    {"ArgMax", NULL, 1, 0, 1, 1, 1, DTYPES_NUMBER, 1, OP_PIECEWISE, lower_argument,
     "Where the greatest value lies along an axis", SCALAR_MAX, .signature = "_ -> int64",
     .attributes = "int axis keepdims select_last_index>=12"},
    {"CumSum", NULL, 11, 0, 2, 2, 1, DTYPES_NUMBER, 1, 0, lower_cumulative,
     "Running sums along an axis", SCALAR_ADD, .signature = "T _ -> T",
     .attributes = "int exclusive reverse"},
    {"LogCumSumExp", NULL, 29, 0, 1, 1, 1, DTYPES_REAL, 1, 0, lower_log_cumulative,
     "Logarithms of running sums of exponentials, without overflow", .attributes = "int axis"},
    {"CumProd", NULL, 26, 0, 2, 2, 1, DTYPES_NUMBER, 1, 0, lower_cumulative,
     "Running products along an axis", SCALAR_MUL, .signature = "T _ -> T",
     .attributes = "int exclusive reverse"},
    {0},
};
