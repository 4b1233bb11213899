#include "graph/ir/function.h"

node *graph_copy_node(graph *into, const node *original, node **inputs)
{
    into->origin = original->origin;
    node draft = *original;
    if (original->data) {
        /* The constant keeps the node's digest, so that what is made from it is shared whether or
         * not its data was known. */
        draft.kind = NODE_CONSTANT;
        draft.input_count = 0;
        draft.parameters = NULL;
        return graph_add(into, &draft);
    }
    draft.inputs = inputs;
    node *copy = original->kind == NODE_VARIABLE ? inputs[0] : emit_node(into, &draft);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a variable has an input */
    copy->has_twin |= original->has_twin;
    return copy;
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

/* What a rewrite needs to know of a node's readers, which are not copied yet. */
typedef struct node_usage {
    size_t readers;
    bool is_compared;
} node_usage;

static bool compares_reals(const node *x)
{
    if (!x->input_count || !dtype_in(x->inputs[0]->dtype, DTYPES_FLOATING))
        return false;
    if (x->kind == NODE_MAP)
        return scalar_table[x->parameters->function].gives_bool;
    bool combines = x->kind == NODE_REDUCE || x->kind == NODE_POOL || x->kind == NODE_SCATTER;
    return combines &&
           (x->parameters->function == SCALAR_MAX || x->parameters->function == SCALAR_MIN);
}

static void find_usage(node *const *nodes, size_t count, node *const *roots, size_t root_count,
                       node_usage *usages)
{
    /* A root counts as two readers, so that no rewrite takes it for a value with one reader. */
    for (size_t i = 0; i < root_count; i++)
        usages[place_of(nodes, count, roots[i])].readers += 2;
    for (size_t i = count; i-- > 0;)
        for (int j = 0; j < nodes[i]->input_count && !nodes[i]->data; j++) {
            node_usage *input = &usages[place_of(nodes, i, nodes[i]->inputs[j])];
            input->readers++;
            input->is_compared |= usages[i].is_compared || compares_reals(nodes[i]);
        }
}

node **graph_copy(graph *into, node *const *roots, size_t root_count, const table *replacements,
                  rewrite_function *rewrite)
{
    size_t count = 0;
    node **originals = graph_ancestors(into, roots, root_count, replacements, &count);
    node **copies = graph_alloc(into, count, sizeof(node *));
    node_usage *usages = graph_alloc(into, count, sizeof *usages);
    if (rewrite)
        find_usage(originals, count, roots, root_count, usages);
    for (size_t i = 0; i < count; i++) {
        const node *original = originals[i];
        copies[i] = replacements ? table_get(replacements, original->digest) : NULL;
        if (copies[i])
            continue;
        node *inputs[MAX_INPUTS] = {0};
        for (int j = 0; j < original->input_count && !original->data; j++)
            inputs[j] = copies[place_of(originals, i, original->inputs[j])];
        copies[i] = graph_copy_node(into, original, inputs);
        if (rewrite)
            copies[i] = rewrite(copies[i]);
        copies[i]->readers += usages[i].readers;
        copies[i]->is_compared |= usages[i].is_compared;
    }
    into->origin = NULL;
    node **results = graph_alloc(into, root_count, sizeof(node *));
    for (size_t i = 0; i < root_count; i++)
        results[i] = copies[place_of(originals, count, roots[i])];
    return results;
}
