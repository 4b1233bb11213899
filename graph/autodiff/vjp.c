#include "graph/autodiff/vjp.h"

#include <math.h>
#include <string.h>

#include "graph/ir/emit_custom.h"
#include "graph/ir/emit_fourier.h"
#include "graph/ir/formula.h"

static node *vjp_map(node *y, node *cotangent, int index)
{
    node *arguments[FORMULA_ARGUMENTS] = {[MAX_ARITY] = y};
    for (int i = 0; i < y->input_count; i++)
        arguments[i] = y->inputs[i];
    if (node_function(y) == SCALAR_CAST)
        return emit_cast(cotangent, y->inputs[0]->dtype);
    if (node_function(y) == SCALAR_WHERE)
        return FORMULA(index == 1 ? "where(a, b, 0)" : "where(a, 0, b)", arguments[0], cotangent);

    const char *derivative = scalar_table[node_function(y)].derivatives[index];
    if (derivative[0] == '0' && !derivative[1])
        return NULL;
    node *slope = emit_formula(derivative, arguments);
    if (slope->dtype == WEFT_BOOL)
        return FORMULA("where(a, b, 0)", slope, cotangent);
    double value = 0;
    if (node_is_uniform(slope, &value) && isfinite(value))
        return value == 1 ? cotangent : emit_binary(SCALAR_MUL, cotangent, slope);
    return emit_binary(SCALAR_CHAIN, cotangent, slope);
}

static node *vjp_identity(node *y, node *cotangent, int index)
{
    (void)y, (void)index;
    return cotangent;
}

static node *vjp_reshape(node *y, node *cotangent, int index)
{
    return emit_reshape(cotangent, &y->inputs[index]->shape);
}

static node *vjp_transpose(node *y, node *cotangent, int index)
{
    (void)index;
    int64_t inverse[MAX_RANK] = {0};
    for (int axis = 0; axis < y->shape.rank; axis++)
        inverse[y->parameters->order[axis]] = axis;
    return emit_transpose(cotangent, inverse);
}

static node *vjp_broadcast(node *y, node *cotangent, int index)
{
    axis_set axes = 0;
    for (int axis = 0; axis < y->shape.rank; axis++)
        axes |= (axis_set)(y->inputs[index]->shape.dims[axis] == 1) << axis;
    return emit_reduce(SCALAR_ADD, cotangent, axes);
}

static node *vjp_slice(node *y, node *cotangent, int index)
{
    const weft_shape *shape = &y->inputs[index]->shape;
    /* A slice that keeps every element only reverses axes, and so undoes itself. */
    bool is_view = y->kind == NODE_EMBED || shape_equal(shape, &y->shape);
    return (is_view ? emit_slice : emit_embed)(cotangent, y->parameters->start, y->parameters->step,
                                               shape);
}

static node *vjp_concat(node *y, node *cotangent, int index)
{
    int axis = node_axis(y);
    int64_t start = 0;
    for (int i = 0; i < index; i++)
        start += y->inputs[i]->shape.dims[axis];
    return emit_slice_axis(cotangent, axis, start, 1, y->inputs[index]->shape.dims[axis]);
}

/* A reduction and a scatter both combine groups of their inputs' elements. This gives, for each
 * element of input `index`, the combination over its group of what `formula` makes of each member
 * (a) and of the group's result (b). */
static node *over_group(node *y, int index, scalar_id combine, const char *formula)
{
    node *first = FORMULA(formula, y->inputs[0], y);
    if (y->kind == NODE_REDUCE)
        return emit_reduce(combine, first, (axis_set)y->parameters->reduced_axes);
    node *places = y->inputs[1];
    node *updates = FORMULA(formula, y->inputs[2], emit_gather(y, places, node_axis(y)));
    node *combined = emit_scatter(combine, first, places, updates, node_axis(y));
    return index ? emit_gather(combined, places, node_axis(y)) : combined;
}

/* The gradient of a reduction or a scatter. For each element of input `index`, `result` and
 * `cotangent` hold those of the group that the element belongs to. */
