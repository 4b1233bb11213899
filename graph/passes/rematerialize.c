#include "graph/passes/rematerialize.h"

enum {
    LARGE_BYTES = 256 << 10,
    DISTANT_PRODUCTS = 2, /* matmuls or convolutions between a value and a distant reader */
    /* The most that a second computation may cost, in additions. A map takes it into its own
     * program, while any other reader needs a pass over memory for it. */
    MOST_COST_FOR_MAP = 12,
    MOST_COST = 2,
    DEEPEST = 32
};

typedef struct note {
    size_t products; /* the matmuls and convolutions up to this node */
    bool has_distant_map, has_distant_other;
    int saved_children; /* how many maps of it would each be kept for a distant reader */
    bool is_kept;       /* it stays in memory until late in any case */
    int cost;           /* of computing it from what is kept; 0 if that cannot be done */
    node *copy, *again;
} note;

typedef struct rematerializer {
    graph *into;
    note *notes; /* by id */
} rematerializer;

static note *note_of(const rematerializer *pass, const node *x)
{
    return &pass->notes[node_behind_views(x)->id];
}

static bool is_large(const node *x)
{
    return !x->constant && node_bytes(node_behind_views(x)) >= LARGE_BYTES;
}

static bool is_distant(const rematerializer *pass, const node *reader, const node *input)
{
    return !node_is_view(reader) && is_large(input) &&
           pass->notes[reader->id].products >= note_of(pass, input)->products + DISTANT_PRODUCTS;
}

static void note_readers(const rematerializer *pass, node *const *nodes, size_t count)
{
    for (size_t i = 0, products = 0; i < count; i++) {
        const node *x = nodes[i];
        products += x->kind == NODE_MATMUL || x->kind == NODE_CONV;
        pass->notes[x->id].products = products;
        for (int j = 0; j < x->input_count && !x->data; j++) {
            note *input = note_of(pass, x->inputs[j]);
            if (is_distant(pass, x, x->inputs[j]))
                *(x->kind == NODE_MAP ? &input->has_distant_map : &input->has_distant_other) = true;
        }
    }
}

/* The one large input of a map, or NULL. */
static const node *sole_source(const node *x)
{
    const node *source = NULL;
    for (int i = 0; i < x->input_count; i++) {
        if (is_large(x->inputs[i]) && source && source != x->inputs[i])
            return NULL;
        source = is_large(x->inputs[i]) ? x->inputs[i] : source;
    }
    return source;
}

static int cost_from_kept(const rematerializer *pass, const node *x)
{
    int cost = scalar_table[x->parameters->function].cost;
    bool has_source = false;
    for (int i = 0; i < x->input_count; i++) {
        const note *input = note_of(pass, x->inputs[i]);
        if (!is_large(x->inputs[i]))
            continue;
        if (!input->is_kept && !input->cost)
            return 0;
        cost += input->cost;
        has_source = true;
    }
    return has_source && cost <= MOST_COST_FOR_MAP ? cost : 0;
}

/* Returns whether anything is to be computed again. */
static bool choose(const rematerializer *pass, node *const *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const node *source = nodes[i]->kind == NODE_MAP ? sole_source(nodes[i]) : NULL;
        if (source && pass->notes[nodes[i]->id].has_distant_map &&
            node_bytes(nodes[i]) >= node_bytes(node_behind_views(source)))
            note_of(pass, source)->saved_children++;
    }
    bool has_any = false;
    for (size_t i = 0; i < count; i++) {
        const node *x = nodes[i];
        note *note = &pass->notes[x->id];
        bool is_wanted = note->has_distant_map || note->has_distant_other;
        if (node_is_reproducible_map(x) && is_large(x) && !note->is_kept)
            note->cost = cost_from_kept(pass, x);
        if (note->has_distant_other && note->cost > MOST_COST)
            note->cost = 0;
        note->is_kept |= !note->cost && (is_wanted || note->saved_children > 1);
        has_any |= is_wanted && note->cost;
    }
    return has_any;
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than DEEPEST */
static node *rematerialize(const rematerializer *pass, const node *x, int depth)
{
    note *own = &pass->notes[x->id];
    if (!note_of(pass, x)->cost || depth == DEEPEST)
        return own->copy;
    if (own->again)
        return own->again;
    node *inputs[MAX_ARITY] = {0};
    for (int i = 0; i < x->input_count; i++)
        inputs[i] = rematerialize(pass, x->inputs[i], depth + 1);
    node draft = *x;
    node_parameters second = {.computation = -1};
    if (x->kind == NODE_MAP) {
        second.function = x->parameters->function;
        draft.parameters = &second;
    }
    own->again = graph_copy_node(pass->into, &draft, inputs);
    own->again->has_twin = own->copy->has_twin = true;
    return own->again;
}

node *const *rematerialize_distant(const function *function, graph *into)
{
    size_t count = 0;
    node **nodes = graph_ancestors(into, function->outputs, function->output_count, NULL, &count);
    rematerializer pass = {into, graph_alloc(into, function->graph->node_count, sizeof(note))};
    for (size_t i = 0; i < function->output_count; i++)
        note_of(&pass, function->outputs[i])->is_kept = true;
    note_readers(&pass, nodes, count);
    if (!choose(&pass, nodes, count))
        return function->outputs;

    for (size_t i = 0; i < count; i++) {
        const node *x = nodes[i];
        node *inputs[MAX_INPUTS] = {0};
        for (int j = 0; j < x->input_count && !x->data; j++)
            inputs[j] = is_distant(&pass, x, x->inputs[j]) ? rematerialize(&pass, x->inputs[j], 0)
                                                           : pass.notes[x->inputs[j]->id].copy;
        pass.notes[x->id].copy = graph_copy_node(into, x, inputs);
    }
    node **outputs = graph_alloc(into, function->output_count, sizeof(node *));
    for (size_t i = 0; i < function->output_count; i++)
        outputs[i] = pass.notes[function->outputs[i]->id].copy;
    return outputs;
}
