/* graph/builder/ implements the calls of weft.h that make and change models, so it has no headers.
 * This file adds ports, constants, nodes and attributes. graph/builder/numpy.c has the helpers that
 * add several nodes, graph/builder/grad.c has weft_grad, and graph/builder/widen.c has
 * weft_model_widen.
 *
 * A call that fails leaves its error in the model, and gives NULL for a node or a graph. Every call
 * accepts that NULL and does nothing. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/strings.h"
#include "graph/ops/registry.h"

static weft_error *copy_text(weft_model *model, const char *text, const char **copy)
{
    if (!text)
        return error_new(WEFT_INVALID, "a name or a string is NULL");
    const char *kept = arena_string(&model->arena, text);
    if (!kept)
        return error_no_memory();
    *copy = kept;
    return NULL;
}

/* Copies a list that ends with NULL. `list` itself may be NULL, for an empty one. */
static weft_error *copy_list(weft_model *model, const char *const *list, const char ***copy,
                             size_t *count)
{
    size_t length = 0;
    while (list && list[length])
        length++;
    const char **texts = arena_alloc(&model->arena, length, sizeof *texts);
    if (!texts)
        return error_no_memory();
    for (size_t i = 0; i < length; i++)
        TRY(copy_text(model, list[i], &texts[i]));
    *copy = texts;
    *count = length;
    return NULL;
}

static const void *copy_strings(weft_model *model, const weft_tensor *tensor)
{
    int64_t count = shape_count(&tensor->shape);
    void *room = arena_alloc(&model->arena, strings_size(tensor->data, count), 1);
    if (room)
        strings_copy(room, tensor->data, count);
    return room;
}

static weft_error *copy_tensor(weft_model *model, const char *name, const weft_tensor *tensor,
                               model_tensor **copy)
{
    if (!tensor)
        return error_new(WEFT_INVALID, "the tensor is NULL");
    if (!weft_dtype_size(tensor->dtype))
        return error_new(WEFT_UNSUPPORTED, "type %s is not supported",
                         weft_dtype_name(tensor->dtype));
    TRY(shape_check(&tensor->shape));
    size_t size = shape_bytes(&tensor->shape, tensor->dtype);
    if (size && !tensor->data)
        return error_new(WEFT_INVALID, "the tensor has no data");
    const void *bytes = tensor->dtype == WEFT_STRING
                            ? copy_strings(model, tensor)
                            : arena_copy(&model->arena, tensor->data, size);
    if (bytes && tensor->dtype == WEFT_BOOL)
        bytes = model_bools(model, bytes, size);
    *copy = arena_alloc(&model->arena, 1, sizeof **copy);
    if (!bytes || !*copy)
        return error_no_memory();
    **copy = (model_tensor){name, tensor->dtype, {tensor->shape.rank}, bytes};
    memcpy((*copy)->shape.dims, tensor->shape.dims, (size_t)tensor->shape.rank * sizeof(int64_t));
    return NULL;
}

weft_error *weft_model_create(int opset, weft_model **model)
{
    *model = NULL;
    if (opset < OLDEST_OPSET || opset > NEWEST_OPSET)
        return error_new(WEFT_UNSUPPORTED, "opset %d is outside the supported range of %d to %d",
                         opset, OLDEST_OPSET, NEWEST_OPSET);
    weft_model *created = model_create();
    if (!created || !model_add_opset(created, "", opset)) {
        weft_model_free(created);
        return error_no_memory();
    }
    *model = created;
    return NULL;
}

/* Inputs, outputs and constants */

static char *trim(char *text)
{
    text += strspn(text, " ");
    for (size_t length = strlen(text); length && text[length - 1] == ' '; length--)
        text[length - 1] = '\0';
    return text;
}

static weft_error *parse_dimension(const char *text, weft_port *port)
{
    if (port->shape.rank == MAX_RANK)
        return error_new(WEFT_UNSUPPORTED, "the rank is above the limit of %d", MAX_RANK);
    int axis = port->shape.rank++;
    char *end = NULL;
    errno = 0;
    int64_t length = strtoll(text, &end, 10);
    if (*end) {
        port->shape.dims[axis] = -1;
        port->symbols[axis] = strcmp(text, "?") == 0 ? NULL : text;
        return NULL;
    }
    if (!*text || errno || length < -1)
        return error_new(WEFT_INVALID, "expected a length or a name for axis %d, got '%s'", axis,
                         text);
    port->shape.dims[axis] = length;
    return NULL;
}

