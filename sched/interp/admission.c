#include "sched/interp/admission.h"

#include <math.h>

#include "base/files/file.h"
#include "sched/interp/call.h"
#include "sched/interp/stage_cache.h"

enum {
    OUTPUT_SHARE = 8, /* of the limit, past which outputs go to files */
    SMALLEST_OUTPUT_FILE = 64 << 10,
    PLAN_SHARE = 8, /* of the limit, for the plans of other shapes */
    MOST_PLAN_BYTES = 1 << 30,
    TILE_HANDLE_BYTES = 4 << 10, /* what StarPU keeps for a tile */
    PROGRAM_PLAN_BYTES = 4 << 20 /* so much of the plans counts as a part of the program */
};

static const double most_weight_share = 0.875;

weft_error *limit_check_tensor(const weft_options *options, size_t bytes)
{
    bytes /= (size_t)options->rank_count;
    bool has_place = bytes <= machine_describe()->memory ||
                     bytes <= file_free_bytes(options->spill_folder) ||
                     bytes <= file_free_bytes(options->output_folder);
    return has_place ? NULL : bytes_check((double)bytes, options->memory_limit);
}

size_t admission_plan_share(const weft_options *options)
{
    size_t share = options->memory_limit / PLAN_SHARE;
    return PROGRAM_PLAN_BYTES + (share < MOST_PLAN_BYTES ? share : MOST_PLAN_BYTES);
}

/* Weights that all fit are all packed, until tensors ask for that memory. Ranks keep to half, which
 * is what their tapes leave. */
static bool packs_all(const runtime *runtime)
{
    return !runtime->is_crowded && !runtime->options.ranks &&
           runtime->stored_bytes <= most_weight_share * (double)runtime->options.memory_limit;
}

static size_t weight_share(const runtime *runtime)
{
    double share = packs_all(runtime) && !runtime->tape_count ? most_weight_share : 0.5;
    return (size_t)(share * (double)runtime->options.memory_limit);
}

/* What a call would take at its peak, found by going through its plan as the executor does. */

typedef struct forecast {
    double fixed;        /* weights, plans and scratch memory, which never spill */
    double memory, disk; /* in all */
    double filed;        /* outputs that a higher limit might bring from their files into memory */
    const weft_node *peak_node;
} forecast;

typedef struct holding_place {
    double memory, disk;
    bool is_made;
    double copied_memory, copied_disk; /* of other ranks' tiles */
} holding_place;

static double scratch_bytes(const plan *plan, const weft_options *options)
{
    double most = 0;
    for (size_t i = 0; i < plan->group_count; i++) {
        const planned_group *group = &plan->groups[i];
        double running = fmin(options->workers, (double)group->task_count);
        most = fmax(most, running * (double)group->scratch[DEVICE_CPU].bytes);
    }
    return most;
}

/* Those of the cluster with the most tiles. */
static double handle_bytes(const plan *plan, const weft_options *options)
{
    double most = 0;
    for (size_t i = 0; i < plan->group_count; i++)
        most = fmax(most, (double)plan->groups[i].task_count);
    return most / options->rank_count * TILE_HANDLE_BYTES;
}

/* A part of a concat is made with the whole, which outlasts it. */
static size_t holder_of(const plan *plan, size_t tensor)
{
    return plan->tensors[tensor].whole ? plan->tensors[tensor].whole - 1 : tensor;
}

static holding_place place_result(runtime *runtime, const plan *plan, const planned_group *group,
                                  size_t port, double used)
{
    const tensor_type *type = &plan->tensors[holder_of(plan, group->ports[port].tensor)];
    size_t bytes = shape_bytes(&type->shape, type->dtype);
    double held = (double)store_footprint(bytes, (size_t)group->tasks[0].extents[port].end);
    bool is_whole = group->is_everywhere || group->ports[port].is_read_across;
    held *= runtime->options.rank_count > 1 && !is_whole ? group->own_share : 1;
    return store_spills(runtime_store(runtime), used, bytes) ? (holding_place){0, held, true}
                                                             : (holding_place){held, 0, true};
}

/* Adds what comes with a port to `now`: the result that it writes, or the copies that it reads. */
static void take_port(runtime *runtime, const plan *plan, const planned_group *group, size_t index,
                      holding_place *places, holding_place *now)
{
    const port *port = &group->ports[index];
    holding_place *place = &places[holder_of(plan, port->tensor)];
    if (port->is_written && !place->is_made) {
        *place = place_result(runtime, plan, group, index, now->memory);
        now->memory += place->memory;
        now->disk += place->disk;
    }
    bool spills = store_spills(runtime_store(runtime), now->memory, port->received_bytes);
    *(spills ? &place->copied_disk : &place->copied_memory) += (double)port->received_bytes;
    *(spills ? &now->disk : &now->memory) += (double)port->received_bytes;
}

