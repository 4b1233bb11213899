#include "src/session/session.h"

#include <stdlib.h>
#include <string.h>

#include "base/fork.h"
#include "sched/control/block.h"
#include "sched/engine/engine.h"
#include "sched/exec/residence.h"
#include "sched/interp/sparse_values.h"
#include "sched/mpi/ranks.h"
#include "src/io/tensor.h"
#include "src/session/sparse_ports.h"

static weft_error *check_devices(const weft_options *options)
{
    if (options->stop_on_nan && options->devices && !kind_in(DEVICE_CPU, options->devices))
        return error_new(WEFT_INVALID, "stop-on-nan needs the CPU among the devices");
    device_set devices;
    return options->devices || devices_named(options) ? device_set_choose(options, &devices) : NULL;
}

static weft_error *session_init(weft_session *session, const weft_model *model,
                                const weft_options *options)
{
    const weft_graph *graph = model->graph;
    weft_options chosen = options ? *options : options_default();
    TRY(model_error(model));
    TRY(program_create(model, &session->program));
    TRY(context_pool_open(&session->pool, session->program, &chosen));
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
        context_pool_reopen(&session->pool);
        run_queue_open(&session->queue);
        session->fork_depth = fork_depth();
    }
    process_unlock(&lock);
}

void weft_session_free(weft_session *session)
{
    if (!session)
        return;
    if (session->pool.program) {
        weft_session_cancel(session);
        run_queue_close(&session->queue);
        context_pool_close(&session->pool);
    }
    program_free(session->program);
    table_free(&session->inputs.by_name);
    table_free(&session->outputs.by_name);
    memory_free(session->cuts.is_cut);
    memory_free(session);
}

static weft_error *begin(const weft_session *session, runtime *runtime, const weft_binding *inputs,
                         size_t input_count)
{
    TRY(files_check(session->program->model, inputs, input_count, NULL));
    return feed_inputs(runtime, &session->inputs, inputs, input_count);
}

/* Mapped files are checked again after every task has read them, and before the ranks exchange the
 * run's status. */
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
    weft_error *error = begin(session, runtime, inputs, input_count);
    if (!error)
        error = feed_explain(&session->inputs, inputs, input_count,
                             runtime->prediction ? block_predict_main(runtime)
                                                 : block_run(runtime, session->program->main));
    if (weft_error_code(error) == ERROR_STOPPED || runtime->has_guessed) {
        weft_error_free(error);
        error = NULL;
    }
    runtime->is_dry = false;
    return finish(session, runtime, inputs, input_count, error);
}

/* An output that the caller asked for. Its tensor is handed over only if the run succeeds. */
typedef struct wanted_output {
    size_t slot, place;
    weft_tensor tensor;
    bool is_in_parts;
} wanted_output;

/* Most outputs have been written in place by now. The others are fetched there, or copied. */
static weft_error *deliver_tensor(runtime *runtime, size_t slot, weft_tensor *target,
                                  tensor *result)
{
    const void *data = NULL;
    TRY(target_fit(runtime, slot, target, result->dtype, &result->shape));
    if (result->is_pending && !result->data) {
        TRY(host_memory_borrow(runtime_store(runtime), &result->memory));
        result->data = target->data;
    }
    TRY(runtime_read(runtime, result, &data));
    if (data != target->data)
        memcpy(target->data, data, result->bytes);
    return tensor_own_strings(target);
}

static weft_error *deliver_resident(runtime *runtime, wanted_output *wanted, tensor *result)
{
    resident *kept = wanted->tensor.data;
    if (result->is_sequence || result->dtype == WEFT_STRING)
        return error_new(WEFT_INVALID, "only a tensor of numbers can be resident");
    if (kept && !kept->is_callers)
        return error_new(WEFT_INVALID, "a resident that a run has made cannot be written again");
    if (kept)
        TRY(buffer_check(&(weft_tensor){kept->dtype, kept->shape}, result->dtype, &result->shape));
    weft_error *error = residence_keep(&runtime->executor, result, &kept);
    wanted->tensor = (weft_tensor){WEFT_RESIDENT, result->shape, kept};
    return error;
}

