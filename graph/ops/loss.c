/* The losses of classification. */
#include "graph/ops/support.h"

static node *ignored_labels(lowering *op, node *labels)
{
    if (!op_attribute(op, "ignore_index", ATTRIBUTE_INT))
        return emit_fill(op->graph, WEFT_BOOL, &labels->shape, 0);
    node *ignored = emit_integer(op->graph, WEFT_INT64, op_int(op, "ignore_index", 0));
    return emit_binary(SCALAR_EQUAL, labels, ignored);
}

/* Computes the loss from logarithms of probabilities, with the classes along axis 1. */
static node *likelihood_loss(lowering *op, node *logarithms)
{
    enum { MEAN, SUM, NONE };
    static const char *const reductions[] = {"mean", "sum", "none", NULL};
    int reduction = op_choice(op, "reduction", reductions);
    int64_t classes = logarithms->shape.dims[1];
    weft_shape samples = logarithms->shape;
    samples.rank--;
    for (int axis = 1; axis < samples.rank; axis++)
        samples.dims[axis] = samples.dims[axis + 1];
    node *labels = op_indices(op, 1, "the target", &samples);
    node *ignored = ignored_labels(op, labels);
    labels = unsigned_index(FORMULA("where(b, 0, a)", labels, ignored), classes);

    node *table = op_operand(op, 2, "the weight", SHAPE(classes));
    node *weights =
        FORMULA("where(b, 0, a)", table ? emit_take(table, labels, 0) : scalar_like(logarithms, 1),
                ignored);
    node *picked = emit_reshape(emit_gather(logarithms, emit_insert_axis(labels, 1), 1), &samples);
    node *losses = FORMULA("where(c, 0, -a * b)", picked, weights, ignored);
    if (reduction == NONE)
        return losses;
    axis_set all = axes_from(0, samples.rank);
    node *total = emit_reduce(SCALAR_ADD, losses, all);
    if (reduction == MEAN)
        total = emit_binary(SCALAR_DIV, total, emit_reduce(SCALAR_ADD, weights, all));
    return emit_reshape(total, SCALAR_SHAPE);
}

static void lower_negative_log_likelihood(lowering *op)
{
    op->outputs[0] = likelihood_loss(op, op->inputs[0]);
}

static void lower_cross_entropy(lowering *op)
{
    op->outputs[1] = emit_softmax(op->inputs[0], 1, true);
    op->outputs[0] = likelihood_loss(op, op->outputs[1]);
}

const op_entry loss_ops[] = {
    {"NegativeLogLikelihoodLoss", NULL, 12, 0, 2, 3, 1, DTYPES_REAL, 2, 0,
     lower_negative_log_likelihood, "Minus the weighted log-probability of each sample's class",
     .signature = "T _ T -> T", .attributes = "int ignore_index; string reduction"},
    {"SoftmaxCrossEntropyLoss", NULL, 12, 0, 2, 3, 2, DTYPES_REAL, 2, 0, lower_cross_entropy,
     "The negative log-likelihood of a softmax over the classes", .signature = "T _ T -> T",
     .attributes = "int ignore_index; string reduction"},
    {0},
};
