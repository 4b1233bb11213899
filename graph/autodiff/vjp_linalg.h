/* The gradient rules of linear algebra, for the table in adjoint.c. They say with bands which parts
 * of a matrix are zero or not needed, and the tile algorithms then skip those. */
#pragma once

#include "graph/autodiff/reverse.h"

adjoint_rule adjoint_band, adjoint_diagonal, adjoint_cholesky, adjoint_substitute, adjoint_lu,
    adjoint_solve, adjoint_determinant, adjoint_qr, adjoint_svd, adjoint_eigh;
