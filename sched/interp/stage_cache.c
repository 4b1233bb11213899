#include "sched/interp/stage_cache.h"

#include <string.h>

#include "sched/interp/admission.h"
#include "sched/interp/call.h"
#include "sched/interp/predicted_run.h"
#include "sched/plan/fold.h"

/* How many stages are kept that start at one place, for different shapes or assumptions. */
enum { STAGES_PER_START = 64 };

typedef struct cached_stage {
    stage stage;
    callable callable;
    size_t lowered_bytes;
    uint64_t generation;       /* of the last run to use it */
    struct cached_stage *next; /* the most recently used comes first */
    bool is_captured[];        /* for the callable */
} cached_stage;

static value *item_of(const runtime *runtime, size_t slot, size_t item)
{
    value *held = &runtime->frame[slot].value;
    return held->tensor->is_sequence ? &held->tensor->items[item] : held;
}

static slot_type describe(void *context, size_t slot)
{
    const value *held = &((runtime *)context)->frame[slot].value;
    const tensor *tensor = held->tensor;
    if (!tensor)
        return (slot_type){HOLDS_NOTHING};
    return tensor->is_sequence ? (slot_type){HOLDS_SEQUENCE, tensor->dtype, tensor->item_count}
                               : (slot_type){HOLDS_TENSOR, tensor->dtype, 1, held->sparse};
}

static const weft_shape *shape_of(void *context, size_t slot, size_t item)
{
    return &item_of(context, slot, item)->tensor->shape;
}

static bool is_shape_derived(void *context, size_t slot)
{
    const runtime *runtime = context;
    if (slot >= runtime->program->slot_count ||
        !runtime->frame[slot].value.tensor->is_shape_derived)
        return false;
    /* A carried value that starts as a constant does not stay one. */
    const block *owner = runtime->program->slots[slot].owner;
    for (size_t i = 0; i < owner->input_count; i++)
        if (owner->inputs[i] == slot)
            return false;
    return true;
}

static weft_error *read_item(void *context, size_t slot, size_t item, const void **data)
{
    return runtime_read(context, item_of(context, slot, item)->tensor, data);
}

static weft_error *evaluate(void *context, node *constant, void *result)
{
    return constant_evaluate(constant, &((runtime *)context)->options, result);
}

static weft_error *stage_fits(runtime *runtime, const stage *stage, bool *fits)
{
    *fits = false;
    size_t input = 0;
    for (const stage_port *read = stage->reads; read < stage->reads + stage->read_count; read++) {
        slot_type held = describe(runtime, read->slot);
        if (held.kind != read->slot_type.kind || held.dtype != read->slot_type.dtype ||
            held.sparse.pattern != read->slot_type.sparse.pattern ||
            held.sparse.is_transposed != read->slot_type.sparse.is_transposed ||
            (held.count != read->slot_type.count && !read->takes_no_items))
            return NULL;
        for (size_t item = 0; item < read->slot_type.count; item++, input++) {
            tensor *tensor = item_of(runtime, read->slot, item)->tensor;
            if (!shape_equal(&tensor->shape, &stage->function.inputs[input]->shape))
                return NULL;
            const void *data = NULL;
            if (stage->assumptions[input])
                TRY(runtime_read(runtime, tensor, &data));
            if (data && memcmp(data, stage->assumptions[input], tensor->bytes) != 0)
                return NULL;
        }
    }
    *fits = true;
    return NULL;
}

static void free_list(runtime *runtime, cached_stage *list)
{
    while (list) {
        cached_stage *next = list->next;
        callable_destroy(runtime, &list->callable);
        memory_free(list);
        list = next;
    }
}

void stages_free(runtime *runtime, bool all)
{
    executor_drain(&runtime->executor);
    free_list(runtime, runtime->evicted);
    runtime->evicted = NULL;
    for (size_t i = 0; all && i < runtime->stages.capacity; i++)
        free_list(runtime, runtime->stages.entries[i].value);
    if (all)
        table_free(&runtime->stages);
}

/* Ranks must keep the same stages, since matching one may fetch a tensor from the others. Their
 * plans differ in size, so they go by the graphs alone. */
static double stage_bytes(const runtime *runtime, const cached_stage *cached)
{
    return (double)(runtime->options.ranks ? cached->lowered_bytes
                                           : callable_bytes(&cached->callable));
}

static double list_bytes(const runtime *runtime, const cached_stage *list)
{
    double bytes = 0;
    for (; list; list = list->next)
        bytes += stage_bytes(runtime, list);
    return bytes;
}

