/* Ops that sort. */
#include "graph/ops/support.h"

static void lower_top_k(lowering *op)
{
    node *x = op->inputs[0];
    int axis = op_axis(op, op_int(op, "axis", -1), x->shape.rank);
    int64_t count = op_has_moved(op, "k", 1, 10) ? op_single_value(op, op_required(op, 1), "K")
                                                 : op_count(op, "k");
    expect_range(op, "k", count, 0, x->shape.dims[axis]);
    bool largest = op_flag(op, "largest", true);
    node *places = count == 1 && largest ? emit_argreduce(SCALAR_MAX, x, axis, false)
                                         : emit_sort_first(x, axis, largest, count);
    op->outputs[0] = emit_gather(x, places, axis);
    op->outputs[1] = places;
}

/* For each element of a matrix, how many different values in its row are less. NaNs are equal. */
static node *dense_ranks(node *x)
{
    int64_t length = x->shape.dims[1];
    node *order = emit_sort(x, 1, false), *sorted = emit_gather(x, order, 1);
    node *rises =
        FORMULA("and(not_equal(a, b), equal(a, a))", emit_slice_axis(sorted, 1, 0, 1, length - 1),
                emit_slice_axis(sorted, 1, 1, 1, length - 1));
    node *ranks = emit_prefix(fit_axis(emit_cast(rises, WEFT_INT64), 1, 1, length), 1);
    return emit_scatter(SCALAR_CAST, emit_fill(x->graph, WEFT_INT64, &x->shape, 0), order, ranks,
                        1);
}

/* Does dense_ranks for whole columns, in dictionary order. Each pass joins the rows in pairs. */
static node *column_ranks(node *x)
{
    int64_t length = x->shape.dims[1];
    if (node_count(x) == 0)
        return emit_fill(x->graph, WEFT_INT64, SHAPE(length), 0);
    node *ranks = dense_ranks(x);
    while (ranks->shape.dims[0] > 1) {
        int64_t pairs = divide_up(ranks->shape.dims[0], 2);
        ranks = fit_axis(ranks, 0, 0, 2 * pairs);
        ranks = dense_ranks(FORMULA("a * c + b", emit_slice_axis(ranks, 0, 0, 2, pairs),
                                    emit_slice_axis(ranks, 0, 1, 2, pairs),
                                    emit_integer(x->graph, WEFT_INT64, length)));
    }
    return emit_reshape(ranks, SHAPE(length));
}

static void lower_unique(lowering *op)
{
    graph *graph = op->graph;
    bool has_axis = op_attribute(op, "axis", ATTRIBUTE_INT);
    node *x = has_axis ? op->inputs[0] : merge_axes_from(op->inputs[0], 0);
    int axis = op_axis(op, op_int(op, "axis", 0), x->shape.rank);
    int64_t length = x->shape.dims[axis];
    node *ranks =
        column_ranks(emit_move_axis(merge_axes_from(emit_move_axis(x, axis, 0), 1), 0, 1));
    int64_t count =
        length ? op_single_value(op, emit_reduce(SCALAR_MAX, ranks, 1U), "the count") + 1 : 0;
    node *firsts =
        emit_scatter(SCALAR_MIN, emit_fill(graph, WEFT_INT64, SHAPE(count), (double)length), ranks,
                     emit_iota(graph, length), 0);
    if (!op_flag(op, "sorted", true)) {
        node *order = emit_sort(firsts, 0, false);
        firsts = emit_take(firsts, order, 0);
        ranks = emit_take(emit_sort(order, 0, false), ranks, 0);
    }
    op->outputs[0] = emit_take(x, firsts, axis);
    op->outputs[1] = firsts;
    op->outputs[2] = ranks;
    op->outputs[3] = emit_scatter(SCALAR_ADD, emit_fill(graph, WEFT_INT64, SHAPE(count), 0), ranks,
                                  emit_fill(graph, WEFT_INT64, SHAPE(length), 1), 0);
}

const op_entry ordering_ops[] = {
    {"TopK", NULL, 1, 0, 1, 2, 2, DTYPES_NUMBER, 1, 0, lower_top_k,
     "The greatest or least values along an axis, in order, and their indices",
     .signature = "T _ -> T int64", .attributes = "int axis k<10 largest>=11 sorted>=11"},
    {"Unique", NULL, 11, 0, 1, 1, 4, DTYPES_NUMBER | DTYPES_BOOL, 0, 0, lower_unique,
     "The different elements or slices, where they occur, and how often",
     .signature = "T -> T int64", .attributes = "int axis sorted"},
    {0},
};
