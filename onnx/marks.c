#include "onnx/marks.h"

#include <string.h>

#include "onnx/message.h"

static const mark no_mark = {""};

static mark find_mark(Onnx__Metadata *const *marks, size_t count, const char *key)
{
    size_t length = strlen(key);
    for (size_t i = 0; i < count; i++)
        if (marks[i]->key.len == length && marks[i]->value.len &&
            !memcmp(marks[i]->key.data, key, length))
            return (mark){(const char *)marks[i]->value.data, marks[i]->value.len};
    return no_mark;
}

mark onnx_graph_mark(const weft_graph *graph, const char *key)
{
    const Onnx__Graph *message = graph->source;
    return message ? find_mark(message->metadata, message->n_metadata, key) : no_mark;
}

mark onnx_node_mark(const weft_node *node, const char *key)
{
    const Onnx__Node *message = node->source;
    return message ? find_mark(message->metadata, message->n_metadata, key) : no_mark;
}

mark onnx_port_mark(const model_port *port, const char *key)
{
    const Onnx__Value *message = port->source;
    return message ? find_mark(message->metadata, message->n_metadata, key) : no_mark;
}

const char *onnx_producer(const weft_model *model)
{
    const onnx_source *source = model->source;
    return source ? text_or_empty(((const Onnx__Model *)source->root)->producer) : "";
}
