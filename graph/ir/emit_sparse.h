/* Sparse matrices in the primitive graph.
 *
 * A matrix is a NODE_SPARSE on the values, columns and rows of its entries, which are distinct and
 * in row-major order. Products, sums and the maps that keep zeros work on those vectors, and never
 * read the node. Whatever does read it gets the dense matrix (graph/passes/sparse.h).
 *
 * Between stages a matrix is just its values, with a sparse_form (graph/program/sparse_slots.h). So
 * a gradient in it is a gradient in a vector, and has the same pattern. */
#pragma once

#include "base/sparse.h"
#include "graph/ir/emit.h"

typedef struct sparse_matrix {
    node *values, *columns, *rows;
    weft_shape shape; /* before the form transposes it */
    sparse_form form;
} sparse_matrix;

node *emit_sparse(const sparse_matrix *matrix);
/* Whether x is a sparse matrix, transposed or not; and its parts. */
bool sparse_find(const node *x, sparse_matrix *found);
/* Gives a sparse matrix other values. If `like` is no sparse matrix, returns `values`. */
node *emit_sparse_like(const node *like, node *values);
/* The values of a sparse matrix, or else x itself. */
node *sparse_values(node *x);
/* The same elements as x, in a node that is no sparse matrix. */
node *emit_dense(node *x);
/* Zeros of this shape, with a vector of values at their distinct row-major places. */
node *emit_placed(node *values, node *places, const weft_shape *shape);
/* The row-major places of a NODE_SPARSE's entries. */
node *sparse_places(const node *sparse);

/* The rows of `count` entries, from the starts of a matrix in CSR form. A product by these rows
 * reads the starts instead. `outline` is that matrix's, as a constant, or NULL. */
node *emit_entry_rows(node *starts, int64_t count, node *outline);

/* The inputs of a coo_product, in their order: see base/step.h. */
typedef struct product_parts {
    node *base, *factor, *values, *columns, *rows;
} product_parts;

product_parts product_parts_of(const node *product);
node *emit_coo_product(product_parts parts);
/* The same by a gather, a multiplication and a scatter. */
node *emit_product_spelled_out(product_parts parts);

/* Multiplies two operands of rank 2 or more, of which one is a sparse matrix. Returns NULL if
 * neither is. The result has the product's elements, in any shape. Only emit_matmul, which checks
 * the shapes, may call it. */
node *emit_sparse_product(node *a, node *b);
/* Returns a scatter that adds as a coo_product, if it spells one out; and otherwise NULL. The
 * arguments are emit_scatter's, and have been checked. */
node *match_sparse_product(node *base, node *index, node *update, int axis);

/* For emit_node: returns what a draft makes of sparse matrices without reading them, or NULL. It
 * fails if one must be read, and is too large for that. */
node *rewrite_sparse(const node *draft);
