#include "graph/program/program.h"

#include <inttypes.h>
#include <string.h>

#include "graph/ops/signature.h"
#include "graph/program/gradient_body.h"
#include "graph/program/inline.h"
#include "graph/program/liveness.h"

/* The names of one graph. */
typedef struct name_scope {
    resolver *resolver;
    const struct name_scope *outer;
    block *block;
    region_kind region; /* of the node whose body this is */
    table names;        /* to a slot's number, in the resolver's scratch arena */
} name_scope;

/* Names */

static weft_error *define(name_scope *scope, const char *name, size_t *defined)
{
    TRY(resolver_add_slot(scope->resolver, name, scope->block, defined));
    if (!*name)
        return NULL;
    size_t *number = arena_copy(&scope->resolver->scratch, defined, sizeof *defined);
    size_t name_count = scope->names.count;
    if (!number || !table_put(&scope->names, digest_of_text(name), number))
        return error_no_memory();
    if (scope->names.count == name_count)
        return error_new(WEFT_INVALID, "'%s' is defined twice", name);
    return NULL;
}

static weft_error *define_constant(name_scope *scope, const char *name, const model_tensor *tensor)
{
    size_t defined = 0;
    TRY(define(scope, name, &defined));
    program *program = scope->resolver->program;
    program->slots[defined].stored = tensor;
    program->slots[defined].owner = program->main;
    scope->resolver->notes[defined].constant = true;
    return NULL;
}

static weft_error *look_up(const name_scope *scope, const char *role, const char *name,
                           size_t *found)
{
    digest key = digest_of_text(name);
    for (; scope; scope = scope->outer) {
        const size_t *number = table_get(&scope->names, key);
        if (number) {
            *found = *number;
            return NULL;
        }
    }
    return error_new(WEFT_INVALID, "%s '%s' is not defined", role, name);
}

/* An input that is also an initializer has a default in the main graph. In a body it is a constant:
 * before IR version 4 every initializer had to be listed as an input. */
static weft_error *define_inputs(name_scope *scope, const weft_graph *graph)
{
    resolver *resolver = scope->resolver;
    block *block = scope->block;
    for (size_t i = 0; i < graph->initializer_count; i++)
        TRY(define_constant(scope, graph->initializers[i]->name, graph->initializers[i]));
    TRY(resolver_slots(resolver, graph->input_count, &block->inputs));
    for (size_t i = 0; i < graph->input_count; i++) {
        const char *name = graph->inputs[i].declared.name;
        const size_t *stored = table_get(&scope->names, digest_of_text(name));
        if (!stored || !resolver->notes[*stored].constant) {
            TRY(define(scope, name, &block->inputs[block->input_count++]));
        } else if (!scope->outer) {
            resolver->notes[*stored].constant = false;
            block->inputs[block->input_count++] = *stored;
        }
    }
    return NULL;
}

/* A node's op and outputs */

static weft_error *find_entry(const weft_model *model, statement *statement)
{
    const weft_node *node = statement->source;
    const char *domain = *node->domain ? node->domain : "ai.onnx";
    statement->opset = node->opset ? node->opset : model_opset(model, node->domain);
    if (!statement->opset)
        return error_new(WEFT_INVALID, "the model imports no opset of domain %s", domain);
    statement->entry = op_find(node->domain, node->op, statement->opset);
    if (!statement->entry)
        return error_new(WEFT_UNSUPPORTED, "op %s is unknown or not supported in opset %d of %s",
                         node->op, statement->opset, domain);
    return NULL;
}

static weft_error *check_count(const char *noun, size_t count, int least, int most)
{
    if (count >= (size_t)least && count <= (size_t)most)
        return NULL;
    int bound = count < (size_t)least ? least : most;
    const char *side = count < (size_t)least ? "at least " : "at most ";
    return error_new(WEFT_INVALID, "expected %s%d %s%s, got %zu", least == most ? "" : side, bound,
                     noun, bound == 1 ? "" : "s", count);
}

