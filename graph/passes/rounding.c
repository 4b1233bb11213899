/* The patterns are matched in a second graph, the plain one, which has the same arithmetic in
 * float32 without the casts. What a match reads there stands for a rounded value of the result. */
#include "graph/passes/rounding.h"

#include <string.h>

#include "graph/ir/emit.h"
#include "graph/passes/patterns.h"

static bool has_halves(node *const *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (dtype_in(nodes[i]->dtype, DTYPES_HALF))
            return true;
    return false;
}

const weft_dtype *rounding_targets(graph *owner, const function *function, node *const *nodes,
                                   size_t count)
{
    if (!has_halves(nodes, count))
        return NULL;
    size_t *readers = graph_alloc(owner, function->graph->node_count, sizeof *readers);
    weft_dtype *targets = graph_alloc(owner, function->graph->node_count, sizeof *targets);
    for (size_t i = 0; i < function->output_count; i++)
        readers[function->outputs[i]->id]++;
    for (size_t i = count; i-- > 0;) {
        const node *x = nodes[i];
        bool keeps_elements =
            x->kind == NODE_RESHAPE || x->kind == NODE_TRANSPOSE || node_is_call(x, SCALAR_WHERE);
        weft_dtype target = node_rounds_to_half(x) ? x->dtype
                            : keeps_elements       ? targets[x->id]
                                                   : WEFT_UNDEFINED;
        for (int j = 0; j < x->input_count && !x->data; j++) {
            const node *input = x->inputs[j];
            targets[input->id] =
                readers[input->id]++ || input->dtype != WEFT_FLOAT32 ? WEFT_UNDEFINED : target;
        }
    }
    return targets;
}

typedef struct matcher {
    const function *original;
    function *result;
    node *const *nodes;
    size_t count;
    const weft_dtype *targets;
    graph *plain_graph;
    node **plains, **copies; /* by the original's id */
    table values;            /* the result's node for a plain one, by its digest */
} matcher;

static bool is_models_cast(const node *x)
{
    return x->origin && !strncmp(x->origin->op, "Cast", strlen("Cast"));
}

/* Whether x is a cast that the plain graph leaves out. A model that itself casts to a half and
 * straight back does so for the rounding, which stays. */
static bool is_left_out(const matcher *pass, const node *x)
{
    if (x->data || !x->input_count)
        return false;
    const node *source = node_behind_views(x->inputs[0]);
    if (node_widens_half(x))
        return !(is_models_cast(x) && node_rounds_to_half(source) && is_models_cast(source));
    return node_rounds_to_half(x) && pass->targets[source->id] &&
           !node_is_call(source, SCALAR_CAST);
}

static bool may_be_in_pattern(const node *x)
{
    if (x->data || dtype_in(x->dtype, DTYPES_STORAGE & ~DTYPES_HALF))
        return false;
    return node_is_view(x) || x->kind == NODE_REDUCE || x->kind == NODE_SOFTMAX ||
           x->kind == NODE_MATMUL || (x->kind == NODE_MAP && !node_is_call(x, SCALAR_CAST));
}

static weft_dtype plain_dtype(const node *x)
{
    return dtype_in(x->dtype, DTYPES_HALF) ? WEFT_FLOAT32 : x->dtype;
}

/* A node that no pattern can look into is an input of the plain graph. */
static node *make_plain(const matcher *pass, const node *x)
{
    graph *graph = pass->plain_graph;
    double value = 0;
    if (dtype_in(plain_dtype(x), DTYPES_REAL) && node_count(x) && node_is_uniform(x, &value))
        return emit_fill(graph, plain_dtype(x), &x->shape, value);
    if (may_be_in_pattern(x)) {
        node *inputs[MAX_INPUTS] = {0}, draft = *x;
        for (int i = 0; i < x->input_count; i++) {
            inputs[i] = pass->plains[x->inputs[i]->id];
            inputs[i]->readers++;
        }
        draft.dtype = plain_dtype(x);
        size_t first_new = graph->node_count;
        node *made = graph_copy_node(graph, &draft, inputs);
        /* Two computations that differ only in their casts must stay two. */
        if (node_is_view(x) || made->id >= first_new)
            return made;
    }
    for (int i = 0; i < x->input_count && !x->data; i++)
        pass->plains[x->inputs[i]->id]->readers++;
    return emit_input(graph, x->id, plain_dtype(x), &x->shape);
}