static void leave_port(const planned_group *group, const port *port, holding_place *place,
                       holding_place *now)
{
    if (port->is_last_use) {
        now->memory -= place->memory;
        now->disk -= place->disk;
    }
    if (port->is_last_use ||
        (port->drops_copies && group->own_share > 0 && !group->is_everywhere)) {
        now->memory -= place->copied_memory;
        now->disk -= place->copied_disk;
        place->copied_memory = place->copied_disk = 0;
    }
}

static void walk_plan(runtime *runtime, const plan *plan, holding_place *places, forecast *forecast)
{
    holding_place now = {forecast->memory};
    for (size_t i = 0; i < plan->group_count; i++) {
        const planned_group *group = &plan->groups[i];
        for (size_t j = 0; j < group->port_count; j++) {
            take_port(runtime, plan, group, j, places, &now);
            if (now.memory > forecast->memory)
                forecast->peak_node = group->ports[j].writer;
            forecast->memory = fmax(forecast->memory, now.memory);
            forecast->disk = fmax(forecast->disk, now.disk);
        }
        for (const port *port = group->ports; port < group->ports + group->port_count; port++)
            leave_port(group, port, &places[port->tensor], &now);
    }
}

/* See admission_allocate_output. */
static double filed_bytes(const runtime *runtime, const callable *callable, const value *outputs,
                          double memory)
{
    double room = memory / (OUTPUT_SHARE - 1), bytes = 0;
    if (!outputs || (!*runtime->options.output_folder && !*runtime->options.spill_folder))
        return 0;
    for (size_t i = 0; i < callable->function.output_count; i++)
        if (outputs[i].tensor && (double)outputs[i].tensor->bytes <= room)
            bytes += (double)outputs[i].tensor->bytes;
    return fmin(bytes, room);
}

/* `outputs` may be NULL. */
static weft_error *foresee(runtime *runtime, const callable *callable, const value *outputs,
                           size_t weight_bytes, forecast *forecast)
{
    const plan *plan = callable->plan;
    const store *store = runtime_store(runtime);
    holding_place *places = memory_zeroed(plan->tensor_count, sizeof *places);
    if (!places)
        return error_no_memory();
    for (size_t i = 0; outputs && i < callable->function.output_count; i++)
        places[plan->outputs[i]].is_made |= outputs[i].tensor != NULL;
    double bookkeeping = (double)runtime->plan_bytes + handle_bytes(plan, &runtime->options);
    double fixed = (double)weight_bytes + scratch_bytes(plan, &runtime->options) +
                   fmax(bookkeeping - PROGRAM_PLAN_BYTES, 0);
    *forecast = (struct forecast){fixed, fixed + (double)store->live_bytes};
    walk_plan(runtime, plan, places, forecast);
    forecast->filed = filed_bytes(runtime, callable, outputs, forecast->memory);
    memory_free(places);
    return NULL;
}

/* Rounded up, so that the figure will do as a limit. */
static short_text needed_text(double bytes)
{
    double tenth = pow(1024, floor(log2(bytes) / 10)) / 10;
    return bytes_text(ceil(bytes / tenth) * tenth);
}

static weft_error *refuse_memory(runtime *runtime, const forecast *forecast)
{
    const weft_options *options = &runtime->options;
    double needed = forecast->memory + forecast->filed;
    runtime->executor.needed_bytes = needed;
    bool can_spill = !*options->spill_folder && forecast->fixed < (double)options->memory_limit;
    return model_node_context(
        error_new(WEFT_MEMORY, "needs %s of memory, and the limit is %s%s",
                  needed_text(needed).text, bytes_text((double)options->memory_limit).text,
                  can_spill ? "; a spill folder (--spill) would take the rest" : ""),
        forecast->peak_node);
}

static weft_error *check_disk(const weft_options *options, const forecast *forecast)
{
    double free_bytes = forecast->disk > 0 ? (double)file_free_bytes(options->spill_folder) : 0;
    if (forecast->disk <= free_bytes)
        return NULL;
    return error_new(WEFT_IO, "needs %s of disk in %s, which has %s free",
                     needed_text(forecast->disk).text, options->spill_folder,
                     bytes_text(free_bytes).text);
}

/* Planning */

static weft_error *plan_with(const weft_options *options, weights *weights, size_t weight_share,
                             callable *callable)
{
    weft_options planning = options_for_planning(options);
    pthread_mutex_lock(&weights->lock);
    plan_free(callable->plan);
    plan *created = NULL;
    weights->spill.folder = *options->spill_folder ? options->spill_folder : NULL;
    weights->memory_bytes = weight_share;
    weft_error *error = plan_create(&callable->function, &planning, weights, true, &created);
    callable->plan = created;
    weights->spill.folder = NULL;
    pthread_mutex_unlock(&weights->lock);
    return error;
}

