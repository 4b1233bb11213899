#include "graph/export/export.h"

#include <stdio.h>
#include <string.h>

#include "graph/export/forms.h"
#include "graph/export/trace.h"

/* The last opset in which an op changed such that an older node is invalid or means another thing.
 * "Reduce" stands for that family. Before FIRST_LISTED_OPSET most ops did. */
enum { FIRST_LISTED_OPSET = 9 };
static const struct {
    const char *op;
    int opset;
} changes[] = {
    {"BatchNormalization", 14},
    {"Clip", 11},
    {"DFT", 20},
    {"Dropout", 12},
    {"GridSample", 20},
    {"GroupNormalization", 21},
    {"HammingWindow", 29},
    {"Hardmax", 13},
    {"LogSoftmax", 13},
    {"OneHot", 11},
    {"Pad", 11},
    {"Reduce", 18},
    {"Resize", 13},
    {"RoiAlign", 16},
    {"Scatter", 11},
    {"Slice", 10},
    {"Softmax", 13},
    {"Split", 18},
    {"Squeeze", 13},
    {"TopK", 10},
    {"Unsqueeze", 13},
    {"Upsample", FORMS_OPSET},
};

/* Bodies nest no deeper than MAX_NESTING. NOLINTBEGIN(misc-no-recursion) */
static bool is_standard(const statement *statement, int opset);

static bool is_all_standard(const block *block, int opset)
{
    for (size_t i = 0; block && i < block->statement_count; i++)
        if (!is_standard(&block->statements[i], opset))
            return false;
    return true;
}

static bool is_standard(const statement *statement, int opset)
{
    int own = statement->opset;
    if (*statement->source->domain || own > opset || (own < opset && own < FIRST_LISTED_OPSET))
        return false;
    const char *op = statement->source->op;
    if (!strncmp(op, "Reduce", strlen("Reduce")))
        op = "Reduce";
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        if (own < changes[i].opset && changes[i].opset <= opset && !strcmp(op, changes[i].op))
            return false;
    return is_all_standard(statement->bodies[0], opset) &&
           is_all_standard(statement->bodies[1], opset);
}

/* Copying */

/* Copies a graph's initializers and Constant nodes, which have no statements in the program. */
static void copy_constants(exporter *exporter, const weft_graph *from, weft_graph *to)
{
    for (size_t i = 0; i < from->initializer_count; i++) {
        const model_port *input =
            from->depth ? NULL : model_find_input(from->model, from->initializers[i]->name);
        if (!input || !exporter->request->inputs[input - from->inputs].dtype)
            graph_require(exporter->graph, model_add_initializer(to, from->initializers[i]));
    }
    for (size_t i = 0; i < from->node_count; i++)
        if (constant_node_value(from->nodes[i]))
            graph_require(exporter->graph, model_copy_node(to, from->nodes[i]));
}

static void copy_statement(exporter *exporter, const statement *statement, weft_graph *to);

static void copy_body(exporter *exporter, const block *body, weft_graph *to)
{
    const weft_graph *from = body->source;
    to->name = from->name;
    for (size_t i = 0; i < from->input_count; i++)
        graph_require(exporter->graph, model_add_input(to, &from->inputs[i]));
    for (size_t i = 0; i < from->output_count; i++)
        graph_require(exporter->graph, model_add_output(to, &from->outputs[i]));
    copy_constants(exporter, from, to);
    for (size_t i = 0; i < body->statement_count; i++)
        copy_statement(exporter, &body->statements[i], to);
}

static void copy_statement(exporter *exporter, const statement *statement, weft_graph *to)
{
    weft_node *copy = model_copy_node(to, statement->source);
    graph_require(exporter->graph, copy);
    for (attribute *at = copy->attributes; at < copy->attributes + copy->attribute_count; at++) {
        if (at->kind != ATTRIBUTE_GRAPH)
            continue;
        const weft_graph *source = at->graph;
        at->graph = model_add_graph(to->model, to->depth + 1);
        graph_require(exporter->graph, at->graph);
        for (size_t i = 0; i < COUNT_OF(statement->bodies); i++)
            if (statement->bodies[i] && statement->bodies[i]->source == source)
                copy_body(exporter, statement->bodies[i], at->graph);
    }
}

/* Removing dead code, of which broadcasts leave much. `exporter->names` is reused here for the
 * names that are read. */

static void mark_used(exporter *exporter, const char *name)
{
    graph_require(exporter->graph,
                  !*name || table_put(&exporter->names, digest_of_text(name), exporter));
}

static bool is_used(const exporter *exporter, const char *name)
{
    return table_get(&exporter->names, digest_of_text(name)) != NULL;
}

static void prune(exporter *exporter, weft_graph *graph)
{
    for (size_t i = 0; i < graph->output_count; i++)
        mark_used(exporter, graph->outputs[i].declared.name);
    for (size_t i = 0; i < graph->input_count; i++)
        mark_used(exporter, graph->inputs[i].declared.name);
    size_t first_kept = graph->node_count;
    for (size_t i = graph->node_count; i-- > 0;) {
        weft_node *current = graph->nodes[i];
        bool is_live = false;
        for (size_t j = 0; j < current->output_count; j++)
            is_live |= is_used(exporter, current->outputs[j]);
        if (!is_live)
            continue;
        graph->nodes[--first_kept] = current;
        for (size_t j = 0; j < current->input_count; j++)
            mark_used(exporter, current->inputs[j]);
        for (size_t j = 0; j < current->attribute_count; j++)
            if (current->attributes[j].kind == ATTRIBUTE_GRAPH)
                prune(exporter, current->attributes[j].graph);
    }
    graph->node_count -= first_kept;
    for (size_t i = 0; i < graph->node_count; i++)
        graph->nodes[i] = graph->nodes[first_kept + i];
    size_t kept = 0;
    for (size_t i = 0; i < graph->initializer_count; i++)
        if (is_used(exporter, graph->initializers[i]->name))
            graph->initializers[kept++] = graph->initializers[i];
    graph->initializer_count = kept;
}
/* NOLINTEND(misc-no-recursion) */