/* Leaves each list its latest stage, and its part of `room` for the earlier ones. */
static void keep_within(runtime *runtime, double room)
{
    const table *stages = &runtime->stages;
    double earlier = 0;
    for (size_t i = 0; i < stages->capacity; i++) {
        const cached_stage *latest = stages->entries[i].value;
        earlier += latest ? list_bytes(runtime, latest->next) : 0;
    }
    if (earlier <= room)
        return;
    executor_drain(&runtime->executor);
    for (size_t i = 0; i < stages->capacity; i++) {
        cached_stage *last = stages->entries[i].value;
        if (!last)
            continue;
        double left = room / earlier * list_bytes(runtime, last->next);
        while (last->next && (left -= stage_bytes(runtime, last->next)) >= 0)
            last = last->next;
        free_list(runtime, last->next);
        last->next = NULL;
    }
}

void stages_trim(runtime *runtime)
{
    size_t share = admission_plan_share(&runtime->options);
    /* This visits every stage, so it waits until they have grown. */
    bool has_grown =
        runtime->plan_bytes > share && runtime->plan_bytes > runtime->trimmed_bytes + share / 8;
    if (has_grown || runtime->options.ranks)
        keep_within(runtime, (double)share);
    if (has_grown || runtime->plan_bytes < runtime->trimmed_bytes)
        runtime->trimmed_bytes = runtime->plan_bytes;
}

static void drop_plans(runtime *runtime, bool all)
{
    for (size_t i = 0; i < runtime->stages.capacity; i++)
        for (cached_stage *cached = runtime->stages.entries[i].value; cached; cached = cached->next)
            if (all || cached->generation != runtime->generation)
                callable_drop_plans(runtime, &cached->callable);
}

bool stages_drop_idle(runtime *runtime)
{
    size_t before = runtime->plan_bytes;
    if (!runtime->tape_count && !runtime->options.ranks)
        keep_within(runtime, 0);
    drop_plans(runtime, false);
    return runtime->plan_bytes < before;
}

void stages_drop_plans(runtime *runtime)
{
    executor_drain(&runtime->executor);
    drop_plans(runtime, true);
}

static void note_captures(const program *program, const block *loop, cached_stage *cached)
{
    bool *next = cached->is_captured;
    for (size_t i = 0; i < cached->stage.read_count; i++) {
        const stage_port *read = &cached->stage.reads[i];
        bool is_outside =
            read->slot < program->slot_count && program->slots[read->slot].owner->loop != loop;
        for (size_t item = 0; item < read->slot_type.count; item++)
            *next++ = is_outside;
    }
}

static weft_error *lower(runtime *runtime, stage_request *request, cached_stage **lowered)
{
    request->settings = runtime_graph_settings(runtime);
    request->environment =
        (stage_environment){runtime, describe, shape_of, is_shape_derived, read_item, evaluate};
    request->strings = &runtime->strings;
    stage stage;
    TRY(stage_lower(request, &stage));
    *lowered = memory_zeroed(1, sizeof **lowered + stage.function.input_count * sizeof(bool));
    if (!*lowered) {
        graph_free(stage.function.graph);
        return error_no_memory();
    }
    stage.function.graph->settings.is_whole_model = request->block == runtime->program->main &&
                                                    !request->begin && !runtime->has_residents &&
                                                    stage.end == request->block->statement_count;
    const block *loop = request->block->loop;
    **lowered = (cached_stage){stage, {stage.function, loop != NULL, (*lowered)->is_captured}};
    note_captures(runtime->program, loop, *lowered);
    callable_count(runtime, &(*lowered)->callable);
    (*lowered)->lowered_bytes = (*lowered)->callable.bytes;
    return NULL;
}

static weft_error *find_stage(runtime *runtime, stage_request *request, cached_stage **found)
{
    size_t start[] = {request->block->index, request->begin, request->answer_count,
                      runtime->has_residents};
    digest key = digest_of(start, sizeof start);
    cached_stage *first = table_get(&runtime->stages, key);
    cached_stage **link = &first;
    bool fits = false;
    for (int kept = 1; *link; link = &(*link)->next, kept++) {
        TRY(stage_fits(runtime, &(*link)->stage, &fits));
        if (fits || kept == STAGES_PER_START)
            break;
    }
    *found = *link;
    if (fits && *found == first)
        return NULL;
    if (!fits)
        TRY(lower(runtime, request, found));
    if (!table_put(&runtime->stages, key, *found)) {
        free_list(runtime, fits ? NULL : *found);
        return error_no_memory();
    }
    cached_stage *unlinked = *link;
    *link = unlinked ? unlinked->next : NULL;
    (*found)->next = first;
    if (unlinked && !fits) {
        unlinked->next = runtime->evicted;
        runtime->evicted = unlinked;
        if (!runtime->tape_count)
            stages_free(runtime, false);
    }
    return NULL;
}

