#include "graph/passes/sparse.h"

#include "graph/ir/emit_sparse.h"
#include "graph/ir/formula.h"
#include "graph/passes/long_axis.h"

enum {
    LONG_ROW = 1 << 14, /* entries */
    RUN_LENGTH = 2048,
    FEWEST_RUNS = 8
};

node *expand_sparse(node *copy)
{
    return emit_dense(copy);
}

bool product_has_long_rows(const node *product)
{
    return node_count(product_parts_of(product).values) / product->shape.dims[0] >= LONG_ROW;
}

static node *emit_csr_product(product_parts parts, node *starts, node *outline)
{
    node *inputs[] = {parts.base, parts.factor, parts.values, parts.columns, starts, outline};
    return emit_of_kind(NODE_CSR_PRODUCT, parts.base->dtype, &parts.base->shape, inputs,
                        (int)COUNT_OF(inputs) - !outline, NULL);
}

/* The sort is stable, so each row's sum keeps its order. */
static node *sorted_product(product_parts parts)
{
    graph *graph = parts.base->graph;
    int64_t rows = parts.base->shape.dims[0], columns = parts.factor->shape.dims[0];
    weft_dtype dtype = sparse_index_dtype(SHAPE(rows, columns), node_count(parts.values));
    node *places = emit_checked_places(parts.rows, rows);
    node *counts =
        emit_scatter(SCALAR_ADD, emit_fill(graph, dtype, SHAPE(rows + 1), 0),
                     FORMULA("a + 1", places), emit_fill(graph, dtype, &places->shape, 1), 0);
    node *order = emit_sort(emit_cast(places, dtype), 0, false);
    parts.values = emit_gather(parts.values, order, 0);
    parts.columns =
        emit_gather(emit_cast(emit_checked_places(parts.columns, columns), dtype), order, 0);
    return emit_csr_product(parts, emit_prefix(counts, 0), NULL);
}

/* Gives a product the least and the greatest row of each whole run of its entries. */
static node *product_in_runs(node *product)
{
    product_parts parts = product_parts_of(product);
    const graph_settings *settings = &product->graph->settings;
    int64_t count = node_count(parts.rows) / RUN_LENGTH;
    if (count < FEWEST_RUNS || (settings->workers < 2 && !settings->tile))
        return product;
    node *runs = emit_runs(parts.rows, 0, 0, count, RUN_LENGTH);
    node *inputs[] = {parts.base,
                      parts.factor,
                      parts.values,
                      parts.columns,
                      parts.rows,
                      emit_reshape(emit_reduce(SCALAR_MIN, runs, 2), SHAPE(count)),
                      emit_reshape(emit_reduce(SCALAR_MAX, runs, 2), SHAPE(count))};
    return emit_of_kind(NODE_COO_PRODUCT, product->dtype, &product->shape, inputs, COUNT_OF(inputs),
                        &(node_parameters){.run_length = RUN_LENGTH});
}

node *expand_coo_product(node *copy)
{
    const graph_settings *settings = &copy->graph->settings;
    product_parts parts = product_parts_of(copy);
    const node *rows = parts.rows;
    if (rows->kind == NODE_ENTRY_ROWS)
        return emit_csr_product(parts, rows->inputs[0],
                                rows->input_count > 1 ? rows->inputs[1] : NULL);
    if (copy->parameters) /* it is in runs already */
        return copy;
    bool is_folded =
        settings->fold && rows->constant && parts.columns->constant && parts.values->constant;
    /* A device's scatter sums in any order, which a matrix's product must not. */
    bool is_of_matrix = parts.columns->kind == NODE_ENTRY_ROWS || rows->constant;
    if (settings->has_accelerators && !copy->constant)
        return is_of_matrix ? sorted_product(parts) : emit_product_spelled_out(parts);
    if (product_has_long_rows(copy))
        return rewrite_long_axis(emit_product_spelled_out(parts));
    return is_folded ? sorted_product(parts) : product_in_runs(copy);
}
