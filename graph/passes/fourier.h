/* Turns Fourier transforms into the nodes that kernels are quick at: many short lines whose length
 * has small factors. graph/passes/complex.h calls it.
 *
 * - A length with a large prime factor becomes a convolution (Bluestein).
 * - A line that is too long for the cache, or for its few neighbours to fill a vector, becomes a
 *   matrix, whose columns and rows are transformed (Cooley and Tukey). Those are tiled as any are.
 * - A tile of the result must hold whole lines. So unless enough axes lie outside the lines, their
 *   axis is stored last, and the transform is a transpose too.
 *
 * Tables of roots are float64 nodes like any others, and fold into constants. The fft nodes that
 * are made here may have the imaginary part as a second input, and are stored in their own order.
 */
#pragma once

#include "graph/ir/emit_fourier.h"

/* A signal as one node, or as a node for each part. The second is NULL for one. */
typedef struct planes {
    node *nodes[2];
} planes;

/* Gives each part of a signal a node. The second is NULL for a real signal. */
planes planes_apart(planes x);
node *planes_joined(planes x);

typedef enum result_form {
    RESULT_REAL,
    RESULT_PLANAR,     /* for readers of single parts */
    RESULT_INTERLEAVED /* for readers of the whole */
} result_form;

/* Applies to x the transforms of these fft nodes, which may be of another graph. Their axes differ,
 * so they may go in any order, and the list is sorted into the best. */
planes expand_transforms(planes x, const node **transforms, int count, result_form form);
