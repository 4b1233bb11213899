#include "src/session/session.h"

#include <string.h>

#include "base/fork.h"
#include "sched/interp/stage_cache.h"
#include "sched/predict/simulation.h"
#include "src/batch/memory.h"
#include "src/io/tensor.h"
#include "src/session/agreement.h"

static weft_error *check_devices(const weft_options *options)
{
    if (options->stop_on_nan && options->devices && !kind_in(DEVICE_CPU, options->devices))
        return error_new(WEFT_INVALID, "stop-on-nan needs the CPU among the devices");
    device_set device_set;
    return options->devices || devices_named(options) ? device_set_choose(options, &device_set)
                                                      : NULL;
}

static weft_error *session_init(weft_session *session, const weft_model *model,
                                const weft_options *options)
{
    const weft_graph *graph = model->graph;
    weft_options defaults = options ? *options : options_default();
    TRY(model_error(model));
    TRY(program_create(model, &session->program));
    TRY(context_pool_open(&session->context_pool, session->program, &defaults));
    TRY(port_index_build(&session->inputs, "input", graph->inputs, graph->input_count));
    return port_index_build(&session->outputs, "output", graph->outputs, graph->output_count);
}

weft_error *weft_session_create(const weft_model *model, const weft_options *options,
                                weft_session **session)
{
    *session = NULL;
    if (options)
        TRY(check_devices(options));
    *session = memory_zeroed(1, sizeof **session);
    if (!*session)
        return error_no_memory();
    (*session)->fork_depth = fork_depth();
    run_queue_open(&(*session)->queue);
    weft_error *error = session_init(*session, model, options);
    if (error) {
        weft_session_free(*session);
        *session = NULL;
    }
    return model_context(error, model);
}

void session_adopt(weft_session *session)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (session->fork_depth == fork_depth())
        return;
    process_lock(&lock);
    if (session->fork_depth != fork_depth()) {
        context_pool_reopen(&session->context_pool);
        run_queue_open(&session->queue);
        session->fork_depth = fork_depth();
    }
    process_unlock(&lock);
}

void weft_session_free(weft_session *session)
{
    if (!session)
        return;
    if (session->context_pool.program) {
        weft_session_cancel(session);
        run_queue_close(&session->queue);
        context_pool_close(&session->context_pool);
    }
    program_free(session->program);
    table_free(&session->inputs.by_name);
    table_free(&session->outputs.by_name);
    memory_free(session->cuts.is_cut);
    memory_free(session);
}

/* The files are checked once every task has read them, and before the ranks vote on the run. */
static weft_error *finish(const weft_session *session, runtime *runtime, const weft_binding *inputs,
                          size_t input_count, weft_error *error)
{
    if (!error)
        executor_drain(&runtime->executor);
    error = files_check(session->program->model, inputs, input_count, error);
    return runtime_finish(runtime, error);
}

weft_error *session_run_dry(weft_session *session, runtime *runtime, const weft_binding *inputs,
                            size_t input_count)
{
    runtime->is_dry = true;
    runtime->has_guessed = false;
    weft_error *error = files_check(session->program->model, inputs, input_count, NULL);
    if (!error)
        error = feed_inputs(runtime, &session->inputs, inputs, input_count);
    if (!error)
        error = feed_explain(&session->inputs, inputs, input_count,
                             block_run(runtime, session->program->main));
    if (runtime->summary) {
        runtime->summary->is_cut_short = error;
        runtime->summary->counts_loops_once = runtime->has_guessed;
    }
    if (weft_error_code(error) == ERROR_STOPPED || runtime->has_guessed) {
        weft_error_free(error);
        error = NULL;
    }
    runtime->is_dry = false;
    return finish(session, runtime, inputs, input_count, error);
}

static weft_error *prepare(weft_session *session, const weft_binding *inputs, size_t input_count,
                           weft_plan_info *summary, simulation *simulation)
{
    run_token run_token;
    runtime *runtime = NULL;
    session_adopt(session);
    run_token_issue(&session->context_pool, &run_token, false);
    weft_error *error = run_token_acquire(&run_token, &runtime);
    if (!error) {
        runtime->summary = summary;
        runtime->simulation = simulation;
        error = (runtime->options.batch ? batches_prepare : session_run_dry)(session, runtime,
                                                                             inputs, input_count);
    }
    run_token_release(&run_token);
    return model_context(error, session->program->model);
}

