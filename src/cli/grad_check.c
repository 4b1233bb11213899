/* weft grad --check. The differences come from the model as it was loaded, so that they share
 * nothing with the gradient that they test. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "src/cli/differences.h"
#include "src/cli/grad.h"
#include "src/cli/table.h"

typedef struct trial {
    const grad_request *request;
    weft_model *gradient_model, *plain_model;
    weft_session *plain_session;
    bindings inputs;
    bindings results; /* the gradient model's outputs */
    bindings value;   /* the plain model's objective */
} trial;

/* Makes an output of the value whose sum is differentiated. */
static void add_objective(trial *trial)
{
    const grad_request *request = trial->request;
    weft_model *model = trial->plain_model;
    char *name = request->cotangent ? text_format("(%s) * (%s)", request->of, request->cotangent)
                                    : text_format("%s", request->of);
    if (request->cotangent)
        weft_graph_node(weft_model_graph(model), "Mul", WEFT_NAMES(request->of, request->cotangent),
                        WEFT_NAMES(name));
    bool listed = false;
    for (size_t i = 0; i < weft_model_output_count(model); i++)
        listed = listed || !strcmp(weft_model_output(model, i)->name, name);
    if (!listed)
        weft_graph_output(weft_model_graph(model), name, WEFT_UNDEFINED, NULL);
    bindings_add(&trial->value, name);
    free(name);
}

static status compute_gradients(trial *trial, const arguments *arguments)
{
    status status = report(grad_load(trial->request, &trial->gradient_model));
    if (status)
        return status;
    weft_model *model = trial->gradient_model;
    bindings_add_outputs(&trial->results, model);
    weft_session *session = NULL;
    status = report(weft_session_create(model, arguments->options, &session));
    if (!status)
        status = bindings_read_inputs(&trial->inputs, arguments, model);
    if (!status)
        status = report(bindings_run(session, &trial->inputs, &trial->results));
    weft_session_free(session);
    return status;
}

/* Gives the plain model each input of the gradient model, and each initializer that is to move. */
static weft_error *prepare_plain_model(trial *trial, const weft_options *options)
{
    weft_error *error = weft_model_load(trial->request->path, &trial->plain_model);
    if (error)
        return error;
    weft_model *model = trial->plain_model;
    weft_graph *graph = weft_model_graph(model);
    for (const char *const *name = trial->request->wrt; *name && !error; name++)
        if (!bindings_find(&trial->inputs, *name))
            error = weft_graph_constant_copy(graph, *name, bindings_add(&trial->inputs, *name));
    if (error)
        return error;
    for (size_t i = 0; i < trial->inputs.count; i++) {
        const weft_binding *input = &trial->inputs.items[i];
        if (!find_input(model, input->name))
            weft_graph_input(graph, input->name, input->tensor.dtype, NULL);
    }
    add_objective(trial);
    error = weft_session_create(model, options, &trial->plain_session);
    return error ? error : bindings_run(trial->plain_session, &trial->inputs, &trial->value);
}

static char *text_of_place(const weft_shape *shape, int64_t element)
{
    if (element < 0)
        return text_format("a direction");
    int64_t index[WEFT_MAX_RANK] = {0};
    for (int axis = shape->rank; axis-- > 0; element /= shape->dims[axis])
        index[axis] = element % shape->dims[axis];
    char *text = text_format("[");
    for (int axis = 0; axis < shape->rank; axis++)
        text_append(&text, "%s%" PRId64, axis ? "," : "", index[axis]);
    text_append(&text, "]");
    return text;
}

static void add_row(text_table *table, const char *name, const weft_tensor *x, int probe_count,
                    const finding *worst)
{
    static const char *const verdicts[] = {
        [VERDICT_AGREES] = "ok",
        [VERDICT_IN_NOISE] = "ok, within the noise of the differences",
        [VERDICT_NOT_SMOOTH] = "MISMATCH, at a point where the function is not smooth",
        [VERDICT_NOT_FINITE] = "MISMATCH, at a point where there is no finite slope",
        [VERDICT_DIFFERS] = "MISMATCH",
    };
    table_cell(table, "%s", name);
    table_take(table, text_of_tensor(x));
    table_cell(table, "%d", probe_count);
    table_take(table, probe_count ? text_of_place(&x->shape, worst->element) : text_format("-"));
    table_cell(table, "%.7g", worst->analytic);
    table_cell(table, "%.7g", worst->numeric);
    table_cell(table, "%.1e", worst->error);
    table_cell(table, "%s", verdicts[worst->verdict]);
}

static status compare_gradients(trial *trial)
{
    const grad_request *request = trial->request;
    const weft_binding *value = trial->value.items;
    objective objective = {trial->plain_session, &trial->inputs, value->name, &value->tensor};
    text_table table = {8};
    table_row(&table, WEFT_NAMES("Name", "Type", "Probes", "Worst at", "Gradient", "Difference",
                                 "Error", "Result"));
    weft_error *error = NULL;
    size_t count = 0;
    size_t wrong = 0;
    for (; request->wrt[count] && !error; count++) {
        const char *output = weft_model_output(trial->gradient_model, count + 1)->name;
        weft_tensor *x = bindings_find(&trial->inputs, request->wrt[count]);
        finding worst;
        int probe_count = 0;
        error = differences_check(&objective, x, bindings_find(&trial->results, output), &worst,
                                  &probe_count);
        if (!error)
            add_row(&table, request->wrt[count], x, probe_count, &worst);
        wrong += worst.verdict > VERDICT_IN_NOISE;
    }
    table_print(&table, "");
    if (error || !wrong)
        return report(error);
    return fail(STATUS_FAILED, "%s: finite differences disagree with %zu of %zu gradients",
                request->path, wrong, count);
}

status grad_check(const grad_request *request, const arguments *arguments)
{
    trial trial = {request};
    status status = compute_gradients(&trial, arguments);
    if (!status)
        status = report(prepare_plain_model(&trial, arguments->options));
    if (!status)
        status = compare_gradients(&trial);
    weft_session_free(trial.plain_session);
    weft_model_free(trial.plain_model);
    weft_model_free(trial.gradient_model);
    bindings_free(&trial.value);
    bindings_free(&trial.results);
    bindings_free(&trial.inputs);
    return status;
}
