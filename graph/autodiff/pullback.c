#include "graph/autodiff/pullback.h"

#include "graph/autodiff/reverse.h"
#include "graph/autodiff/sparse_terms.h"
#include "graph/ir/emit_fourier.h"
#include "graph/passes/pairwise.h"

typedef struct pullback_builder {
    const function *original;
    const bool *active_inputs;
    pullback *pullback;
    size_t forward_end; /* the ids below it are the forward step's */
    node **cotangents;  /* one for each active output */
    node **gradients;   /* one for each reached input */
    node **saved;
    table replacements;
} pullback_builder;

/* Builds both steps in one graph, the forward one first. */
static void differentiate(pullback_builder *builder)
{
    const function *original = builder->original;
    pullback *pullback = builder->pullback;
    function *forward = &pullback->forward;
    graph *graph = forward->graph;
    forward->input_count = original->input_count;
    forward->inputs = graph_alloc(graph, original->input_count, sizeof(node *));
    node **variables = graph_alloc(graph, original->input_count, sizeof(node *));
    pullback->reached_inputs = graph_alloc(graph, original->input_count, sizeof(size_t));
    size_t variable_count = 0;
    for (size_t i = 0; i < original->input_count; i++) {
        const node *input = original->inputs[i];
        forward->inputs[i] = emit_input(graph, i, input->dtype, &input->shape);
        if (builder->active_inputs[i]) {
            pullback->reached_inputs[variable_count] = i;
            variables[variable_count++] = forward->inputs[i];
        }
    }
    forward->output_count = original->output_count;
    forward->outputs = graph_copy(graph, original->outputs, original->output_count, NULL, NULL);
    builder->forward_end = graph->node_count;

    const bool *active = find_active_nodes(graph, 0, variables, variable_count);
    node **outputs = graph_alloc(graph, forward->output_count, sizeof(node *));
    builder->cotangents = graph_alloc(graph, forward->output_count, sizeof(node *));
    pullback->active_outputs = graph_alloc(graph, forward->output_count, sizeof(size_t));
    for (size_t i = 0; i < forward->output_count; i++) {
        node *output = forward->outputs[i];
        if (!active[output->id] || output->kind == NODE_INPUT)
            continue;
        size_t place = pullback->active_count++;
        pullback->active_outputs[place] = i;
        outputs[place] = output;
        builder->cotangents[place] =
            emit_input(graph, forward->input_count + place, output->dtype, &output->shape);
    }

    builder->gradients = emit_gradients(graph, outputs, builder->cotangents, pullback->active_count,
                                        variables, variable_count, NULL);
    size_t *reached = &pullback->backward.output_count;
    for (size_t i = 0; i < variable_count; i++)
        if (builder->gradients[i]) {
            pullback->reached_inputs[*reached] = pullback->reached_inputs[i];
            builder->gradients[(*reached)++] = builder->gradients[i];
        }
}

/* Whether the backward step should compute a forward value again rather than have it saved. It
 * should if that is cheap arithmetic on values that are needed anyway, or that are much smaller. */
static bool is_rematerialized(const node *x, const bool *needed)
{
    if (x->kind == NODE_ENTRY_ROWS)
        return true;
    if (!node_is_reproducible_map(x) || scalar_table[x->parameters->function].cost > 3)
        return false;
    for (int i = 0; i < x->input_count; i++) {
        const node *source = node_behind_views(x->inputs[i]);
        if (!source->constant && !needed[source->id] && 16 * node_bytes(source) > node_bytes(x))
            return false;
    }
    return true;
}

/* Returns, by id, whether a value is a term of sums over pairs, which neither step stores. */
static const bool *find_pairwise_terms(const pullback_builder *builder)
{
    const function *forward = &builder->pullback->forward;
    size_t count = forward->output_count + builder->pullback->backward.output_count;
    node **roots = graph_alloc(forward->graph, count, sizeof(node *));
    for (size_t i = 0; i < count; i++)
        roots[i] = i < forward->output_count ? forward->outputs[i]
                                             : builder->gradients[i - forward->output_count];
    return pairwise_find_recomputed(forward->graph, roots, count);
}

