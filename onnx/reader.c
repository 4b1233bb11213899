/* onnx/ reads and writes ONNX files, through protobuf-c and onnx/schema.proto.
 *
 * To read, onnx/message.h maps a file and unpacks its skeleton, a copy without the weights
 * (onnx/skeleton.h), and onnx/external.h maps its data files. This file then makes a model of the
 * messages, whose strings and arrays the model goes on using. To write, onnx/compose.h makes
 * messages of a model, and onnx/writer.h saves them. onnx/tensor.h and onnx/sparse.h convert
 * tensors both ways, onnx/value.h has .pb files, and onnx/marks.h reads exporters' metadata. */
#include <limits.h>
#include <string.h>

#include "graph/ops/registry.h"
#include "onnx/sparse.h"
#include "onnx/tensor.h"

enum { FIRST_IR_WITH_OPSETS = 3 };

/* Inputs and outputs */

/* A rank beyond weft's limit is left undeclared, to be refused when such a tensor appears. */
static void read_tensor_type(const Onnx__TensorType *type, weft_port *port)
{
    port->dtype = (weft_dtype)type->dtype;
    if (!type->shape || type->shape->n_dims > MAX_RANK)
        return;
    port->shape.rank = (int)type->shape->n_dims;
    for (int axis = 0; axis < port->shape.rank; axis++) {
        const Onnx__Dimension *dim = type->shape->dims[axis];
        bool fixed = dim->has_length && dim->length >= 0;
        port->shape.dims[axis] = fixed ? dim->length : -1;
        if (!fixed && *text_or_empty(dim->symbol))
            port->symbols[axis] = dim->symbol;
    }
}

static value_kind kind_of(const Onnx__Type *type)
{
    if (!type || type->tensor)
        return VALUE_TENSOR;
    if (type->sequence)
        return VALUE_SEQUENCE;
    if (type->optional)
        return VALUE_OPTIONAL;
    return type->has_map || type->has_opaque ? VALUE_OTHER : VALUE_TENSOR;
}

static model_port read_port(const Onnx__Value *message)
{
    const Onnx__Type *type = message->type;
    model_port port = {{text_or_empty(message->name), .shape.rank = -1}, kind_of(type), message};
    port.declared.is_optional = kind_of(type) == VALUE_OPTIONAL;
    type = port.declared.is_optional ? type->optional->element : type;
    port.declared.is_sequence = kind_of(type) == VALUE_SEQUENCE;
    type = port.declared.is_sequence ? type->sequence->element : type;
    if (kind_of(type) != VALUE_TENSOR)
        port.kind = VALUE_OTHER;
    port.declared.is_sparse = type && !type->tensor && type->sparse_tensor;
    if (type && (type->tensor || type->sparse_tensor))
        read_tensor_type(type->tensor ? type->tensor : type->sparse_tensor, &port.declared);
    return port;
}

static weft_error *read_ports(weft_graph *graph, Onnx__Value *const *messages, size_t count,
                              bool (*add)(weft_graph *, const model_port *))
{
    for (size_t i = 0; i < count; i++) {
        model_port port = read_port(messages[i]);
        if (!add(graph, &port))
            return error_no_memory();
    }
    return NULL;
}

static weft_error *read_hints(weft_graph *graph, const Onnx__Graph *message)
{
    model_port *hints = arena_alloc(&graph->model->arena, message->n_hints, sizeof *hints);
    if (!hints)
        return error_no_memory();
    for (size_t i = 0; i < message->n_hints; i++)
        hints[i] = read_port(message->hints[i]);
    graph->hints = hints;
    graph->hint_count = message->n_hints;
    return NULL;
}

/* Attributes */

