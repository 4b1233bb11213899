/* The VJP (vector-Jacobian product) rules: one for each kind of node that has a gradient. */
#pragma once

#include "graph/ir/emit_linalg.h"

/* Returns the part of the cotangent of `y` that belongs to its input `index`, or NULL for zero. */
typedef node *vjp_rule(node *y, node *cotangent, int index);

/* The entry is NULL for a kind that has no gradient. */
extern vjp_rule *const vjp_rules[NODE_KIND_COUNT];

/* The table's rules for linear algebra. They use emit_band to say which parts of a matrix are zero
 * or not needed, so that the tile algorithms skip those parts. */
vjp_rule vjp_band, vjp_diagonal, vjp_cholesky, vjp_cholesky_adjoint, vjp_substitute, vjp_lu,
    vjp_solve, vjp_determinant, vjp_qr, vjp_svd, vjp_eigh;
/* And for sparse matrices. */
vjp_rule vjp_sparse, vjp_coo_product;
