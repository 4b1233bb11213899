#include "graph/model/model.h"

#include <string.h>

#include "base/dtype.h"

/* What the main graph has under one name. */
typedef struct interface_entry {
    size_t input_number; /* counted from 1; 0 for none */
    const model_tensor *initializer;
} interface_entry;

weft_model *model_create(void)
{
    weft_model *model = memory_zeroed(1, sizeof *model);
    if (!model)
        return NULL;
    model->path = "";
    model->graph = model_add_graph(model, 0);
    if (model->graph)
        return model;
    weft_model_free(model);
    return NULL;
}

void weft_model_free(weft_model *model)
{
    if (!model)
        return;
    if (model->release_source)
        model->release_source(model->source);
    weft_error_free(model->error);
    table_free(&model->interface);
    arena_free(&model->arena);
    memory_free(model);
}

weft_graph *model_add_graph(weft_model *model, int depth)
{
    weft_graph *graph = arena_alloc(&model->arena, 1, sizeof *graph);
    if (graph)
        *graph = (weft_graph){.model = model, .name = "", .depth = depth};
    return graph;
}

weft_node *model_add_node(weft_graph *graph)
{
    arena *arena = &graph->model->arena;
    weft_node *node = arena_alloc(arena, 1, sizeof *node);
    if (!node || !arena_reserve(arena, &graph->nodes, &graph->node_capacity, graph->node_count + 1,
                                sizeof(weft_node *)))
        return NULL;
    *node = (weft_node){.graph = graph, .name = "", .op = "", .domain = ""};
    graph->nodes[graph->node_count++] = node;
    return node;
}

weft_node *model_copy_node(weft_graph *graph, const weft_node *node)
{
    weft_node *copy = model_add_node(graph);
    attribute *attributes = arena_copy(&graph->model->arena, node->attributes,
                                       node->attribute_count * sizeof *attributes);
    if (!copy || !attributes)
        return NULL;
    *copy = *node;
    copy->graph = graph;
    copy->attributes = attributes;
    copy->attribute_capacity = node->attribute_count;
    return copy;
}

static interface_entry *enter(weft_model *model, const char *name)
{
    digest key = digest_of_text(name);
    interface_entry *entry = table_get(&model->interface, key);
    if (entry)
        return entry;
    entry = arena_alloc(&model->arena, 1, sizeof *entry);
    return entry && table_put(&model->interface, key, entry) ? entry : NULL;
}

bool model_add_input(weft_graph *graph, const model_port *port)
{
    if (!arena_reserve(&graph->model->arena, &graph->inputs, &graph->input_capacity,
                       graph->input_count + 1, sizeof *port))
        return false;
    model_port *added = &graph->inputs[graph->input_count];
    *added = *port;
    if (graph->depth == 0) {
        interface_entry *entry = enter(graph->model, port->declared.name);
        if (!entry)
            return false;
        entry->input_number = graph->input_count + 1;
        added->declared.has_default = entry->initializer != NULL;
    }
    graph->input_count++;
    return true;
}

bool model_add_output(weft_graph *graph, const model_port *port)
{
    if (!arena_reserve(&graph->model->arena, &graph->outputs, &graph->output_capacity,
                       graph->output_count + 1, sizeof *port))
        return false;
    graph->outputs[graph->output_count++] = *port;
    return true;
}

bool model_add_initializer(weft_graph *graph, model_tensor *tensor)
{
    if (!arena_reserve(&graph->model->arena, &graph->initializers, &graph->initializer_capacity,
                       graph->initializer_count + 1, sizeof(model_tensor *)))
        return false;
    if (graph->depth == 0) {
        interface_entry *entry = enter(graph->model, tensor->name);
        if (!entry)
            return false;
        entry->initializer = tensor;
        if (entry->input_number)
            graph->inputs[entry->input_number - 1].declared.has_default = true;
    }
    graph->initializers[graph->initializer_count++] = tensor;
    return true;
}

