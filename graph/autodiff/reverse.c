#include "graph/autodiff/reverse.h"

#include <stdlib.h>

#include "graph/passes/rematerialize.h"

weft_error *gradient_check_type(weft_dtype dtype, const char *role)
{
    if (dtype_in(dtype, DTYPES_FLOATING))
        return NULL;
    return error_new(WEFT_INVALID, "expected %s to be floating, got %s", role,
                     weft_dtype_name(dtype));
}

/* Marks, by id from `first`, the floating nodes that depend on a variable. */
static bool *find_active(graph *graph, size_t first, node *const *variables, size_t variable_count)
{
    bool *active = graph_alloc(graph, graph->node_count - first, sizeof *active);
    for (size_t i = 0; i < variable_count; i++)
        active[variables[i]->id - first] = true;
    for (size_t id = first; id < graph->node_count; id++) {
        const node *y = graph->nodes[id];
        for (int i = 0; i < y->input_count && dtype_in(y->dtype, DTYPES_FLOATING); i++)
            active[id - first] |= y->inputs[i]->id >= first && active[y->inputs[i]->id - first];
    }
    return active;
}

/* A term that is zero outside one range of one axis, as the adjoint of a slice is. */
typedef struct band {
    node *term;
    int axis;
    int64_t start;
} band;

/* A cotangent that is being summed. Bands wait until all have come: added one by one, those of a
 * tensor that was cut into n parts would take n passes over all of it. */
typedef struct cotangent_sum {
    node *total;
    band *bands;
    size_t band_count, band_capacity;
} cotangent_sum;

/* The axis of a term that is a band, or -1. */
static int band_axis(const node *term)
{
    int found = -1;
    for (int axis = 0; term->kind == NODE_EMBED && axis < term->shape.rank; axis++) {
        bool is_narrow = term->inputs[0]->shape.dims[axis] < term->shape.dims[axis];
        if (term->parameters->step[axis] != 1 || (is_narrow && found >= 0))
            return -1;
        found = is_narrow ? axis : found;
    }
    return found;
}

static void add_now(cotangent_sum *sum, node *term)
{
    sum->total = sum->total ? emit_binary(SCALAR_ADD, sum->total, term) : term;
}

static void accumulate(cotangent_sum *sum, node *term)
{
    int axis = band_axis(term);
    if (axis < 0) {
        add_now(sum, term);
        return;
    }
    graph_require(term->graph, arena_reserve(&term->graph->arena, &sum->bands, &sum->band_capacity,
                                             sum->band_count + 1, sizeof(band)));
    sum->bands[sum->band_count++] = (band){term, axis, term->parameters->start[axis]};
}

static int compare_bands(const void *left, const void *right)
{
    const band *a = left;
    const band *b = right;
    if (a->axis != b->axis)
        return a->axis - b->axis;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->term->id > b->term->id) - (a->term->id < b->term->id);
}

static node *zero_band(const node *whole, int axis, int64_t length)
{
    weft_shape shape = whole->shape;
    shape.dims[axis] = length;
    return emit_fill(whole->graph, whole->dtype, &shape, 0);
}

/* Adds sorted bands of one axis. Those that do not overlap are joined into one term. */
static void add_bands(cotangent_sum *sum, const band *bands, size_t count)
{
    node *first = bands->term;
    int axis = bands->axis;
    node **parts = graph_alloc(first->graph, 2 * count + 1, sizeof(node *));
    size_t part_count = 0;
    int64_t end = 0;
    for (const band *next = bands; next < bands + count; next++) {
        if (next->start < end) {
            add_now(sum, next->term);
            continue;
        }
        parts[part_count++] = zero_band(first, axis, next->start - end);
        parts[part_count++] = next->term->inputs[0];
        end = next->start + next->term->inputs[0]->shape.dims[axis];
    }
    parts[part_count] = zero_band(first, axis, first->shape.dims[axis] - end);
    add_now(sum, part_count == 2 ? first : emit_concat(parts, part_count + 1, axis));
}

/* Once every term has come. NULL for zero. */
static node *finish_sum(cotangent_sum *sum)
{
    if (sum->band_count)
        qsort(sum->bands, sum->band_count, sizeof(band), compare_bands);
    for (size_t begin = 0, end = 0; begin < sum->band_count; begin = end) {
        while (end < sum->band_count && sum->bands[end].axis == sum->bands[begin].axis)
            end++;
        add_bands(sum, sum->bands + begin, end - begin);
    }
    sum->band_count = 0;
    return sum->total;
}

