/* Writes nodes of the primitive graph into the exported model, each once in a scope. */
#pragma once

#include "graph/export/exporter.h"

/* Writes x and what it needs, unless they have names in this scope. */
const char *write_value(exporter *exporter, node *x);
/* Records that the exported model has x under this name, unless x has a name already. */
void write_known(exporter *exporter, node *x, const char *name);
/* Adds a node whose outputs have new names. */
weft_node *write_node(exporter *exporter, const char *op, const char *const *inputs,
                      size_t output_count);
const char *write_ints(exporter *exporter, const int64_t *values, int count);
model_port port_of(const char *name, const node *x);
