/* A probe is a model traced into one primitive graph, for a batch of some number of rows. Nothing
 * is computed but what shapes need. Inputs that are cut are opaque, and the others are
 * constants. */
#pragma once

#include "graph/export/exporter.h"
#include "sched/machine/options.h"
#include "src/batch/source.h"

/* The caller sets the first five fields, and leaves the rest zero. */
typedef struct probe {
    const weft_model *model;
    const weft_options *options;
    const batch_source *source; /* its inputs' `is_cut` say what is cut */
    int64_t rows;
    size_t most_bytes; /* the largest constant to compute; 0 for the machine's memory */

    /* The exporter's `unsized` has, by slot, the reason why a value could not be traced. */
    exporter exporter;
    export_request request;
    node **inputs;             /* in the source's order */
    const statement *lowering; /* the statement being lowered, or NULL */
    bool has_guessed;          /* that statement has read made-up elements */
    table full_masks;   /* a tensor of ones, by the digest of each mask that is taken as all true */
    table random_nodes; /* the model's nodes that draw numbers, by address */
    table branches;     /* each If node that constants decide, by its address and its choice */
    table seen;         /* for `inspect` to use; freed with the probe */
} probe;

/* Traces the model, and calls `inspect` (if any) under graph_guard. Close the probe in any case. */
weft_error *probe_open(probe *probe, void (*inspect)(void *context), void *context);
void probe_close(probe *probe);

/* The elements of a constant node, aligned. The graph owns them. */
weft_error *probe_evaluate(probe *probe, node *constant, const void **data);
/* An If node that takes a branch in `probe` which it never takes in `other`; or NULL. */
const weft_node *probe_other_branch(const probe *probe, const struct probe *other);
/* Whether x is part of the hash from which a random op draws. */
bool probe_is_draw(const probe *probe, const node *x);