bool model_add_opset(weft_model *model, const char *domain, int version)
{
    if (!arena_reserve(&model->arena, &model->opsets, &model->opset_capacity,
                       model->opset_count + 1, sizeof *model->opsets))
        return false;
    model->opsets[model->opset_count++] = (opset_import){domain, version};
    return true;
}

const char *model_domain(const char *domain)
{
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

const void *model_bools(weft_model *model, const void *bytes, size_t count)
{
    const unsigned char *bools = bytes;
    unsigned bits = 0;
    for (size_t i = 0; i < count; i++)
        bits |= bools[i];
    if (bits <= 1)
        return bytes;
    unsigned char *copy = arena_alloc(&model->arena, count, 1);
    for (size_t i = 0; copy && i < count; i++)
        copy[i] = bools[i] != 0;
    return copy;
}

const model_port *model_find_input(const weft_model *model, const char *name)
{
    const interface_entry *entry = table_get(&model->interface, digest_of_text(name));
    return entry && entry->input_number ? &model->graph->inputs[entry->input_number - 1] : NULL;
}

const model_tensor *model_find_initializer(const weft_model *model, const char *name)
{
    const interface_entry *entry = table_get(&model->interface, digest_of_text(name));
    return entry ? entry->initializer : NULL;
}

int model_opset(const weft_model *model, const char *domain)
{
    for (size_t i = 0; i < model->opset_count; i++)
        if (strcmp(model->opsets[i].domain, domain) == 0)
            return model->opsets[i].version;
    return 0;
}

const attribute *model_attribute(const weft_node *node, const char *name)
{
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}

void model_tensor_copy(const model_tensor *tensor, void *elements)
{
    size_t bytes = shape_bytes(&tensor->shape, tensor->dtype),
           size = weft_dtype_size(tensor->dtype);
    if (!tensor->values) {
        if (bytes)
            memcpy(elements, tensor->bytes, bytes);
        return;
    }
    memset(elements, 0, bytes);
    for (int64_t i = 0; i < tensor->values->shape.dims[0]; i++)
        memcpy((char *)elements +
                   (size_t)element_integer(WEFT_INT64, tensor->places->bytes, i) * size,
               (const char *)tensor->values->bytes + (size_t)i * size, size);
}

weft_dtype model_attribute_type(const weft_node *node, const attribute *attribute)
{
    if (attribute->kind == ATTRIBUTE_TENSOR)
        return attribute->tensor->dtype;
    bool names_type = !strcmp(attribute->name, "to") || !strcmp(attribute->name, "dtype");
    if (names_type && attribute->kind == ATTRIBUTE_INT && !*node->domain)
        return (weft_dtype)attribute->ints[0];
    return WEFT_UNDEFINED;
}

bool model_keep_error(weft_model *model, weft_error *error)
{
    bool failed = error != NULL;
    if (model->error)
        weft_error_free(error);
    else
        model->error = error;
    return failed;
}

weft_error *model_error(const weft_model *model)
{
    if (!model->error)
        return NULL;
    return error_new(weft_error_code(model->error), "%s", weft_error_text(model->error));
}

const char *model_node_name(const weft_node *node)
{
    const char *name = node->name;
    for (size_t i = 0; !*name && i < node->output_count; i++)
        name = node->outputs[i];
    return name;
}

weft_error *model_node_context(weft_error *error, const weft_node *node)
{
    if (!error || !node)
        return error;
    return error_context(error, "node '%s' (%s)", model_node_name(node), node->op);
}

weft_error *model_context(weft_error *error, const weft_model *model)
{
    return *model->path ? error_context(error, "%s", model->path) : error;
}

weft_graph *weft_model_graph(weft_model *model)
{
    return model ? model->graph : NULL;
}

size_t weft_model_input_count(const weft_model *model)
{
    return model->graph->input_count;
}

size_t weft_model_output_count(const weft_model *model)
{
    return model->graph->output_count;
}

const weft_port *weft_model_input(const weft_model *model, size_t index)
{
    return index < model->graph->input_count ? &model->graph->inputs[index].declared : NULL;
}

const weft_port *weft_model_output(const weft_model *model, size_t index)
{
    return index < model->graph->output_count ? &model->graph->outputs[index].declared : NULL;
}
