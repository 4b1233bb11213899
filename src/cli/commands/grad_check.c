#include "src/cli/commands/grad_check.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "src/cli/commands/differences.h"
#include "src/cli/terminal/table.h"

/* The model without gradients, ready to run. */
typedef struct reference {
    weft_model *model;
    weft_session *session;
    bindings inputs; /* copies, with the initializers that are to move */
    bindings value;  /* the one output whose sum is differentiated */
} reference;

typedef struct gradient_check {
    const grad_request *request;
    const weft_model *model;
    bindings inputs, results;
    reference plain, wide;
    bool wide_tried;
} gradient_check;

static void add_objective(reference *reference, const grad_request *request)
{
    weft_model *model = reference->model;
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
    bindings_add(&reference->value, name);
    free(name);
}

static const weft_tensor *gradient_at(const gradient_check *check, size_t index)
{
    return bindings_find(&check->results, weft_model_output(check->model, index + 1)->name);
}

static int64_t index_in(const weft_tensor *indices, int64_t place)
{
    return (int64_t)weft_tensor_get(indices, place);
}

/* The copy of a sparse initializer has its gradient's pattern, so that only its entries move. */
static weft_error *copy_initializer(const weft_graph *graph, const char *name,
                                    const weft_tensor *gradient, weft_tensor *copy)
{
    weft_tensor dense = {0};
    bool is_sparse = gradient->dtype == WEFT_SPARSE;
    weft_error *error = weft_graph_constant_copy(graph, name, is_sparse ? &dense : copy);
    if (!error && is_sparse)
        error = weft_tensor_convert(gradient, dense.dtype, copy);
    weft_sparse *parts = copy->data;
    for (int64_t row = 0; is_sparse && !error && row < dense.shape.dims[0]; row++)
        for (int64_t i = index_in(&parts->rows, row); i < index_in(&parts->rows, row + 1); i++)
            weft_tensor_set(
                &parts->values, i,
                weft_tensor_get(&dense, row * dense.shape.dims[1] + index_in(&parts->columns, i)));
    weft_tensor_free(&dense);
    return error;
}

static weft_error *add_inputs(reference *reference, const gradient_check *check, bool wide)
{
    bindings *inputs = &reference->inputs;
    weft_graph *graph = weft_model_graph(reference->model);
    weft_error *error = NULL;
    for (size_t i = 0; i < check->inputs.count && !error; i++) {
        const weft_binding *given = &check->inputs.items[i];
        weft_dtype dtype = elements_of(&given->tensor)->dtype;
        error = weft_tensor_convert(&given->tensor,
                                    wide && dtype == WEFT_FLOAT32 ? WEFT_FLOAT64 : dtype,
                                    bindings_add(inputs, given->name));
    }
    for (size_t i = 0; check->request->wrt[i] && !error; i++)
        if (!bindings_find(inputs, check->request->wrt[i]))
            error = copy_initializer(graph, check->request->wrt[i], gradient_at(check, i),
                                     bindings_add(inputs, check->request->wrt[i]));
    ports_by_name declared = inputs_by_name(reference->model);
    for (size_t i = 0; i < inputs->count && !error; i++)
        if (!ports_find(&declared, inputs->items[i].name))
            weft_graph_input(graph, inputs->items[i].name,
                             elements_of(&inputs->items[i].tensor)->dtype, NULL);
    ports_free(&declared);
    return error;
}

static weft_error *reference_open(reference *reference, const gradient_check *check, bool wide)
{
    weft_error *error =
        model_load(check->request->arguments, check->request->path, &reference->model);
    if (!error && wide)
        error = weft_model_widen(reference->model);
    if (!error)
        error = add_inputs(reference, check, wide);
    if (error)
        return error;
    add_objective(reference, check->request);
    error = weft_session_create(reference->model, check->request->arguments->options,
                                &reference->session);
    return error ? error : bindings_run(reference->session, &reference->inputs, &reference->value);
}

static void reference_close(reference *reference)
{
    weft_session_free(reference->session);
    weft_model_free(reference->model);
    bindings_free(&reference->value);
    bindings_free(&reference->inputs);
    *reference = (struct reference){0};
}

static weft_error *reference_check(const reference *reference, const char *name,
                                   const weft_tensor *gradient, probe_finding *worst,
                                   int *probe_count)
{
    const weft_binding *value = reference->value.items;
    objective objective = {reference->session, &reference->inputs, value->name, &value->tensor};
    weft_tensor *x = elements_of(bindings_find(&reference->inputs, name));
    if (x->shape.rank != gradient->shape.rank ||
        memcmp(x->shape.dims, gradient->shape.dims, (size_t)x->shape.rank * sizeof(int64_t)) != 0)
        return weft_error_create(WEFT_INVALID,
                                 "'%s' is not cut into batches, so its gradient cannot be checked "
                                 "with --batch",
                                 name);
    return differences_check(&objective, x, gradient, worst, probe_count);
}