static node *match(const matcher *pass, const node *x)
{
    static rewrite_function *const matchers[] = {match_normalize, match_log_softmax,
                                                 match_attention};
    if (x->dtype != WEFT_FLOAT32 || x->constant || node_is_view(x) || !may_be_in_pattern(x))
        return NULL;
    pass->plain_graph->origin = x->origin;
    for (size_t i = 0; i < COUNT_OF(matchers); i++) {
        node *found = matchers[i](pass->plains[x->id]);
        if (found)
            return *graph_copy(pass->result->graph, &found, 1, &pass->values, NULL);
    }
    return NULL;
}

/* A value that is only read rounded is rounded before its views, since a pattern may read it from
 * behind those. */
static node *copy_node(matcher *pass, const node *x)
{
    graph *into = pass->result->graph;
    node *inputs[MAX_INPUTS] = {0}, *copy = match(pass, x), *plain = pass->plains[x->id];
    for (int i = 0; i < x->input_count && !x->data; i++)
        inputs[i] = pass->copies[x->inputs[i]->id];
    into->origin = x->origin;
    copy = copy ? copy : graph_copy_node(into, x, inputs);
    if (plain->constant || table_get(&pass->values, plain->digest))
        return copy;
    bool is_rounded =
        pass->targets[x->id] && !x->constant && !node_is_view(x) && !node_is_call(x, SCALAR_CAST);
    if (is_rounded)
        copy = emit_widen(emit_cast(copy, pass->targets[x->id]));
    graph_require(into, table_put(&pass->values, plain->digest, emit_cast(copy, plain->dtype)));
    return copy;
}

/* Whether x rounds what has just been widened from the same half. */
static bool rounds_again(const node *x, const node *input)
{
    return node_rounds_to_half(x) && node_widens_half(input) && input->inputs[0]->dtype == x->dtype;
}

static void match_all(void *context)
{
    matcher *pass = context;
    const function *original = pass->original;
    for (size_t i = 0; i < pass->count; i++) {
        const node *x = pass->nodes[i];
        pass->plains[x->id] =
            is_left_out(pass, x) ? pass->plains[x->inputs[0]->id] : make_plain(pass, x);
    }
    for (size_t i = 0; i < original->output_count; i++)
        pass->plains[original->outputs[i]->id]->readers += 2;
    for (size_t i = 0; i < pass->count; i++) {
        const node *x = pass->nodes[i];
        const node *input = x->input_count && !x->data ? pass->copies[x->inputs[0]->id] : NULL;
        pass->copies[x->id] =
            input && rounds_again(x, input) ? input->inputs[0] : copy_node(pass, x);
    }
    for (size_t i = 0; i < original->output_count; i++)
        pass->result->outputs[i] = pass->copies[original->outputs[i]->id];
}

static void match_under_both_guards(void *context)
{
    matcher *pass = context;
    graph_check(pass->result->graph, graph_guard(pass->plain_graph, match_all, pass));
}

void rounding_match_patterns(graph *owner, const function *original, function *result)
{
    matcher pass = {original, result};
    *result = *original;
    pass.nodes =
        graph_ancestors(owner, original->outputs, original->output_count, NULL, &pass.count);
    pass.targets = rounding_targets(owner, original, pass.nodes, pass.count);
    if (!pass.targets)
        return;
    pass.plains = graph_alloc(owner, original->graph->node_count, sizeof(node *));
    pass.copies = graph_alloc(owner, original->graph->node_count, sizeof(node *));
    result->outputs = graph_alloc(owner, original->output_count, sizeof(node *));
    result->graph = graph_create(original->graph->settings);
    graph_require(owner, result->graph);
    pass.plain_graph = graph_create(original->graph->settings);
    weft_error *error = pass.plain_graph
                            ? graph_guard(result->graph, match_under_both_guards, &pass)
                            : error_no_memory();
    table_free(&pass.values);
    graph_free(pass.plain_graph);
    owner->other_bytes += result->graph->arena.total;
    graph_check(owner, error);
}
