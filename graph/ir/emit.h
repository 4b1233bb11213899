/* Making the nodes of a primitive graph.
 *
 * Each function checks its arguments' types and shapes, and fails the graph with a message fit for
 * a user. Axes are the caller's to check: they count from 0. Empty tensors are replaced here, so
 * that no kernel meets one. Where the graph simplifies, the node returned may be of another kind
 * than the one asked for. */
#pragma once

#include "graph/ir/graph.h"

/* Does graph_add, after replacing empty tensors and simplifying. The draft must be valid. */
node *emit_node(graph *graph, const node *draft);
/* Calls emit_node with a draft of these parts. `parameters` may be NULL. */
node *emit_of_kind(node_kind kind, weft_dtype dtype, const weft_shape *shape, node *const *inputs,
                   int input_count, const node_parameters *parameters);

void emit_check_type(const node *x, dtype_set types);
void emit_check_same_type(const node *a, const node *b);

/* Leaves */

node *emit_input(graph *graph, size_t index, weft_dtype dtype, const weft_shape *shape);
/* Copies the data. */
node *emit_constant(graph *graph, weft_dtype dtype, const weft_shape *shape, const void *data);
/* Refers to the model's data. */
node *emit_stored(graph *graph, const model_tensor *tensor);
/* Scalars. The infinities stand for an integer type's lowest and highest value. */
node *emit_real(graph *graph, weft_dtype dtype, double value);
node *emit_integer(graph *graph, weft_dtype dtype, int64_t value);
/* One value in a given shape, which takes no memory. */
node *emit_fill(graph *graph, weft_dtype dtype, const weft_shape *shape, double value);
/* A fill with the type and shape of `like`, except that one axis has this length. */
node *emit_fill_along(const node *like, int axis, int64_t length, double value);
node *emit_zeros_like(const node *x);
/* The int64 vector 0, 1, ..., count - 1. */
node *emit_iota(graph *graph, int64_t count);
/* The int64 values 0, 1, ... along one axis of x, in a shape that broadcasts against x. */
node *places_along(const node *x, int axis);
node *emit_sequence(graph *graph, weft_dtype dtype, node *const *items, size_t count);
/* Whether every element is known, without computing anything, to be one value; and which. */
bool node_is_uniform(const node *x, double *value);
/* Whether x is uniform with this value. -0 counts as 0. */
bool node_is_number(const node *x, double number);

/* Views */

node *emit_reshape(node *x, const weft_shape *shape);
/* Axis i of the result is axis order[i] of x. */
node *emit_transpose(node *x, const int64_t *order);
node *emit_move_axis(node *x, int from, int to);
node *emit_insert_axis(node *x, int axis);
/* Appends axes of length 1 to x, up to this rank. */
node *extend_rank(node *x, int rank);
node *emit_remove_axes(node *x, axis_set axes);
/* Broadcasts x to exactly this shape, by NumPy's rule. */
node *emit_broadcast(node *x, const weft_shape *shape);
/* r[i] = x[start + i * step] along each axis. A step may be negative. `step` may be NULL for steps
 * of 1, here and in emit_embed. */
node *emit_slice(node *x, const int64_t *start, const int64_t *step, const weft_shape *shape);
node *emit_slice_axis(node *x, int axis, int64_t start, int64_t step, int64_t count);
/* Views `count` runs of `length` along an axis, from `first` on, as two axes. */
node *emit_runs(node *x, int axis, int64_t first, int64_t count, int64_t length);
node *emit_reverse(node *x, int axis);
/* The adjoint of a slice: zeros of this shape, with r[start + i * step] = x[i]. */
node *emit_embed(node *x, const int64_t *start, const int64_t *step, const weft_shape *shape);
node *emit_concat(node *const *parts, size_t count, int axis);
/* A concat whose result is stored row by row, however its parts are. */
node *emit_concat_row_major(node *const *parts, size_t count, int axis);
/* Gives x an identity of its own, so that a gradient can be taken with respect to it. */
node *emit_variable(node *x);
/* The same values, in memory of their own. */
node *emit_copy(node *x);
/* Returns a copy that fails the run if it holds a NaN. If the graph does not check for NaN it
 * returns x itself, except for NAN_CHECK_TIES, which is always checked. */
