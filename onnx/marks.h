/* The marks that an exporter leaves in a file: its name, and the texts of metadata_props. */
#pragma once

#include "graph/model/model.h"

/* Text of the model's, which no NUL ends. It is empty where there is no such mark, as in whatever
 * no file gave. */
typedef struct mark {
    const char *text;
    size_t length;
} mark;

mark onnx_graph_mark(const weft_graph *graph, const char *key);
mark onnx_node_mark(const weft_node *node, const char *key);
mark onnx_port_mark(const model_port *port, const char *key);
/* The program that wrote the file, or "". */
const char *onnx_producer(const weft_model *model);
