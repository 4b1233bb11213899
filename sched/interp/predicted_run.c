#include "sched/interp/predicted_run.h"

#include "sched/interp/tape.h"
#include "sched/plan/fold.h"
#include "sched/predict/prediction.h"

weft_error *predicted_target(runtime *runtime, size_t slot, const node *output, tensor **created)
{
    const block *main = runtime->program->main;
    bool is_output = false;
    for (size_t i = 0; i < main->output_count; i++)
        is_output |= main->outputs[i] == slot;
    if (!is_output || output->constant)
        return NULL;
    TRY(tensor_create(runtime_store(runtime), output->dtype, &output->shape, created));
    return prediction_add_target(runtime->prediction, *created);
}

/* A constant that could be a trip count, a condition or a shape gets its elements. */
static weft_error *create_output(runtime *runtime, node *output, tensor **created)
{
    store *store = runtime_store(runtime);
    if (!output->constant || dtype_in(output->dtype, DTYPES_FLOATING) ||
        node_count(output) > MAX_RANK || !node_count(output))
        return tensor_create(store, output->dtype, &output->shape, created);
    TRY(tensor_from(store, output->dtype, &output->shape, NULL, created));
    (*created)->is_shape_derived = true;
    weft_options options = runtime->options;
    options.is_dry_plan = false;
    return constant_evaluate(output, &options, (*created)->data);
}

static weft_error *call_on(runtime *runtime, const callable *callable, tensor **tensors,
                           value *outputs)
{
    const function *function = &callable->function;
    for (size_t i = 0; i < function->output_count; i++) {
        tensor **tensor = &tensors[callable->plan->outputs[i]];
        if (!*tensor)
            *tensor = value_share(outputs[i]).tensor;
        if (!*tensor)
            TRY(create_output(runtime, function->outputs[i], tensor));
        values_clear(runtime_store(runtime), &outputs[i], 1);
        outputs[i] = value_share((value){*tensor});
    }
    prediction_set_body_bytes(runtime->prediction, runtime->executor.body_bytes);
    return prediction_add_call(runtime->prediction, callable->plan, function->input_count, tensors);
}

weft_error *predicted_call(runtime *runtime, callable *callable, const value *inputs,
                           value *outputs)
{
    size_t count = callable->plan->tensor_count;
    tensor **tensors = memory_zeroed(count, sizeof(tensor *));
    if (!tensors)
        return error_no_memory();
    for (size_t i = 0; i < callable->function.input_count; i++)
        tensors[i] = value_share(inputs[i]).tensor;
    weft_error *error = call_on(runtime, callable, tensors, outputs);
    for (size_t i = 0; i < count; i++)
        tensor_release(runtime_store(runtime), tensors[i]);
    memory_free(tensors);
    return error;
}

/* A record holds the repeats from before it, which are those of the records under it. */
static weft_error *restore_repeats(tape *tape, void *payload)
{
    return predicted_set_repeats(tape->runtime, *(double *)payload);
}

static const record_kind repeats_kind = {restore_repeats};

weft_error *predicted_set_repeats(runtime *runtime, double repeats)
{
    for (int level = 0; level < runtime->tape_count; level++) {
        void *payload = NULL;
        if (runtime->tapes[level]->is_paused)
            continue;
        TRY(tape_push(runtime->tapes[level], &repeats_kind, sizeof repeats, &payload));
        *(double *)payload = prediction_repeats(runtime->prediction);
    }
    prediction_set_repeats(runtime->prediction, repeats);
    return NULL;
}