node *emit_nan_check(node *x, nan_check nan_check);

/* Elementwise. Arguments broadcast by NumPy's rule, and must have one type. See also
 * graph/ir/formula.h. */

node *emit_map(scalar_id function, node *const *arguments);
node *emit_unary(scalar_id function, node *a);
node *emit_binary(scalar_id function, node *a, node *b);
node *emit_where(node *condition, node *chosen, node *otherwise);
node *emit_cast(node *x, weft_dtype dtype);
/* A cast to weft_dtype_wide. */
node *emit_widen(node *x);
/* The same bytes as another type of the same size. At most one of the two is floating. */
node *emit_reinterpret(node *x, weft_dtype dtype);

/* Along axes */

/* `combine` is ADD, MUL, MIN or MAX. The reduced axes stay, with length 1. */
node *emit_reduce(scalar_id combine, node *x, axis_set axes);
node *emit_mean(node *x, axis_set axes);
/* `combine` is MIN or MAX. The result is int64, and the axis stays, with length 1. */
node *emit_argreduce(scalar_id combine, node *x, int axis, bool last);
/* Running sums that include their own element. */
node *emit_prefix(node *x, int axis);
/* The int64 places of the elements, in their order. It is stable, and NaN is the greatest. */
node *emit_sort(node *x, int axis, bool descending);
/* The first `count` of those places. */
node *emit_sort_first(node *x, int axis, bool descending, int64_t count);
node *emit_softmax(node *x, int axis, bool logarithm);
/* Normalises x to mean 0 and variance 1, over the last axis. */
node *emit_normalize(node *x, double epsilon);

/* NumPy's take_along_axis. `index` is of an integer type, and has x's shape apart from `axis`; the
 * result has its shape. An index out of range fails the run. */
node *emit_gather(node *x, node *index, int axis);
/* NumPy's take: the index's axes replace `axis`. */
node *emit_take(node *x, node *index, int axis);
/* Indices along an axis of this length, as int64 that count from its start. One that is out of
 * range fails the run. */
node *emit_checked_places(node *indices, int64_t length);
/* The reverse of gather: `base` with `update`, of the index's shape, combined into it by ADD, MUL,
 * MIN or MAX, or put in its place for CAST, where the last of equal indices wins. */
node *emit_scatter(scalar_id combine, node *base, node *index, node *update, int axis);

/* These three are for planning alone: they have no gradients, and run only on the CPU. */

/* Running sums from `start`, which has x's shape with an axis of length 1. See base/step.h. */
node *emit_prefix_from(node *x, node *start, int axis);
/* From sorted runs x[.., n] and a vector of p ranks, the places [.., p, count] from each rank on.
 */
node *emit_merge(node *x, int64_t run_length, bool descending, node *ranks, int64_t count);
/* A scatter of rows whose `index`, a column, is in runs. `sources` is another column, or NULL. */
node *emit_scatter_runs(scalar_id combine, node *base, node *index, node *update, node *sources,
                        int64_t run_length, int bucket_bits);

/* NumPy's matmul, with its vectors and broadcast batch axes. */
node *emit_matmul(node *a, node *b);

/* Windows, with channels last and the shapes of base/step.h. `positions` and `extent` have one
 * length for each spatial axis. */

node *emit_conv(node *x, node *weights, const window *window, const int64_t *positions,
                int64_t groups);
node *emit_pool(scalar_id combine, node *x, const window *window, const int64_t *positions);
node *emit_unfold(node *x, const window *window, const int64_t *positions);
node *emit_fold(node *x, const window *window, const int64_t *extent);
/* The adjoint of emit_conv in x: from y[n, P.., o] and the same weights to [n, extent.., c]. */
node *emit_conv_transposed(node *y, node *weights, const window *window, const int64_t *extent,
                           int64_t groups);
/* The adjoint of emit_conv in the weights: from x and y[n, P.., o] to [o, K.., c / groups]. */
node *emit_conv_weights(node *x, node *y, const window *window, int64_t groups);
