#include "graph/program/inline.h"

#include <string.h>

#include "graph/ops/signature.h"
#include "graph/program/upgrade_scan.h"

typedef struct inliner {
    weft_model *result;
    table functions; /* by function_key */
    table sizes;     /* by the same key, the nodes that one call makes */
    size_t call_count, node_count;
} inliner;

/* One call that is being replaced. The main graph's has no function. */
typedef struct frame {
    inliner *inliner;
    const struct frame *caller;
    const model_function *function;
    const weft_node *call; /* with the names and attributes that it has in the result */
    size_t number;
    int depth;
    table names; /* from the function's names to the result's */
} frame;

static digest function_key(const char *domain, const char *name, const char *overload)
{
    return digest_join(digest_join(digest_of_text(domain), digest_of_text(name)),
                       digest_of_text(overload ? overload : ""));
}

static weft_error *bind_name(frame *frame, const char *inner, const char *outer)
{
    return table_put(&frame->names, digest_of_text(inner), (void *)outer) ? NULL
                                                                          : error_no_memory();
}

static weft_error *translate(frame *frame, const char **name)
{
    if (!frame->function || !**name)
        return NULL;
    const char *known = table_get(&frame->names, digest_of_text(*name));
    if (known) {
        *name = known;
        return NULL;
    }
    const char *made = arena_format(&frame->inliner->result->arena, "%s#%zu/%s",
                                    frame->function->name, frame->number, *name);
    if (!made)
        return error_no_memory();
    TRY(bind_name(frame, *name, made));
    *name = made;
    return NULL;
}

/* Replaces a list with its translated copy. */
static weft_error *translate_list(frame *frame, const char ***names, size_t count)
{
    *names = arena_copy(&frame->inliner->result->arena, *names, count * sizeof **names);
    if (!*names)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        TRY(translate(frame, &(*names)[i]));
    return NULL;
}

static weft_error *copy_ports(frame *frame, const model_port *ports, size_t count, weft_graph *into,
                              bool (*add)(weft_graph *, const model_port *))
{
    for (size_t i = 0; i < count; i++) {
        model_port port = ports[i];
        TRY(translate(frame, &port.declared.name));
        if (!add(into, &port))
            return error_no_memory();
    }
    return NULL;
}

/* Bodies and calls each nest no deeper than MAX_NESTING. NOLINTBEGIN(misc-no-recursion) */
static weft_error *copy_node(frame *frame, const weft_node *node, weft_graph *into);

static weft_error *copy_graph(frame *frame, const weft_graph *graph, weft_graph *into)
{
    into->name = graph->name;
    TRY(copy_ports(frame, graph->inputs, graph->input_count, into, model_add_input));
    TRY(copy_ports(frame, graph->outputs, graph->output_count, into, model_add_output));
    for (size_t i = 0; i < graph->initializer_count; i++) {
        model_tensor *tensor =
            arena_copy(&into->model->arena, graph->initializers[i], sizeof *tensor);
        if (!tensor)
            return error_no_memory();
        TRY(translate(frame, &tensor->name));
        if (!model_add_initializer(into, tensor))
            return error_no_memory();
    }
    for (size_t i = 0; i < graph->node_count; i++)
        TRY(copy_node(frame, graph->nodes[i], into));
    return NULL;
}

static weft_error *copy_attribute(frame *frame, const weft_node *node, attribute *copy)
{
    if (copy->kind == ATTRIBUTE_GRAPH) {
        const weft_graph *body = copy->graph;
        if (node->graph->depth == MAX_NESTING)
            return error_new(WEFT_UNSUPPORTED, "bodies are nested more than %d deep", MAX_NESTING);
        copy->graph = model_add_graph(frame->inliner->result, node->graph->depth + 1);
        return copy->graph ? copy_graph(frame, body, copy->graph) : error_no_memory();
    }
    /* A Gradient names values in its attributes. */
    bool has_names = copy->kind == ATTRIBUTE_STRING || copy->kind == ATTRIBUTE_STRINGS;
    if (!has_names || strcmp(node->domain, DOMAIN_TRAINING) != 0 ||
        strcmp(node->op, "Gradient") != 0)
        return NULL;
    const char **names = (const char **)copy->strings;
    TRY(translate_list(frame, &names, copy->count));
    *copy = (attribute){copy->name, copy->kind, copy->count, .strings = names};
    return NULL;
}

