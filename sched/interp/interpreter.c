#include "sched/interp/interpreter.h"

#include "graph/program/sparse_slots.h"
#include "sched/interp/admission.h"
#include "sched/interp/builtins.h"
#include "sched/interp/sparse_call.h"
#include "sched/interp/stage_cache.h"
#include "sched/memory/rss_watch.h"
#include "sched/mpi/ranks.h"

enum { MOST_BUILTINS = 1024, MOST_STRING_BYTES = 4 << 20 };
enum { LEAST_SHARDED_BYTES = 1 << 20, ALWAYS_SHARDED_BYTES = 64 << 20 };

static weft_error *limit_memory(runtime *runtime)
{
    const weft_options *options = &runtime->options;
    store *store = runtime_store(runtime);
    if (options->is_dry_plan)
        return NULL;
    if (*options->spill_folder) {
        TRY(spill_check_folder(options->spill_folder));
        store->spill.folder = options->spill_folder;
    }
    bool is_confined = options->memory_limit < machine_describe()->memory;
    return is_confined ? rss_watch_start(options->memory_limit, &runtime->rss_watch) : NULL;
}

static double stored_bytes(const model_tensor *stored)
{
    const model_tensor *held = stored_is_sparse_matrix(stored) ? stored->values : stored;
    return (double)shape_bytes(&held->shape, held->dtype);
}

weft_error *runtime_init(runtime *runtime, const program *program, const weft_options *options,
                         weights *weights)
{
    *runtime = (struct runtime){
        .program = program, .options = *options, .weights = weights, .next_tape_id = 1};
    for (const struct slot *slot = program->slots; slot < program->slots + program->slot_count;
         slot++)
        runtime->stored_bytes += slot->stored ? stored_bytes(slot->stored) : 0;
    executor_init(&runtime->executor, &runtime->options);
    runtime->frame = memory_zeroed(pattern_of_input(program, program->main->input_count),
                                   sizeof *runtime->frame);
    return runtime->frame ? limit_memory(runtime) : error_no_memory();
}

void runtime_destroy(runtime *runtime)
{
    stages_free(runtime, true);
    builtins_clear(runtime);
    executor_destroy(&runtime->executor);
    rss_watch_stop(runtime->rss_watch);
    string_pool_free(&runtime->strings);
    memory_free(runtime->profiles);
    memory_free(runtime->frame);
    memory_free(runtime->used_slots);
}

/* Weights are sharded where a copy of them all would take half of a rank's memory. A reproducible
 * plan must not depend on the ranks or their memory, so it goes by each weight's size. */
static void choose_cuts(const runtime *runtime, graph_settings *settings)
{
    const weft_options *options = &runtime->options;
    settings->workers = options_for_planning(options).workers;
    if (options->is_reproducible) {
        settings->shards = settings->workers;
        settings->shard_bytes = ALWAYS_SHARDED_BYTES;
        return;
    }
    size_t limit = options->planned_memory ? options->planned_memory : options->memory_limit;
    settings->ranks = profile_part_count(options);
    bool is_sharded = options->rank_count > 1 && runtime->stored_bytes > (double)limit / 2;
    settings->shards = is_sharded ? options->rank_count : 0;
    settings->shard_bytes = LEAST_SHARDED_BYTES;
}

graph_settings runtime_graph_settings(const runtime *runtime)
{
    const weft_options *options = &runtime->options;
    /* However low the limit is, a graph may take this much: it counts as part of the program. */
    const size_t least = 64 << 20;
    graph_settings settings = {options->rewrites, options->stop_on_nan,
                               options->memory_limit > least ? options->memory_limit : least,
                               options->tile, .fast_math = options->fast_math};
    settings.has_accelerators = options->profiles
                                    ? profile_of_any_rank(options).kinds != KIND_BIT(DEVICE_CPU)
                                    : devices_are_likely(options);
    choose_cuts(runtime, &settings);
    return settings;
}