/* Leaves a sparse matrix in an output's slot only if it is to be delivered as one. */
static weft_error *settle_sparse(runtime *runtime, const wanted_output *wanted)
{
    const model_tensor *stored = runtime->program->slots[wanted->slot].stored;
    if (!runtime->frame[wanted->slot].value.sparse.pattern && !(stored && stored->values))
        return NULL;
    bool has_dense_place = wanted->tensor.dtype == WEFT_RESIDENT ||
                           (wanted->tensor.data && wanted->tensor.dtype != WEFT_SPARSE);
    if (!has_dense_place && output_may_be_sparse(runtime->program, wanted->place))
        return NULL;
    value result = {0};
    weft_error *error = frame_get(runtime, wanted->slot, &result);
    if (!error)
        error = value_make_dense(runtime, &result);
    if (!error)
        return frame_set(runtime, wanted->slot, result);
    values_clear(runtime_store(runtime), &result, 1);
    return error_context(error, "output '%s'", runtime->program->slots[wanted->slot].name);
}

static weft_error *deliver(runtime *runtime, wanted_output *wanted, value given)
{
    tensor *result = given.tensor;
    if (given.sparse.pattern)
        return error_context(sparse_deliver(runtime, given, &wanted->tensor), "output '%s'",
                             runtime->program->slots[wanted->slot].name);
    if (wanted->tensor.dtype == WEFT_RESIDENT)
        return error_context(deliver_resident(runtime, wanted, result), "output '%s'",
                             runtime->program->slots[wanted->slot].name);
    if (wanted->tensor.data && (result->is_sequence || result->dtype == WEFT_STRING))
        return error_new(WEFT_INVALID,
                         "output '%s': only a tensor of numbers can be written in place",
                         runtime->program->slots[wanted->slot].name);
    if (!result->is_sequence)
        return deliver_tensor(runtime, wanted->slot, &wanted->tensor, result);
    if (result->dtype == WEFT_UNDEFINED) {
        wanted->tensor = (weft_tensor){WEFT_NONE};
        return NULL;
    }
    weft_tensor *items = memory_zeroed(result->item_count, sizeof *items);
    if (!items)
        return error_no_memory();
    wanted->tensor = (weft_tensor){WEFT_SEQUENCE, *SHAPE((int64_t)result->item_count), items};
    for (size_t i = 0; i < result->item_count; i++)
        TRY(deliver_tensor(runtime, wanted->slot, &items[i], result->items[i].tensor));
    return NULL;
}

static weft_error *offer_outputs(runtime *runtime, const weft_part_sink *sink,
                                 wanted_output *wanted, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const value *held = &runtime->frame[wanted[i].slot].value;
        const tensor *result = held->sparse.pattern ? NULL : held->tensor;
        bool has_place = wanted[i].tensor.data || wanted[i].tensor.dtype == WEFT_RESIDENT;
        if (!result || has_place || result->is_sequence || result->dtype == WEFT_STRING)
            continue;
        weft_tensor whole = {result->dtype, result->shape};
        wanted[i].is_in_parts = true;
        TRY(sink->offer(sink->context, i, &whole, &wanted[i].is_in_parts));
        wanted[i].tensor = whole;
    }
    return executor_meet(&runtime->executor);
}

typedef struct part_target {
    const weft_part_sink *sink;
    size_t index;
    weft_dtype dtype;
} part_target;

static weft_error *give_part(void *context, size_t offset, const void *data, size_t bytes)
{
    const part_target *to = context;
    size_t size = weft_dtype_size(to->dtype);
    weft_tensor part = {to->dtype, *SHAPE((int64_t)(bytes / size)), (void *)data};
    return to->sink->take(to->sink->context, to->index, (int64_t)(offset / size), &part);
}

/* Results reach a caller's GPU memory tile by tile, while later tasks still read the inputs. */
static weft_error *check_overlaps(const weft_request *request)
{
    for (size_t i = 0; i < request->output_count; i++) {
        const weft_binding *output = &request->outputs[i];
        if (output->tensor.dtype != WEFT_RESIDENT || !output->tensor.data)
            continue;
        for (const weft_binding *input = request->inputs;
             input < request->inputs + request->input_count; input++)
            if (input->tensor.dtype == WEFT_RESIDENT &&
                residents_overlap(input->tensor.data, output->tensor.data))
                return error_new(WEFT_INVALID, "output '%s' overlaps input '%s'",
                                 output->name ? output->name : "", input->name);
    }
    return NULL;
}