/* The oldest files give no kind. For them it follows from which field is present. */
static attribute_kind attribute_kind_of(const Onnx__Attribute *message)
{
    const bool present[ATTRIBUTE_OTHER] = {
        [ATTRIBUTE_INT] = message->has_integer, [ATTRIBUTE_INTS] = message->n_integers,
        [ATTRIBUTE_FLOAT] = message->has_real,  [ATTRIBUTE_FLOATS] = message->n_reals,
        [ATTRIBUTE_STRING] = message->has_text, [ATTRIBUTE_STRINGS] = message->n_texts,
        [ATTRIBUTE_TENSOR] = message->tensor,   [ATTRIBUTE_GRAPH] = message->graph};
    attribute_kind kind = ATTRIBUTE_INT;
    while (kind < ATTRIBUTE_OTHER &&
           !(message->kind ? message->kind == attribute_numbers[kind] : present[kind]))
        kind++;
    return kind;
}

static weft_error *read_texts(weft_model *model, const ProtobufCBinaryData *texts, size_t count,
                              attribute *attribute)
{
    attribute->strings = message_strings(&model->arena, texts, count);
    attribute->count = count;
    return attribute->strings ? NULL : error_no_memory();
}

static weft_error *read_graph(weft_graph *graph, const Onnx__Graph *message);

static weft_error *read_body(const weft_graph *outer, const Onnx__Graph *message,
                             attribute *attribute)
{
    if (!message)
        return error_new(WEFT_INVALID, "its graph is missing");
    attribute->graph = model_add_graph(outer->model, outer->depth + 1);
    return attribute->graph ? read_graph(attribute->graph, message) : error_no_memory();
}

static weft_error *read_value(weft_model *model, const Onnx__Tensor *message, attribute *attribute)
{
    if (!message)
        return error_new(WEFT_INVALID, "its tensor is missing");
    model_tensor *tensor = NULL;
    TRY(tensor_read(model, message, &tensor));
    attribute->tensor = tensor;
    return NULL;
}

static weft_error *read_attribute(const weft_graph *graph, const Onnx__Attribute *message,
                                  attribute *attribute)
{
    *attribute = (struct attribute){text_or_empty(message->name), attribute_kind_of(message), 1,
                                    .source = message};
    if (message->sparse_tensor && !strcmp(attribute->name, "sparse_value")) {
        model_tensor *sparse = NULL;
        TRY(sparse_read(graph->model, message->sparse_tensor, &sparse));
        attribute->kind = ATTRIBUTE_TENSOR;
        attribute->tensor = sparse;
        return NULL;
    }
    if (*text_or_empty(message->reference)) {
        *attribute = (struct attribute){attribute->name, ATTRIBUTE_OTHER, .source = message,
                                        .reference = message->reference};
        return NULL;
    }
    /* An empty list gets a pointer that is not NULL, as it does from the builder. */
    switch (attribute->kind) {
    case ATTRIBUTE_INT:
        attribute->ints = &message->integer;
        return NULL;
    case ATTRIBUTE_INTS:
        attribute->ints = message->n_integers ? message->integers : &message->integer;
        attribute->count = message->n_integers;
        return NULL;
    case ATTRIBUTE_FLOAT:
        attribute->floats = &message->real;
        return NULL;
    case ATTRIBUTE_FLOATS:
        attribute->floats = message->n_reals ? message->reals : &message->real;
        attribute->count = message->n_reals;
        return NULL;
    case ATTRIBUTE_STRING:
        return read_texts(graph->model, &message->text, 1, attribute);
    case ATTRIBUTE_STRINGS:
        return read_texts(graph->model, message->texts, message->n_texts, attribute);
    case ATTRIBUTE_TENSOR:
        return read_value(graph->model, message->tensor, attribute);
    case ATTRIBUTE_GRAPH:
        return read_body(graph, message->graph, attribute);
    default:
        attribute->count = 0;
        return NULL;
    }
}

/* Graphs */

static weft_error *read_attributes(weft_node *node, const Onnx__Node *message)
{
    size_t count = message->n_attributes;
    if (!arena_reserve(&node->graph->model->arena, &node->attributes, &node->attribute_capacity,
                       count, sizeof *node->attributes))
        return error_no_memory();
    for (size_t i = 0; i < count; i++) {
        weft_error *error =
            read_attribute(node->graph, message->attributes[i], &node->attributes[i]);
        if (error)
            return error_context(error, "%s", node->attributes[i].name);
    }
    node->attribute_count = count;
    return NULL;
}