weft_error *weft_session_prepare(weft_session *session, const weft_binding *inputs,
                                 size_t input_count)
{
    return prepare(session, inputs, input_count, NULL, NULL);
}

static weft_error *summary(const weft_model *model, weft_options outlining,
                           const weft_binding *inputs, size_t input_count, weft_plan_info *info,
                           simulation *simulation)
{
    outlining.is_dry_plan = true;
    outlining.ranks = NULL;
    /* How much a model needs is one of the answers, so that is no reason to fail. */
    outlining.planned_memory = outlining.memory_limit;
    outlining.memory_limit = (size_t)MAX_ELEMENTS;
    weft_session *session = NULL;
    *info = (weft_plan_info){0};
    weft_error *error = weft_session_create(model, &outlining, &session);
    if (!session)
        return error;
    error = prepare(session, inputs, input_count, info, simulation);
    info->weight_bytes = (double)session->context_pool.weights.borrowed_bytes;
    info->peak_bytes += info->weight_bytes;
    weft_session_free(session);
    return error;
}

weft_error *weft_model_plan(const weft_model *model, const weft_options *options,
                            const weft_binding *inputs, size_t input_count, weft_plan_info *info)
{
    return summary(model, options ? *options : options_default(), inputs, input_count, info, NULL);
}

weft_error *weft_model_simulate(const weft_model *model, const weft_options *options,
                                const weft_binding *inputs, size_t input_count,
                                const weft_cluster *cluster, weft_plan_info *info,
                                weft_rank_forecast *forecasts, double *seconds)
{
    weft_options imagined = options ? *options : options_default();
    simulation simulation;
    TRY(CHECK_RESERVED(cluster));
    TRY(simulation_start(&simulation, cluster, &imagined, forecasts));
    weft_error *error = summary(model, imagined, inputs, input_count, info, &simulation);
    *seconds = simulation_end(&simulation);
    return error;
}

/* An output that the caller asked for. Its tensor is handed over only if the run succeeds. */
typedef struct request {
    size_t slot;
    weft_tensor tensor;
    bool is_in_parts;
} request;

/* Most outputs have been written in place by now. The others are copied. */
static weft_error *deliver_tensor(runtime *runtime, size_t slot, weft_tensor *target,
                                  tensor *result)
{
    const void *data = NULL;
    TRY(target_fit(runtime, slot, target, result->dtype, &result->shape));
    TRY(runtime_read(runtime, result, &data));
    if (data != target->data)
        memcpy(target->data, data, result->bytes);
    return tensor_own_strings(target);
}

static weft_error *deliver(runtime *runtime, request *request, tensor *result)
{
    if (request->tensor.data && (result->is_sequence || result->dtype == WEFT_STRING))
        return error_new(WEFT_INVALID,
                         "output '%s': only a tensor of numbers can be written in place",
                         runtime->program->slots[request->slot].name);
    if (!result->is_sequence)
        return deliver_tensor(runtime, request->slot, &request->tensor, result);
    if (result->dtype == WEFT_UNDEFINED) {
        request->tensor = (weft_tensor){WEFT_NONE};
        return NULL;
    }
    weft_tensor *items = memory_zeroed(result->item_count, sizeof *items);
    if (!items)
        return error_no_memory();
    request->tensor = (weft_tensor){WEFT_SEQUENCE, *SHAPE((int64_t)result->item_count), items};
    for (size_t i = 0; i < result->item_count; i++)
        TRY(deliver_tensor(runtime, request->slot, &items[i], result->items[i].tensor));
    return NULL;
}

static weft_error *offer_outputs(runtime *runtime, const weft_part_sink *sink, request *requests,
                                 size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const tensor *result = runtime->frame[requests[i].slot].value.tensor;
        if (!result || requests[i].tensor.data || result->is_sequence ||
            result->dtype == WEFT_STRING)
            continue;
        weft_tensor whole = {result->dtype, result->shape};
        requests[i].is_in_parts = true;
        TRY(sink->offer(sink->context, i, &whole, &requests[i].is_in_parts));
        requests[i].tensor = whole;
    }
    return executor_meet(&runtime->executor);
}

