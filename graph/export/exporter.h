/* What the parts of an export share.
 *
 *   trace.c     lowers a whole program, loops and branches too, into one primitive graph
 *   reverse.c   has the gradient rules of its loops and branches
 *   write.c     writes its nodes into a model, through the table of forms.c
 *   export.c    keeps the nodes that are standard already, and has the others written
 *   listing.c   prints the graph instead
 *
 * A value that the graph cannot compute is opaque, a NODE_INPUT: an input of the model or of a
 * body, or a result of a region, whose inputs are then all that the region reads. Everything runs
 * under the graph's guard, and the graph's arena owns the lists. */
#pragma once

#include "graph/export/export.h"
#include "graph/program/lower.h"

typedef struct node_list {
    node **items;
    size_t count, capacity;
} node_list;

/* A value's way into a body, out of it, or both. What does not apply is NULL. */
typedef struct passage {
    node *outer, *inner;  /* what the region reads, and what stands for it in the body */
    node *given, *result; /* what the body gives, and what the region makes of that */
    node *otherwise;      /* what the second branch gives */
} passage;

typedef struct passages {
    passage *items;
    size_t count, capacity;
} passages;

#define EACH_PASSAGE(p, list)                                                                      \
    for (passage *p = (list).items; p && p < (list).items + (list).count; p++)

/* A branch or a loop. A loop's stacks have a row for each index. Where their length is not known it
 * is written as 1, and nothing but an addition or another loop may read them. */
typedef struct region {
    const weft_node *origin;
    node *index;     /* of the iteration; NULL for a branch */
    node *condition; /* a loop may lack this or `trips` */
    node *trips;
    node *goes_on;    /* the body's condition for the next iteration */
    node *count;      /* of the iterations that ran */
    int64_t length;   /* the same, or -1 if only a run can tell */
    bool is_reversed; /* the index runs down to 0 */
    passages captured, carried, scanned;
    passages emitted; /* a loop's stacks, or a branch's results */
    node_list operands;
    node *first_result; /* older than whatever reads any result */
} region;

typedef struct exporter {
    const export_request *request;
    program *program;
    graph *graph;

    node **values;        /* by slot, with the answers of stage.h at the end */
    const char **unsized; /* by slot: why a value has no fixed shape, or NULL */
    region **regions;     /* by an opaque node's index; NULL for an input */
    size_t opaque_count, opaque_capacity;
    graph *stage_graph; /* of the statement being lowered */
    table replacements;
    string_pool strings;
    /* For a trace that is studied and not written; or NULL. The first takes the statements of
     * bodies in place of trace_statement. The second gives elements for a value that only a run
     * has. */
    void (*trace)(struct exporter *exporter, const statement *statement);
    weft_error *(*guess)(struct exporter *exporter, node *x, const void **data);

    weft_model *result;
    weft_graph *scope;  /* where nodes are being written */
    const char *prefix; /* that none of the model's names has */
    size_t name_count;
    table names;      /* by key */
    node_list named;  /* in order, so that a body's names can be forgotten */
    node_list wanted; /* waiting for their inputs to be written */
    digest *keys;     /* by node: its digest, were variables the same as their inputs */
    size_t key_count, key_capacity;
} exporter;

/* region.c */

void node_list_add(graph *graph, node_list *list, node *x);
void passages_add(graph *graph, passages *list, passage added);
node *opaque_input(exporter *exporter, weft_dtype dtype, const weft_shape *shape);
/* NULL unless x is a region's result. */
region *region_of(const exporter *exporter, const node *x);
/* Lets the body read `outer`, and returns what stands for it there. */
node *region_capture(exporter *exporter, region *region, node *outer);
/* Makes the results. Only region_emit may add to the region after this. */
void region_close(exporter *exporter, region *region);
/* The stack of a value of a closed loop's body. */
node *region_emit(exporter *exporter, region *region, node *row);

/* trace_op.c and trace.c */

/* Resolves the program, and calls `work` under the guard. Destroy the exporter in any case. */
weft_error *exporter_run(exporter *exporter, void (*work)(void *context), void *context);
void exporter_destroy(exporter *exporter);
/* Fails with WEFT_UNSUPPORTED where a shape is not fixed. */
node *trace_value(exporter *exporter, size_t slot);
/* The element of a slot that holds a constant. */
int64_t trace_integer(exporter *exporter, size_t slot);
void trace_op(exporter *exporter, const statement *statement);
void trace_statement(exporter *exporter, const statement *statement);

/* reverse.c */

/* x, or for NULL zeros like `like`. */
node *or_zeros(node *x, const node *like);
/* As emit_gradients, but through regions too. */
node **export_gradients(exporter *exporter, const node_list *outputs, const node_list *cotangents,
                        const node_list *variables);

/* write.c */

/* Writes x and what it needs, unless they have names in this scope. */
const char *write_value(exporter *exporter, node *x);
/* Says that the model has x under this name, unless it has another. */
void write_known(exporter *exporter, node *x, const char *name);
const char *new_name(exporter *exporter);
/* Adds a node with one output, which has a new name. */
weft_node *write_op(exporter *exporter, const char *op, const char *const *inputs);
const char *write_ints(exporter *exporter, const int64_t *values, int count);
model_port port_of(const char *name, const node *x);

/* forms.c, scalar_forms.c and linalg_forms.c */

typedef struct scalar_form {
    const char *op;      /* or else: */
    const char *formula; /* in which h is true, and whose functions' forms do not lead back */
} scalar_form;

/* For a map. Both are NULL where there is none. */
scalar_form scalar_form_of(const node *x);

/* Writes x, whose inputs are written, and returns its name. */
typedef const char *standard_form(exporter *exporter, node *x);
standard_form write_band, write_diagonal, write_cholesky, write_substitute, write_lu, write_solve,
    write_determinant, write_qr;
/* Fails where there is none. */
standard_form *form_of(const node *x);

/* The forms need this opset or a later one. */
enum { FORMS_OPSET = 18 };