static weft_error *compute(weft_session *session, runtime *runtime, const weft_binding *outputs,
                           wanted_output *wanted, size_t count, const weft_part_sink *sink)
{
    const block *main = session->program->main;
    for (size_t i = 0; i < count; i++) {
        size_t place = 0;
        TRY(port_index_find(&session->outputs, outputs[i].name, &place));
        wanted[i] = (wanted_output){main->outputs[place], place, outputs[i].tensor};
        if (outputs[i].tensor.dtype == WEFT_RESIDENT) {
            runtime->has_residents = true;
            continue;
        }
        if (outputs[i].tensor.data)
            TRY(error_context((outputs[i].tensor.dtype == WEFT_SPARSE ? value_check : tensor_check)(
                                  &outputs[i].tensor),
                              "output '%s'", outputs[i].name));
        if (!sink || outputs[i].tensor.data)
            runtime->frame[wanted[i].slot].target = &wanted[i].tensor;
    }
    TRY(block_run(runtime, main));
    for (size_t i = 0; i < count; i++)
        TRY(settle_sparse(runtime, &wanted[i]));
    TRY(sink ? offer_outputs(runtime, sink, wanted, count) : NULL);
    for (size_t i = 0; i < count; i++) {
        value result = {0};
        TRY(frame_get(runtime, wanted[i].slot, &result));
        weft_error *error =
            wanted[i].is_in_parts
                ? executor_visit_parts(&runtime->executor, result.tensor, give_part,
                                       &(part_target){sink, i, result.tensor->dtype})
                : deliver(runtime, &wanted[i], result);
        values_clear(runtime_store(runtime), &result, 1);
        TRY(error);
    }
    return NULL;
}

weft_error *session_run_on(weft_session *session, runtime *runtime, const weft_request *request,
                           const weft_part_sink *sink)
{
    const weft_binding *inputs = request->inputs;
    weft_binding *outputs = request->outputs;
    size_t input_count = request->input_count, output_count = request->output_count;
    wanted_output *wanted = memory_zeroed(output_count, sizeof *wanted);
    if (!wanted)
        return runtime_finish(runtime, error_no_memory());
    weft_error *error = begin(session, runtime, inputs, input_count);
    if (!error)
        error = check_overlaps(request);
    if (!error)
        error = feed_explain(&session->inputs, inputs, input_count,
                             compute(session, runtime, outputs, wanted, output_count, sink));
    error = finish(session, runtime, inputs, input_count, error);
    for (size_t i = 0; i < output_count; i++) {
        runtime->frame[wanted[i].slot].target = NULL;
        if (!error)
            outputs[i].tensor = wanted[i].tensor;
        else if (!outputs[i].tensor.data)
            weft_tensor_free(&wanted[i].tensor);
    }
    memory_free(wanted);
    return error;
}

void weft_session_cancel(weft_session *session)
{
    session_adopt(session);
    context_pool_cancel_all(&session->pool);
}

int64_t weft_session_counter(weft_session *session, const char *name)
{
    session_adopt(session);
    return context_pool_counter(&session->pool, name);
}

weft_error *weft_workers_hold(const weft_options *options)
{
    weft_options chosen = options ? *options : options_default();
    device_set devices;
    TRY(device_set_choose(&chosen, &devices));
    return engine_acquire_for(&chosen, &devices);
}

/* Open MPI binds ranks unless told not to, and each of two ranks to a single core. */
static int count_bound_ranks(void)
{
    const char *count = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    bool is_bound = getenv("OMPI_MCA_orte_bound_at_launch");
    return count && is_bound ? (int)strtol(count, NULL, 10) : 0;
}

weft_error *weft_workers_check(const weft_options *options)
{
    weft_options chosen = options ? *options : options_default();
    if (chosen.has_workers || getenv("STARPU_NCPU") || getenv("STARPU_NCPUS") ||
        (chosen.devices && !kind_in(DEVICE_CPU, chosen.devices)))
        return NULL;
    core_sharing sharing = {1};
    if (chosen.ranks)
        sharing = (core_sharing){chosen.ranks->network->core_sharers, count_bound_ranks()};
    return machine_check_cores(machine_describe(), sharing);
}

void weft_workers_release(void)
{
    engine_release();
}