static weft_error *plan_freely(runtime *runtime, callable *callable)
{
    weft_error *error =
        plan_with(&runtime->options, runtime->weights, weight_share(runtime), callable);
    callable_count(runtime, callable);
    return error;
}

static weft_error *plan_leanly(runtime *runtime, callable *callable)
{
    weft_options lean = runtime->options;
    lean.is_lean = true;
    weft_error *error = plan_with(&lean, runtime->weights, 0, callable);
    callable_count(runtime, callable);
    return error;
}

/* Planning stops at the first constant that does not fit. An outline makes none, so it can give a
 * figure for them all. Takes the error. */
static weft_error *refuse_constants(runtime *runtime, const function *function, weft_error *error)
{
    weft_options outlining = runtime->options;
    outlining.is_dry_plan = outlining.is_lean = true;
    weights weights = {PTHREAD_MUTEX_INITIALIZER};
    callable summary = {*function};
    forecast forecast = {0};
    weft_error *failure = plan_with(&outlining, &weights, 0, &summary);
    size_t bytes = runtime->weights->bytes + weights.borrowed_bytes;
    if (!failure)
        failure = foresee(runtime, &summary, NULL, bytes, &forecast);
    plan_free(summary.plan);
    weft_error_free(failure);
    if (forecast.memory <= (double)outlining.memory_limit)
        return error;
    weft_error_free(error);
    forecast.fixed -= (double)bytes;
    return refuse_memory(runtime, &forecast);
}

/* Takes the weights back to half of the limit, for good. Every plan goes, since all may hold them.
 * Returns whether they had more. */
static bool halve_weights(runtime *runtime)
{
    if (!packs_all(runtime) || runtime->weights->bytes <= runtime->options.memory_limit / 2)
        return false;
    runtime->is_crowded = true;
    stages_drop_plans(runtime);
    return true;
}

static bool is_short_of_memory(const weft_error *error)
{
    return weft_error_code(error) == WEFT_MEMORY && error != error_no_memory();
}

weft_error *admission_plan(runtime *runtime, callable *callable)
{
    weft_error *error = plan_freely(runtime, callable);
    if (weft_error_code(error) == WEFT_MEMORY &&
        (stages_drop_idle(runtime) || halve_weights(runtime))) {
        weft_error_free(error);
        error = plan_freely(runtime, callable);
    }
    if (is_short_of_memory(error)) {
        weft_error_free(error);
        error = plan_leanly(runtime, callable);
    }
    return is_short_of_memory(error) ? refuse_constants(runtime, &callable->function, error)
                                     : error;
}

/* Admission */

/* Frees what memory it can, the cheapest to lose first. `*found` is false when none is left. */
static weft_error *give_way(runtime *runtime, callable *callable, bool *found)
{
    *found = true;
    if (runtime->executor.tasks_in_flight)
        executor_drain(&runtime->executor);
    else if (stages_drop_idle(runtime) || halve_weights(runtime))
        return callable_plan(runtime, callable);
    else if (!callable->plan->is_lean)
        return plan_leanly(runtime, callable);
    else
        *found = false;
    return NULL;
}

weft_error *admission_check(runtime *runtime, callable *callable, const value *outputs)
{
    const weft_options *options = &runtime->options;
    if (callable->plan->is_small)
        return NULL;
    forecast forecast = {0};
    for (bool found = true; found;) {
        TRY(foresee(runtime, callable, outputs, runtime->weights->bytes, &forecast));
        if (forecast.disk > 0 && halve_weights(runtime)) {
            TRY(callable_plan(runtime, callable));
            continue;
        }
        if (forecast.memory <= (double)options->memory_limit) {
            runtime_store(runtime)->reserved_bytes = (size_t)forecast.fixed;
            runtime_store(runtime)->is_roomy = 4 * forecast.memory < (double)options->memory_limit;
            return check_disk(options, &forecast);
        }
        TRY(give_way(runtime, callable, &found));
    }
    return refuse_memory(runtime, &forecast);
}

weft_error *admission_allocate_output(runtime *runtime, weft_tensor *output)
{
    size_t bytes = shape_bytes(&output->shape, output->dtype);
    const weft_options *options = &runtime->options;
    store *store = runtime_store(runtime);
    const char *folder = *options->output_folder ? options->output_folder : options->spill_folder;
    if (*folder && output->dtype != WEFT_STRING && bytes >= SMALLEST_OUTPUT_FILE &&
        store->live_bytes + bytes > options->memory_limit / OUTPUT_SHARE) {
        char *start = NULL;
        TRY(file_map_nameless(folder, FILE_HEADER_ROOM + bytes, true, &start));
        output->data = start + FILE_HEADER_ROOM;
        return NULL;
    }
    TRY(executor_make_room(&runtime->executor, bytes));
    output->data = memory_aligned(bytes);
    if (!output->data)
        return error_no_memory();
    store_count(store, bytes);
    return NULL;
}
