/* The functions of weft.h that belong to no folder below this one.
 *
 * This file runs, prepares and plans: each chooses between one plain run (src/session/session.h)
 * and batches (src/batch/in_memory.h). export.c writes standard ONNX, inspect.c describes models
 * and the machine, survey.c lists what weft lacks, and plugin.c adds users' ops. */
#include "sched/predict/prediction.h"
#include "src/batch/in_memory.h"
#include "src/session/agreement.h"
#include "src/session/session.h"

/* Ranks compare their inputs, and batches cut them, and both need the elements on the host. */
static weft_error *check_residents(const weft_options *options, const weft_binding *bindings,
                                   size_t count)
{
    for (size_t i = 0; i < count && (options->ranks || options->batch); i++)
        if (bindings[i].tensor.dtype == WEFT_RESIDENT)
            return error_new(WEFT_UNSUPPORTED, "'%s' cannot be resident in a run %s",
                             bindings[i].name ? bindings[i].name : "",
                             options->ranks ? "on several ranks" : "with the option batch");
    return NULL;
}

static weft_error *perform(weft_session *session, run_token *token, const weft_request *request,
                           const weft_part_sink *sink)
{
    runtime *runtime = NULL;
    weft_error *error = run_token_acquire(token, &runtime);
    if (!error)
        error = check_residents(&runtime->options, request->inputs, request->input_count);
    if (!error)
        error = check_residents(&runtime->options, request->outputs, request->output_count);
    if (!error)
        error = agree_on_run(session, request);
    if (!error)
        error = runtime->options.batch ? batches_run(session, runtime, request)
                                       : session_run_on(session, runtime, request, sink);
    return model_context(error, session->program->model);
}

static weft_error *run_here(weft_session *session, const weft_request *request,
                            const weft_part_sink *sink, interrupt *interrupt)
{
    run_token token;
    session_adopt(session);
    run_token_issue(&session->pool, &token, true);
    token.interrupt = interrupt;
    weft_error *error = perform(session, &token, request, sink);
    run_token_release(&token);
    return error;
}

weft_error *weft_session_run(weft_session *session, const weft_binding *inputs, size_t input_count,
                             weft_binding *outputs, size_t output_count)
{
    return weft_session_run_parts(session, inputs, input_count, outputs, output_count, NULL);
}

weft_error *weft_session_run_until(weft_session *session, const weft_binding *inputs,
                                   size_t input_count, weft_binding *outputs, size_t output_count,
                                   bool (*should_stop)(void *context), void *context)
{
    return run_here(session, &(weft_request){inputs, input_count, outputs, output_count}, NULL,
                    should_stop ? &(interrupt){should_stop, context, clock_nanoseconds()} : NULL);
}

weft_error *weft_session_run_parts(weft_session *session, const weft_binding *inputs,
                                   size_t input_count, weft_binding *outputs, size_t output_count,
                                   const weft_part_sink *sink)
{
    if (sink)
        TRY(CHECK_RESERVED(sink));
    return run_here(session, &(weft_request){inputs, input_count, outputs, output_count}, sink,
                    NULL);
}

weft_error *weft_session_start(weft_session *session, const weft_request *request, weft_run **run)
{
    return run_queue_start(session, request, perform, run);
}

/* What weft_model_simulate asks for. weft_model_plan has only `info`. */
typedef struct forecast_request {
    const weft_cluster *cluster;
    weft_plan_info *info;
    weft_rank_forecast *forecasts;
    double *seconds;
} forecast_request;

static weft_error *run_dry(weft_session *session, runtime *runtime, const weft_binding *inputs,
                           size_t input_count)
{
    return (runtime->options.batch ? batches_prepare : session_run_dry)(session, runtime, inputs,
                                                                        input_count);
}

static weft_error *predict(weft_session *session, runtime *runtime, const weft_binding *inputs,
                           size_t input_count, const forecast_request *request)
{
    weft_error *error = prediction_create(request->cluster, &runtime->options,
                                          runtime_store(runtime), &runtime->prediction);
    if (!error)
        error = run_dry(session, runtime, inputs, input_count);
    if (!error)
        error = prediction_finish(runtime->prediction, (double)runtime->weights->borrowed_bytes,
                                  request->info, request->forecasts, request->seconds);
    prediction_free(runtime->prediction);
    runtime->prediction = NULL;
    return error;
}

/* `request` may be NULL. */
static weft_error *prepare(weft_session *session, const weft_binding *inputs, size_t input_count,
                           const forecast_request *request)
{
    run_token token;
    runtime *runtime = NULL;
    session_adopt(session);
    run_token_issue(&session->pool, &token, false);
    weft_error *error = run_token_acquire(&token, &runtime);
    if (!error)
        error = request ? predict(session, runtime, inputs, input_count, request)
                        : run_dry(session, runtime, inputs, input_count);
    run_token_release(&token);
    return model_context(error, session->program->model);
}

weft_error *weft_session_prepare(weft_session *session, const weft_binding *inputs,
                                 size_t input_count)
{
    return prepare(session, inputs, input_count, NULL);
}

static weft_error *plan_dry(const weft_model *model, weft_options options,
                            const weft_binding *inputs, size_t input_count,
                            forecast_request request)
{
    options.is_dry_plan = options.is_simulated = true;
    options.ranks = NULL;
    /* The memory that a model needs is one of the results, so needing too much is not an error. */
    options.planned_memory = options.memory_limit;
    options.memory_limit = (size_t)MAX_ELEMENTS;
    weft_session *session = NULL;
    *request.info = (weft_plan_info){0};
    weft_error *error = weft_session_create(model, &options, &session);
    if (!session)
        return error;
    error = prepare(session, inputs, input_count, &request);
    weft_session_free(session);
    return error;
}

weft_error *weft_model_plan(const weft_model *model, const weft_options *options,
                            const weft_binding *inputs, size_t input_count, weft_plan_info *info)
{
    return plan_dry(model, options ? *options : options_default(), inputs, input_count,
                    (forecast_request){.info = info});
}

weft_error *weft_model_simulate(const weft_model *model, const weft_options *options,
                                const weft_binding *inputs, size_t input_count,
                                const weft_cluster *cluster, weft_plan_info *info,
                                weft_rank_forecast *forecasts, double *seconds)
{
    weft_options simulated = options ? *options : options_default();
    TRY(CHECK_RESERVED(cluster));
    described_gpus gpus;
    TRY(prediction_set_options(cluster, &simulated, &gpus));
    return plan_dry(model, simulated, inputs, input_count,
                    (forecast_request){cluster, info, forecasts, seconds});
}
