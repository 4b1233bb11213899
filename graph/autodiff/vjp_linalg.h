/* The gradient rules of linear algebra, for the table in adjoint.c. They say with bands which parts
 * of a matrix are zero or not needed, and the tile algorithms then skip those. */
#pragma once

#include "graph/autodiff/reverse.h"

vjp_rule vjp_band, vjp_diagonal, vjp_cholesky, vjp_substitute, vjp_lu, vjp_solve, vjp_determinant,
    vjp_qr, vjp_svd, vjp_eigh;
