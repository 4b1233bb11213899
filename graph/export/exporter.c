#include "graph/export/exporter.h"

#include "graph/export/write.h"

/* A floating initializer is a node of its own even where another has the same elements, since
 * whoever trains the exported model replaces it by name. */
static node *stored_value(exporter *exporter, const slot *slot)
{
    const weft_model *model = exporter->program->main->source->model;
    node *x = emit_stored(exporter->graph, slot->stored);
    if (model_find_initializer(model, slot->name) != slot->stored)
        return x;
    if (dtype_in(x->dtype, DTYPES_FLOATING)) {
        node draft = *x;
        draft.digest = digest_join(x->digest, digest_of_text(slot->name));
        x = graph_add(exporter->graph, &draft);
    }
    write_known(exporter, x, slot->name);
    return x;
}

node *trace_value(exporter *exporter, size_t slot)
{
    if (exporter->unsized[slot])
        graph_fail(exporter->graph, WEFT_UNSUPPORTED, "'%s' needs a fixed shape, but %s",
                   exporter->program->slots[slot].name, exporter->unsized[slot]);
    if (!exporter->values[slot] && exporter->program->slots[slot].stored)
        exporter->values[slot] = stored_value(exporter, &exporter->program->slots[slot]);
    return exporter->values[slot];
}

static void trace_inputs(exporter *exporter)
{
    const program *program = exporter->program;
    for (size_t i = 0; i < program->main->input_count && exporter->request->inputs; i++) {
        size_t slot = program->main->inputs[i];
        const weft_tensor *given = &exporter->request->inputs[i];
        const model_tensor *stored = program->slots[slot].stored;
        if (given->data)
            exporter->values[slot] =
                emit_constant(exporter->graph, given->dtype, &given->shape, given->data);
        else if (given->dtype)
            exporter->values[slot] = opaque_input(exporter, given->dtype, &given->shape);
        else if (dtype_in(stored->dtype, DTYPES_FLOATING))
            exporter->values[slot] = opaque_input(exporter, stored->dtype, &stored->shape);
    }
    if (program->run_key)
        exporter->values[program->run_key] =
            opaque_input(exporter, WEFT_INT64, SHAPE(RUN_KEY_LENGTH));
}

/* The callbacks of the stage_environment. They run under the stage's guard, not the exporter's, so
 * they return their errors. */

static node *item_of(const exporter *exporter, size_t slot, size_t item)
{
    node *x = exporter->values[slot];
    return x->kind == NODE_SEQUENCE ? x->inputs[item] : x;
}

static slot_type describe(void *context, size_t slot)
{
    const node *x = ((exporter *)context)->values[slot];
    if (!x)
        return (slot_type){HOLDS_NOTHING};
    return x->kind == NODE_SEQUENCE ? (slot_type){HOLDS_SEQUENCE, x->dtype, (size_t)x->input_count}
                                    : (slot_type){HOLDS_TENSOR, x->dtype, 1};
}

static const weft_shape *shape_of(void *context, size_t slot, size_t item)
{
    return &item_of(context, slot, item)->shape;
}

static bool is_shape_derived(void *context, size_t slot)
{
    const node *x = ((exporter *)context)->values[slot];
    return x->constant && dtype_in(x->dtype, DTYPES_BITS) && node_count(x) <= MAX_RANK;
}

static weft_error *evaluate(void *context, node *constant, void *result)
{
    const export_request *request = ((exporter *)context)->request;
    return request->evaluate(request->context, constant, result);
}

static weft_error *read_item(void *context, size_t slot, size_t item, const void **data)
{
    exporter *exporter = context;
    node *x = item_of(exporter, slot, item);
    if (!x->constant && exporter->guess)
        return exporter->guess(exporter, x, data);
    if (!x->constant)
        return error_new(WEFT_UNSUPPORTED, "a shape depends on values that only a run has; if "
                                           "they come from an input, give that input's value");
    *data = x->data;
    if (x->data)
        return NULL;
    void *elements = arena_alloc(&x->graph->arena, node_bytes(x), 1);
    *data = elements;
    return elements ? evaluate(context, x, elements) : error_no_memory();
}

int64_t trace_integer(exporter *exporter, size_t slot)
{
    const void *data = NULL;
    graph_check(exporter->graph, read_item(exporter, slot, 0, &data));
    return element_integer(exporter->values[slot]->dtype, data, 0);
}

static void copy_stage(exporter *exporter, const stage *stage)
{
    graph *graph = exporter->graph;
    const function *function = &stage->function;
    node **input = function->inputs;
    table_free(&exporter->replacements);
    for (size_t i = 0; i < stage->read_count; i++)
        for (size_t item = 0; item < stage->reads[i].slot_type.count; item++)
            graph_require(graph, table_put(&exporter->replacements, (*input++)->digest,
                                           item_of(exporter, stage->reads[i].slot, item)));
    node **copies =
        graph_copy(graph, function->outputs, function->output_count, &exporter->replacements, NULL);
    for (size_t i = 0; i < stage->write_count; i++) {
        slot_type held = stage->writes[i].slot_type;
        exporter->values[stage->writes[i].slot] =
            held.kind == HOLDS_SEQUENCE ? emit_sequence(graph, held.dtype, copies, held.count)
                                        : *copies;
        copies += held.count;
    }
}

void trace_op(exporter *exporter, const statement *statement)
{
    for (size_t i = 0; i < statement->input_count; i++)
        trace_value(exporter, statement->inputs[i]);
    for (size_t i = 0; i < statement->capture_count; i++)
        trace_value(exporter, statement->captures[i]);
    struct statement alone = *statement;
    stage_request request = {
        .program = exporter->program,
        .block = &(block){.statements = &alone, .statement_count = 1},
        .settings = exporter->request->settings,
        .environment = {exporter, describe, shape_of, is_shape_derived, read_item, evaluate},
        .strings = &exporter->strings};
    exporter->graph->origin = NULL; /* the stage's errors name the node */
    for (stage stage = {.ending = STAGE_ASKS}; stage.ending == STAGE_ASKS; request.answer_count++) {
        graph_free(exporter->stage_graph);
        exporter->stage_graph = NULL;
        graph_check(exporter->graph, stage_lower(&request, &stage));
        exporter->stage_graph = stage.function.graph;
        copy_stage(exporter, &stage);
    }
}

static void start_trace(void *context)
{
    exporter *exporter = context;
    size_t count = exporter->program->slot_count + MAX_ANSWERS;
    exporter->values = graph_alloc(exporter->graph, count, sizeof(node *));
    exporter->unsized = graph_alloc(exporter->graph, count, sizeof(char *));
    trace_inputs(exporter);
}

weft_error *exporter_run(exporter *exporter, void (*work)(void *context), void *context)
{
    TRY(program_create_unshared(exporter->request->model, &exporter->program));
    exporter->graph = graph_create(exporter->request->settings);
    if (!exporter->graph)
        return error_no_memory();
    TRY(graph_guard(exporter->graph, start_trace, exporter));
    return graph_guard(exporter->graph, work, context);
}

void exporter_destroy(exporter *exporter)
{
    weft_model_free(exporter->result);
    table_free(&exporter->names);
    table_free(&exporter->replacements);
    graph_free(exporter->stage_graph);
    graph_free(exporter->graph);
    string_pool_free(&exporter->strings);
    program_free(exporter->program);
}
