/* A probe: a model as one primitive graph, for a batch of some number of rows. Nothing runs but
 * what shapes need. Inputs that are cut into batches are opaque, and the others are constants. */
#pragma once

#include "graph/export/exporter.h"
#include "sched/machine/options.h"
#include "src/batch/source.h"

/* The caller sets the first five fields, and leaves the rest zero. */
typedef struct probe {
    const weft_model *model;
    const weft_options *options;
    const batch_source *source; /* whose `is_cut` say what is cut */
    int64_t rows;
    size_t most_bytes; /* of a constant that the study computes; 0 for the machine's memory */

    /* Its `unsized` has, by slot, why a value could not be traced. */
    exporter exporter;
    export_request request;
    node **inputs;             /* as the source has them */
    const statement *lowering; /* the one being lowered */
    bool has_guessed;          /* while lowering it */
    table full_masks;          /* ones, by the digest of each mask that is taken to be all true */
    table random_nodes;        /* the model's nodes that draw numbers, by address */
    table branches; /* each If node that constants decide, by its address and its choice */
    table seen;     /* for the study's own use, and freed with the probe */
} probe;

/* Traces the model, and then calls `inspect` under the graph's guard. Close the probe in any case.
 */
weft_error *probe_open(probe *probe, void (*inspect)(void *context), void *context);
void probe_close(probe *probe);

/* The elements of a constant node, aligned. The graph owns them. */
weft_error *probe_evaluate(probe *probe, node *constant, const void **data);
/* An If node that takes a branch in `probe` which it never takes in `other`; or NULL. */
const weft_node *probe_other_branch(const probe *probe, const struct probe *other);
/* Whether x is part of the hash from which a random op draws. */
bool probe_is_draw(const probe *probe, const node *x);