typedef struct handover {
    const weft_part_sink *sink;
    size_t index;
    weft_dtype dtype;
} handover;

static weft_error *hand_over(void *context, size_t offset, const void *data, size_t bytes)
{
    const handover *to = context;
    size_t size = weft_dtype_size(to->dtype);
    weft_tensor part = {to->dtype, *SHAPE((int64_t)(bytes / size)), (void *)data};
    return to->sink->take(to->sink->context, to->index, (int64_t)(offset / size), &part);
}

static weft_error *compute(weft_session *session, runtime *runtime, const weft_binding *outputs,
                           request *requests, size_t count, const weft_part_sink *sink)
{
    const block *main = session->program->main;
    for (size_t i = 0; i < count; i++) {
        size_t place = 0;
        TRY(port_index_find(&session->outputs, outputs[i].name, &place));
        if (outputs[i].tensor.data)
            TRY(error_context(tensor_check(&outputs[i].tensor), "output '%s'", outputs[i].name));
        requests[i] = (request){main->outputs[place], outputs[i].tensor};
        if (!sink || outputs[i].tensor.data)
            runtime->frame[requests[i].slot].target = &requests[i].tensor;
    }
    TRY(block_run(runtime, main));
    TRY(sink ? offer_outputs(runtime, sink, requests, count) : NULL);
    for (size_t i = 0; i < count; i++) {
        value result = {0};
        TRY(frame_get(runtime, requests[i].slot, &result));
        weft_error *error = requests[i].is_in_parts
                                ? executor_visit_parts(&runtime->executor, result.tensor, hand_over,
                                                       &(handover){sink, i, result.tensor->dtype})
                                : deliver(runtime, &requests[i], result.tensor);
        values_clear(runtime_store(runtime), &result, 1);
        TRY(error);
    }
    return NULL;
}

weft_error *session_run_on(weft_session *session, runtime *runtime, const weft_request *asked,
                           const weft_part_sink *sink)
{
    const weft_binding *inputs = asked->inputs;
    weft_binding *outputs = asked->outputs;
    size_t input_count = asked->input_count, output_count = asked->output_count;
    request *requests = memory_zeroed(output_count, sizeof *requests);
    if (!requests)
        return runtime_finish(runtime, error_no_memory());
    weft_error *error = files_check(session->program->model, inputs, input_count, NULL);
    if (!error)
        error = feed_inputs(runtime, &session->inputs, inputs, input_count);
    if (!error)
        error = feed_explain(&session->inputs, inputs, input_count,
                             compute(session, runtime, outputs, requests, output_count, sink));
    error = finish(session, runtime, inputs, input_count, error);
    for (size_t i = 0; i < output_count; i++) {
        runtime->frame[requests[i].slot].target = NULL;
        if (!error)
            outputs[i].tensor = requests[i].tensor;
        else if (!outputs[i].tensor.data)
            weft_tensor_free(&requests[i].tensor);
    }
    memory_free(requests);
    return error;
}

weft_error *session_perform(weft_session *session, run_token *run_token,
                            const weft_request *request, const weft_part_sink *sink)
{
    runtime *runtime = NULL;
    weft_error *error = run_token_acquire(run_token, &runtime);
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
    run_token run_token;
    session_adopt(session);
    run_token_issue(&session->context_pool, &run_token, true);
    run_token.interrupt = interrupt;
    weft_error *error = session_perform(session, &run_token, request, sink);
    run_token_release(&run_token);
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
                    should_stop ? &(interrupt){should_stop, context, clock_now()} : NULL);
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

void weft_session_cancel(weft_session *session)
{
    session_adopt(session);
    context_pool_cancel_all(&session->context_pool);
}

int64_t weft_session_counter(weft_session *session, const char *name)
{
    session_adopt(session);
    return context_pool_counter(&session->context_pool, name);
}