/* Opens the float64 reference, once. If the model cannot run so, the first verdict stands. */
static bool open_wide(gradient_check *check)
{
    weft_error *error = check->wide_tried ? NULL : reference_open(&check->wide, check, true);
    check->wide_tried = true;
    if (error) {
        note("no second try in float64: %s", weft_error_text(error));
        weft_error_free(error);
        reference_close(&check->wide);
    }
    return check->wide.session != NULL;
}

/* Checks in the model's own types, and if that fails, in float64. The better verdict stands: where
 * the true gradient is zero, float64 would take a float32 gradient's rounding for a fault. */
static weft_error *check_gradient(gradient_check *check, const char *name,
                                  const weft_tensor *gradient, probe_finding *worst,
                                  int *probe_count)
{
    weft_error *error = reference_check(&check->plain, name, gradient, worst, probe_count);
    if (error || worst->verdict == VERDICT_AGREES || gradient->dtype != WEFT_FLOAT32 ||
        !open_wide(check))
        return error;
    probe_finding second = *worst;
    error = reference_check(&check->wide, name, gradient, &second, probe_count);
    if (!error && second.verdict < worst->verdict)
        *worst = second;
    return error;
}

static status compute_gradients(gradient_check *check, const arguments *arguments)
{
    bindings_add_outputs(&check->results, check->model);
    weft_session *session = NULL;
    status status = report(weft_session_create(check->model, arguments->options, &session));
    if (!status)
        status = bindings_read_inputs(&check->inputs, arguments, check->model);
    if (!status)
        status = report(bindings_run(session, &check->inputs, &check->results));
    weft_session_free(session);
    return status;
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
                    const probe_finding *worst)
{
    static const char *const verdicts[] = {
        [VERDICT_AGREES] = "ok",
        [VERDICT_IN_NOISE] = "ok, within the noise of the differences",
        [VERDICT_NOT_SMOOTH] = "MISMATCH, at a point where the function is not smooth",
        [VERDICT_NOT_FINITE] = "MISMATCH, at a point where there is no finite slope",
        [VERDICT_DIFFERS] = "MISMATCH",
    };
    table_fact(table, name, text_of_tensor(x));
    table_cell(table, "%d", probe_count);
    table_take(table, probe_count ? text_of_place(&x->shape, worst->element) : text_format("-"));
    table_cell(table, "%.7g", worst->analytic);
    table_cell(table, "%.7g", worst->numeric);
    table_cell(table, "%.1e", worst->error);
    table_cell(table, "%s", verdicts[worst->verdict]);
}

static status compare_gradients(gradient_check *check)
{
    const grad_request *request = check->request;
    text_table table = {8};
    table_row(&table, WEFT_NAMES("Name", "Type", "Probes", "Worst at", "Gradient", "Difference",
                                 "Error", "Result"));
    weft_error *error = NULL;
    size_t count = 0;
    size_t wrong = 0;
    for (; request->wrt[count] && !error; count++) {
        const weft_tensor *gradient = elements_of(gradient_at(check, count));
        probe_finding worst = {0};
        int probe_count = 0;
        error = check_gradient(check, request->wrt[count], gradient, &worst, &probe_count);
        if (!error)
            add_row(&table, request->wrt[count], gradient, probe_count, &worst);
        wrong += worst.verdict > VERDICT_IN_NOISE;
    }
    table_print(&table, "");
    if (error || !wrong)
        return report(error);
    return fail(STATUS_FAILED, "%s: finite differences disagree with %zu of %zu gradients",
                request->path, wrong, count);
}

/* Makes all runs of all sessions draw the same random numbers, so that they compute one
 * function. */
static weft_error *fix_draws(const arguments *arguments)
{
    const char *seed = flag_value(arguments, FLAG_SEED);
    weft_error *error = weft_options_set(arguments->options, "seed", seed ? seed : "0");
    return error ? error : weft_options_set(arguments->options, "same-draws", "on");
}

status grad_check(const grad_request *request, const weft_model *model)
{
    const arguments *arguments = request->arguments;
    gradient_check check = {request, model};
    status status = report(fix_draws(arguments));
    if (!status)
        status = compute_gradients(&check, arguments);
    if (!status)
        status = report(reference_open(&check.plain, &check, false));
    if (!status)
        status = compare_gradients(&check);
    reference_close(&check.wide);
    reference_close(&check.plain);
    bindings_free(&check.results);
    bindings_free(&check.inputs);
    return status;
}
