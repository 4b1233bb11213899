/* The marks that an exporter leaves in a file's metadata_props. Each function says whether there is
 * one with this key and this text; or with any text, for NULL. What no file gave has none. */
#ifndef WEFT_ONNX_MARKS_H
#define WEFT_ONNX_MARKS_H

#include "graph/model.h"

bool onnx_port_is_marked(const model_port *port, const char *key, const char *text);
bool onnx_node_is_marked(const weft_node *node, const char *key, const char *text);

#endif
