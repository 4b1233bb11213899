/* Checks a caller's inputs against what the model declares, and puts them in the frame. */
#pragma once

#include "sched/interp/interpreter.h"

/* A model's inputs, or its outputs, by name. All zeros is empty. */
typedef struct port_index {
    const char *side; /* "input" or "output" */
    const model_port *ports;
    size_t count;
    table by_name;
} port_index;

weft_error *port_index_build(port_index *index, const char *side, const model_port *ports,
                             size_t count);
/* The error for an unknown name lists the known ones. */
weft_error *port_index_find(const port_index *index, const char *name, size_t *place);
/* Fails unless the tensor has the type and shape that the port declares. */
weft_error *port_check(const model_port *port, const weft_tensor *tensor);

weft_error *feed_inputs(runtime *runtime, const port_index *index, const weft_binding *inputs,
                        size_t count);
/* Takes the error, or NULL, of a run whose inputs were accepted. If the inputs give one named
 * dimension two lengths, it adds that as a likely cause. That alone is no error: exporters use one
 * name, such as "batch", for dimensions that have nothing to do with each other. */
weft_error *feed_explain(const port_index *index, const weft_binding *inputs, size_t count,
                         weft_error *error);