static weft_error *check_counts(const weft_node *node, const op_entry *entry)
{
    TRY(check_count("input", node->input_count, entry->min_inputs, entry->max_inputs));
    TRY(check_count("output", node->output_count, 1, entry->max_outputs));
    /* A loop may leave out its trip count and its condition. No list may have gaps. */
    size_t first = entry->region == REGION_LOOP ? 2 : 0;
    size_t end = entry->max_inputs == VARIADIC ? node->input_count : (size_t)entry->min_inputs;
    for (size_t i = first; i < end; i++)
        if (!*node->inputs[i])
            return error_new(WEFT_INVALID, "input %zu is required, but has no name", i);
    return NULL;
}

const model_tensor *constant_node_value(const weft_node *node)
{
    if (*node->domain || strcmp(node->op, "Constant") != 0)
        return NULL;
    const attribute *value = model_attribute(node, "value");
    value = value ? value : model_attribute(node, "sparse_value");
    return value && value->kind == ATTRIBUTE_TENSOR ? value->tensor : NULL;
}

static weft_error *declare_node(name_scope *scope, const weft_node *node)
{
    statement draft = {.source = node, .output_count = node->output_count};
    TRY(find_entry(scope->resolver->program->model, &draft));
    TRY(check_counts(node, draft.entry));
    TRY(op_entry_check_attributes(draft.entry, draft.opset, node));
    const model_tensor *value = constant_node_value(node);
    if (value)
        return define_constant(scope, node->outputs[0], value);
    TRY(resolver_slots(scope->resolver, draft.output_count, &draft.outputs));
    for (size_t i = 0; i < node->output_count; i++)
        if (*node->outputs[i])
            TRY(define(scope, node->outputs[i], &draft.outputs[i]));
    scope->block->statements[scope->block->statement_count++] = draft;
    return NULL;
}

/* A node's inputs and bodies */

static weft_error *resolve_graph(resolver *resolver, const name_scope *outer,
                                 const weft_graph *graph, region_kind region, block **resolved);

static weft_error *resolve_body(const name_scope *scope, statement *statement, const char *name,
                                size_t input_count, size_t output_count)
{
    const attribute *given = model_attribute(statement->source, name);
    if (!given)
        return error_new(WEFT_INVALID, "expected a graph as attribute '%s'", name);
    if (given->graph->depth > MAX_NESTING)
        return error_new(WEFT_UNSUPPORTED, "bodies are nested more than %d deep", MAX_NESTING);
    block *body = NULL;
    weft_error *error =
        resolve_graph(scope->resolver, scope, given->graph, statement->entry->region, &body);
    if (error)
        return error_context(error, "%s", name);
    if (body->input_count != input_count || body->output_count != output_count)
        return error_new(WEFT_INVALID, "%s: expected %zu inputs and %zu outputs, got %zu and %zu",
                         name, input_count, output_count, body->input_count, body->output_count);
    statement->bodies[body_count(statement)] = body;
    return liveness_capture(scope->resolver, statement);
}

static weft_error *check_carried(const statement *statement, size_t carried)
{
    if (statement->output_count >= carried)
        return NULL;
    return error_new(WEFT_INVALID, "expected an output for each of %zu carried values, got %zu",
                     carried, statement->output_count);
}

static weft_error *resolve_scan(const name_scope *scope, statement *statement)
{
    const attribute *scanned = model_attribute(statement->source, "num_scan_inputs");
    if (!scanned)
        return error_new(WEFT_INVALID, "expected an integer as attribute 'num_scan_inputs'");
    if (scanned->ints[0] < 1 || (size_t)scanned->ints[0] > statement->input_count)
        return error_new(WEFT_INVALID, "expected num_scan_inputs from 1 to %zu, got %" PRId64,
                         statement->input_count, scanned->ints[0]);
    TRY(check_carried(statement, statement->input_count - (size_t)scanned->ints[0]));
    return resolve_body(scope, statement, "body", statement->input_count, statement->output_count);
}

