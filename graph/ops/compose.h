/* Compositions of primitives that several families of ops share. */
#pragma once

#include "graph/ops/registry.h"

/* A scalar of x's type. */
node *scalar_like(const node *x, double value);
node *int_vector(graph *graph, const int64_t *items, size_t count);
/* `x` with the axes from `first` on merged into one. */
node *merge_axes_from(node *x, int first);
/* `x` if it is real, and otherwise as float64. */
node *as_real(node *x);

/* ONNX has channels second, and the window primitives have them last. These make views. */
node *channels_last(node *x);
node *channels_second(node *x);

/* Casts an index into an axis of this length to int64. A negative index is put out of range, so
 * that it fails the run rather than count from the end. */
node *unsigned_index(node *index, int64_t length);
/* Returns the int64 row-major places where x is not zero. Lowering waits for their count. */
node *nonzero_places(lowering *op, node *x);

/* `x` moved `shift` places along an axis that now has this length: cut, or padded with zeros. */
node *fit_axis(node *x, int axis, int64_t shift, int64_t length);
/* Repeats each slice along an axis, as NumPy's repeat does: a, a, b, b. */
node *repeat_each(node *x, int axis, int64_t times);
/* One slice along an axis, without that axis. */
node *slice_at(node *x, int axis, int64_t index);
/* Joins one or more parts along a new axis. */
node *stack(node *const *parts, size_t count, int axis);
/* Returns the slices along an axis, without that axis, for an op that is unrolled. The graph owns
 * the list. */
node **unstack(lowering *op, node *x, int axis);
