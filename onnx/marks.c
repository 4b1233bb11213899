#include "onnx/marks.h"

#include <string.h>

#include "onnx/message.h"

static bool is_text(ProtobufCBinaryData bytes, const char *text)
{
    return bytes.len == strlen(text) && (!bytes.len || !memcmp(bytes.data, text, bytes.len));
}

static bool has_mark(Onnx__Metadata *const *marks, size_t count, const char *key, const char *text)
{
    for (size_t i = 0; i < count; i++)
        if (is_text(marks[i]->key, key) && (!text || is_text(marks[i]->value, text)))
            return true;
    return false;
}

bool onnx_port_is_marked(const model_port *port, const char *key, const char *text)
{
    const Onnx__Value *message = port->source;
    return message && has_mark(message->metadata, message->n_metadata, key, text);
}

bool onnx_node_is_marked(const weft_node *node, const char *key, const char *text)
{
    const Onnx__Node *message = node->source;
    return message && has_mark(message->metadata, message->n_metadata, key, text);
}
