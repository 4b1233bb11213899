/* Linear algebra in the primitive graph, on matrices in the last two axes of a floating tensor.
 *
 * These nodes stand for whole operations, and are differentiated as such. Only when a function is
 * planned does each become a tile algorithm (graph/tiled/algorithms.h). A factorisation with
 * several results gives them stacked in one. Shapes are the caller's to check, and batch axes must
 * agree. */
#pragma once

#include "graph/ir/emit.h"

static inline int64_t rows_of(const node *x)
{
    return x->shape.dims[x->shape.rank - 2];
}

static inline int64_t columns_of(const node *x)
{
    return x->shape.dims[x->shape.rank - 1];
}

/* What becomes of a matrix that is singular, not definite, or not finite. With FAILURE_GIVES_NAN,
 * its result holds a NaN at least where it depends on the failed pivot. */
typedef enum on_failure { FAILURE_IS_ERROR, FAILURE_GIVES_NAN } on_failure;

static inline on_failure node_on_failure(const node *x)
{
    return x->parameters->panel.gives_nan ? FAILURE_GIVES_NAN : FAILURE_IS_ERROR;
}

/* x's batch axes, followed by these two. */
weft_shape matrix_shape(const node *x, int64_t rows, int64_t columns);
/* A node of any kind whose result has its first input's type and batch axes. */
node *emit_matrix_node(node_kind kind, node *const *inputs, int input_count, int64_t rows,
                       int64_t columns, node_parameters parameters);

node *emit_flip(node *x); /* the transpose of each matrix */
node *emit_rows(node *x, int64_t first, int64_t count);
node *emit_columns(node *x, int64_t first, int64_t count);

/* Row i of the result is row order[i] of x, where `order` is a column of integers. */
node *emit_take_rows(node *x, node *order);
/* Keeps the elements with lowest <= column - row <= highest. The others are 0, and are not read. */
node *emit_band(node *x, int64_t lowest, int64_t highest);
node *emit_triangle(node *x, bool upper, bool with_diagonal);
/* The symmetric matrix that has x's lower triangle. */
node *emit_symmetric(node *x);
node *emit_identity_like(const node *x);
/* Returns the main diagonal, as a column. */
node *emit_diagonal(node *x);

/* Returns the lower Cholesky factor. It reads only the lower triangle of `a`. */
node *emit_cholesky(node *a, on_failure failure);

/* Returns the symmetric gradient of a matrix, from its Cholesky factor and that one's cotangent:
 * l^-T symmetric(l' cotangent) l^-1 / 2. It reads only the lower triangle of the cotangent. */
node *emit_cholesky_adjoint(node *l, node *cotangent, on_failure failure);

/* SOLVE_RIGHT solves x a = b instead. Only the tile algorithms use it, on one block. */
enum { SOLVE_UPPER = 1, SOLVE_UNIT = 2, SOLVE_RIGHT = 4 };

/* The x of a x = b, where a is lower triangular unless `flags` says otherwise. */
node *emit_substitute(node *a, node *b, int64_t flags, on_failure failure);
/* Factors a [m, n], for m >= n. The result is [m, n + 2]: L and U packed together, then for each
 * row the row of `a` that it came from, then that permutation's sign. No gradient flows through
 * it. */
node *emit_lu(node *a, on_failure failure);
/* The x of a x = b, or of a' x = b. `lu` is emit_lu(a). */
node *emit_solve(node *a, node *lu, node *b, bool transposed, on_failure failure);

/* The result is a [1, 1] matrix. `lu` is emit_lu(a). */
node *emit_determinant(node *a, node *lu, determinant_kind kind, on_failure failure);
/* For m >= n, returns Q [m, n] stacked over R [n, n]. */
node *emit_qr(node *a, on_failure failure);
/* For m >= n, returns U [m, n] over the falling singular values [1, n] over V' [n, n]. */
node *emit_svd(node *a, on_failure failure);
/* Returns the rising eigenvalues [1, n] over their vectors as columns. It reads only the lower
 * triangle of `a`. */
node *emit_eigh(node *a, on_failure failure);