/* An attribute that refers to one which neither the call nor the defaults have is left out. */
static weft_error *add_attribute(frame *frame, weft_node *node, const attribute *attribute)
{
    const char *name = attribute->name;
    struct frame outside = {frame->inliner, frame, .depth = frame->depth};
    if (attribute->reference && frame->function) {
        const char *wanted = attribute->reference;
        attribute = model_attribute(frame->call, wanted);
        /* The names in a body that the caller gave are the result's already. */
        if (attribute)
            frame = &outside;
        else
            attribute = model_attribute(frame->function->defaults, wanted);
    }
    if (!attribute)
        return NULL;
    struct attribute *copy = &node->attributes[node->attribute_count++];
    *copy = *attribute;
    copy->name = name;
    return copy_attribute(frame, node, copy);
}

static weft_error *check_attribute(const model_function *function, const char *name)
{
    for (size_t i = 0; i < function->attribute_count; i++)
        if (!strcmp(function->attribute_names[i], name))
            return NULL;
    return unknown_attribute(name, function->attribute_names, function->attribute_count);
}

static weft_error *check_call(const frame *frame)
{
    const weft_graph *body = frame->function->graph;
    for (const struct frame *outer = frame->caller; outer; outer = outer->caller)
        if (outer->function == frame->function)
            return error_new(WEFT_INVALID, "function %s calls itself", frame->function->name);
    if (frame->depth > MAX_NESTING)
        return error_new(WEFT_UNSUPPORTED, "calls are nested more than %d deep", MAX_NESTING);
    if (frame->call->input_count > body->input_count ||
        frame->call->output_count > body->output_count)
        return error_new(WEFT_INVALID,
                         "expected at most %zu inputs and %zu outputs, got %zu and %zu",
                         body->input_count, body->output_count, frame->call->input_count,
                         frame->call->output_count);
    for (size_t i = 0; i < frame->call->attribute_count; i++)
        TRY(check_attribute(frame->function, frame->call->attributes[i].name));
    return NULL;
}

static weft_error *replace_call(frame *frame, weft_graph *into)
{
    const weft_graph *body = frame->function->graph;
    const weft_node *call = frame->call;
    TRY(check_call(frame));
    for (size_t i = 0; i < body->input_count; i++)
        TRY(bind_name(frame, body->inputs[i].declared.name,
                      i < call->input_count ? call->inputs[i] : ""));
    for (size_t i = 0; i < call->output_count; i++) {
        const char *inner = body->outputs[i].declared.name;
        const char *bound = table_get(&frame->names, digest_of_text(inner));
        if (*call->outputs[i] && bound) /* an input, or an earlier output */
            weft_graph_node(into, "Identity", WEFT_NAMES(bound), WEFT_NAMES(call->outputs[i]));
        else if (*call->outputs[i])
            TRY(bind_name(frame, inner, call->outputs[i]));
    }
    for (size_t i = 0; i < body->node_count; i++)
        TRY(copy_node(frame, body->nodes[i], into));
    return model_error(into->model);
}

/* A function may import domains that the model does not. */
static weft_error *import_domain(const frame *frame, weft_node *node)
{
    weft_model *result = frame->inliner->result;
    for (size_t i = 0; frame->function && i < frame->function->opset_count; i++)
        if (!strcmp(frame->function->opsets[i].domain, node->domain))
            node->opset = frame->function->opsets[i].version;
    if (!node->opset || model_opset(result, node->domain) ||
        model_add_opset(result, node->domain, node->opset))
        return NULL;
    return error_no_memory();
}

static weft_error *check_size(size_t node_count)
{
    return node_count <= MAX_NODES
               ? NULL
               : error_new(WEFT_UNSUPPORTED, "the model's functions take more than %d nodes",
                           MAX_NODES);
}

/* Counts the nodes that inlining would make, before any are made, because nested calls can double a
 * model at each level. It counts no bodies, and leaves calls that are recursive or too deep for
 * check_call to report. */