static weft_error *read_node(weft_graph *graph, const Onnx__Node *message)
{
    weft_node *node = model_add_node(graph);
    if (!node)
        return error_no_memory();
    node->name = text_or_empty(message->name);
    node->op = text_or_empty(message->op);
    node->domain = model_domain(text_or_empty(message->domain));
    node->inputs = (const char **)message->inputs;
    node->input_count = message->n_inputs;
    node->outputs = (const char **)message->outputs;
    node->output_count = message->n_outputs;
    node->source = message;
    node->overload = message->overload;
    return model_node_context(read_attributes(node, message), node);
}

static weft_error *read_graph(weft_graph *graph, const Onnx__Graph *message)
{
    if (graph->depth > MAX_NESTING)
        return error_new(WEFT_UNSUPPORTED, "bodies are nested more than %d deep", MAX_NESTING);
    graph->name = text_or_empty(message->name);
    graph->source = message;
    TRY(read_ports(graph, message->inputs, message->n_inputs, model_add_input));
    TRY(read_ports(graph, message->outputs, message->n_outputs, model_add_output));
    size_t dense_count = message->n_initializers;
    for (size_t i = 0; i < dense_count + message->n_sparse_initializers; i++) {
        model_tensor *tensor = NULL;
        TRY(i < dense_count ? tensor_read(graph->model, message->initializers[i], &tensor)
                            : sparse_read(graph->model,
                                          message->sparse_initializers[i - dense_count], &tensor));
        if (!model_add_initializer(graph, tensor))
            return error_no_memory();
    }
    for (size_t i = 0; i < message->n_nodes; i++)
        TRY(read_node(graph, message->nodes[i]));
    return NULL;
}

static opset_import read_opset(const Onnx__Opset *message)
{
    return (opset_import){model_domain(text_or_empty(message->domain)),
                          (int)min_int(max_int(message->version, 0), INT_MAX)};
}

static weft_error *read_names(weft_graph *graph, char *const *names, size_t count,
                              bool (*add)(weft_graph *, const model_port *))
{
    for (size_t i = 0; i < count; i++)
        if (!add(graph, &(model_port){{names[i], .shape.rank = -1}}))
            return error_no_memory();
    return NULL;
}

static weft_error *name_attributes(const Onnx__Function *message, model_function *function)
{
    const weft_node *defaults = function->defaults;
    const char **names =
        arena_alloc(&function->graph->model->arena,
                    message->n_attribute_names + defaults->attribute_count, sizeof *names);
    if (!names)
        return error_no_memory();
    for (size_t i = 0; i < message->n_attribute_names; i++)
        names[function->attribute_count++] = message->attribute_names[i];
    for (size_t i = 0; i < defaults->attribute_count; i++)
        names[function->attribute_count++] = defaults->attributes[i].name;
    function->attribute_names = names;
    return NULL;
}

static weft_error *read_function(weft_model *model, const Onnx__Function *message,
                                 model_function *function)
{
    weft_graph *graph = model_add_graph(model, 1);
    *function =
        (model_function){model_domain(text_or_empty(message->domain)),
                         text_or_empty(message->name),
                         text_or_empty(message->overload),
                         graph,
                         arena_alloc(&model->arena, 1, sizeof(weft_node)),
                         arena_alloc(&model->arena, message->n_opsets, sizeof(opset_import)),
                         message->n_opsets};
    if (!graph || !function->defaults || !function->opsets)
        return error_no_memory();
    for (size_t i = 0; i < message->n_opsets; i++)
        function->opsets[i] = read_opset(message->opsets[i]);
    TRY(read_names(graph, message->inputs, message->n_inputs, model_add_input));
    TRY(read_names(graph, message->outputs, message->n_outputs, model_add_output));
    for (size_t i = 0; i < message->n_nodes; i++)
        TRY(read_node(graph, message->nodes[i]));
    *function->defaults = (weft_node){graph, "", "", ""};
    TRY(read_attributes(function->defaults,
                        &(Onnx__Node){.n_attributes = message->n_attribute_defaults,
                                      .attributes = message->attribute_defaults}));
    return name_attributes(message, function);
}

