/* The model: ONNX's nodes with symbolic shapes, joined by name. The ONNX reader and the C builder
 * both make one, and nothing in it is checked until it becomes a program (graph/program/program.h).
 *
 * The model's arena owns everything here. No string is NULL; an absent one is "". */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/table.h"

/* How deep bodies may nest. Code may recurse on this depth, and on no other. */
enum { MAX_NESTING = 64 };
/* The most nodes in a model, counting its bodies and the functions that it calls. */
enum { MAX_NODES = 1 << 20 };

/* A tensor stored in the model. Its shape has passed shape_check, and `bytes` holds all of it, in
 * this machine's byte order but at any alignment. `bytes` is NULL for a type that weft lacks, and
 * for a sparse tensor, which is zero except for `values` at the row-major `places`. */
typedef struct model_tensor {
    const char *name;
    weft_dtype dtype;
    weft_shape shape;
    const void *bytes;
    bool mapped;        /* in a read-only file mapping, whose pages may be dropped after use */
    const void *source; /* the reader's message, for the writer to keep unknown fields; or NULL */
    const struct model_tensor *values, *places; /* vectors; the places are int64 and ascend */
} model_tensor;

typedef enum attribute_kind {
    ATTRIBUTE_INT,
    ATTRIBUTE_INTS,
    ATTRIBUTE_FLOAT,
    ATTRIBUTE_FLOATS,
    ATTRIBUTE_STRING,
    ATTRIBUTE_STRINGS,
    ATTRIBUTE_TENSOR,
    ATTRIBUTE_GRAPH,
    ATTRIBUTE_OTHER /* one that weft does not read */
} attribute_kind;

/* A single int, float or string is a list of one. */
typedef struct attribute {
    const char *name;
    attribute_kind kind;
    size_t count;
    union {
        const int64_t *ints;
        const float *floats;
        const char *const *strings;
        const model_tensor *tensor;
        weft_graph *graph;
    };
    const void *source;
    const char *reference; /* in a function, the call's attribute that this stands for; or NULL */
} attribute;

struct weft_node {
    weft_graph *graph;
    const char *name;
    const char *op;
    const char *domain; /* "" for ONNX's own, also where the file says "ai.onnx" */
    const char **inputs;
    size_t input_count;
    const char **outputs;
    size_t output_count;
    attribute *attributes;
    size_t attribute_count, attribute_capacity;
    const void *source;
    const char *overload; /* which of the functions of that name it calls; or NULL */
    int opset;            /* 0 for the one that the model imports */
};

typedef enum value_kind { VALUE_TENSOR, VALUE_SEQUENCE, VALUE_OPTIONAL, VALUE_OTHER } value_kind;

typedef struct model_port {
    weft_port declared; /* of the element, for a sequence or an optional */
    value_kind kind;
    const void *source;
    bool is_shape_hint; /* runs do not check the declared shape: see ApplyCotangent */
} model_port;

struct weft_graph {
    weft_model *model;
    const char *name;
    int depth; /* 0 for the main graph */
    weft_node **nodes;
    size_t node_count, node_capacity;
    model_port *inputs;
    size_t input_count, input_capacity;
    model_port *outputs;
    size_t output_count, output_capacity;
    model_tensor **initializers;
    size_t initializer_count, initializer_capacity;
    const model_port *hints; /* what the file says of the main graph's other values */
    size_t hint_count;
    const void *source;
};

typedef struct opset_import {
    const char *domain;
    int version;
} opset_import;

typedef struct model_function {
    const char *domain, *name, *overload;
    weft_graph *graph;   /* its ports have names alone */
    weft_node *defaults; /* holds the default attributes */
    opset_import *opsets;
    size_t opset_count;
    const char **attribute_names; /* of every attribute, with a default or without */
    size_t attribute_count;
} model_function;

struct weft_model {
    arena arena;
    const char *path; /* for messages; "" for a model built in memory */
    weft_graph *graph;
    opset_import *opsets;
    size_t opset_count, opset_capacity;
    model_function *functions;
    size_t function_count;
    table interface;   /* the main graph's inputs and initializers, which may share a name */
    weft_error *error; /* the first error of the builder's calls */
    void *source;
    void (*release_source)(void *source); /* unmaps the files */
};

/* The reader and the builder make a model with these. Each returns NULL or false when out of
 * memory. They keep the strings and tensors that they are given, without copying. */

weft_model *model_create(void);
weft_graph *model_add_graph(weft_model *model, int depth);
weft_node *model_add_node(weft_graph *graph); /* with every string "" */
/* The copy has a list of attributes of its own, and shares the rest, bodies included. */
weft_node *model_copy_node(weft_graph *graph, const weft_node *node);
bool model_add_input(weft_graph *graph, const model_port *port);
bool model_add_output(weft_graph *graph, const model_port *port);
bool model_add_initializer(weft_graph *graph, model_tensor *tensor);
bool model_add_opset(weft_model *model, const char *domain, int version);

/* "" for either name of ONNX's own domain, and otherwise `domain`. */
const char *model_domain(const char *domain);
/* Returns `bytes` if each is 0 or 1, or else a copy in which each is. NULL when out of memory. */
const void *model_bools(weft_model *model, const void *bytes, size_t count);

/* Writes all the elements of a tensor, sparse or not. */
void model_tensor_copy(const model_tensor *tensor, void *elements);

/* These search the main graph, and return NULL if it has nothing of that name. */
const model_port *model_find_input(const weft_model *model, const char *name);
const model_tensor *model_find_initializer(const weft_model *model, const char *name);
/* The version that the model imports of a domain, or 0. */
int model_opset(const weft_model *model, const char *domain);
const attribute *model_attribute(const weft_node *node, const char *name);
/* The type of the tensor that an attribute holds or asks for, or else WEFT_UNDEFINED. */
weft_dtype model_attribute_type(const weft_node *node, const attribute *attribute);
/* Takes a builder's error, or NULL, and keeps the first. Returns whether `error` was one. */
bool model_keep_error(weft_model *model, weft_error *error);
/* A copy of the builder's first error, or NULL. */
weft_error *model_error(const weft_model *model);
/* Puts "node 'fc1' (MatMul)" in front of an error. A node with no name goes by its first output.
 * `node` may be NULL. */
weft_error *model_node_context(weft_error *error, const weft_node *node);
/* The node's name, or else that of an output. */
const char *model_node_name(const weft_node *node);
/* Puts the model's path, if it has one, in front of an error. */
weft_error *model_context(weft_error *error, const weft_model *model);