static weft_error *parse_shape(weft_model *model, const char *shape, weft_port *port)
{
    port->shape.rank = shape ? 0 : -1;
    if (!shape || !*shape)
        return NULL;
    char *rest = arena_string(&model->arena, shape);
    if (!rest)
        return error_no_memory();
    while (rest)
        TRY(parse_dimension(trim(strsep(&rest, ",")), port));
    return NULL;
}

static weft_error *add_port(weft_graph *graph, const char *name, weft_dtype dtype,
                            const char *shape, bool (*add)(weft_graph *, const model_port *))
{
    model_port port = {.declared.dtype = dtype, .kind = VALUE_TENSOR};
    TRY(copy_text(graph->model, name, &port.declared.name));
    TRY(error_context(parse_shape(graph->model, shape, &port.declared), "shape of '%s'", name));
    return add(graph, &port) ? NULL : error_no_memory();
}

void weft_graph_input(weft_graph *graph, const char *name, weft_dtype dtype, const char *shape)
{
    if (graph)
        model_keep_error(graph->model, add_port(graph, name, dtype, shape, model_add_input));
}

void weft_graph_output(weft_graph *graph, const char *name, weft_dtype dtype, const char *shape)
{
    if (graph)
        model_keep_error(graph->model, add_port(graph, name, dtype, shape, model_add_output));
}

static weft_error *add_constant(weft_graph *graph, const char *name, const weft_tensor *tensor)
{
    model_tensor *copy = NULL;
    TRY(copy_text(graph->model, name, &name));
    TRY(error_context(copy_tensor(graph->model, name, tensor, &copy), "constant '%s'", name));
    return model_add_initializer(graph, copy) ? NULL : error_no_memory();
}

void weft_graph_constant(weft_graph *graph, const char *name, const weft_tensor *tensor)
{
    if (graph)
        model_keep_error(graph->model, add_constant(graph, name, tensor));
}

/* Nodes */

static weft_error *set_op(weft_model *model, weft_node *node, const char *op)
{
    if (!op)
        return error_new(WEFT_INVALID, "a node's op is NULL");
    char *text = arena_string(&model->arena, op);
    if (!text)
        return error_no_memory();
    char *dot = strrchr(text, '.');
    node->op = dot ? dot + 1 : text;
    if (!dot)
        return NULL;
    *dot = '\0';
    node->domain = model_domain(text);
    if (model_opset(model, node->domain) ||
        model_add_opset(model, node->domain, op_newest_version(node->domain)))
        return NULL;
    return error_no_memory();
}

static weft_error *fill_node(weft_node *node, const char *op, const char *const *inputs,
                             const char *const *outputs)
{
    if (!node)
        return error_no_memory();
    weft_model *model = node->graph->model;
    TRY(set_op(model, node, op));
    TRY(copy_list(model, inputs, &node->inputs, &node->input_count));
    return copy_list(model, outputs, &node->outputs, &node->output_count);
}

weft_node *weft_graph_node(weft_graph *graph, const char *op, const char *const *inputs,
                           const char *const *outputs)
{
    if (!graph)
        return NULL;
    weft_node *node = model_add_node(graph);
    return model_keep_error(graph->model, fill_node(node, op, inputs, outputs)) ? NULL : node;
}

static bool node_succeeded(const weft_node *node, weft_error *error)
{
    return !model_keep_error(node->graph->model, model_node_context(error, node));
}

void weft_node_set_name(weft_node *node, const char *name)
{
    if (node)
        node_succeeded(node, copy_text(node->graph->model, name, &node->name));
}

/* Attributes */

