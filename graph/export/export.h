/* A model for fixed input shapes, written out again: in standard ONNX ops alone, or as text. */
#pragma once

#include "graph/ir/graph.h"

typedef struct export_request {
    const weft_model *model;
    /* One for each of the model's inputs. With data, the input becomes that constant; without, it
     * has that type and shape; with no type, it keeps its default. NULL if a study of the trace
     * gives the inputs their values. */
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

/* Reports the primitive graph, a line for each node. */
weft_error *export_listing(const export_request *request, weft_report *report, void *context);
