/* A function: a primitive graph with its inputs and outputs named. It is what gets planned. */
#pragma once

#include "graph/ir/emit.h"

/* Owns its graph, which owns the arrays. Input i is the node of emit_input's index i. */
typedef struct function {
    graph *graph;
    node **inputs;
    size_t input_count;
    node **outputs;
    size_t output_count;
} function;

/* A rewrite takes a node that was just copied, and returns it or another that computes the same. */
typedef node *rewrite_function(node *copy);

/* Copies into `into` what `roots` depend on, and returns the roots' copies. Dead nodes and
 * variables are left behind, and nodes whose data is known become constants. `replacements` (or
 * NULL) gives, by digest, nodes of `into` that stand for the originals. `rewrite` may be NULL. */
node **graph_copy(graph *into, node *const *roots, size_t root_count, const table *replacements,
                  rewrite_function *rewrite);

/* Copies one node into `into`. `inputs` are the copies of its inputs. */
node *graph_copy_node(graph *into, const node *original, node **inputs);
