#include "onnx/compose.h"

#include <string.h>

#include "onnx/sparse.h"
#include "onnx/tensor.h"

enum { FIRST_IR_WITH_PLAIN_INITIALIZERS = 4 };

static void *start_message(arena *arena, const ProtobufCMessageDescriptor *type, const void *source)
{
    if (source)
        return arena_copy(arena, source, type->sizeof_message);
    void *message = arena_alloc(arena, 1, type->sizeof_message);
    if (message)
        protobuf_c_message_init(type, message);
    return message;
}

/* protobuf-c has no const, and leaves out a string that is NULL. */
static char *field_text(const char *text)
{
    return text && *text ? (char *)text : NULL;
}

/* The functions below return NULL or false when out of memory. */

Onnx__Tensor *compose_tensor(arena *arena, const model_tensor *tensor)
{
    Onnx__Tensor *message = start_message(arena, &onnx__tensor__descriptor, tensor->source);
    if (!message || !tensor->bytes)
        return message;
    message->name = field_text(tensor->name);
    message->has_dtype = true;
    message->dtype = (int32_t)tensor->dtype;
    message->n_dims = (size_t)tensor->shape.rank;
    message->dims = (int64_t *)tensor->shape.dims;
    return tensor_compose_elements(arena, tensor, message) ? message : NULL;
}

static Onnx__Shape *compose_shape(arena *arena, const weft_port *port)
{
    Onnx__Shape *shape = start_message(arena, &onnx__shape__descriptor, NULL);
    Onnx__Dimension **dims = arena_alloc(arena, MAX_RANK, sizeof(Onnx__Dimension *));
    if (!shape || !dims)
        return NULL;
    for (int axis = 0; axis < port->shape.rank; axis++) {
        dims[axis] = start_message(arena, &onnx__dimension__descriptor, NULL);
        if (!dims[axis])
            return NULL;
        dims[axis]->has_length = port->shape.dims[axis] >= 0;
        dims[axis]->length = port->shape.dims[axis];
        dims[axis]->symbol = field_text(port->symbols[axis]);
    }
    shape->dims = dims;
    shape->n_dims = (size_t)port->shape.rank;
    return shape;
}

static Onnx__Type *compose_type(arena *arena, const weft_port *port)
{
    Onnx__Type *type = start_message(arena, &onnx__type__descriptor, NULL);
    Onnx__TensorType *tensor = start_message(arena, &onnx__tensor_type__descriptor, NULL);
    if (!type || !tensor)
        return NULL;
    *(port->is_sparse ? &type->sparse_tensor : &type->tensor) = tensor;
    tensor->has_dtype = true;
    tensor->dtype = (int32_t)port->dtype;
    if (port->shape.rank < 0)
        return type;
    tensor->shape = compose_shape(arena, port);
    return tensor->shape ? type : NULL;
}

static Onnx__Value **compose_ports(arena *arena, const model_port *ports, size_t count)
{
    Onnx__Value **messages = arena_alloc(arena, count, sizeof(Onnx__Value *));
    for (size_t i = 0; messages && i < count; i++) {
        const weft_port *declared = &ports[i].declared;
        messages[i] = start_message(arena, &onnx__value__descriptor, ports[i].source);
        if (!messages[i])
            return NULL;
        messages[i]->name = (char *)declared->name;
        if (ports[i].source || (!declared->dtype && declared->shape.rank < 0))
            continue;
        messages[i]->type = compose_type(arena, declared);
        if (!messages[i]->type)
            return NULL;
    }
    return messages;
}

