/* The primitive graph: nodes with concrete types and shapes, each with one result.
 *
 * Nodes are made by the functions of emit.h, and never change. A graph's arena owns them, in an
 * order in which inputs come first. Equal nodes are made once.
 *
 * Whatever builds nodes runs under graph_guard, and fails by graph_fail, which does not return.
 * So such code has no error paths, and must hold no resource but the graph's own memory. */
#ifndef WEFT_GRAPH_GRAPH_H
#define WEFT_GRAPH_GRAPH_H

#include <setjmp.h>

#include "base/step.h"
#include "graph/model.h"

typedef enum node_kind {
/* Each primitive is a kind of node, with the number that base/step.h gives it. */
#define NODE_ENUMERATOR(ID, name) NODE_##ID,
    PRIMITIVES(NODE_ENUMERATOR)
    /* Views, which move no data. */
    NODE_RESHAPE,
    NODE_TRANSPOSE,
    NODE_BROADCAST,
    NODE_SLICE,
    NODE_VARIABLE, /* its input, under an identity of its own to differentiate by */
    /* Leaves. */
    NODE_INPUT,
    NODE_CONSTANT,
    /* A list of tensors, its inputs. Only the sequence ops take one. */
    NODE_SEQUENCE,
    NODE_KIND_COUNT
} node_kind;

/* Has no padding, so that it can be digested. What a kind does not use is zero. */
typedef struct node_parameters {
    int64_t function; /* a scalar_id: a map's function, or how to combine */
    int64_t axis;     /* concat, gather, scatter; an axis_set for reduce; an input's index */
    int64_t flag;     /* argreduce: last; softmax: logarithm; conv: groups */
    double epsilon;
    union {
        struct {
            int64_t start[MAX_RANK], step[MAX_RANK]; /* slice, embed */
        };
        int64_t order[MAX_RANK]; /* transpose: the input's axis for each of the result's */
        window window;
    };
} node_parameters;

typedef struct graph graph;
typedef struct node node;

struct node {
    graph *graph;
    size_t id; /* its index in the graph */
    node_kind kind;
    weft_dtype dtype;
    weft_shape shape;
    int input_count;
    node **inputs;
    const node_parameters *parameters;
    const weft_node *origin; /* the model's node that it came from, for messages */
    digest digest;           /* equal for nodes that compute the same, in any graph */
    bool constant;           /* depends on no input */
    bool mapped;             /* as in model_tensor */
    const void *data;        /* a constant's elements once they are known, at any alignment */
};

struct graph {
    arena arena;
    node **nodes;
    size_t node_count, node_capacity;
    table by_digest;
    bool simplify;           /* whether emit.h applies its rewrites */
    const weft_node *origin; /* given to new nodes */
    jmp_buf *escape;
    weft_error *error;
};

graph *graph_create(bool simplify);
void graph_free(graph *graph);

/* Calls `build`, and returns its failure with the current origin in front. Guards nest. */
weft_error *graph_guard(graph *graph, void (*build)(void *context), void *context);
_Noreturn void graph_fail(graph *graph, weft_code code, const char *format, ...) PRINTF_LIKE(3);
/* Fails with `error`, unless it is NULL. */
void graph_check(graph *graph, weft_error *error);
/* Zeroed, and freed with the graph. */
void *graph_alloc(graph *graph, size_t count, size_t size);

/* The node that `draft` describes by its kind, type, shape, inputs and parameters (or NULL). */
node *graph_add(graph *graph, const node *draft);

static inline int64_t node_count(const node *node)
{
    return shape_count(&node->shape);
}

static inline bool node_is_view(const node *node)
{
    return node->kind >= NODE_RESHAPE && node->kind <= NODE_VARIABLE;
}

#endif