static node *vjp_of_group(node *y, node *result, node *cotangent, int index)
{
    node *x = y->inputs[index];
    if (node_function(y) == SCALAR_ADD)
        return emit_broadcast(cotangent, &x->shape);
    if (node_function(y) != SCALAR_MUL) {
        /* Ties share equally. A NaN result came from the NaN members. */
        const char *wins = "1 * or(equal(a, b), not_equal(a, a))";
        return FORMULA("where(less(0, a), b / c, 0)", FORMULA(wins, x, result), cotangent,
                       over_group(y, index, SCALAR_ADD, wins));
    }
    /* The product of the others, with no division by zero. Where one other member is zero, its
     * value stands in the product, so that the second derivative is right too. */
    const char *nonzero = "where(equal(a, 0), 1, a)";
    const char *zero_count = "1 * equal(a, 0)";
    const char *zero_value = "where(equal(a, 0), a, 0)";
    node *product =
        FORMULA("a / b", over_group(y, index, SCALAR_MUL, nonzero), FORMULA(nonzero, x));
    node *zeros =
        FORMULA("a - b", over_group(y, index, SCALAR_ADD, zero_count), FORMULA(zero_count, x));
    node *zero =
        FORMULA("a - b", over_group(y, index, SCALAR_ADD, zero_value), FORMULA(zero_value, x));
    return FORMULA("chain(a, where(equal(c, 0), b, where(equal(c, 1), b * d, 0)))", cotangent,
                   product, zeros, zero);
}

static node *vjp_reduce(node *y, node *cotangent, int index)
{
    return vjp_of_group(y, y, cotangent, index);
}

static node *vjp_prefix(node *y, node *cotangent, int index)
{
    (void)index;
    int axis = node_axis(y);
    return emit_reverse(emit_prefix(emit_reverse(cotangent, axis), axis), axis);
}

static node *vjp_gather(node *y, node *cotangent, int index)
{
    return emit_scatter(SCALAR_ADD, emit_zeros_like(y->inputs[index]), y->inputs[1], cotangent,
                        node_axis(y));
}

/* Whether each update of a scatter is the last one to its place, by a table of the last writers. */
static node *last_updates_by_table(node *places, int axis, int64_t length)
{
    node *turns = emit_broadcast(places_along(places, axis), &places->shape);
    node *last =
        emit_scatter(SCALAR_CAST, emit_fill_along(places, axis, length, 0), places, turns, axis);
    return emit_binary(SCALAR_EQUAL, emit_gather(last, places, axis), turns);
}

/* The same in time that does not grow with the axis: a stable sort brings equal places together. */
static node *last_updates_by_sort(node *places, int axis, int64_t length)
{
    places = FORMULA("where(less(a, 0), a + b, a)", places,
                     emit_integer(places->graph, WEFT_INT64, length));
    node *order = emit_sort(places, axis, false), *sorted = emit_gather(places, order, axis);
    node *later[] = {emit_slice_axis(sorted, axis, 1, 1, places->shape.dims[axis] - 1),
                     emit_fill_along(places, axis, 1, -1)};
    node *gaps = emit_binary(SCALAR_SUB, emit_concat(later, COUNT_OF(later), axis), sorted);
    return FORMULA("not_equal(a, 0)",
                   emit_scatter(SCALAR_CAST, emit_zeros_like(gaps), order, gaps, axis));
}

static node *vjp_scatter(node *y, node *cotangent, int index)
{
    enum { SORTING_COST = 32 }; /* of one index, in elements of a table */
    int axis = node_axis(y);
    node *places = y->inputs[1];
    node *own = index ? emit_gather(cotangent, places, axis) : cotangent;
    if (node_function(y) != SCALAR_CAST)
        return vjp_of_group(y, index ? emit_gather(y, places, axis) : y, own, index);
    if (!index)
        return emit_scatter(SCALAR_CAST, cotangent, places, emit_zeros_like(y->inputs[2]), axis);
    /* Of the updates to one place, only the last counts. */
    int64_t count = places->shape.dims[axis], length = y->shape.dims[axis];
    if (count == 1)
        return own;
    if (places->kind == NODE_BROADCAST && places->inputs[0]->shape.dims[axis] == count)
        places = places->inputs[0];
    node *is_last = SORTING_COST * count < length ? last_updates_by_sort(places, axis, length)
                                                  : last_updates_by_table(places, axis, length);
    return FORMULA("where(b, a, 0)", own, is_last);
}