weft_error *runtime_begin(runtime *runtime)
{
    weft_options *options = &runtime->options;
    if (options->ranks && !runtime->profiles)
        TRY(ranks_share_profiles(options->ranks, options, &runtime->profiles));
    else if (options->described && options->rank_count > 1 && !runtime->profiles)
        TRY(profiles_of_equal_ranks(options, &runtime->profiles));
    options->profiles = runtime->profiles;
    if (runtime->is_dry || !options->ranks)
        return NULL;
    const block *main = runtime->program->main;
    size_t sizes[] = {runtime->program->slot_count, main->statement_count};
    digest fingerprint = digest_of(sizes, sizeof sizes);
    for (size_t i = 0; i < main->input_count; i++) {
        const tensor *input = runtime->frame[main->inputs[i]].value.tensor;
        if (input)
            fingerprint =
                digest_add(digest_add(fingerprint, &input->bytes, sizeof input->bytes),
                           input->shape.dims, (size_t)input->shape.rank * sizeof(int64_t));
    }
    return executor_begin(&runtime->executor, fingerprint);
}

weft_error *frame_set(runtime *runtime, size_t slot, value value)
{
    frame_slot *entry = &runtime->frame[slot];
    if (slot && !entry->is_listed &&
        memory_reserve(&runtime->used_slots, &runtime->used_capacity, runtime->used_count + 1,
                       sizeof slot)) {
        runtime->used_slots[runtime->used_count++] = slot;
        entry->is_listed = true;
    }
    if (!entry->is_listed) {
        tensor_release(runtime_store(runtime), value.tensor);
        return slot ? error_no_memory() : NULL;
    }
    tensor_release(runtime_store(runtime), entry->value.tensor);
    entry->value = value;
    return NULL;
}

void frame_clear(runtime *runtime, const size_t *slots, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values_clear(runtime_store(runtime), &runtime->frame[slots[i]].value, 1);
}

weft_error *frame_get(runtime *runtime, size_t slot, value *result)
{
    *result = value_share(runtime->frame[slot].value);
    if (result->tensor || !slot)
        return NULL;
    const struct slot *info = &runtime->program->slots[slot];
    const model_tensor *stored = info->stored;
    if (!stored)
        return error_new(WEFT_INVALID, "'%s' has no value", info->name);
    size_t size = weft_dtype_size(stored->dtype);
    if (!size)
        return error_new(WEFT_UNSUPPORTED, "'%s': type %s is not supported", info->name,
                         weft_dtype_name(stored->dtype));
    store *store = runtime_store(runtime);
    result->sparse = (sparse_form){stored_is_sparse_matrix(stored) ? (uint32_t)slot : 0};
    stored = result->sparse.pattern ? stored->values : stored;
    if (stored->values || (uintptr_t)stored->bytes % size) {
        TRY(tensor_from(store, stored->dtype, &stored->shape, NULL, &result->tensor));
        model_tensor_copy(stored, result->tensor->data);
        return NULL;
    }
    return tensor_borrow(store, &(weft_tensor){stored->dtype, stored->shape, (void *)stored->bytes},
                         &result->tensor);
}

weft_error *runtime_read(runtime *runtime, tensor *tensor, const void **data)
{
    TRY(executor_fetch(&runtime->executor, tensor));
    *data = tensor->data;
    return *data ? NULL : error_new(ERROR_STOPPED, "a dry run has no values");
}

weft_error *target_fit(runtime *runtime, size_t slot, weft_tensor *target, weft_dtype dtype,
                       const weft_shape *shape)
{
    const char *name = runtime->program->slots[slot].name;
    if (target->data)
        return error_context(buffer_check(target, dtype, shape), "output '%s'", name);
    *target = (weft_tensor){dtype, *shape};
    return error_context(admission_allocate_output(runtime, target), "output '%s'", name);
}

weft_error *runtime_finish(runtime *runtime, weft_error *error)
{
    for (; runtime->used_count; runtime->used_count--) {
        frame_slot *entry = &runtime->frame[runtime->used_slots[runtime->used_count - 1]];
        values_clear(runtime_store(runtime), &entry->value, 1);
        entry->is_listed = false;
    }
    sparse_calls_forget(runtime);
    error = executor_finish(&runtime->executor, error);
    /* What is still counted is the outputs, which are the caller's now. */
    runtime_store(runtime)->live_bytes = 0;
    bool drops_strings = runtime->strings.arena.total > MOST_STRING_BYTES;
    stages_free(runtime, drops_strings);
    stages_trim(runtime);
    if (drops_strings)
        string_pool_free(&runtime->strings);
    runtime->generation++;
    runtime->has_residents = false;
    if (runtime->builtins.count > MOST_BUILTINS)
        builtins_clear(runtime);
    return error;
}
