#include "sched/interp/phases.h"

#include "sched/interp/call.h"
#include "sched/predict/prediction.h"
#include "sched/prices/prices.h"

/* On several ranks each holds all of a table, which may then take one part in this many of the
 * memory limit. */
enum { REPLICATED_SHARE = 8 };

/* A callable's phases are planned and run as callables, which have no phases.
 * NOLINTBEGIN(misc-no-recursion) */
void phases_free(runtime *runtime, phased_call *call)
{
    if (!call)
        return;
    for (size_t i = 0; i < call->phased.phase_count; i++)
        callable_destroy(runtime, &call->callables[i]);
    for (size_t i = 0; call->updates && i < call->update_count; i++)
        update_release(&call->updates[i]);
    graph_free(call->phased.owner);
    memory_free(call->updates);
    memory_free(call);
}

static weft_error *prepare_updates(const runtime *runtime, phased_call *call)
{
    prepared_update *next = call->updates = memory_zeroed(call->update_count, sizeof *next);
    if (!next)
        return error_no_memory();
    for (size_t i = 0; i < call->phased.phase_count; i++) {
        const phase *phase = &call->phased.phases[i];
        for (size_t j = 0; j < phase->update_count; j++)
            TRY(update_prepare(next++, phase->updates[j].scatter, runtime->options.limits));
    }
    return NULL;
}

/* Takes the phases' graphs, even if it fails. */
static weft_error *create(runtime *runtime, const phased_function *phased, phased_call **created)
{
    phased_call *call = memory_zeroed(1, sizeof *call + phased->phase_count * sizeof(callable));
    if (!call) {
        phased_function_free(phased);
        return error_no_memory();
    }
    call->phased = *phased;
    for (size_t i = 0; i < phased->phase_count; i++) {
        const phase *phase = &phased->phases[i];
        call->callables[i].function = phase->function;
        call->update_count += phase->update_count;
        if (phase->function.input_count > call->widest)
            call->widest = phase->function.input_count;
    }
    weft_error *error = prepare_updates(runtime, call);
    if (error)
        phases_free(runtime, call);
    else
        *created = call;
    return error;
}

weft_error *phases_seek(runtime *runtime, callable *callable)
{
    const weft_options *options = &runtime->options;
    bool has_cpu = !options->devices || kind_in(DEVICE_CPU, options->devices);
    if (!callable->is_in_loop || callable->has_sought_updates || !has_cpu)
        return NULL;
    size_t most_bytes = options->rank_count > 1 && !options->is_reproducible
                            ? options->memory_limit / REPLICATED_SHARE
                            : SIZE_MAX;
    phased_function phased;
    TRY(function_cut_at_updates(&callable->function, most_bytes, &phased));
    TRY(phased.phase_count ? create(runtime, &phased, &callable->phased) : NULL);
    callable->has_sought_updates = true;
    return NULL;
}

static value use_value(value *values, value_use use)
{
    return use.is_last ? value_take(&values[use.value]) : value_share(values[use.value]);
}

/* A prediction takes it that only a table's first update copies it. */
static weft_error *predict_update(runtime *runtime, tensor **table, const value *operands,
                                  const weft_shape *shape)
{
    prediction *prediction = runtime->prediction;
    TRY(prediction_fetch(prediction, *table));
    TRY(prediction_fetch(prediction, operands[0].tensor));
    TRY(prediction_fetch(prediction, operands[1].tensor));
    prediction_add_caller_time(prediction, UPDATE_TIME);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): an update has a table */
    if ((*table)->is_updated && shape_equal(&(*table)->shape, shape))
        return NULL;
    tensor *copy = NULL;
    TRY(tensor_create(runtime_store(runtime), (*table)->dtype, &(*table)->shape, &copy));
    tensor_release(runtime_store(runtime), *table);
    *table = copy;
    copy->is_updated = true;
    return prediction_add_stack(prediction, copy);
}

static weft_error *run_update(runtime *runtime, const table_update *update,
                              const prepared_update *prepared, value *values)
{
    tensor **table = &values[update->result].tensor;
    *table = use_value(values, update->table).tensor;
    value operands[2];
    operands[0] = use_value(values, update->index);
    operands[1] = use_value(values, update->updates);
    weft_error *error = runtime->prediction
                            ? predict_update(runtime, table, operands, update->shape)
                            : update_run(&runtime->executor, prepared, table, operands[0].tensor,
                                         operands[1].tensor);
    if (!error)
        (*table)->shape = *update->shape;
    values_clear(runtime_store(runtime), operands, COUNT_OF(operands));
    return error;
}

/* After the values comes room for a phase's inputs. */
static weft_error *run_phases(runtime *runtime, phased_call *call, value *values)
{
    value *arguments = values + call->phased.value_count;
    const prepared_update *prepared = call->updates;
    for (size_t i = 0; i < call->phased.phase_count; i++) {
        const phase *phase = &call->phased.phases[i];
        for (size_t j = 0; j < phase->function.input_count; j++)
            arguments[j] = use_value(values, phase->reads[j]);
        if (phase->function.graph)
            TRY(callable_execute(runtime, &call->callables[i], arguments,
                                 values + phase->first_result));
        values_clear(runtime_store(runtime), arguments, phase->function.input_count);
        for (size_t j = 0; j < phase->update_count; j++)
            TRY(run_update(runtime, &phase->updates[j], prepared++, values));
    }
    return NULL;
}

weft_error *phases_run(runtime *runtime, callable *callable, value *inputs, value *outputs)
{
    phased_call *call = callable->phased;
    size_t count = call->phased.value_count + call->widest;
    value *values = values_create(runtime_store(runtime), count);
    if (!values)
        return error_no_memory();
    for (size_t i = 0; i < callable->function.input_count; i++)
        values[i].tensor = value_take(&inputs[i]).tensor;
    weft_error *error = run_phases(runtime, call, values);
    for (size_t i = 0; i < callable->function.output_count && !error; i++)
        outputs[i] = value_share(values[call->phased.outputs[i]]);
    values_free(runtime_store(runtime), values, count);
    return error;
}
/* NOLINTEND(misc-no-recursion) */
