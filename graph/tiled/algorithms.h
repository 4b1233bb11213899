/* graph/tiled/ has the tile algorithms. Each is a rewrite that turns a node of
 * graph/ir/emit_linalg.h into primitives on the tiles of a grid (graph/tiled/grid.h), and
 * graph/passes/pipeline.c has their table. A small matrix is one tile, and a batch of such matrices
 * is one step. Updates are matmuls, which run on any device. */
#pragma once

#include "graph/ir/function.h"
#include "graph/tiled/grid.h"

/* In graph/tiled/structure.c: */
rewrite_function expand_band, expand_diagonal;
/* These two return their node unchanged if its operands have no structure to use. */
rewrite_function expand_product, expand_slice;
node *tiled_band(node *x, int64_t lowest, int64_t highest);
node *tiled_diagonal(node *x);

/* In graph/tiled/solve.c: */
rewrite_function expand_cholesky, expand_substitute, expand_lu, expand_solve, expand_determinant;

/* In graph/tiled/qr.c: */
rewrite_function expand_qr, expand_svd;