struct reverse_sweep {
    size_t first, end; /* the ids that it covers, by which these two lists go */
    const bool *active;
    cotangent_sum *sums;
};

bool reverse_is_active(const reverse_sweep *sweep, const node *x)
{
    return x->id >= sweep->first && x->id < sweep->end && sweep->active[x->id - sweep->first];
}

node *reverse_cotangent(reverse_sweep *sweep, const node *x)
{
    return reverse_is_active(sweep, x) ? finish_sum(&sweep->sums[x->id - sweep->first]) : NULL;
}

void reverse_accumulate(reverse_sweep *sweep, const node *x, node *term)
{
    if (term && reverse_is_active(sweep, x))
        accumulate(&sweep->sums[x->id - sweep->first], term);
}

static void pull_back(reverse_sweep *sweep, node *y)
{
    node *cotangent = reverse_cotangent(sweep, y);
    for (int i = 0; i < y->input_count && cotangent; i++) {
        if (!reverse_is_active(sweep, y->inputs[i]))
            continue;
        if (!vjp_rules[y->kind])
            graph_fail(y->graph, WEFT_UNSUPPORTED, "this op has no gradient");
        node *term = vjp_rules[y->kind](y, cotangent, i);
        if (term)
            reverse_accumulate(sweep, y->inputs[i], emit_nan_check(term, NAN_CHECK_GRADIENT));
    }
}

node **emit_gradients_through(const region_rule *regions, graph *graph, node *const *outputs,
                              node *const *cotangents, size_t output_count, node *const *variables,
                              size_t variable_count)
{
    const weft_node *origin = graph->origin;
    reverse_sweep sweep = {graph->node_count, graph->node_count};
    for (size_t i = 0; i < variable_count; i++)
        sweep.first = variables[i]->id < sweep.first ? variables[i]->id : sweep.first;
    sweep.active = find_active(graph, sweep.first, variables, variable_count);
    sweep.sums = graph_alloc(graph, sweep.end - sweep.first, sizeof *sweep.sums);
    for (size_t i = 0; i < output_count; i++)
        reverse_accumulate(&sweep, outputs[i], cotangents[i]);

    for (size_t id = sweep.end; id-- > sweep.first;) {
        node *y = graph->nodes[id];
        graph->origin = y->origin;
        if (regions && y->kind == NODE_INPUT && y->input_count)
            regions->pull_back(&sweep, y, regions->context);
        else
            pull_back(&sweep, y);
    }
    graph->origin = origin;
    node **gradients = graph_alloc(graph, variable_count, sizeof(node *));
    for (size_t i = 0; i < variable_count; i++)
        gradients[i] = reverse_cotangent(&sweep, variables[i]);
    return gradients;
}

node **emit_gradients(graph *graph, node *const *outputs, node *const *cotangents,
                      size_t output_count, node *const *variables, size_t variable_count)
{
    return emit_gradients_through(NULL, graph, outputs, cotangents, output_count, variables,
                                  variable_count);
}

typedef struct cut {
    const function *original;
    const bool *active_inputs;
    pullback *pullback;
    size_t forward_end; /* the ids below it are the forward step's */
    node **cotangents;  /* one for each active output */
    node **gradients;   /* one for each reached input */
    node **saved;
    table replacements;
} cut;

/* Builds both steps in one graph, the forward one first. */
static void differentiate(cut *cut)
{
    const function *original = cut->original;
    pullback *pullback = cut->pullback;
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
        if (cut->active_inputs[i]) {
            pullback->reached_inputs[variable_count] = i;
            variables[variable_count++] = forward->inputs[i];
        }
    }
    forward->output_count = original->output_count;
    forward->outputs = graph_copy(graph, original->outputs, original->output_count, NULL, NULL);
    cut->forward_end = graph->node_count;

    const bool *active = find_active(graph, 0, variables, variable_count);
    node **outputs = graph_alloc(graph, forward->output_count, sizeof(node *));
    cut->cotangents = graph_alloc(graph, forward->output_count, sizeof(node *));
    pullback->active_outputs = graph_alloc(graph, forward->output_count, sizeof(size_t));
    for (size_t i = 0; i < forward->output_count; i++) {
        node *output = forward->outputs[i];
        if (!active[output->id])
            continue;
        size_t place = pullback->active_count++;
        pullback->active_outputs[place] = i;
        outputs[place] = output;
        cut->cotangents[place] =
            emit_input(graph, forward->input_count + place, output->dtype, &output->shape);
    }

    cut->gradients = emit_gradients(graph, outputs, cut->cotangents, pullback->active_count,
                                    variables, variable_count);
    size_t *reached = &pullback->backward.output_count;
    for (size_t i = 0; i < variable_count; i++)
        if (cut->gradients[i]) {
            pullback->reached_inputs[*reached] = pullback->reached_inputs[i];
            cut->gradients[(*reached)++] = cut->gradients[i];
        }
}

