#include "graph/export/reverse.h"

#include "graph/autodiff/reverse.h"

/* The backward region of `forward`, while it is being made. */
typedef struct mirror {
    exporter *exporter;
    reverse_sweep *sweep;
    region *forward, *backward;
    node_list outputs, cotangents; /* in the body */
    node_list variables, targets;  /* in the body, and what each stands for outside */
} mirror;

static void add_seed(mirror *mirror, node *output, node *cotangent)
{
    node_list_add(output->graph, &mirror->outputs, output);
    node_list_add(output->graph, &mirror->cotangents, cotangent);
}

static void add_variable(mirror *mirror, const passage *p)
{
    node_list_add(p->inner->graph, &mirror->variables, p->inner);
    node_list_add(p->inner->graph, &mirror->targets, p->outer);
}

static void add_captures(mirror *mirror)
{
    EACH_PASSAGE (p, mirror->forward->captured) {
        passages_add(p->outer->graph, &mirror->backward->captured, *p);
        if (reverse_is_active(mirror->sweep, p->outer))
            add_variable(mirror, p);
    }
}

static node **differentiate_body(const mirror *mirror)
{
    return export_gradients(mirror->exporter, &mirror->outputs, &mirror->cotangents,
                            &mirror->variables);
}

static void reverse_branch(mirror *mirror)
{
    exporter *exporter = mirror->exporter;
    region *backward = mirror->backward;
    node_list otherwise = {0};
    backward->condition = mirror->forward->condition;
    add_captures(mirror);
    EACH_PASSAGE (p, mirror->forward->emitted) {
        node *sum = reverse_cotangent(mirror->sweep, p->result);
        if (sum) {
            add_seed(mirror, p->given, region_capture(exporter, backward, sum));
            node_list_add(exporter->graph, &otherwise, p->otherwise);
        }
    }
    node **first = differentiate_body(mirror);
    mirror->outputs = otherwise;
    node **second = differentiate_body(mirror);
    for (size_t i = 0; i < mirror->variables.count; i++) {
        const node *x = mirror->variables.items[i];
        passages_add(
            exporter->graph, &backward->emitted,
            (passage){.given = or_zeros(first[i], x), .otherwise = or_zeros(second[i], x)});
    }
    region_close(exporter, backward);
    for (size_t i = 0; i < mirror->variables.count; i++)
        if (first[i] || second[i])
            reverse_accumulate(mirror->sweep, mirror->targets.items[i],
                               backward->emitted.items[i].result);
}

/* Passes a cotangent into the backward body, as a carried value or row by row. */
static void seed_loop(mirror *mirror, passages *way, node *given, node *cotangent)
{
    exporter *exporter = mirror->exporter;
    node *inner = opaque_input(exporter, given->dtype, &given->shape);
    passages_add(exporter->graph, way, (passage){cotangent, inner});
    add_seed(mirror, given, inner);
}

/* Gives the backward body those of the forward body's inputs that it reads. */
static void replay_inputs(mirror *mirror, node **gradients)
{
    exporter *exporter = mirror->exporter;
    graph *graph = exporter->graph;
    node_list roots = {0};
    for (size_t i = 0; i < mirror->variables.count; i++)
        if (gradients[i])
            node_list_add(graph, &roots, gradients[i]);
    size_t count = 0;
    graph_ancestors(graph, roots.items, roots.count, NULL, &count);
    EACH_PASSAGE (p, mirror->forward->scanned)
        if (count && p->inner->visit == graph->visit)
            passages_add(graph, &mirror->backward->scanned, *p);
    EACH_PASSAGE (p, mirror->forward->carried)
        if (count && p->inner->visit == graph->visit)
            passages_add(graph, &mirror->backward->scanned,
                         (passage){region_emit(exporter, mirror->forward, p->inner), p->inner});
}

/* The variables are the carried values, then the captures, whose gradients are summed in further
 * carried values, and then the rows, whose gradients are stacked. */
static void reverse_loop(mirror *mirror)
{
    reverse_sweep *sweep = mirror->sweep;
    exporter *exporter = mirror->exporter;
    region *forward = mirror->forward, *backward = mirror->backward;
    backward->index = forward->index;
    backward->trips = backward->count = forward->count;
    backward->length = forward->length;
    backward->is_reversed = !forward->is_reversed;
    EACH_PASSAGE (p, forward->carried) {
        if (!dtype_in(p->inner->dtype, DTYPES_FLOATING))
            continue;
        seed_loop(mirror, &backward->carried, p->given,
                  or_zeros(reverse_cotangent(sweep, p->result), p->result));
        add_variable(mirror, p);
    }
    EACH_PASSAGE (p, forward->emitted)
        if (reverse_cotangent(sweep, p->result))
            seed_loop(mirror, &backward->scanned, p->given, reverse_cotangent(sweep, p->result));
    size_t first_capture = mirror->variables.count;
    add_captures(mirror);
    size_t first_row = mirror->variables.count;
    EACH_PASSAGE (p, forward->scanned)
        if (reverse_is_active(sweep, p->outer))
            add_variable(mirror, p);

    node **gradients = differentiate_body(mirror);
    replay_inputs(mirror, gradients);
    node_list targets = {0};
    for (size_t i = 0; i < mirror->variables.count; i++) {
        const node *x = mirror->variables.items[i];
        if (i < first_capture) {
            backward->carried.items[i].given = or_zeros(gradients[i], x);
        } else if (!gradients[i]) {
            continue;
        } else if (i < first_row) {
            node *total = opaque_input(exporter, x->dtype, &x->shape);
            passages_add(
                x->graph, &backward->carried,
                (passage){emit_zeros_like(x), total, FORMULA("a + b", total, gradients[i])});
        } else {
            passages_add(x->graph, &backward->emitted, (passage){.given = gradients[i]});
        }
        node_list_add(x->graph, &targets, mirror->targets.items[i]);
    }
    region_close(exporter, backward);
    size_t carried = backward->carried.count;
    for (size_t i = 0; i < targets.count; i++)
        reverse_accumulate(sweep, targets.items[i],
                           i < carried ? backward->carried.items[i].result
                                       : backward->emitted.items[i - carried].result);
}

/* Differentiates a region when the sweep comes to its oldest result. By then all of its results
 * have their cotangents. */
static void reverse_region(reverse_sweep *sweep, node *result, void *context)
{
    exporter *exporter = context;
    region *forward = region_of(exporter, result);
    if (result != forward->first_result)
        return;
    bool is_reached = false;
    EACH_PASSAGE (p, forward->carried)
        is_reached |= reverse_cotangent(sweep, p->result) != NULL;
    EACH_PASSAGE (p, forward->emitted)
        is_reached |= reverse_cotangent(sweep, p->result) != NULL;
    if (!is_reached)
        return;
    mirror mirror = {exporter, sweep, forward, graph_alloc(exporter->graph, 1, sizeof(region))};
    mirror.backward->origin = forward->origin;
    (forward->index ? reverse_loop : reverse_branch)(&mirror);
}

node **export_gradients(exporter *exporter, const node_list *outputs, const node_list *cotangents,
                        const node_list *variables)
{
    return emit_gradients(exporter->graph, outputs->items, cotangents->items, outputs->count,
                          variables->items, variables->count,
                          &(region_rule){reverse_region, exporter});
}