/* Follows the gradients back to the forward values that they read. */
static void choose_saved(pullback_builder *builder)
{
    pullback *pullback = builder->pullback;
    graph *graph = pullback->forward.graph;
    bool *needed = graph_alloc(graph, graph->node_count, sizeof *needed);
    const bool *is_term = find_pairwise_terms(builder);
    builder->saved = graph_alloc(graph, builder->forward_end, sizeof(node *));
    for (size_t i = 0; i < pullback->backward.output_count; i++)
        needed[builder->gradients[i]->id] = true;
    for (size_t id = graph->node_count; id-- > 0;) {
        node *x = graph->nodes[id];
        if (!needed[id] || x->constant)
            continue;
        /* A view is made again from its source, unless that would keep much more, or have a
         * transform compute a part that nothing reads. */
        bool is_cheap_view = node_is_view(x) && node_bytes(x->inputs[0]) <= 4 * node_bytes(x) &&
                             !node_is_fourier_part(x);
        bool is_forward = id < builder->forward_end;
        if (is_forward && !is_cheap_view && !is_term[node_behind_views(x)->id] &&
            !is_rematerialized(x, needed)) {
            builder->saved[pullback->saved_count++] = x;
            continue;
        }
        x->has_twin |= is_forward;
        for (int i = 0; i < x->input_count; i++)
            needed[x->inputs[i]->id] = true;
    }
}

static void build_forward(void *context)
{
    pullback_builder *builder = context;
    differentiate(builder);
    choose_saved(builder);
    function *forward = &builder->pullback->forward;
    size_t count = forward->output_count;
    forward->output_count += builder->pullback->saved_count;
    node **outputs = graph_alloc(forward->graph, forward->output_count, sizeof(node *));
    for (size_t i = 0; i < forward->output_count; i++)
        outputs[i] = i < count ? forward->outputs[i] : builder->saved[i - count];
    forward->outputs = outputs;
}

static void build_backward(void *context)
{
    pullback_builder *builder = context;
    function *backward = &builder->pullback->backward;
    graph *graph = backward->graph;
    size_t saved_count = builder->pullback->saved_count;
    backward->input_count = saved_count + builder->pullback->active_count;
    backward->inputs = graph_alloc(graph, backward->input_count, sizeof(node *));
    for (size_t i = 0; i < backward->input_count; i++) {
        const node *source =
            i < saved_count ? builder->saved[i] : builder->cotangents[i - saved_count];
        backward->inputs[i] = emit_input(graph, i, source->dtype, &source->shape);
        graph_require(graph,
                      table_put(&builder->replacements, source->digest, backward->inputs[i]));
    }
    backward->outputs =
        graph_copy(graph, builder->gradients, backward->output_count, &builder->replacements, NULL);
}

weft_error *function_pullback(const function *original, const bool *active_inputs,
                              pullback *pullback)
{
    graph *forward = graph_create(original->graph->settings);
    graph *backward = graph_create(original->graph->settings);
    *pullback = (struct pullback){.forward.graph = forward, .backward.graph = backward};
    pullback_builder builder = {original, active_inputs, pullback};
    weft_error *error =
        forward && backward ? graph_guard(forward, build_forward, &builder) : error_no_memory();
    if (!error)
        error = graph_guard(backward, build_backward, &builder);
    table_free(&builder.replacements);
    if (error) {
        graph_free(forward);
        graph_free(backward);
    }
    return error;
}

typedef struct summing_request {
    const function *plain;
    const bool *takes_sum;
    function *backward;
} summing_request;

static void build_with_sums(void *context)
{
    const summing_request *request = context;
    const function *plain = request->plain;
    function *backward = request->backward;
    graph *graph = backward->graph;
    backward->inputs = graph_alloc(graph, plain->input_count + plain->output_count, sizeof(node *));
    for (size_t *i = &backward->input_count; *i < plain->input_count; ++*i)
        backward->inputs[*i] =
            emit_input(graph, *i, plain->inputs[*i]->dtype, &plain->inputs[*i]->shape);
    node **sums = graph_alloc(graph, plain->output_count, sizeof(node *));
    for (size_t i = 0; i < plain->output_count; i++)
        if (request->takes_sum[i]) {
            const node *term = plain->outputs[i];
            sums[i] = emit_input(graph, backward->input_count, term->dtype, &term->shape);
            backward->inputs[backward->input_count++] = sums[i];
        }
    backward->output_count = plain->output_count;
    backward->outputs = copy_with_sparse_sums(graph, plain->outputs, sums, plain->output_count);
}

weft_error *pullback_with_sums(const pullback *pullback, const bool *takes_sum, function *backward)
{
    graph *graph = graph_create(pullback->backward.graph->settings);
    if (!graph)
        return error_no_memory();
    *backward = (function){graph};
    weft_error *error = graph_guard(graph, build_with_sums,
                                    &(summing_request){&pullback->backward, takes_sum, backward});
    if (error)
        graph_free(graph);
    return error;
}