/* Has the stage write the model's outputs straight into the caller's memory. */
static weft_error *bind_targets(runtime *runtime, cached_stage *cached, value *outputs)
{
    const stage *stage = &cached->stage;
    size_t index = 0;
    for (size_t i = 0; i < stage->write_count; index += stage->writes[i++].slot_type.count) {
        size_t slot = stage->writes[i].slot;
        weft_tensor *target = runtime->frame[slot].target;
        slot_type written = stage->writes[i].slot_type;
        if (written.kind != HOLDS_TENSOR || written.dtype == WEFT_STRING || written.sparse.pattern)
            continue;
        if (runtime->prediction)
            TRY(predicted_target(runtime, slot, stage->function.outputs[index],
                                 &outputs[index].tensor));
        if (!target)
            continue;
        /* Planning comes first, since it can name the node of a tensor that is too large. */
        TRY(callable_plan(runtime, &cached->callable));
        const node *output = stage->function.outputs[index];
        TRY(target_fit(runtime, slot, target, output->dtype, &output->shape));
        TRY(tensor_borrow(runtime_store(runtime), target, &outputs[index].tensor));
    }
    return NULL;
}

static weft_error *keep_outputs(runtime *runtime, const stage *stage, const value *outputs)
{
    for (const stage_port *write = stage->writes; write < stage->writes + stage->write_count;
         outputs += write++->slot_type.count) {
        value kept = {0};
        if (write->slot_type.kind == HOLDS_SEQUENCE)
            TRY(tensor_sequence(runtime_store(runtime), write->slot_type.dtype, outputs,
                                write->slot_type.count, &kept.tensor));
        else
            kept = value_share(*outputs);
        kept.sparse = write->slot_type.sparse;
        TRY(frame_set(runtime, write->slot, kept));
    }
    return NULL;
}

/* The frame gives up what the stage reads last, so that the call may write over it. */
static void take_inputs(runtime *runtime, const stage *stage, value *inputs)
{
    for (const stage_port *read = stage->reads; read < stage->reads + stage->read_count; read++) {
        for (size_t item = 0; item < read->slot_type.count && inputs; item++)
            *inputs++ = value_share(*item_of(runtime, read->slot, item));
        if (read->is_last_read)
            frame_clear(runtime, &read->slot, 1);
    }
}

static weft_error *run_stage(runtime *runtime, cached_stage *cached)
{
    const stage *stage = &cached->stage;
    const function *function = &stage->function;
    if (!stage->write_count) {
        take_inputs(runtime, stage, NULL);
        return NULL;
    }
    size_t count = function->input_count + function->output_count;
    value *inputs = values_create(runtime_store(runtime), count);
    if (!inputs)
        return error_no_memory();
    value *outputs = inputs + function->input_count;
    take_inputs(runtime, stage, inputs);
    weft_error *error = bind_targets(runtime, cached, outputs);
    if (!error)
        error = runtime_call(runtime, &cached->callable, inputs, outputs);
    if (!error)
        error = keep_outputs(runtime, stage, outputs);
    values_free(runtime_store(runtime), inputs, count);
    return error;
}

weft_error *stage_run_next(runtime *runtime, stage_request *request, const stage **ran)
{
    cached_stage *cached = NULL;
    TRY(find_stage(runtime, request, &cached));
    cached->generation = runtime->generation;
    TRY(run_stage(runtime, cached));
    /* Only now can stages be trimmed without freeing the weights that this one shares. */
    if (!runtime->tape_count && !runtime->options.ranks)
        stages_trim(runtime);
    *ran = &cached->stage;
    return NULL;
}

weft_error *block_sole_stage(runtime *runtime, const block *block, const value *inputs,
                             const stage **stage, callable **callable)
{
    for (size_t i = 0; i < block->input_count; i++)
        TRY(frame_set(runtime, block->inputs[i], value_share(inputs[i])));
    cached_stage *cached = NULL;
    TRY(find_stage(runtime, &(stage_request){runtime->program, block}, &cached));
    frame_clear(runtime, block->inputs, block->input_count);
    cached->generation = runtime->generation;
    *stage = &cached->stage;
    if (cached->stage.end == block->statement_count)
        *callable = &cached->callable;
    return NULL;
}
