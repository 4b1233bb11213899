/* Finds everything in a model that weft lacks, where a session would stop at the first. */
#include "graph/ops/signature.h"
#include "graph/program/inline.h"
#include "graph/program/program.h"

typedef struct survey {
    const weft_model *model;
    weft_report *report;
    void *context;
    table seen; /* the findings that many nodes or weights may share */
    size_t findings;
} survey;

/* Reports the finding and frees it. Running out of memory is returned as an error instead. */
static weft_error *report(survey *survey, weft_error *finding)
{
    if (weft_error_code(finding) == WEFT_MEMORY)
        return finding;
    survey->findings++;
    survey->report(weft_error_text(finding), survey->context);
    weft_error_free(finding);
    return NULL;
}

/* Reports a finding only for the first node that has it. */
static weft_error *report_once(survey *survey, weft_error *finding, const weft_node *node)
{
    if (weft_error_code(finding) == WEFT_MEMORY)
        return finding;
    digest key = digest_of_text(weft_error_text(finding));
    bool known = table_get(&survey->seen, key);
    if (!known && table_put(&survey->seen, key, survey))
        return report(survey, model_node_context(finding, node));
    weft_error_free(finding);
    return known ? NULL : error_no_memory();
}

static bool lacks_type(weft_dtype dtype)
{
    return dtype != WEFT_UNDEFINED && !weft_dtype_size(dtype);
}

static weft_error *survey_ports(survey *survey, const char *role, const model_port *ports,
                                size_t count)
{
    for (const model_port *port = ports; port < ports + count; port++) {
        if (port->kind == VALUE_OTHER)
            TRY(report(survey,
                       error_new(WEFT_UNSUPPORTED, "%s '%s': a value that is not a dense tensor",
                                 role, port->declared.name)));
        else if (lacks_type(port->declared.dtype))
            TRY(report(survey,
                       error_new(WEFT_UNSUPPORTED, "%s '%s': type %s", role, port->declared.name,
                                 weft_dtype_name(port->declared.dtype))));
    }
    return NULL;
}

static weft_error *survey_graph(survey *survey, const weft_graph *graph);

static weft_error *survey_node(survey *survey, const weft_node *node)
{
    int opset = node->opset ? node->opset : model_opset(survey->model, node->domain);
    const op_entry *entry = op_find(node->domain, node->op, opset);
    if (!entry)
        TRY(report_once(survey,
                        error_new(WEFT_UNSUPPORTED, "op %s%s%s in opset %d", node->domain,
                                  *node->domain ? "." : "", node->op, opset),
                        node));
    for (size_t i = 0; i < node->attribute_count; i++) {
        const attribute *attribute = &node->attributes[i];
        weft_error *fault = entry ? op_entry_check_attribute(entry, opset, node, i) : NULL;
        if (fault)
            TRY(report_once(survey, fault, node));
        weft_dtype dtype = model_attribute_type(node, attribute);
        if (lacks_type(dtype))
            TRY(report_once(survey, error_new(WEFT_UNSUPPORTED, "type %s", weft_dtype_name(dtype)),
                            node));
        if (attribute->kind == ATTRIBUTE_GRAPH)
            TRY(survey_graph(survey, attribute->graph));
    }
    return NULL;
}

static weft_error *survey_graph(survey *survey, const weft_graph *graph)
{
    for (size_t i = 0; i < graph->initializer_count; i++) {
        weft_dtype dtype = graph->initializers[i]->dtype;
        if (lacks_type(dtype))
            TRY(report_once(
                survey,
                error_new(WEFT_UNSUPPORTED, "initializers of type %s", weft_dtype_name(dtype)),
                NULL));
    }
    for (size_t i = 0; i < graph->node_count; i++)
        TRY(survey_node(survey, graph->nodes[i]));
    return NULL;
}

/* The survey's model has its functions inlined. `original` still has them, with their imports. */
static weft_error *survey_model(survey *survey, const weft_model *original)
{
    const weft_graph *graph = survey->model->graph;
    TRY(model_error(survey->model));
    weft_error *too_new = op_check_imports(original);
    if (too_new)
        TRY(report(survey, too_new));
    TRY(survey_ports(survey, "input", graph->inputs, graph->input_count));
    TRY(survey_ports(survey, "output", graph->outputs, graph->output_count));
    TRY(survey_graph(survey, graph));

    program *program = NULL;
    weft_error *error = program_create(survey->model, &program);
    if (!error) {
        program_free(program);
        return NULL;
    }
    if (weft_error_code(error) != WEFT_UNSUPPORTED)
        return error;
    if (!survey->findings)
        return report(survey, error);
    weft_error_free(error); /* it repeats a finding */
    return NULL;
}

weft_error *weft_model_survey(const weft_model *model, weft_report *unsupported, void *context)
{
    weft_model *inlined = NULL;
    TRY(model_context(model_inline(model, &inlined), model));
    survey survey = {inlined ? inlined : model, unsupported, context};
    weft_error *error = survey_model(&survey, model);
    weft_model_free(inlined);
    table_free(&survey.seen);
    return error;
}
