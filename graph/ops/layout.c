/* Ops that arrange the same elements in another shape. */
#include "graph/ops/support.h"

static void lower_identity(lowering *op)
{
    op->outputs[0] = op->inputs[0];
}

static _Noreturn void fail_reshape(lowering *op, const weft_shape *asked, const char *why)
{
    LOWER_FAIL(op, "cannot reshape %s to %s: %s", shape_text(&op->inputs[0]->shape).text,
               shape_text(asked).text, why);
}

static void lower_reshape(lowering *op)
{
    node *x = op->inputs[0];
    bool copies_zeros = !op_flag(op, "allowzero", false);
    int_list dims = op_values(op, op->inputs[1], "shape", MAX_RANK);
    weft_shape asked = {0};
    for (size_t index = 0; index < dims.count; index++)
        op_append_dim(op, &asked, dims.items[index]);
    weft_shape shape = asked;
    int inferred = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == 0 && copies_zeros) {
            if (axis >= x->shape.rank)
                fail_reshape(op, &asked, "a 0 has no dimension to copy");
            shape.dims[axis] = x->shape.dims[axis];
        } else if (shape.dims[axis] == -1 && inferred < 0) {
            shape.dims[axis] = 1;
            inferred = axis;
        } else if (shape.dims[axis] < 0) {
            fail_reshape(op, &asked, "expected no negative dimension but a single -1");
        }
    }
    graph_check(op->graph, shape_check(&shape));
    if (inferred >= 0 && shape_count(&shape) == 0)
        fail_reshape(op, &asked, "beside a dimension of 0, the -1 could be anything");
    if (inferred >= 0)
        shape.dims[inferred] = node_count(x) / shape_count(&shape);
    if (shape_count(&shape) != node_count(x))
        fail_reshape(op, &asked, "the numbers of elements differ");
    op->outputs[0] = emit_reshape(x, &shape);
}

static void lower_flatten(lowering *op)
{
    node *x = op->inputs[0];
    int rank = x->shape.rank;
    int64_t given = op_bounded(op, "axis", 1, -rank, rank);
    int axis = (int)(given < 0 ? given + rank : given);
    op->outputs[0] =
        emit_reshape(x, SHAPE(shape_span(&x->shape, 0, axis), shape_span(&x->shape, axis, rank)));
}

static void lower_squeeze(lowering *op)
{
    node *x = op->inputs[0];
    int_list listed = op_moved_ints(op, "axes", 1, 13, MAX_RANK);
    axis_list axes = op_axes(op, listed, x->shape.rank);
    axis_set removed = 0;
    for (int index = 0; index < axes.count; index++) {
        int axis = axes.items[index];
        if (x->shape.dims[axis] == 1)
            removed |= 1U << axis;
        else if (listed.given)
            LOWER_FAIL(op, "cannot remove axis %d of %s: expected length 1, got %" PRId64, axis,
                       shape_text(&x->shape).text, x->shape.dims[axis]);
    }
    op->outputs[0] = emit_remove_axes(x, removed);
}

static void lower_unsqueeze(lowering *op)
{
    node *x = op->inputs[0];
    int_list listed = op_moved_ints(op, "axes", 1, 13, MAX_RANK);
    if (!listed.given)
        LOWER_FAIL(op, "axes is missing");
    weft_shape shape = x->shape;
    for (size_t index = 0; index < listed.count; index++)
        op_append_dim(op, &shape, 1);
    axis_set added = op_axes(op, listed, shape.rank).set;
    for (int axis = 0, source = 0; axis < shape.rank; axis++)
        shape.dims[axis] = added & 1U << axis ? 1 : x->shape.dims[source++];
    op->outputs[0] = emit_reshape(x, &shape);
}

static void lower_transpose(lowering *op)
{
    node *x = op->inputs[0];
    int rank = x->shape.rank;
    int_list listed = op_ints(op, "perm");
    if (listed.given)
        expect_length(op, "perm", listed.count, (size_t)rank);
    axis_list axes = op_axes(op, listed, rank);
    int64_t order[MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        order[axis] = listed.given ? axes.items[axis] : rank - 1 - axis;
    op->outputs[0] = emit_transpose(x, order);
}

static void lower_expand(lowering *op)
{
    node *x = op->inputs[0];
    weft_shape asked = op_shape(op, op_values(op, op->inputs[1], "shape", MAX_RANK)), shape;
    if (!shape_broadcast(&x->shape, &asked, &shape))
        LOWER_FAIL(op, "shapes do not broadcast: expected equal dimensions or 1, got %s and %s",
                   shape_text(&x->shape).text, shape_text(&asked).text);
    op->outputs[0] = emit_broadcast(x, &shape);
}

static void lower_concat(lowering *op)
{
    op_require(op, "axis");
    int axis = op_axis(op, op_int(op, "axis", 0), op->inputs[0]->shape.rank);
    for (size_t index = 1; index < op->input_count; index++)
        op_required(op, index);
    op->outputs[0] = emit_concat(op->inputs, op->input_count, axis);
}

const op_entry layout_ops[] = {
    {"Identity", NULL, 1, 0, 1, 1, 1, DTYPES_ANY, 0, OP_TAKES_SEQUENCE, lower_identity, "Its input",
     .list_op = LIST_PASS},
    {"Reshape", NULL, 5, 0, 2, 2, 1, DTYPES_ANY, 0, 0, lower_reshape,
     "The same elements in a given shape", .signature = "T _ -> T",
     .attributes = "int allowzero>=14"},
    {"Flatten", NULL, 1, 0, 1, 1, 1, DTYPES_ANY, 0, 0, lower_flatten,
     "The same elements as a matrix", .attributes = "int axis"},
    {"Squeeze", NULL, 1, 0, 1, 2, 1, DTYPES_ANY, 0, 0, lower_squeeze, "Removes axes of length 1",
     .signature = "T _ -> T", .attributes = "ints axes<13"},
    {"Unsqueeze", NULL, 1, 0, 1, 2, 1, DTYPES_ANY, 0, 0, lower_unsqueeze,
     "Inserts axes of length 1", .signature = "T _ -> T", .attributes = "ints axes<13"},
    {"Transpose", NULL, 1, 0, 1, 1, 1, DTYPES_ANY, 0, 0, lower_transpose, "Reorders the axes",
     .attributes = "ints perm"},
    {"Expand", NULL, 8, 0, 2, 2, 1, DTYPES_ANY, 0, 0, lower_expand, "Broadcasts against a shape",
     .signature = "T _ -> T"},
    {"Concat", NULL, 4, 0, 1, VARIADIC, 1, DTYPES_ANY, 1, 0, lower_concat,
     "Joins tensors along an axis", .attributes = "int axis"},
    {0},
};
