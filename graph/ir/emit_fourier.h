/* Fourier transforms. A signal's last axis holds its real part, or that and its imaginary part. */
#pragma once

#include "graph/ir/emit.h"

/* The first `count` elements of the transform along an axis, with one part or two. Neither that
 * count nor the axis is longer than the transform. See `fourier` in base/step.h. */
node *emit_fourier(node *x, int axis, int64_t count, int64_t parts, fourier fourier);
/* Halves the ends of a signal, as a transform of this length does if it is asked to. */
node *emit_halved_ends(node *x, int axis, int64_t length);

static inline int64_t signal_parts(const node *x)
{
    return x->shape.dims[x->shape.rank - 1];
}

/* The real part for 0, and the imaginary one for 1. The last axis stays. */
static inline node *emit_signal_part(node *x, int part)
{
    return emit_slice_axis(x, x->shape.rank - 1, part, 1, 1);
}

/* Whether x is one part of a complex transform. */
static inline bool node_is_fourier_part(const node *x)
{
    return x->kind == NODE_SLICE && node_behind_views(x)->kind == NODE_FFT &&
           signal_parts(x) < signal_parts(x->inputs[0]);
}
