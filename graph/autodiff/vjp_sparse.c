/* The gradient rules of sparse matrices. */
#include "graph/autodiff/vjp.h"
#include "graph/ir/emit_sparse.h"

node *vjp_sparse(node *y, node *cotangent, int index)
{
    (void)index;
    return emit_take(emit_reshape(cotangent, SHAPE(node_count(y))), sparse_places(y), 0);
}

node *vjp_coo_product(node *y, node *cotangent, int index)
{
    product_parts parts = product_parts_of(y);
    if (index + 1 == SPARSE_BASE)
        return cotangent;
    if (index + 1 == SPARSE_FACTOR)
        return emit_coo_product((product_parts){emit_zeros_like(parts.factor), cotangent,
                                                parts.values, parts.rows, parts.columns});
    node *terms = emit_binary(SCALAR_CHAIN, emit_take(cotangent, parts.rows, 0),
                              emit_take(parts.factor, parts.columns, 0));
    return emit_reshape(emit_reduce(SCALAR_ADD, terms, 2), &parts.values->shape);
}