/* The main graph */

typedef struct standard_statement {
    exporter *exporter;
    const statement *statement;
} standard_statement;

static void trace_standard(void *context)
{
    const standard_statement *standard = context;
    trace_statement(standard->exporter, standard->statement);
}

/* Traces a standard node, and returns NULL or the reason why its shapes are not fixed. The node
 * needs no shapes itself, so that reason becomes an error only if a later node does need them. */
static const char *try_to_trace(exporter *exporter, const statement *statement)
{
    graph *graph = exporter->graph;
    for (size_t i = 0; i < statement_read_count(statement); i++)
        if (exporter->unsized[statement_read_at(statement, i)])
            return exporter->unsized[statement_read_at(statement, i)];
    weft_error *error =
        graph_guard(graph, trace_standard, &(standard_statement){exporter, statement});
    graph->origin = NULL;
    if (!error || weft_error_code(error) != WEFT_UNSUPPORTED) {
        graph_check(graph, error);
        return NULL;
    }
    error = error_context(error, "it follows from");
    const char *reason = arena_string(&graph->arena, weft_error_text(error));
    weft_error_free(error);
    graph_require(graph, reason);
    return reason;
}

static void keep_statement(exporter *exporter, const statement *statement)
{
    copy_statement(exporter, statement, exporter->scope);
    const char *reason = try_to_trace(exporter, statement);
    for (size_t i = 0; i < statement->output_count; i++) {
        size_t slot = statement->outputs[i];
        if (slot && reason)
            exporter->unsized[slot] = reason;
        else if (exporter->values[slot])
            write_known(exporter, exporter->values[slot], exporter->program->slots[slot].name);
    }
}

static void rewrite_statement(exporter *exporter, const statement *statement)
{
    trace_statement(exporter, statement);
    for (size_t i = 0; i < statement->output_count; i++) {
        const slot *slot = &exporter->program->slots[statement->outputs[i]];
        if (statement->outputs[i] && slot->last_use >= 0)
            weft_graph_node(
                exporter->scope, "Identity",
                WEFT_NAMES(write_value(exporter, exporter->values[statement->outputs[i]])),
                WEFT_NAMES(slot->name));
    }
}

/* An input that has become a constant is an initializer alone. */
static void add_inputs(exporter *exporter)
{
    const block *main = exporter->program->main;
    for (size_t i = 0; i < main->input_count; i++) {
        const char *name = exporter->program->slots[main->inputs[i]].name;
        const weft_tensor *given = &exporter->request->inputs[i];
        node *x = exporter->values[main->inputs[i]];
        if (!x)
            continue;
        model_port port = port_of(name, x);
        if (given->data)
            weft_graph_constant(exporter->scope, name, given);
        else
            graph_require(exporter->graph, model_add_input(exporter->scope, &port));
        write_known(exporter, x, name);
    }
}

static void add_outputs(exporter *exporter)
{
    const block *main = exporter->program->main;
    for (size_t i = 0; i < main->output_count; i++) {
        model_port port = main->source->outputs[i];
        size_t slot = main->outputs[i];
        const node *x = exporter->unsized[slot] ? NULL : trace_value(exporter, slot);
        if (x && x->kind != NODE_SEQUENCE && port.kind == VALUE_TENSOR)
            port = port_of(port.declared.name, x);
        graph_require(exporter->graph, model_add_output(exporter->scope, &port));
    }
}

/* Returns "weft" and as many underscores as it takes for no name of the model to start so. */
static const char *unused_prefix(const exporter *exporter)
{
    const program *program = exporter->program;
    size_t stem = strlen("weft"), length = stem + 1;
    for (size_t i = 0; i < program->slot_count; i++) {
        const char *name = program->slots[i].name;
        if (!strncmp(name, "weft", stem) && stem + strspn(name + stem, "_") >= length)
            length = stem + strspn(name + stem, "_") + 1;
    }
    char *prefix = graph_alloc(exporter->graph, length + 1, 1);
    (void)snprintf(prefix, length + 1, "weft");
    memset(prefix + stem, '_', length - stem);
    return prefix;
}

static void build_model(void *context)
{
    exporter *exporter = context;
    const block *main = exporter->program->main;
    int opset = model_opset(main->source->model, "");
    if (!opset || !is_all_standard(main, opset))
        opset = (int)max_int(opset, FORMS_OPSET);
    exporter->result = model_create();
    graph_require(exporter->graph,
                  exporter->result && model_add_opset(exporter->result, "", opset));
    exporter->scope = exporter->result->graph;
    exporter->scope->name = main->source->name;
    exporter->prefix = unused_prefix(exporter);

    add_inputs(exporter);
    copy_constants(exporter, main->source, exporter->scope);
    for (const statement *next = main->statements; next < main->statements + main->statement_count;
         next++)
        (is_standard(next, opset) ? keep_statement : rewrite_statement)(exporter, next);
    exporter->graph->origin = NULL;
    add_outputs(exporter);
    graph_check(exporter->graph, model_error(exporter->result));
    table_free(&exporter->names);
    prune(exporter, exporter->scope);
}

weft_error *export_model(const export_request *request,
                         weft_error *(*use)(const weft_model *exported, const void *context),
                         const void *context)
{
    exporter exporter = {request};
    weft_error *error =
        model_context(exporter_run(&exporter, build_model, &exporter), request->model);
    if (!error)
        error = use(exporter.result, context);
    exporter_destroy(&exporter);
    return error;
}
