/* Finds how the nodes that the loss depends on read each value. */
#pragma once

#include "src/train/exporter_notes.h"

/* How a node uses a value. A later use in this list is better evidence of a parameter. */
typedef enum use {
    USE_UNKNOWN,
    USE_NO_GRADIENT,
    USE_TABLE, /* of fixed numbers, such as the data's means or a window */
    USE_ARITHMETIC,
    USE_WEIGHT /* of a layer, or its bias */
} use;

/* ROLE_NONE cannot be trained even on request: integers, shapes, and what nothing reads. */
typedef enum role { ROLE_NONE, ROLE_CONSTANT, ROLE_STATISTIC, ROLE_PARAMETER } role;

typedef struct node_input {
    const weft_node *node; /* NULL for a graph's output */
    size_t index;
    const struct node_input *next;
} node_input;

/* How the nodes that the loss depends on read a value, and what it is. */
typedef struct usage {
    const char *name;
    const char *alias;          /* its name before the export, or else `name` */
    const model_port *port;     /* what the file says of it, or NULL */
    const model_tensor *tensor; /* for an initializer of the main graph */
    const weft_node *producer;
    const node_input *reads; /* the latest that was found comes first */
    bool is_needed;
    bool is_setting; /* some reader takes a shape or a mode from it */
    bool is_statistic;
    const declaration *declared; /* or NULL */
    origin origin;
    use use;
    role role;
    bool is_requested; /* a constant that a pattern asks for */
} usage;

weft_error *usages_find(weft_trainer *trainer);
/* Returns NULL for an unknown name. */
usage *usage_of(const weft_trainer *trainer, const char *name);
/* The usage of each initializer, by index from 0; NULL past the last. */
usage *usage_at(const weft_trainer *trainer, size_t index);
/* Whether a node (or NULL) is this standard op, or one of a list that ends with NULL. */
bool node_is(const weft_node *node, const char *op);
bool node_is_any(const weft_node *node, const char *const *ops);
