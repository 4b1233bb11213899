#include "graph/program/sparse_slots.h"

node *emit_stored_pattern(const model_tensor *stored, node *values, sparse_form form)
{
    node *places = emit_stored(values->graph, stored->places);
    node *width = emit_integer(values->graph, WEFT_INT64, stored->shape.dims[1]);
    weft_dtype dtype = sparse_index_dtype(&stored->shape, node_count(places));
    node *columns = emit_cast(emit_binary(SCALAR_FMOD, places, width), dtype);
    node *rows = emit_cast(emit_binary(SCALAR_DIV, places, width), dtype);
    return emit_sparse(&(sparse_matrix){values, columns, rows, stored->shape, form});
}

node *emit_fed_pattern(node *starts, node *columns, const sparse_outline *outline, node *values,
                       sparse_form form)
{
    weft_shape shape = {2, {outline->rows, outline->columns}};
    node *known =
        emit_constant(values->graph, WEFT_INT64, SHAPE(sparse_outline_length(&shape)), outline);
    node *rows = emit_entry_rows(starts, node_count(columns), known);
    return emit_sparse(&(sparse_matrix){values, columns, rows, shape, form});
}
