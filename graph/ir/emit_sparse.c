/* A sparse tensor is a scatter into zeros, which is computed only if something reads it. A matrix
 * product does not: it works on the scatter's values and places. */
#include "graph/ir/emit.h"

node *emit_sparse(node *values, node *places, const weft_shape *shape)
{
    node *zeros = emit_fill(values->graph, values->dtype, SHAPE(shape_count(shape)), 0);
    node *flat =
        emit_of_kind(NODE_SCATTER, zeros->dtype, &zeros->shape, (node *[]){zeros, places, values},
                     3, &(node_parameters){.function = SCALAR_CAST, .is_sparse = true});
    return emit_reshape(flat, shape);
}

typedef struct entries {
    node *values;
    node *coordinates[2];
} entries;

/* Finds a sparse matrix, also one that has been widened or transposed. */
static bool find_entries(node *matrix, entries *found)
{
    bool transposed = matrix->kind == NODE_TRANSPOSE && matrix->parameters->order[0] == 1;
    node *x = transposed ? matrix->inputs[0] : matrix;
    if (x->kind == NODE_MAP && x->parameters->function == SCALAR_CAST &&
        x->dtype == weft_dtype_wide(x->inputs[0]->dtype))
        x = x->inputs[0];
    if (x->shape.rank != 2 || x->kind != NODE_RESHAPE)
        return false;
    const node *scatter = x->inputs[0];
    if (scatter->kind != NODE_SCATTER || !scatter->parameters->is_sparse)
        return false;
    node *width = emit_integer(x->graph, WEFT_INT64, x->shape.dims[1]);
    found->values = emit_cast(scatter->inputs[2], matrix->dtype);
    found->coordinates[transposed] = emit_binary(SCALAR_DIV, scatter->inputs[1], width);
    found->coordinates[!transposed] = emit_binary(SCALAR_FMOD, scatter->inputs[1], width);
    return true;
}

node *emit_sparse_product(node *a, node *b)
{
    entries entries;
    bool on_left = find_entries(a, &entries);
    if (!on_left && !find_entries(b, &entries))
        return NULL;
    /* Each entry takes a row of b or a column of a, and adds a multiple of it to the result's. */
    node *dense = on_left ? b : a, *values = entries.values,
         *targets = entries.coordinates[!on_left];
    int axis = dense->shape.rank - 1 - on_left;
    if (on_left) {
        values = emit_insert_axis(values, 1);
        targets = emit_insert_axis(targets, 1);
    }
    node *terms =
        emit_binary(SCALAR_MUL, emit_take(dense, entries.coordinates[on_left], axis), values);
    weft_shape shape = dense->shape;
    shape.dims[axis] = on_left ? a->shape.dims[0] : b->shape.dims[1];
    return emit_scatter(SCALAR_ADD, emit_fill(a->graph, a->dtype, &shape, 0),
                        emit_broadcast(targets, &terms->shape), terms, axis);
}
