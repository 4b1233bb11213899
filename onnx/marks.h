/* The metadata that an exporter leaves in a file: its own name, and the texts of metadata_props. */
#pragma once

#include "graph/model/model.h"

/* One value of metadata_props. The model owns the text, which has no closing NUL. It is empty if
 * the key is absent, or if the graph, node or port did not come from a file. */
typedef struct mark {
    const char *text;
    size_t length;
} mark;

mark onnx_graph_mark(const weft_graph *graph, const char *key);
mark onnx_node_mark(const weft_node *node, const char *key);
mark onnx_port_mark(const model_port *port, const char *key);
/* The program that wrote the file, or "". */
const char *onnx_producer(const weft_model *model);
