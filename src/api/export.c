/* Writing a model in standard ONNX ops, and listing its primitives, for fixed input shapes. */
#include "graph/export/export.h"
#include "graph/export/listing.h"
#include "sched/plan/fold.h"
#include "src/io/sparse.h"
#include "src/io/tensor.h"
#include "src/session/feed.h"

static weft_error *evaluate(void *options, node *constant, void *result)
{
    return constant_evaluate(constant, options, result);
}

static weft_error *take_given(const model_port *port, const weft_tensor *given, weft_tensor *taken)
{
    if (taken->dtype)
        return error_new(WEFT_INVALID, "given twice");
    /* The exported model takes a dense matrix where a run can be given a sparse one. */
    weft_tensor dense = {tensor_elements(given)->dtype, given->shape};
    given = given->dtype == WEFT_SPARSE ? &dense : given;
    TRY(tensor_check_layout(given));
    TRY(port_check(port, given));
    *taken = *given;
    return NULL;
}

static weft_error *take_declared(const model_port *port, weft_tensor *taken)
{
    weft_tensor declared = {port->declared.dtype, port->declared.shape};
    bool is_fixed = declared.dtype && declared.shape.rank >= 0;
    for (int axis = 0; axis < declared.shape.rank; axis++)
        is_fixed &= declared.shape.dims[axis] >= 0;
    return is_fixed ? take_given(port, &declared, taken)
                    : error_new(WEFT_INVALID, "the model leaves its type or shape open: give them");
}

static weft_error *take_inputs(const port_index *index, const weft_binding *inputs, size_t count,
                               weft_tensor *taken)
{
    for (size_t i = 0; i < count; i++) {
        size_t place = 0;
        TRY(port_index_find(index, inputs[i].name, &place));
        TRY(error_context(take_given(&index->ports[place], &inputs[i].tensor, &taken[place]),
                          "input '%s'", inputs[i].name));
    }
    for (size_t i = 0; i < index->count; i++)
        if (!taken[i].dtype && !index->ports[i].declared.has_default)
            TRY(error_context(take_declared(&index->ports[i], &taken[i]), "input '%s'",
                              index->ports[i].declared.name));
    return NULL;
}

/* The caller frees the request's inputs, also after an error. */
static weft_error *make_request(const weft_model *model, weft_options *options,
                                const weft_binding *inputs, size_t count, export_request *request)
{
    const weft_graph *graph = model->graph;
    weft_tensor *taken = memory_zeroed(graph->input_count, sizeof *taken);
    graph_settings settings = {.simplify = options->rewrites,
                               .fast_math = options->fast_math,
                               .memory_limit = options->memory_limit};
    *request = (export_request){model, taken, settings, evaluate, options};
    if (!taken)
        return error_no_memory();
    TRY(files_check(model, inputs, count, NULL));
    port_index index;
    weft_error *error = port_index_build(&index, "input", graph->inputs, graph->input_count);
    if (!error)
        error = take_inputs(&index, inputs, count, taken);
    table_free(&index.by_name);
    return model_context(error, model);
}

typedef struct saving {
    const weft_model *source;
    const char *path;
} saving;

static weft_error *save(const weft_model *exported, const void *context)
{
    const saving *saving = context;
    TRY(weft_model_check_files(saving->source));
    return weft_model_save(exported, saving->path);
}

weft_error *weft_model_export(const weft_model *model, const weft_binding *inputs,
                              size_t input_count, const char *path)
{
    weft_options options = options_default();
    export_request request;
    weft_error *error = make_request(model, &options, inputs, input_count, &request);
    if (!error)
        error = export_model(&request, save, &(saving){model, path});
    memory_free((void *)request.inputs);
    return error;
}

weft_error *weft_model_primitives(const weft_model *model, const weft_options *options,
                                  const weft_binding *inputs, size_t input_count, weft_report *line,
                                  void *context)
{
    weft_options chosen = options ? *options : options_default();
    export_request request;
    weft_error *error = make_request(model, &chosen, inputs, input_count, &request);
    if (!error)
        error = export_listing(&request, line, context);
    memory_free((void *)request.inputs);
    return error;
}