static weft_error *read_functions(weft_model *model, const Onnx__Model *message)
{
    model->functions = arena_alloc(&model->arena, message->n_functions, sizeof(model_function));
    if (!model->functions)
        return error_no_memory();
    model->function_count = message->n_functions;
    for (size_t i = 0; i < message->n_functions; i++)
        TRY(error_context(read_function(model, message->functions[i], &model->functions[i]),
                          "function %s", text_or_empty(message->functions[i]->name)));
    return NULL;
}

static weft_error *read_opsets(weft_model *model, const Onnx__Model *message)
{
    if (!message->n_opsets && message->ir_version > 0 && message->ir_version < FIRST_IR_WITH_OPSETS)
        return model_add_opset(model, "", 1) ? NULL : error_no_memory();
    /* In a file the imports come after the graph, so they are the first to be lost if it is cut
     * short. */
    if (!message->n_opsets)
        return error_new(WEFT_INVALID, "the model imports no opset, and may have been cut short");
    for (size_t i = 0; i < message->n_opsets; i++) {
        opset_import opset = read_opset(message->opsets[i]);
        if (!model_add_opset(model, opset.domain, opset.version))
            return error_no_memory();
    }
    return NULL;
}

/* weft_grad declares a cotangent with the shape that the model declares for its value, which may be
 * stale. So that shape is only a hint, and ApplyCotangent checks against the true one. */
static void mark_cotangents(weft_model *model)
{
    for (size_t i = 0; i < model->graph->node_count; i++) {
        const weft_node *node = model->graph->nodes[i];
        if (strcmp(node->op, "ApplyCotangent") != 0 || strcmp(node->domain, DOMAIN_WEFT) != 0 ||
            node->input_count < 2)
            continue;
        const model_port *port = model_find_input(model, node->inputs[1]);
        if (port)
            model->graph->inputs[port - model->graph->inputs].is_shape_hint = true;
    }
}

static weft_error *read_model(weft_model *model)
{
    const Onnx__Model *message = (const Onnx__Model *)((onnx_source *)model->source)->root;
    if (!message->graph)
        return error_new(WEFT_INVALID, "not an ONNX model, or one cut short: it has no graph");
    TRY(read_opsets(model, message));
    TRY(read_graph(model->graph, message->graph));
    TRY(read_functions(model, message));
    mark_cotangents(model);
    return read_hints(model->graph, message->graph);
}

/* Large tensors stay in their files, which the model keeps mapped. */
static weft_error *load(const char *path, const file_view *contents,
                        const char *const *data_folders, weft_model **model)
{
    *model = NULL;
    weft_model *loaded = model_create();
    const char *kept_path = loaded ? arena_string(&loaded->arena, path) : NULL;
    if (!kept_path) {
        weft_model_free(loaded);
        return *path ? error_context(error_no_memory(), "%s", path) : error_no_memory();
    }
    loaded->path = kept_path;
    weft_error *error = message_read(loaded, &onnx__model__descriptor, contents, data_folders);
    if (!error)
        error = model_context(read_model(loaded), loaded);
    if (!error)
        error = weft_model_check_files(loaded);
    if (error)
        weft_model_free(loaded);
    else
        *model = loaded;
    return error;
}

weft_error *weft_model_load(const char *path, weft_model **model)
{
    return load(path, NULL, NULL, model);
}

weft_error *weft_model_load_with(const char *path, const char *const *data_folders,
                                 weft_model **model)
{
    return load(path, NULL, data_folders, model);
}

weft_error *weft_model_load_bytes(const void *bytes, size_t size, weft_model **model)
{
    return load("", &(file_view){bytes, size}, NULL, model);
}
