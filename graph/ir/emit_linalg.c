#include "graph/ir/emit_linalg.h"

weft_shape matrix_shape(const node *x, int64_t rows, int64_t columns)
{
    weft_shape shape = x->shape;
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    return shape;
}

node *emit_matrix_node(node_kind kind, node *const *inputs, int input_count, int64_t rows,
                       int64_t columns, node_parameters parameters)
{
    weft_shape shape = matrix_shape(inputs[0], rows, columns);
    return emit_of_kind(kind, inputs[0]->dtype, &shape, inputs, input_count, &parameters);
}

/* The parameters of an operation on the matrices of x, which are the user's. */
static node_parameters in_context(const node *x, on_failure failure, node_parameters parameters)
{
    parameters.panel.batch_rank = x->shape.rank - 2;
    for (int axis = 0; axis < x->shape.rank - 2; axis++)
        parameters.panel.batch[axis] = x->shape.dims[axis];
    parameters.panel.gives_nan = failure == FAILURE_GIVES_NAN;
    return parameters;
}

static node *emit_of_one(node_kind kind, node *x, int64_t rows, int64_t columns, on_failure failure)
{
    return emit_matrix_node(kind, &x, 1, rows, columns,
                            in_context(x, failure, (node_parameters){0}));
}

node *emit_flip(node *x)
{
    return emit_move_axis(x, x->shape.rank - 1, x->shape.rank - 2);
}

node *emit_rows(node *x, int64_t first, int64_t count)
{
    return emit_slice_axis(x, x->shape.rank - 2, first, 1, count);
}

node *emit_columns(node *x, int64_t first, int64_t count)
{
    return emit_slice_axis(x, x->shape.rank - 1, first, 1, count);
}

node *emit_take_rows(node *x, node *order)
{
    weft_shape shape = matrix_shape(x, rows_of(order), columns_of(x));
    return emit_gather(x, emit_broadcast(order, &shape), x->shape.rank - 2);
}

node *emit_band(node *x, int64_t lowest, int64_t highest)
{
    return emit_matrix_node(NODE_BAND, &x, 1, rows_of(x), columns_of(x),
                            (node_parameters){.start = {lowest, highest}});
}

node *emit_triangle(node *x, bool upper, bool with_diagonal)
{
    return upper ? emit_band(x, !with_diagonal, columns_of(x))
                 : emit_band(x, -rows_of(x), -!with_diagonal);
}

node *emit_symmetric(node *x)
{
    return emit_binary(SCALAR_ADD, emit_triangle(x, false, true),
                       emit_flip(emit_triangle(x, false, false)));
}

node *emit_identity_like(const node *x)
{
    return emit_band(emit_fill(x->graph, x->dtype, &x->shape, 1), 0, 0);
}

node *emit_diagonal(node *x)
{
    return emit_matrix_node(NODE_DIAGONAL, &x, 1, min_int(rows_of(x), columns_of(x)), 1,
                            (node_parameters){0});
}

node *emit_cholesky(node *a, on_failure failure)
{
    return emit_of_one(NODE_CHOLESKY, a, rows_of(a), rows_of(a), failure);
}

node *emit_cholesky_adjoint(node *l, node *cotangent, on_failure failure)
{
    return emit_matrix_node(NODE_CHOLESKY_ADJOINT, (node *[]){l, cotangent}, 2, rows_of(l),
                            rows_of(l), in_context(l, failure, (node_parameters){0}));
}

node *emit_substitute(node *a, node *b, int64_t flags, on_failure failure)
{
    return emit_matrix_node(NODE_SUBSTITUTE, (node *[]){a, b}, 2, rows_of(b), columns_of(b),
                            in_context(a, failure, (node_parameters){.triangle = flags}));
}

node *emit_lu(node *a, on_failure failure)
{
    return emit_of_one(NODE_LU, a, rows_of(a), columns_of(a) + 2, failure);
}

node *emit_solve(node *a, node *lu, node *b, bool transposed, on_failure failure)
{
    return emit_matrix_node(NODE_SOLVE, (node *[]){a, lu, b}, 3, rows_of(b), columns_of(b),
                            in_context(a, failure, (node_parameters){.is_transposed = transposed}));
}

node *emit_determinant(node *a, node *lu, determinant_kind kind, on_failure failure)
{
    weft_shape shape = matrix_shape(a, 1, 1);
    if (!rows_of(a))
        return emit_fill(a->graph, a->dtype, &shape, kind != DETERMINANT_LOG);
    return emit_matrix_node(NODE_DETERMINANT, (node *[]){a, lu}, 2, 1, 1,
                            in_context(a, failure, (node_parameters){.determinant = kind}));
}

node *emit_qr(node *a, on_failure failure)
{
    return emit_of_one(NODE_QR, a, rows_of(a) + columns_of(a), columns_of(a), failure);
}

node *emit_svd(node *a, on_failure failure)
{
    return emit_of_one(NODE_SVD, a, rows_of(a) + 1 + columns_of(a), columns_of(a), failure);
}

node *emit_eigh(node *a, on_failure failure)
{
    return emit_of_one(NODE_EIGH, a, 1 + rows_of(a), rows_of(a), failure);
}
