#include "graph/export/listing.h"

#include <stdio.h>
#include <string.h>

#include "graph/export/exporter.h"
#include "graph/export/trace.h"

typedef struct graph_listing {
    exporter exporter;
    weft_report *report;
    void *context;
    size_t *numbers; /* by node, from 1; 0 until it is listed */
    size_t last_number;
    char line[512];
} graph_listing;

static void PRINTF_LIKE(2) say(graph_listing *listing, const char *format, ...)
{
    size_t used = strlen(listing->line);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(listing->line + used, sizeof listing->line - used, format, arguments);
    va_end(arguments);
}

static void end_line(graph_listing *listing)
{
    listing->report(listing->line, listing->context);
    listing->line[0] = '\0';
}

static void say_nodes(graph_listing *listing, node *const *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        say(listing, " %%%zu", listing->numbers[nodes[i]->id]);
}

static void list_node(graph_listing *listing, const node *x, int indent, const char *name)
{
    const region *region = region_of(&listing->exporter, x);
    listing->numbers[x->id] = ++listing->last_number;
    say(listing, "%*s%%%zu = %s", indent, "", listing->last_number,
        !region         ? node_kind_name(x)
        : region->index ? "loop"
                        : "if");
    if (x->kind == NODE_REDUCE || x->kind == NODE_ARGREDUCE || x->kind == NODE_POOL)
        say(listing, " %s", scalar_table[x->parameters->function].name);
    if (x->kind == NODE_CONSTANT && node_count(x) == 1 && dtype_in(x->dtype, DTYPES_NUMBER))
        say(listing, " %g", element_real(x->dtype, x->data, 0));
    if (name)
        say(listing, " '%s'", name);
    say_nodes(listing, x->inputs, (size_t)x->input_count);
    say(listing, " : %s %s", weft_dtype_name(x->dtype), shape_text(&x->shape).text);
    end_line(listing);
}

/* Regions nest no deeper than MAX_NESTING. NOLINTBEGIN(misc-no-recursion) */
static void list_nodes(graph_listing *listing, const node_list *roots, int indent);

static void list_body(graph_listing *listing, const region *region, bool is_second, int indent)
{
    graph *graph = listing->exporter.graph;
    node_list given = {0};
    if (region->goes_on)
        node_list_add(graph, &given, region->goes_on);
    EACH_PASSAGE (p, region->carried)
        node_list_add(graph, &given, p->given);
    EACH_PASSAGE (p, region->emitted)
        node_list_add(graph, &given, is_second ? p->otherwise : p->given);
    list_nodes(listing, &given, indent);
}

/* A region's bodies follow the first of its results to be listed. */
static bool is_listed(const graph_listing *listing, const region *region)
{
    bool found = false;
    EACH_PASSAGE (p, region->carried)
        found |= listing->numbers[p->result->id] != 0;
    EACH_PASSAGE (p, region->emitted)
        found |= listing->numbers[p->result->id] != 0;
    return found;
}

static void list_nodes(graph_listing *listing, const node_list *roots, int indent)
{
    size_t count = 0;
    node **nodes =
        graph_ancestors(listing->exporter.graph, roots->items, roots->count, NULL, &count);
    for (size_t i = 0; i < count; i++) {
        if (listing->numbers[nodes[i]->id])
            continue;
        const region *region = region_of(&listing->exporter, nodes[i]);
        int body_count = !region || is_listed(listing, region) ? 0 : region->index ? 1 : 2;
        list_node(listing, nodes[i], indent, NULL);
        for (int which = 0; which < body_count; which++)
            list_body(listing, region, which, indent + 4);
    }
    say(listing, "%*sreturn", indent, "");
    say_nodes(listing, roots->items, roots->count);
    end_line(listing);
}
/* NOLINTEND(misc-no-recursion) */

static void list_program(void *context)
{
    graph_listing *listing = context;
    exporter *exporter = &listing->exporter;
    const block *main = exporter->program->main;
    for (size_t i = 0; i < main->statement_count; i++)
        trace_statement(exporter, &main->statements[i]);
    exporter->graph->origin = NULL;
    node_list outputs = {0};
    for (size_t i = 0; i < main->output_count; i++)
        node_list_add(exporter->graph, &outputs, trace_value(exporter, main->outputs[i]));
    listing->numbers = graph_alloc(exporter->graph, exporter->graph->node_count, sizeof(size_t));
    for (size_t i = 0; i < main->input_count; i++) {
        size_t slot = main->inputs[i];
        if (exporter->values[slot])
            list_node(listing, exporter->values[slot], 0, exporter->program->slots[slot].name);
    }
    list_nodes(listing, &outputs, 0);
}

weft_error *export_listing(const export_request *request, weft_report *report, void *context)
{
    graph_listing listing = {{request}, report, context};
    weft_error *error = exporter_run(&listing.exporter, list_program, &listing);
    exporter_destroy(&listing.exporter);
    return model_context(error, request->model);
}
