/* weft_model_widen: turns every float32 in a model into float64. Whatever changes loses its
 * `source`, which would still say float32. */
#include <string.h>

#include "base/dtype.h"
#include "graph/model/model.h"

static void widen_ports(model_port *ports, size_t count)
{
    for (model_port *port = ports; port < ports + count; port++) {
        if (port->kind == VALUE_TENSOR && port->declared.dtype == WEFT_FLOAT32) {
            port->declared.dtype = WEFT_FLOAT64;
            port->source = NULL;
        }
    }
}

static weft_error *widen_tensor(weft_model *model, model_tensor *tensor)
{
    if (tensor->dtype != WEFT_FLOAT32)
        return NULL;
    if (tensor->values) {
        tensor->dtype = WEFT_FLOAT64;
        return widen_tensor(model, (model_tensor *)tensor->values);
    }
    int64_t count = shape_count(&tensor->shape);
    double *values = arena_alloc(&model->arena, (size_t)count, sizeof *values);
    if (!values)
        return error_no_memory();
    for (int64_t i = 0; i < count; i++)
        values[i] = element_real(WEFT_FLOAT32, tensor->bytes, i);
    *tensor = (model_tensor){tensor->name, WEFT_FLOAT64, tensor->shape, values};
    return NULL;
}

static weft_error *set_wide_tensor(weft_model *model, attribute *attribute, const char *name,
                                   model_tensor narrow)
{
    model_tensor *tensor = arena_copy(&model->arena, &narrow, sizeof narrow);
    if (!tensor)
        return error_no_memory();
    TRY(widen_tensor(model, tensor));
    *attribute = (struct attribute){name, ATTRIBUTE_TENSOR, 1, .tensor = tensor};
    return NULL;
}

static weft_error *widen_graph(weft_graph *graph);

static weft_error *widen_attribute(const weft_node *node, attribute *attribute)
{
    static const int64_t wide_type = WEFT_FLOAT64;
    weft_model *model = node->graph->model;
    attribute_kind kind = attribute->kind;
    if (kind == ATTRIBUTE_GRAPH)
        return widen_graph(attribute->graph);
    if (kind == ATTRIBUTE_TENSOR)
        return set_wide_tensor(model, attribute, attribute->name, *attribute->tensor);
    if ((kind == ATTRIBUTE_FLOAT || kind == ATTRIBUTE_FLOATS) && !strcmp(node->op, "Constant")) {
        weft_shape shape = {kind == ATTRIBUTE_FLOATS, {(int64_t)attribute->count}};
        return set_wide_tensor(model, attribute, "value",
                               (model_tensor){"", WEFT_FLOAT32, shape, attribute->floats});
    }
    if (model_attribute_type(node, attribute) == WEFT_FLOAT32)
        *attribute = (struct attribute){attribute->name, ATTRIBUTE_INT, 1, .ints = &wide_type};
    return NULL;
}

static weft_error *widen_graph(weft_graph *graph)
{
    widen_ports(graph->inputs, graph->input_count);
    widen_ports(graph->outputs, graph->output_count);
    graph->hint_count = 0;
    for (size_t i = 0; i < graph->initializer_count; i++)
        TRY(widen_tensor(graph->model, graph->initializers[i]));
    for (size_t i = 0; i < graph->node_count; i++) {
        weft_node *node = graph->nodes[i];
        for (size_t a = 0; a < node->attribute_count; a++)
            TRY(widen_attribute(node, &node->attributes[a]));
        if (!strcmp(node->op, "ConstantOfShape") && !model_attribute(node, "value"))
            weft_node_set_tensor(node, "value",
                                 &(weft_tensor){WEFT_FLOAT64, {1, {1}}, &(double){0}});
    }
    return model_error(graph->model);
}

weft_error *weft_model_widen(weft_model *model)
{
    for (size_t i = 0; i < model->function_count; i++)
        TRY(model_context(widen_graph(model->functions[i].graph), model));
    return model_context(widen_graph(model->graph), model);
}
