#include "graph/function.h"

node *graph_copy_node(graph *into, const node *original, node **inputs)
{
    into->origin = original->origin;
    node draft = *original;
    if (original->data) {
        /* It keeps its digest, so what is made from it is shared whether it was known or not. */
        draft.kind = NODE_CONSTANT;
        draft.input_count = 0;
        draft.parameters = NULL;
        return graph_add(into, &draft);
    }
    draft.inputs = inputs;
    return original->kind == NODE_VARIABLE ? inputs[0] : emit_node(into, &draft);
}

/* The place of a node in a list that is in the graph's order. */
static size_t place_of(node *const *nodes, size_t count, const node *wanted)
{
    size_t low = 0;
    while (count > 1) {
        size_t half = count / 2;
        low += nodes[low + half]->id <= wanted->id ? half : 0;
        count -= half;
    }
    return low;
}

node **graph_copy(graph *into, node *const *roots, size_t root_count, const table *replacements,
                  rewrite_function *rewrite)
{
    size_t count = 0;
    node **originals = graph_ancestors(into, roots, root_count, replacements, &count);
    node **copies = graph_alloc(into, count, sizeof(node *));
    size_t *readers = graph_alloc(into, count, sizeof *readers);
    for (size_t i = 0; i < root_count && rewrite; i++)
        readers[place_of(originals, count, roots[i])] += 2;
    for (size_t i = 0; i < count && rewrite; i++)
        for (int j = 0; j < originals[i]->input_count && !originals[i]->data; j++)
            readers[place_of(originals, i, originals[i]->inputs[j])]++;
    for (size_t i = 0; i < count; i++) {
        const node *original = originals[i];
        copies[i] = replacements ? table_get(replacements, original->digest) : NULL;
        if (copies[i])
            continue;
        node *inputs[MAX_OPERANDS] = {0};
        for (int j = 0; j < original->input_count && !original->data; j++)
            inputs[j] = copies[place_of(originals, i, original->inputs[j])];
        copies[i] = graph_copy_node(into, original, inputs);
        if (rewrite)
            copies[i] = rewrite(copies[i]);
        copies[i]->readers += readers[i];
    }
    into->origin = NULL;
    node **results = graph_alloc(into, root_count, sizeof(node *));
    for (size_t i = 0; i < root_count; i++)
        results[i] = copies[place_of(originals, count, roots[i])];
    return results;
}
