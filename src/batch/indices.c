#include "src/batch/indices.h"

bool is_index_arithmetic(const node *x)
{
    if (x->constant)
        return true;
    for (int i = 0; i < x->input_count; i++)
        if (!dtype_in(x->inputs[i]->dtype, DTYPES_BITS))
            return false;
    bool looks_up = x->kind == NODE_GATHER && x->inputs[0]->constant;
    return dtype_in(x->dtype, DTYPES_BITS) &&
           (x->kind == NODE_MAP || x->kind == NODE_CONCAT || node_is_view(x) || looks_up);
}

static bool is_times_zero(const node *x)
{
    double factor = 1;
    return node_is_call(x, SCALAR_MUL) && node_is_uniform(x->inputs[1], &factor) && factor == 0;
}

/* The nodes that an index's arithmetic starts from: constants, and values taken from the data. */
static node_list find_operands(node *index, bool skips_times_zero)
{
    graph *graph = index->graph;
    node_list found = {0}, operands = {0};
    node_list_add(graph, &found, index);
    size_t visit = ++graph->visit;
    for (size_t next = 0; next < found.count; next++) {
        node *x = found.items[next];
        if (x->visit == visit || (skips_times_zero && is_times_zero(x)))
            continue;
        x->visit = visit;
        if (x->constant || !is_index_arithmetic(x))
            node_list_add(graph, &operands, x);
        else
            for (int i = 0; i < x->input_count; i++)
                node_list_add(graph, &found, x->inputs[i]);
    }
    return operands;
}

/* The index as a constant, with `value` in place of every element that it takes from the data. */
static node *with_data_as(probe *probe, node *index, int value)
{
    graph *graph = index->graph;
    table *replacements = &probe->exporter.replacements;
    table_free(replacements);
    node_list operands = find_operands(index, false);
    for (size_t i = 0; i < operands.count; i++) {
        node *x = operands.items[i];
        node *known = x->constant ? x : emit_fill(graph, x->dtype, &x->shape, value);
        graph_require(graph, table_put(replacements, x->digest, known));
    }
    return *graph_copy(graph, &index, 1, replacements, NULL);
}

/* Whether the data can change the index. A probe's stand-ins add data times 0, which cannot. */
static bool moves_with_data(node *index)
{
    node_list operands = find_operands(index, true);
    for (size_t i = 0; i < operands.count; i++)
        if (!operands.items[i]->constant)
            return true;
    return false;
}

static int64_t place_at(const int64_t *places, int64_t element, int64_t length)
{
    return places[element] + (places[element] < 0 ? length : 0);
}

static own_places read_places(const int64_t *places, int64_t count, row_layout layout,
                              int64_t length)
{
    for (int64_t i = 0; i < count; i++)
        if (places[i] < -length || places[i] >= length)
            return (own_places){0};
    own_places own = {place_at(places, layout.stride, length) - place_at(places, 0, length)};
    if (own.step <= 0 || length % (own.step * layout.count))
        return (own_places){0};
    for (int64_t place = 0; place < count / layout.count; place++) {
        int64_t first = place_at(places, element_of_row(layout, 0, place), length);
        if (first / own.step % layout.count)
            return (own_places){0};
        for (int64_t row = 1; row < layout.count; row++)
            if (place_at(places, element_of_row(layout, row, place), length) !=
                first + row * own.step)
                return (own_places){0};
        int64_t within[] = {first / own.step / layout.count, first % own.step};
        own.within = digest_add(own.within, within, sizeof within);
    }
    return own;
}

/* Finds where the index points when all its data is `least`, and again when it is one more. */
static own_places try_values(probe *probe, node *index, row_layout layout, int64_t length,
                             int least)
{
    own_places found = {0};
    for (int value = least; value <= least + !index->constant; value++) {
        const void *places = NULL;
        weft_error *error = probe_evaluate(probe, with_data_as(probe, index, value), &places);
        if (weft_error_code(error) == WEFT_NUMERIC) { /* the value is out of range */
            weft_error_free(error);
            continue;
        }
        graph_check(index->graph, error);
        own_places own = read_places(places, node_count(index), layout, length);
        if (!own.step || (found.step && own.step != found.step))
            return (own_places){0};
        found = (own_places){own.step, digest_join(found.within, own.within)};
    }
    return found;
}

own_places find_own_places(probe *probe, node *index, row_layout layout, int64_t length)
{
    /* An index is often broadcast to the size of all that it moves. */
    while (layout.stride && (index->kind == NODE_BROADCAST || index->kind == NODE_RESHAPE)) {
        layout = layout_of_input(index, 0, layout);
        index = index->inputs[0];
    }
    /* If each row has just one place, an index that moves with the data must leave its row. */
    if (!layout.stride || (length == layout.count && moves_with_data(index)))
        return (own_places){0};
    /* The data may be a position, which counts from 0, or a length, which counts from 1. */
    own_places found = try_values(probe, index, layout, length, 0);
    return found.step || index->constant ? found : try_values(probe, index, layout, length, 1);
}
