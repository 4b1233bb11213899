/* graph/tiled/ has the tile algorithms. Each is a rewrite that turns a node of
 * graph/ir/emit_linalg.h into primitives, and graph/passes/pipeline.c has their table.
 *
 * An algorithm is a loop over panels, which emits a few nodes for each. blocking.h gives those
 * nodes their tiles, blocks.h passes results from one algorithm to the next, and bands.h sums over
 * rows of tiles. Tasks are submitted in the order of their nodes, so the next panel comes before
 * the updates that it can overlap with. A small matrix is one panel, and a batch of such matrices
 * is one step. Updates are matmuls, which run on any device. */
#pragma once

#include "graph/ir/function.h"

/* In graph/tiled/structure.c: */
rewrite_function expand_band, expand_diagonal;
/* These two return their node unchanged if its operands have no structure to use. */
rewrite_function expand_product, expand_slice;
/* As emit_band, for one block. */
node *masked_band(node *x, int64_t lowest, int64_t highest);
node *tiled_diagonal(node *x);
/* Applies `expand` to a node, or else to each of its matrices, if those are few and large. */
node *expand_matrices(node *whole, rewrite_function *expand);

/* In graph/tiled/cholesky.c: */
rewrite_function expand_cholesky, expand_cholesky_adjoint;

/* In graph/tiled/lu.c: */
rewrite_function expand_lu;

/* In graph/tiled/solve.c: */
rewrite_function expand_substitute, expand_solve, expand_determinant;

/* In graph/tiled/qr.c: */
rewrite_function expand_qr, expand_svd;