static ProtobufCBinaryData text_bytes(const char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

static bool fill_plain_value(arena *arena, const attribute *attribute, Onnx__Attribute *message)
{
    switch (attribute->kind) {
    case ATTRIBUTE_INT:
        message->has_integer = true;
        message->integer = attribute->ints[0];
        return true;
    case ATTRIBUTE_INTS:
        message->n_integers = attribute->count;
        message->integers = (int64_t *)attribute->ints;
        return true;
    case ATTRIBUTE_FLOAT:
        message->has_real = true;
        message->real = attribute->floats[0];
        return true;
    case ATTRIBUTE_FLOATS:
        message->n_reals = attribute->count;
        message->reals = (float *)attribute->floats;
        return true;
    case ATTRIBUTE_STRING:
        message->has_text = true;
        message->text = text_bytes(attribute->strings[0]);
        return true;
    case ATTRIBUTE_STRINGS:
        message->n_texts = attribute->count;
        message->texts = arena_alloc(arena, attribute->count, sizeof *message->texts);
        for (size_t i = 0; message->texts && i < attribute->count; i++)
            message->texts[i] = text_bytes(attribute->strings[i]);
        return message->texts != NULL;
    default:
        return true;
    }
}

static Onnx__Graph *compose_graph(arena *arena, const weft_graph *graph);

static Onnx__Attribute *compose_attribute(arena *arena, const attribute *attribute)
{
    Onnx__Attribute *message =
        start_message(arena, &onnx__attribute__descriptor, attribute->source);
    if (!message || attribute->kind == ATTRIBUTE_OTHER)
        return message;
    message->name = (char *)attribute->name;
    message->has_kind = true;
    message->kind = attribute_numbers[attribute->kind];
    if (attribute->kind == ATTRIBUTE_TENSOR && attribute->tensor->values) {
        message->kind = SPARSE_ATTRIBUTE_NUMBER;
        message->sparse_tensor = sparse_compose(arena, attribute->tensor);
        return message->sparse_tensor ? message : NULL;
    }
    if (attribute->kind == ATTRIBUTE_TENSOR) {
        message->tensor = compose_tensor(arena, attribute->tensor);
        return message->tensor ? message : NULL;
    }
    if (attribute->kind == ATTRIBUTE_GRAPH) {
        message->graph = compose_graph(arena, attribute->graph);
        return message->graph ? message : NULL;
    }
    return attribute->source || fill_plain_value(arena, attribute, message) ? message : NULL;
}

static Onnx__Node *compose_node(arena *arena, const weft_node *node)
{
    Onnx__Node *message = start_message(arena, &onnx__node__descriptor, node->source);
    Onnx__Attribute **attributes =
        arena_alloc(arena, node->attribute_count, sizeof(Onnx__Attribute *));
    if (!message || !attributes)
        return NULL;
    for (size_t i = 0; i < node->attribute_count; i++) {
        attributes[i] = compose_attribute(arena, &node->attributes[i]);
        if (!attributes[i])
            return NULL;
    }
    message->attributes = attributes;
    message->n_attributes = node->attribute_count;
    message->inputs = (char **)node->inputs;
    message->n_inputs = node->input_count;
    message->outputs = (char **)node->outputs;
    message->n_outputs = node->output_count;
    message->op = (char *)node->op;
    if (*node->name)
        message->name = (char *)node->name;
    if (*node->domain)
        message->domain = (char *)node->domain;
    return message;
}

static bool compose_initializers(arena *arena, const weft_graph *graph, Onnx__Graph *message)
{
    size_t count = graph->initializer_count;
    Onnx__Tensor **dense = message->initializers =
        arena_alloc(arena, count, sizeof(Onnx__Tensor *));
    Onnx__SparseTensor **sparse = message->sparse_initializers =
        arena_alloc(arena, count, sizeof(Onnx__SparseTensor *));
    message->n_initializers = message->n_sparse_initializers = 0;
    bool made = dense && sparse;
    for (size_t i = 0; made && i < count; i++) {
        const model_tensor *tensor = graph->initializers[i];
        if (tensor->values)
            made =
                (sparse[message->n_sparse_initializers++] = sparse_compose(arena, tensor)) != NULL;
        else
            made = (dense[message->n_initializers++] = compose_tensor(arena, tensor)) != NULL;
    }
    return made;
}

static Onnx__Graph *compose_graph(arena *arena, const weft_graph *graph)
{
    Onnx__Graph *message = start_message(arena, &onnx__graph__descriptor, graph->source);
    if (!message)
        return NULL;
    /* The format requires a name. */
    const char *default_name = graph->depth ? "body" : "main";
    message->name = (char *)(*graph->name ? graph->name : default_name);
    message->n_inputs = graph->input_count;
    message->inputs = compose_ports(arena, graph->inputs, graph->input_count);
    message->n_outputs = graph->output_count;
    message->outputs = compose_ports(arena, graph->outputs, graph->output_count);
    message->n_nodes = graph->node_count;
    message->nodes = arena_alloc(arena, graph->node_count, sizeof(Onnx__Node *));
    if (!message->inputs || !message->outputs || !message->nodes)
        return NULL;
    for (size_t i = 0; i < graph->node_count; i++) {
        message->nodes[i] = compose_node(arena, graph->nodes[i]);
        if (!message->nodes[i])
            return NULL;
    }
    return compose_initializers(arena, graph, message) ? message : NULL;
}

/* Returns the oldest IR version that can hold the model, so that the most programs can read it. */
static int64_t needed_ir_version(const weft_model *model)
{
    static const int first_opset[] = {
        [3] = 1,  [4] = 9,   [5] = 10,  [6] = 11,  [7] = 12,  [8] = 15,
        [9] = 19, [10] = 21, [11] = 23, [12] = 24, [13] = 25, [14] = 28};
    int64_t version = COUNT_OF(first_opset) - 1;
    while (first_opset[version] > max_int(model_opset(model, ""), 1))
        version--;
    if (!model->source)
        return max_int(version, FIRST_IR_WITH_PLAIN_INITIALIZERS);
    for (size_t i = 0; i < model->graph->initializer_count; i++)
        if (!model_find_input(model, model->graph->initializers[i]->name))
            return max_int(version, FIRST_IR_WITH_PLAIN_INITIALIZERS);
    return version;
}

/* A model's imports begin with those of its file, in order, so their messages can be reused. */
static bool compose_opsets(arena *arena, const weft_model *model, Onnx__Model *message)
{
    Onnx__Opset **opsets = arena_alloc(arena, model->opset_count, sizeof(Onnx__Opset *));
    if (!opsets)
        return false;
    for (size_t i = 0; i < model->opset_count; i++) {
        const Onnx__Opset *source = i < message->n_opsets ? message->opsets[i] : NULL;
        opsets[i] = start_message(arena, &onnx__opset__descriptor, source);
        if (!opsets[i])
            return false;
        if (!source)
            opsets[i]->domain = (char *)model->opsets[i].domain;
        opsets[i]->has_version = true;
        opsets[i]->version = model->opsets[i].version;
    }
    message->opsets = opsets;
    message->n_opsets = model->opset_count;
    return true;
}

Onnx__Model *compose_model(arena *arena, const weft_model *model)
{
    const onnx_source *source = model->source;
    Onnx__Model *message =
        start_message(arena, &onnx__model__descriptor, source ? source->root : NULL);
    if (!message || !compose_opsets(arena, model, message))
        return NULL;
    if (!source) {
        message->producer = "weft";
        message->producer_version = (char *)weft_version();
    }
    message->has_ir_version = true;
    message->ir_version = max_int(message->ir_version, needed_ir_version(model));
    message->graph = compose_graph(arena, model->graph);
    return message->graph ? message : NULL;
}