static weft_error *resolve_modifiers(const name_scope *scope, statement *statement)
{
    const weft_node *node = statement->source;
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (node->attributes[i].kind != ATTRIBUTE_GRAPH)
            continue;
        if (body_count(statement) == COUNT_OF(statement->bodies))
            return error_new(WEFT_INVALID, "expected at most two graphs among the attributes");
        TRY(resolve_body(scope, statement, node->attributes[i].name, 1, 1));
    }
    return NULL;
}

static weft_error *capture_names(const name_scope *scope, statement *statement,
                                 const attribute *names)
{
    for (size_t i = 0; names && i < names->count; i++)
        TRY(look_up(scope, "value", names->strings[i],
                    &statement->captures[statement->capture_count++]));
    return NULL;
}

/* Gives a Gradient statement the captures and outputs that gradients_expand expects. */
static weft_error *resolve_gradient(const name_scope *scope, statement *statement)
{
    const attribute *xs = model_attribute(statement->source, "xs");
    const attribute *zs = model_attribute(statement->source, "zs");
    const attribute *y = model_attribute(statement->source, "y");
    if (!xs || !y)
        return error_new(WEFT_INVALID,
                         "expected names as attributes 'xs' and 'zs', and one as 'y'");
    size_t cut_count = xs->count + (zs ? zs->count : 0);
    if (statement->input_count != cut_count)
        return error_new(WEFT_INVALID, "expected an input for each of %zu xs and zs, got %zu",
                         cut_count, statement->input_count);
    if (statement->output_count > xs->count)
        return error_new(WEFT_INVALID, "expected an output for each of %zu xs, got %zu", xs->count,
                         statement->output_count);
    resolver *resolver = scope->resolver;
    resolver->has_gradient = true;
    TRY(resolver_slots(resolver, cut_count + 1, &statement->captures));
    TRY(capture_names(scope, statement, xs));
    TRY(capture_names(scope, statement, zs));
    TRY(capture_names(scope, statement, y));

    size_t *outputs = NULL;
    TRY(resolver_slots(resolver, 1 + xs->count, &outputs));
    memcpy(outputs + 1, statement->outputs, statement->output_count * sizeof *outputs);
    statement->outputs = outputs;
    statement->output_count = 1 + xs->count;
    return resolver_add_slot(resolver, y->strings[0], scope->block, &outputs[0]);
}

static weft_error *add_counters(const name_scope *scope, statement *statement)
{
    resolver *resolver = scope->resolver;
    program *program = resolver->program;
    slot_list inputs = {statement->inputs, statement->input_count, statement->input_count};
    for (; scope; scope = scope->outer) {
        /* A body without inputs is refused once it is resolved. */
        bool is_counted = scope->region == REGION_LOOP && scope->block->input_count;
        if (is_counted || scope->region == REGION_SCAN)
            TRY(resolver_append(resolver, &inputs, is_counted ? scope->block->inputs[0] : 0));
    }
    if (!program->run_key)
        TRY(resolver_add_slot(resolver, "the run's key", program->main, &program->run_key));
    TRY(resolver_append(resolver, &inputs, program->run_key));
    statement->counter_count = inputs.count - statement->input_count;
    statement->inputs = inputs.items;
    statement->input_count = inputs.count;
    return NULL;
}

static weft_error *resolve_statement(const name_scope *scope, statement *statement)
{
    const weft_node *node = statement->source;
    region_kind region = statement->entry->region;
    statement->input_count = region == REGION_LOOP && node->input_count < 2 ? 2 : node->input_count;
    TRY(resolver_slots(scope->resolver, statement->input_count, &statement->inputs));
    for (size_t i = 0; i < node->input_count; i++)
        if (*node->inputs[i])
            TRY(look_up(scope, "input", node->inputs[i], &statement->inputs[i]));
    switch (region) {
    case REGION_IF:
        TRY(resolve_body(scope, statement, "then_branch", 0, statement->output_count));
        return resolve_body(scope, statement, "else_branch", 0, statement->output_count);
    case REGION_LOOP:
        TRY(check_carried(statement, statement->input_count - 2));
        return resolve_body(scope, statement, "body", statement->input_count,
                            1 + statement->output_count);
    case REGION_SCAN:
        return resolve_scan(scope, statement);
    case REGION_SEQUENCE_MAP:
        return resolve_body(scope, statement, "body", statement->input_count,
                            statement->output_count);
    case REGION_GRADIENT:
        return resolve_gradient(scope, statement);
    default:
        if (statement->entry->flags & OP_TAKES_MODIFIERS)
            return resolve_modifiers(scope, statement);
        return statement->entry->flags & OP_RANDOM ? add_counters(scope, statement) : NULL;
    }
}

