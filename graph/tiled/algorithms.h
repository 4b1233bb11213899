/* The tile algorithms: each turns a node of linalg.h into primitives on tiles. A small matrix is
 * one tile, and a batch of them one step. Updates are matmuls, which run on any device. */
#pragma once

#include "graph/ir/function.h"
#include "graph/tiled/grid.h"

/* tile_structure.c */
rewrite_function expand_band, expand_diagonal;
/* These two return their node where it has no structure to use. */
rewrite_function expand_product, expand_slice;
node *tiled_band(node *x, int64_t lowest, int64_t highest);
node *tiled_diagonal(node *x);

/* tile_solve.c */
rewrite_function expand_cholesky, expand_substitute, expand_lu, expand_solve, expand_determinant;

/* tile_qr.c */
rewrite_function expand_qr, expand_svd;
