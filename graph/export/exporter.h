/* The state of one export, and the start of its trace.
 *
 * A trace lowers a whole program, with its loops and branches, into one primitive graph. This
 * module holds each slot's node and traces the statements without bodies. Each of those is lowered
 * as a stage of its own and then copied in, so that it means what it means in a run. Everything
 * runs under the graph's guard, and the graph's arena owns the lists. */
#pragma once

#include "graph/export/export.h"
#include "graph/export/region.h"
#include "graph/program/lower.h"

struct exporter {
    const export_request *request;
    program *program;
    graph *graph;

    node **values;        /* by slot, with the stages' answers at the end */
    const char **unsized; /* by slot: why a value has no fixed shape, or NULL */
    region **regions;     /* by an opaque node's index; NULL for an input */
    size_t opaque_count, opaque_capacity;
    graph *stage_graph; /* of the statement being lowered */
    table replacements;
    string_pool strings;
    /* These hooks are for a trace that is analysed and not written, and may be NULL. `trace` takes
     * the statements of bodies in place of trace_statement. `guess` gives elements for a value that
     * only a run has. */
    void (*trace)(struct exporter *exporter, const statement *statement);
    weft_error *(*guess)(struct exporter *exporter, node *x, const void **data);

    weft_model *result;
    weft_graph *scope;  /* where nodes are being written */
    const char *prefix; /* for new names; none of the model's names starts with it */
    size_t name_count;
    table names;      /* the names of the nodes that are written, by `keys` */
    node_list named;  /* in order, so that a body's names can be forgotten */
    node_list wanted; /* waiting for their inputs to be written */
    digest *keys;     /* by node: a digest in which a variable counts as its input */
    size_t key_count, key_capacity;
};

/* Resolves the program, and calls `work` under the guard. Destroy the exporter in any case. */
weft_error *exporter_run(exporter *exporter, void (*work)(void *context), void *context);
void exporter_destroy(exporter *exporter);
/* Returns a slot's node. Fails with WEFT_UNSUPPORTED if the slot's shape is not fixed. */
node *trace_value(exporter *exporter, size_t slot);
/* The element of a slot that holds a constant. */
int64_t trace_integer(exporter *exporter, size_t slot);
void trace_op(exporter *exporter, const statement *statement);