/* Graphs */

/* Every name is defined before any is looked up, so the nodes may come in any order. */
static weft_error *fill_block(name_scope *scope, const weft_graph *graph)
{
    resolver *resolver = scope->resolver;
    block *block = scope->block;
    block->statements = arena_alloc(&resolver->scratch, graph->node_count, sizeof(statement));
    if (!block->statements)
        return error_no_memory();
    TRY(define_inputs(scope, graph));
    for (size_t i = 0; i < graph->node_count; i++)
        TRY(model_node_context(declare_node(scope, graph->nodes[i]), graph->nodes[i]));
    for (size_t i = 0; i < block->statement_count; i++)
        TRY(model_node_context(resolve_statement(scope, &block->statements[i]),
                               block->statements[i].source));
    block->output_count = graph->output_count;
    TRY(resolver_slots(resolver, block->output_count, &block->outputs));
    for (size_t i = 0; i < block->output_count; i++)
        TRY(look_up(scope, "output", graph->outputs[i].declared.name, &block->outputs[i]));
    return liveness_sort(resolver, block);
}

static weft_error *resolve_graph(resolver *resolver, const name_scope *outer,
                                 const weft_graph *graph, region_kind region, block **resolved)
{
    *resolved = resolver_add_block(resolver, graph);
    if (!*resolved)
        return error_no_memory();
    resolver->node_count += graph->node_count;
    if (resolver->node_count > MAX_NODES)
        return error_new(WEFT_UNSUPPORTED, "a model is limited to %d nodes", MAX_NODES);
    name_scope scope = {.resolver = resolver, .outer = outer, .block = *resolved, .region = region};
    weft_error *error = fill_block(&scope, graph);
    table_free(&scope.names);
    return error;
}

static weft_error *resolve(resolver *resolver, bool share)
{
    program *program = resolver->program;
    size_t absent = 0;
    TRY(resolver_add_slot(resolver, "", NULL, &absent));
    TRY(op_check_imports(program->model));
    TRY(model_inline(program->model, &program->inlined));
    const weft_model *model = program->inlined ? program->inlined : program->model;
    TRY(resolve_graph(resolver, NULL, model->graph, REGION_NONE, &program->main));
    if (resolver->has_gradient)
        TRY(gradients_expand(resolver));
    if (resolver->has_gradient && share) {
        /* Pruning comes first, so that sharing cannot give readers to a Gradient that is otherwise
         * dead. */
        TRY(liveness_prune(resolver));
        TRY(gradients_share(resolver, program->main));
    }
    TRY(liveness_prune(resolver));
    return liveness_finish(resolver);
}

static weft_error *create(const weft_model *model, bool share, program **created)
{
    *created = NULL;
    TRY(model_error(model));
    resolver resolver = {.program = memory_zeroed(1, sizeof(program))};
    if (!resolver.program)
        return error_no_memory();
    resolver.program->model = model;
    weft_error *error = resolve(&resolver, share);
    memory_free(resolver.notes);
    arena_free(&resolver.scratch);
    if (error)
        program_free(resolver.program);
    else
        *created = resolver.program;
    return error;
}

weft_error *program_create(const weft_model *model, program **created)
{
    return create(model, true, created);
}

weft_error *program_create_unshared(const weft_model *model, program **created)
{
    return create(model, false, created);
}

void program_free(program *program)
{
    if (!program)
        return;
    memory_free(program->slots);
    weft_model_free(program->inlined);
    arena_free(&program->arena);
    memory_free(program);
}
