/* graph/export/ writes a model for fixed input shapes out again, in standard ONNX ops alone or as
 * text. That is how gradients reach other runtimes.
 *
 * graph/export/exporter.h and graph/export/trace.h trace the program into one primitive graph, with
 * loops and branches as regions (graph/export/region.h), whose gradients are in
 * graph/export/reverse.h. graph/export/write.h writes that graph's nodes by the table of
 * graph/export/forms.h, and graph/export/listing.h prints them instead.
 *
 * This module goes through the main graph. A standard node is copied, and traced only for its
 * shapes and so that a gradient can read its results. Any other node is written from its
 * primitives. */
#pragma once

#include "graph/ir/graph.h"

typedef struct export_request {
    const weft_model *model;
    /* One for each of the model's inputs. With data, the input becomes that constant; without, it
     * has that type and shape; with no type, it keeps its default. It is NULL if the caller of
     * exporter_run gives the inputs their values itself. */
    const weft_tensor *inputs;
    graph_settings settings;
    /* Computes a constant node. */
    weft_error *(*evaluate)(void *context, node *constant, void *result);
    void *context;
} export_request;

/* The new model lives only during the call of `use`. */
weft_error *export_model(const export_request *request,
                         weft_error *(*use)(const weft_model *exported, const void *context),
                         const void *context);
