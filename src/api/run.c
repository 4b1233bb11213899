/* The functions of weft.h that belong to no folder below this one.
 *
 * This file runs, prepares and plans: each chooses between one plain run (src/session/session.h)
 * and batches (src/batch/in_memory.h). export.c writes standard ONNX, inspect.c describes models
 * and the machine, survey.c lists what weft lacks, and plugin.c adds users' ops. */
#include "sched/predict/simulation.h"
#include "src/batch/in_memory.h"
#include "src/session/agreement.h"
#include "src/session/session.h"

static weft_error *perform(weft_session *session, run_token *token, const weft_request *request,
                           const weft_part_sink *sink)
{
    runtime *runtime = NULL;
    weft_error *error = run_token_acquire(token, &runtime);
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

static weft_error *prepare(weft_session *session, const weft_binding *inputs, size_t input_count,
                           weft_plan_info *summary, simulation *simulation)
{
    run_token token;
    runtime *runtime = NULL;
    session_adopt(session);
    run_token_issue(&session->pool, &token, false);
    weft_error *error = run_token_acquire(&token, &runtime);
    if (!error) {
        runtime->summary = summary;
        runtime->simulation = simulation;
        error = (runtime->options.batch ? batches_prepare : session_run_dry)(session, runtime,
                                                                             inputs, input_count);
    }
    run_token_release(&token);
    return model_context(error, session->program->model);
}

weft_error *weft_session_prepare(weft_session *session, const weft_binding *inputs,
                                 size_t input_count)
{
    return prepare(session, inputs, input_count, NULL, NULL);
}

static weft_error *plan_dry(const weft_model *model, weft_options options,
                            const weft_binding *inputs, size_t input_count, weft_plan_info *info,
                            simulation *simulation)
{
    options.is_dry_plan = true;
    options.ranks = NULL;
    /* The memory that a model needs is one of the results, so needing too much is not an error. */
    options.planned_memory = options.memory_limit;
    options.memory_limit = (size_t)MAX_ELEMENTS;
    weft_session *session = NULL;
    *info = (weft_plan_info){0};
    weft_error *error = weft_session_create(model, &options, &session);
    if (!session)
        return error;
    error = prepare(session, inputs, input_count, info, simulation);
    info->weight_bytes = (double)session->pool.weights.borrowed_bytes;
    info->peak_bytes += info->weight_bytes;
    weft_session_free(session);
    return error;
}

weft_error *weft_model_plan(const weft_model *model, const weft_options *options,
                            const weft_binding *inputs, size_t input_count, weft_plan_info *info)
{
    return plan_dry(model, options ? *options : options_default(), inputs, input_count, info, NULL);
}

weft_error *weft_model_simulate(const weft_model *model, const weft_options *options,
                                const weft_binding *inputs, size_t input_count,
                                const weft_cluster *cluster, weft_plan_info *info,
                                weft_rank_forecast *forecasts, double *seconds)
{
    weft_options simulated = options ? *options : options_default();
    simulation simulation;
    TRY(CHECK_RESERVED(cluster));
    TRY(simulation_start(&simulation, cluster, &simulated, forecasts));
    weft_error *error = plan_dry(model, simulated, inputs, input_count, info, &simulation);
    *seconds = simulation_end(&simulation);
    return error;
}