/* Replaces the attribute of that name, if the node has one. */
static weft_error *set_attribute(weft_node *node, const char *name, attribute value)
{
    weft_model *model = node->graph->model;
    TRY(copy_text(model, name, &value.name));
    const attribute *old = model_attribute(node, name);
    size_t index = old ? (size_t)(old - node->attributes) : node->attribute_count;
    if (!arena_reserve(&model->arena, &node->attributes, &node->attribute_capacity, index + 1,
                       sizeof value))
        return error_no_memory();
    node->attributes[index] = value;
    node->attribute_count += !old;
    return NULL;
}

static weft_error *set_numbers(weft_node *node, const char *name, attribute_kind kind,
                               const void *values, size_t count)
{
    if (count && !values)
        return error_new(WEFT_INVALID, "an attribute's values are NULL");
    bool real = kind == ATTRIBUTE_FLOAT || kind == ATTRIBUTE_FLOATS;
    size_t size = real ? sizeof(float) : sizeof(int64_t);
    void *copy = arena_alloc(&node->graph->model->arena, count, size);
    if (!copy)
        return error_no_memory();
    if (count)
        memcpy(copy, values, count * size);
    attribute value = {.kind = kind, .count = count};
    if (real)
        value.floats = copy;
    else
        value.ints = copy;
    return set_attribute(node, name, value);
}

void weft_node_set_int(weft_node *node, const char *name, int64_t value)
{
    if (node)
        node_succeeded(node, set_numbers(node, name, ATTRIBUTE_INT, &value, 1));
}

void weft_node_set_ints(weft_node *node, const char *name, const int64_t *values, size_t count)
{
    if (node)
        node_succeeded(node, set_numbers(node, name, ATTRIBUTE_INTS, values, count));
}

void weft_node_set_float(weft_node *node, const char *name, float value)
{
    if (node)
        node_succeeded(node, set_numbers(node, name, ATTRIBUTE_FLOAT, &value, 1));
}

void weft_node_set_floats(weft_node *node, const char *name, const float *values, size_t count)
{
    if (node)
        node_succeeded(node, set_numbers(node, name, ATTRIBUTE_FLOATS, values, count));
}

static weft_error *set_strings(weft_node *node, const char *name, attribute_kind kind,
                               const char *const *values)
{
    const char **copy = NULL;
    size_t count = 0;
    TRY(copy_list(node->graph->model, values, &copy, &count));
    if (kind == ATTRIBUTE_STRING && count == 0)
        return error_new(WEFT_INVALID, "an attribute's value is NULL");
    return set_attribute(node, name, (attribute){.kind = kind, .count = count, .strings = copy});
}

void weft_node_set_string(weft_node *node, const char *name, const char *value)
{
    if (node)
        node_succeeded(node, set_strings(node, name, ATTRIBUTE_STRING, WEFT_NAMES(value)));
}

void weft_node_set_strings(weft_node *node, const char *name, const char *const *values)
{
    if (node)
        node_succeeded(node, set_strings(node, name, ATTRIBUTE_STRINGS, values));
}

static weft_error *set_tensor(weft_node *node, const char *name, const weft_tensor *value)
{
    model_tensor *copy = NULL;
    TRY(copy_tensor(node->graph->model, "", value, &copy));
    return set_attribute(node, name,
                         (attribute){.kind = ATTRIBUTE_TENSOR, .count = 1, .tensor = copy});
}

void weft_node_set_tensor(weft_node *node, const char *name, const weft_tensor *value)
{
    if (node)
        node_succeeded(node, set_tensor(node, name, value));
}

static weft_error *set_graph(weft_node *node, const char *name, weft_graph **body)
{
    if (node->graph->depth == MAX_NESTING)
        return error_new(WEFT_UNSUPPORTED, "bodies are nested more than %d deep", MAX_NESTING);
    *body = model_add_graph(node->graph->model, node->graph->depth + 1);
    if (!*body)
        return error_no_memory();
    return set_attribute(node, name,
                         (attribute){.kind = ATTRIBUTE_GRAPH, .count = 1, .graph = *body});
}

weft_graph *weft_node_set_graph(weft_node *node, const char *name)
{
    weft_graph *body = NULL;
    return node && node_succeeded(node, set_graph(node, name, &body)) ? body : NULL;
}