/* Whether the backward step had better compute a forward value again than have it saved: it is
 * cheap arithmetic on values that are at hand anyway, or much smaller. */
static bool is_recomputed(const node *x, const bool *needed)
{
    if (!recompute_keeps_bits(x) || scalar_table[x->parameters->function].cost > 3)
        return false;
    for (int i = 0; i < x->input_count; i++) {
        const node *source = node_behind_views(x->inputs[i]);
        if (!source->constant && !needed[source->id] && 16 * node_bytes(source) > node_bytes(x))
            return false;
    }
    return true;
}

/* Follows the gradients back to the forward values that they read. */
static void choose_saved(cut *cut)
{
    pullback *pullback = cut->pullback;
    graph *graph = pullback->forward.graph;
    bool *needed = graph_alloc(graph, graph->node_count, sizeof *needed);
    cut->saved = graph_alloc(graph, cut->forward_end, sizeof(node *));
    for (size_t i = 0; i < pullback->backward.output_count; i++)
        needed[cut->gradients[i]->id] = true;
    for (size_t id = graph->node_count; id-- > 0;) {
        node *x = graph->nodes[id];
        if (!needed[id] || x->constant)
            continue;
        /* A view is made again from its source, unless that would keep much more. */
        bool is_cheap_view = node_is_view(x) && node_bytes(x->inputs[0]) <= 4 * node_bytes(x);
        bool is_forward = id < cut->forward_end;
        if (is_forward && !is_cheap_view && !is_recomputed(x, needed)) {
            cut->saved[pullback->saved_count++] = x;
            continue;
        }
        x->has_twin |= is_forward;
        for (int i = 0; i < x->input_count; i++)
            needed[x->inputs[i]->id] = true;
    }
}

static void build_forward(void *context)
{
    cut *cut = context;
    differentiate(cut);
    choose_saved(cut);
    function *forward = &cut->pullback->forward;
    size_t count = forward->output_count;
    forward->output_count += cut->pullback->saved_count;
    node **outputs = graph_alloc(forward->graph, forward->output_count, sizeof(node *));
    for (size_t i = 0; i < forward->output_count; i++)
        outputs[i] = i < count ? forward->outputs[i] : cut->saved[i - count];
    forward->outputs = outputs;
}

static void build_backward(void *context)
{
    cut *cut = context;
    function *backward = &cut->pullback->backward;
    graph *graph = backward->graph;
    size_t saved_count = cut->pullback->saved_count;
    backward->input_count = saved_count + cut->pullback->active_count;
    backward->inputs = graph_alloc(graph, backward->input_count, sizeof(node *));
    for (size_t i = 0; i < backward->input_count; i++) {
        const node *source = i < saved_count ? cut->saved[i] : cut->cotangents[i - saved_count];
        backward->inputs[i] = emit_input(graph, i, source->dtype, &source->shape);
        graph_require(graph, table_put(&cut->replacements, source->digest, backward->inputs[i]));
    }
    backward->outputs =
        graph_copy(graph, cut->gradients, backward->output_count, &cut->replacements, NULL);
}

weft_error *function_pullback(const function *original, const bool *active_inputs,
                              pullback *pullback)
{
    graph *forward = graph_create(original->graph->settings);
    graph *backward = graph_create(original->graph->settings);
    *pullback = (struct pullback){.forward.graph = forward, .backward.graph = backward};
    cut cut = {original, active_inputs, pullback};
    weft_error *error =
        forward && backward ? graph_guard(forward, build_forward, &cut) : error_no_memory();
    if (!error)
        error = graph_guard(backward, build_backward, &cut);
    table_free(&cut.replacements);
    if (error) {
        graph_free(forward);
        graph_free(backward);
    }
    return error;
}