/* Whether x is a transposed view, so that its matrices lie column by column in memory. */
static bool is_transposed(const node *x)
{
    while (x->kind == NODE_RESHAPE)
        x = x->inputs[0];
    return x->kind == NODE_TRANSPOSE &&
           x->parameters->order[x->shape.rank - 2] == x->shape.rank - 1;
}

/* The gradient of a transposed operand is formed transposed, so that it lies as its source does. */
static node *vjp_matmul(node *y, node *cotangent, int index)
{
    node *other = y->inputs[!index];
    if (is_transposed(y->inputs[index]))
        return emit_flip(index ? emit_matmul(emit_flip(cotangent), other)
                               : emit_matmul(other, emit_flip(cotangent)));
    return index ? emit_matmul(emit_flip(other), cotangent)
                 : emit_matmul(cotangent, emit_flip(other));
}

static node *vjp_conv(node *y, node *cotangent, int index)
{
    const window *window = &y->parameters->window;
    node *x = y->inputs[0];
    int64_t groups = y->parameters->groups;
    return index ? emit_conv_weights(x, cotangent, window, groups)
                 : emit_conv_transposed(cotangent, y->inputs[1], window, x->shape.dims + 1, groups);
}

static node *vjp_unfold(node *y, node *cotangent, int index)
{
    return (y->kind == NODE_FOLD ? emit_unfold : emit_fold)(cotangent, &y->parameters->window,
                                                            y->inputs[index]->shape.dims + 1);
}

/* Returns true at the first tap of each window that holds its maximum. The taps inside the image
 * get falling ranks, so that a plain maximum over the taps finds the first. A maximum that is NaN
 * came from the taps that are NaN. */
static node *first_winners(node *y, node *taps)
{
    int tap_axis = y->shape.rank - 1;
    weft_dtype dtype = y->dtype == WEFT_FLOAT64 ? WEFT_FLOAT64 : WEFT_FLOAT32;
    weft_shape one_image = y->inputs[0]->shape;
    one_image.dims[0] = one_image.dims[tap_axis] = 1;
    node *inside = emit_unfold(emit_fill(y->graph, dtype, &one_image, 1), &y->parameters->window,
                               y->shape.dims + 1);
    node *numbers = emit_broadcast(places_along(inside, tap_axis), &inside->shape);
    node *ranks = FORMULA("a * (c - b)", inside, emit_cast(numbers, dtype),
                          emit_real(y->graph, dtype, (double)taps->shape.dims[tap_axis]));
    node *wins = FORMULA("or(equal(a, b), not_equal(a, a))", taps, emit_insert_axis(y, tap_axis));
    node *claims = FORMULA("where(b, a, 0)", ranks, wins);
    return emit_binary(SCALAR_EQUAL, claims, emit_reduce(SCALAR_MAX, claims, 1U << tap_axis));
}

/* A window's maximum goes to its first largest tap, as ONNX's Indices and PyTorch have it. */
static node *vjp_pool(node *y, node *cotangent, int index)
{
    const window *window = &y->parameters->window;
    node *x = y->inputs[index];
    node *taps = emit_unfold(x, window, y->shape.dims + 1);
    node *spread = emit_broadcast(emit_insert_axis(cotangent, y->shape.rank - 1), &taps->shape);
    if (node_function(y) == SCALAR_MAX)
        spread = FORMULA("where(b, a, 0)", spread, first_winners(y, taps));
    return emit_fold(spread, window, x->shape.dims + 1);
}

static node *sum_along(node *x, const node *y)
{
    return emit_reduce(SCALAR_ADD, x, 1U << node_axis(y));
}

static node *vjp_softmax(node *y, node *cotangent, int index)
{
    (void)index;
    if (y->parameters->is_logarithm)
        return FORMULA("a - chain(c, exp(b))", cotangent, y, sum_along(cotangent, y));
    node *weighted = emit_binary(SCALAR_CHAIN, cotangent, y);
    return FORMULA("a - chain(c, b)", weighted, y, sum_along(weighted, y));
}