static weft_error *count_nodes(inliner *inliner, const weft_graph *graph, int depth, size_t *count)
{
    *count += depth ? graph->node_count : 0;
    for (size_t i = 0; i < graph->node_count && depth < MAX_NESTING; i++) {
        const weft_node *node = graph->nodes[i];
        digest key = function_key(node->domain, node->op, node->overload);
        const model_function *function = table_get(&inliner->functions, key);
        size_t *size = table_get(&inliner->sizes, key);
        if (function && !size) {
            size_t counted = 0;
            size = arena_alloc(&inliner->result->arena, 1, sizeof *size);
            if (!size || !table_put(&inliner->sizes, key, size))
                return error_no_memory();
            TRY(count_nodes(inliner, function->graph, depth + 1, &counted));
            *size = counted;
        }
        *count += size ? *size : 0;
        TRY(check_size(*count));
    }
    return NULL;
}

/* The nodes that replace a batched Scan are of a later opset, which has other attributes. */
static weft_error *replace_scan(inliner *inliner, weft_node **scan)
{
    const op_entry *entry = op_find("", "Scan", BATCHED_SCAN_OPSET);
    for (size_t i = 0; i < (*scan)->attribute_count; i++)
        if (!(*scan)->attributes[i].reference)
            TRY(op_entry_check_attribute(entry, BATCHED_SCAN_OPSET, *scan, i));
    return unbatch_scan(*scan, ++inliner->call_count, scan);
}

static weft_error *copy_node(frame *frame, const weft_node *node, weft_graph *into)
{
    inliner *inliner = frame->inliner;
    inliner->node_count += frame->depth > 0;
    TRY(check_size(inliner->node_count));
    weft_node *copy = model_copy_node(into, node);
    if (!copy)
        return error_no_memory();
    TRY(translate_list(frame, &copy->inputs, copy->input_count));
    TRY(translate_list(frame, &copy->outputs, copy->output_count));
    const model_function *function =
        table_get(&inliner->functions, function_key(node->domain, node->op, node->overload));
    if (!function)
        TRY(import_domain(frame, copy));
    bool is_batched = !function && is_batched_scan(copy);
    if (is_batched)
        TRY(model_node_context(replace_scan(inliner, &copy), node));
    copy->attribute_count = 0;
    for (size_t i = 0; i < node->attribute_count; i++) {
        attribute given = node->attributes[i];
        if (is_batched && !strcmp(given.name, "directions"))
            given.name = "scan_input_directions";
        TRY(model_node_context(add_attribute(frame, copy, &given), node));
    }
    if (!function)
        return NULL;
    into->node_count--;
    struct frame inner = {inliner, frame, function, copy, ++inliner->call_count, frame->depth + 1};
    weft_error *error = replace_call(&inner, into);
    table_free(&inner.names);
    return model_node_context(error, node);
}
/* NOLINTEND(misc-no-recursion) */

static weft_error *inline_calls(inliner *inliner, const weft_model *model)
{
    for (size_t i = 0; i < model->opset_count; i++)
        if (!model_add_opset(inliner->result, model->opsets[i].domain, model->opsets[i].version))
            return error_no_memory();
    for (size_t i = 0; i < model->function_count; i++) {
        model_function *function = &model->functions[i];
        digest key = function_key(function->domain, function->name, function->overload);
        if (table_get(&inliner->functions, key))
            return error_new(WEFT_INVALID, "function %s is defined twice", function->name);
        if (!table_put(&inliner->functions, key, function))
            return error_no_memory();
    }
    TRY(count_nodes(inliner, model->graph, 0, &(size_t){0}));
    inliner->result->path = model->path;
    return copy_graph(&(frame){inliner}, model->graph, inliner->result->graph);
}

weft_error *model_flatten(const weft_model *model, weft_model **flat)
{
    *flat = NULL;
    inliner inliner = {model_create()};
    weft_error *error = inliner.result ? inline_calls(&inliner, model) : error_no_memory();
    table_free(&inliner.functions);
    table_free(&inliner.sizes);
    if (error)
        weft_model_free(inliner.result);
    else
        *flat = inliner.result;
    return error;
}

weft_error *model_inline(const weft_model *model, weft_model **inlined)
{
    *inlined = NULL;
    bool has_work = model->function_count || model_opset(model, "") == BATCHED_SCAN_OPSET;
    return has_work ? model_flatten(model, inlined) : NULL;
}
