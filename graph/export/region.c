#include "graph/export/region.h"

#include "graph/export/exporter.h"

void passages_add(graph *graph, passages *list, passage added)
{
    graph_reserve(graph, &list->items, &list->capacity, list->count + 1, sizeof added);
    list->items[list->count++] = added;
}

static node *opaque(exporter *exporter, region *region, weft_dtype dtype, const weft_shape *shape)
{
    graph *graph = exporter->graph;
    size_t index = exporter->opaque_count++;
    graph_reserve(graph, &exporter->regions, &exporter->opaque_capacity, index + 1,
                  sizeof(struct region *));
    exporter->regions[index] = region;
    return graph_add(graph,
                     &(node){.kind = NODE_INPUT,
                             .dtype = dtype,
                             .shape = *shape,
                             .input_count = region ? (int)region->operands.count : 0,
                             .inputs = region ? region->operands.items : NULL,
                             .parameters = &(node_parameters){.input_index = (int64_t)index}});
}

node *opaque_input(exporter *exporter, weft_dtype dtype, const weft_shape *shape)
{
    return opaque(exporter, NULL, dtype, shape);
}

region *region_of(const exporter *exporter, const node *x)
{
    return x->kind == NODE_INPUT ? exporter->regions[x->parameters->input_index] : NULL;
}

node *region_capture(exporter *exporter, region *region, node *outer)
{
    node *inner = dtype_in(outer->dtype, DTYPES_FLOATING) ? emit_variable(outer) : outer;
    passages_add(exporter->graph, &region->captured, (passage){outer, inner});
    return inner;
}

static node *result_for(exporter *exporter, region *region, const node *given, bool is_stack)
{
    weft_shape shape = {given->shape.rank + is_stack, {region->length < 0 ? 1 : region->length}};
    graph_check(exporter->graph, shape_check(&(weft_shape){shape.rank}));
    for (int axis = 0; axis < given->shape.rank; axis++)
        shape.dims[axis + is_stack] = given->shape.dims[axis];
    node *result = opaque(exporter, region, given->dtype, &shape);
    if (!region->first_result)
        region->first_result = result;
    return result;
}

void region_close(exporter *exporter, region *region)
{
    graph *graph = exporter->graph;
    graph->origin = region->origin;
    if (region->condition)
        node_list_add(graph, &region->operands, region->condition);
    if (region->trips)
        node_list_add(graph, &region->operands, region->trips);
    const passages read[] = {region->captured, region->carried, region->scanned};
    for (size_t i = 0; i < COUNT_OF(read); i++)
        EACH_PASSAGE (p, read[i])
            node_list_add(graph, &region->operands, p->outer);
    EACH_PASSAGE (p, region->carried)
        p->result = result_for(exporter, region, p->given, false);
    EACH_PASSAGE (p, region->emitted)
        p->result = result_for(exporter, region, p->given, region->index != NULL);
}

node *region_emit(exporter *exporter, region *region, node *row)
{
    EACH_PASSAGE (p, region->emitted)
        if (p->given == row)
            return p->result;
    node *stack = result_for(exporter, region, row, true);
    passages_add(exporter->graph, &region->emitted, (passage){.given = row, .result = stack});
    return stack;
}