static node *vjp_normalize(node *y, node *cotangent, int index)
{
    node *x = y->inputs[index];
    axis_set axes = 1U << node_axis(y);
    node *centred = FORMULA("a - b", x, emit_mean(x, axes));
    node *scale = FORMULA("rsqrt(a + b)", emit_mean(FORMULA("a * a", centred), axes),
                          emit_real(y->graph, y->dtype, y->parameters->epsilon));
    return FORMULA("chain(a - c - chain(d, b), e)", cotangent, y, emit_mean(cotangent, axes),
                   emit_mean(FORMULA("chain(a, b)", cotangent, y), axes), scale);
}

/* The adjoint goes the other way. It pads where y truncates, and is real where y's input is. */
static node *vjp_fft(node *y, node *cotangent, int index)
{
    const node *x = y->inputs[index];
    fourier own = y->parameters->fourier;
    return emit_fourier(cotangent, node_axis(y), x->shape.dims[node_axis(y)], signal_parts(x),
                        (fourier){own.scale, own.length, !own.inverse,
                                  .halves_input_ends = own.halves_result_ends,
                                  .halves_result_ends = own.halves_input_ends});
}

static node *vjp_custom(node *y, node *cotangent, int index)
{
    const custom_output *custom = &y->parameters->custom;
    if (!custom->op->gradients)
        graph_fail(y->graph, WEFT_UNSUPPORTED, "this op has no gradient%s",
                   (size_t)y->input_count > custom->node->input_count ? " of so high an order"
                                                                      : "");
    node *inputs[MAX_OPERANDS];
    memcpy((void *)inputs, (const void *)y->inputs, (size_t)y->input_count * sizeof(node *));
    inputs[y->input_count] = y;
    inputs[y->input_count + 1] = cotangent;
    return emit_custom((custom_output){&custom->op->gradients[custom->index], custom->node, index},
                       inputs, y->input_count + 2, y->inputs[index]);
}

vjp_rule *const vjp_rules[NODE_KIND_COUNT] = {
    [NODE_MAP] = vjp_map,
    [NODE_COPY] = vjp_identity,
    [NODE_CONCAT] = vjp_concat,
    [NODE_EMBED] = vjp_slice,
    [NODE_REDUCE] = vjp_reduce,
    [NODE_PREFIX] = vjp_prefix,
    [NODE_GATHER] = vjp_gather,
    [NODE_SCATTER] = vjp_scatter,
    [NODE_MATMUL] = vjp_matmul,
    [NODE_COO_PRODUCT] = vjp_coo_product,
    [NODE_SPARSE] = vjp_sparse,
    [NODE_CONV] = vjp_conv,
    [NODE_POOL] = vjp_pool,
    [NODE_UNFOLD] = vjp_unfold,
    [NODE_FOLD] = vjp_unfold,
    [NODE_SOFTMAX] = vjp_softmax,
    [NODE_NORMALIZE] = vjp_normalize,
    [NODE_FFT] = vjp_fft,
    [NODE_CHOLESKY] = vjp_cholesky,
    [NODE_SUBSTITUTE] = vjp_substitute,
    [NODE_LU] = vjp_lu,
    [NODE_SVD] = vjp_svd,
    [NODE_EIGH] = vjp_eigh,
    [NODE_CUSTOM] = vjp_custom,
    [NODE_BAND] = vjp_band,
    [NODE_DIAGONAL] = vjp_diagonal,
    [NODE_SOLVE] = vjp_solve,
    [NODE_DETERMINANT] = vjp_determinant,
    [NODE_QR] = vjp_qr,
    [NODE_CHOLESKY_ADJOINT] = vjp_cholesky_adjoint,
    [NODE_RESHAPE] = vjp_reshape,
    [NODE_TRANSPOSE] = vjp_transpose,
    [NODE_BROADCAST] = vjp_broadcast,
    [NODE_SLICE] = vjp_slice,
    [NODE_VARIABLE] = vjp_identity,
};
