/* What PyTorch's exporters say, in a file, of its initializers and nodes.
 *
 * The dynamo exporter lists the module's parameters and buffers in a signature, and gives each node
 * the line of the traced program that it came from. The TorchScript exporter leaves only names. */
#pragma once

#include "graph/model/model.h"

/* A line of the signature that PyTorch's dynamo exporter writes. */
typedef struct declaration {
    const char *symbol; /* in the traced program */
    const char *name;   /* in the PyTorch module */
    bool is_parameter, is_output;
    bool is_mutated; /* a buffer that the module writes */
    bool is_intact;  /* the graph still has it, unchanged */
    size_t copies;   /* how many initializers hold it, in any form */
} declaration;

typedef struct exporter_notes {
    declaration **declarations; /* none without a signature */
    size_t count, capacity;
    table by_symbol, by_name;
    bool is_optimized;   /* the graph is no longer the traced program */
    bool has_only_names; /* PyTorch wrote it, with no signature */
} exporter_notes;

/* What an export says of an initializer. From ORIGIN_CONSTANT on, this alone decides its role. */
typedef enum origin {
    ORIGIN_UNKNOWN,
    ORIGIN_STATE,  /* a parameter or a buffer */
    ORIGIN_FOLDED, /* computed from parameters or buffers */
    ORIGIN_LIFTED, /* probably a number in the module's code */
    ORIGIN_CONSTANT,
    ORIGIN_PARAMETER,
    ORIGIN_REARRANGED, /* the elements of parameters, in another order */
    ORIGIN_COMPUTED    /* from parameters */
} origin;

/* Sets the trainer's notes, and each initializer's origin, declaration and alias. */
weft_error *notes_read(weft_trainer *trainer);
void notes_free(exporter_notes *notes);
/* Whether a node has its line of the traced program; whether that line calls a function with
 * `function` in its name; and whether it reads `symbol`. */
bool notes_has_line(const weft_node *node);
bool notes_is_from(const weft_node *node, const char *function);
bool notes_mentions(const weft_node *node, const char *symbol);
/* Whether the optimiser made a node, by a rule whose name starts like this. */
bool notes_has_rule(const weft_node *node, const char *rule);
bool notes_folds_batch_norm(const weft_node *node);
/* Whether a node applies the mask of Dropout2d or its like, which export as plain random ops. In
 * inference such a layer gives the node's first input. */
bool notes_drops_at_random(const weft_trainer *trainer, const weft_node *node);
