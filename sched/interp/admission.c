#include "sched/interp/admission.h"

#include <math.h>

#include "base/files/file.h"
#include "sched/interp/call.h"
#include "sched/interp/stage_cache.h"
#include "sched/predict/lifetimes.h"

enum {
    OUTPUT_SHARE = 8, /* of the limit, past which outputs go to files */
    SMALLEST_OUTPUT_FILE = 64 << 10,
    PLAN_SHARE = 8, /* of the limit, for the plans of other shapes */
    MOST_PLAN_BYTES = 1 << 30,
    TILE_HANDLE_BYTES = 4 << 10, /* what StarPU keeps for a tile */
    PROGRAM_PLAN_BYTES = 4 << 20 /* of plans count as weft's own memory, outside the limit */
};

/* The most of the limit that packed weights ever take. */
static const double most_weight_share = 0.875;

size_t admission_plan_share(const weft_options *options)
{
    size_t share = options->memory_limit / PLAN_SHARE;
    return PROGRAM_PLAN_BYTES + (share < MOST_PLAN_BYTES ? share : MOST_PLAN_BYTES);
}

/* Weights that all fit are all packed, until tensors ask for that memory. On several ranks, weights
 * keep to half of the limit, since tapes may take the other half. */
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

/* What a call would take at its peak. */
typedef struct peak_need {
    double fixed;        /* weights, plans and scratch memory, which never spill */
    double memory, disk; /* in all */
    double reserved;     /* of `memory`, outside the store */
    double filed;        /* outputs that a higher limit might bring from their files into memory */
    const weft_node *node; /* that writes the tensor with which the memory peaks */
} peak_need;

/* Bytes in memory, and bytes that have spilled. */
typedef struct footprint {
    double memory, disk;
} footprint;

typedef struct counted_tensor {
    footprint own, copies; /* the tiles that this rank writes, and those that it receives */
    bool is_allocated;     /* by the caller, before the call */
} counted_tensor;

/* The count of this rank's bytes, as it goes through a plan's lifetimes. */
typedef struct byte_count {
    runtime *runtime;
    const plan *plan;
    counted_tensor *tensors;
    peak_need *need;
    footprint now;
} byte_count;

/* Starts a need with what no spill can take: the weights, the most scratch memory that any group
 * uses at once, the plans, and StarPU's handles for this rank's tiles of the group that has the
 * most. Boxes with gaps are packed in scratch memory too, unless a spill takes them, as it
 * does on the CPU alone. */
static peak_need need_without_tensors(const runtime *runtime, const plan *plan, size_t weight_bytes)
{
    const weft_options *options = &runtime->options;
    double scratch = 0, with_boxes = 0, tiles = 0;
    const weft_node *node = NULL;
    for (const planned_group *group = plan->groups; group < plan->groups + plan->group_count;
         group++) {
        double all = group_scratch_bytes(group, DEVICE_CPU, options->workers);
        double tasks = fmin(options->workers, (double)group->cpu_task_count);
        for (size_t i = 0; i < group->port_count && all > with_boxes; i++)
            node = group->ports[i].is_written ? group->ports[i].writer : node;
        scratch = fmax(scratch, tasks * (double)group->scratch[DEVICE_CPU].bytes);
        with_boxes = fmax(with_boxes, all);
        tiles = fmax(tiles, (double)group->task_count);
    }
    double bookkeeping = (double)runtime->plan_bytes + tiles * TILE_HANDLE_BYTES;
    double fixed = (double)weight_bytes + scratch + fmax(bookkeeping - PROGRAM_PLAN_BYTES, 0);
    bool boxes_spill = *options->spill_folder && !devices_are_likely(options);
    return (peak_need){fixed, fixed + (boxes_spill ? 0 : with_boxes - scratch), .node = node};
}

/* Counts `held` bytes more, on disk if the store would now spill an allocation of `asked` bytes. */
static void take(byte_count *count, footprint *holder, size_t asked, double held,
                 const weft_node *writer)
{
    footprint *now = &count->now;
    bool spills = store_spills(runtime_store(count->runtime), now->memory, asked);
    *(spills ? &holder->disk : &holder->memory) += held;
    *(spills ? &now->disk : &now->memory) += held;
    if (now->memory > count->need->memory)
        count->need->node = writer;
    count->need->memory = fmax(count->need->memory, now->memory);
    count->need->disk = fmax(count->need->disk, now->disk);
}

static void give_back(byte_count *count, footprint *holder)
{
    count->now.memory -= holder->memory;
    count->now.disk -= holder->disk;
    *holder = (footprint){0};
}

static weft_error *count_event(void *context, lifetime_event event)
{
    byte_count *count = context;
    const planned_group *group = event.group;
    const port *port = &group->ports[event.port];
    counted_tensor *tensor = &count->tensors[event.tensor];
    if (event.kind == LIFETIME_BORN && !tensor->is_allocated) {
        size_t bytes = plan_tensor_bytes(count->plan, event.tensor);
        size_t own = event.tensor == port->tensor ? port->own_bytes : bytes;
        size_t held = own ? store_footprint(own, (size_t)box_size(port->widest)) : 0;
        take(count, &tensor->own, bytes, (double)(sizeof(struct tensor) + held), port->writer);
    } else if (event.kind == LIFETIME_READ) {
        take(count, port->is_read_whole ? &tensor->own : &tensor->copies, port->received_bytes,
             (double)port->received_bytes, port->writer);
    } else if (event.kind == LIFETIME_COPIES_DROPPED) {
        give_back(count, &tensor->copies);
    } else if (event.kind == LIFETIME_FREED) {
        give_back(count, &tensor->own);
        give_back(count, &tensor->copies);
    }
    return NULL;
}

/* Large outputs lie in files (see admission_allocate_output). Under a limit that is raised to
 * `memory`, so many of their bytes could come back into memory, and a refusal must allow for it. */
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
static weft_error *find_need(runtime *runtime, const callable *callable, const value *outputs,
                             size_t weight_bytes, peak_need *need)
{
    const plan *plan = callable->plan;
    counted_tensor *tensors = memory_zeroed(plan->tensor_count, sizeof *tensors);
    if (!tensors)
        return error_no_memory();
    for (size_t i = 0; outputs && i < callable->function.output_count; i++)
        tensors[plan->outputs[i]].is_allocated |= outputs[i].tensor != NULL;
    *need = need_without_tensors(runtime, plan, weight_bytes);
    need->reserved = need->memory;
    need->memory += (double)runtime_store(runtime)->live_bytes;
    byte_count count = {runtime, plan, tensors, need, {need->memory}};
    weft_error *error = lifetimes_walk(plan, count_event, &count);
    need->filed = filed_bytes(runtime, callable, outputs, need->memory);
    memory_free(tensors);
    return error;
}

/* Rounded up, so that the figure will do as a limit. */
static short_text needed_text(double bytes)
{
    double tenth = pow(1024, floor(log2(bytes) / 10)) / 10;
    return bytes_text(ceil(bytes / tenth) * tenth);
}

static weft_error *refuse_memory(runtime *runtime, const peak_need *need)
{
    const weft_options *options = &runtime->options;
    double needed = need->memory + need->filed;
    runtime->executor.needed_bytes = needed;
    bool can_spill = !*options->spill_folder && need->fixed < (double)options->memory_limit;
    return model_node_context(
        error_new(WEFT_MEMORY, "needs %s of memory, and the limit is %s%s",
                  needed_text(needed).text, bytes_text((double)options->memory_limit).text,
                  can_spill ? "; a spill folder (--spill) would take the rest" : ""),
        need->node);
}

static weft_error *check_disk(const weft_options *options, const peak_need *need)
{
    double free_bytes = need->disk > 0 ? (double)file_free_bytes(options->spill_folder) : 0;
    if (need->disk <= free_bytes)
        return NULL;
    return error_new(WEFT_IO, "needs %s of disk in %s, which has %s free",
                     needed_text(need->disk).text, options->spill_folder,
                     bytes_text(free_bytes).text);
}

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

static weft_error *plan_anew(runtime *runtime, callable *callable, bool is_lean)
{
    weft_options options = runtime->options;
    options.is_lean |= is_lean;
    weft_error *error =
        plan_with(&options, runtime->weights, is_lean ? 0 : weight_share(runtime), callable);
    callable_count(runtime, callable);
    return error;
}

/* Planning stops at the first constant that does not fit. A dry plan makes no constant, so it can
 * give a figure for them all. Takes the error, and returns it if that figure fits. */
static weft_error *refuse_constants(runtime *runtime, const function *function, weft_error *error)
{
    weft_options dry_options = runtime->options;
    dry_options.is_dry_plan = dry_options.is_lean = true;
    weights weights = {PTHREAD_MUTEX_INITIALIZER};
    callable dry_callable = {*function};
    peak_need need = {0};
    weft_error *failure = plan_with(&dry_options, &weights, 0, &dry_callable);
    size_t bytes = runtime->weights->bytes + weights.borrowed_bytes;
    if (!failure)
        failure = find_need(runtime, &dry_callable, NULL, bytes, &need);
    plan_free(dry_callable.plan);
    weft_error_free(failure);
    if (need.memory <= (double)dry_options.memory_limit)
        return error;
    weft_error_free(error);
    need.fixed -= (double)bytes;
    return refuse_memory(runtime, &need);
}

/* Takes the weights back to half of the limit, for good. Every plan is dropped, since any may hold
 * them. Returns false, and does nothing, if they had no more than half. */
static bool halve_weights(runtime *runtime)
{
    if (!packs_all(runtime) || runtime->weights->bytes <= runtime->options.memory_limit / 2)
        return false;
    runtime->is_crowded = true;
    stages_drop_plans(runtime);
    return true;
}

/* Whether the limit was reached, rather than an allocation failing. */
static bool is_short_of_memory(const weft_error *error)
{
    return weft_error_code(error) == WEFT_MEMORY && error != error_no_memory();
}

weft_error *admission_plan(runtime *runtime, callable *callable)
{
    weft_error *error = plan_anew(runtime, callable, false);
    if (weft_error_code(error) == WEFT_MEMORY &&
        (stages_drop_idle(runtime) || halve_weights(runtime))) {
        weft_error_free(error);
        error = plan_anew(runtime, callable, false);
    }
    if (is_short_of_memory(error)) {
        weft_error_free(error);
        error = plan_anew(runtime, callable, true);
    }
    return is_short_of_memory(error) ? refuse_constants(runtime, &callable->function, error)
                                     : error;
}

/* Frees what memory it can, the cheapest to lose first. `*found` is false when none is left. */
static weft_error *give_way(runtime *runtime, callable *callable, bool *found)
{
    *found = true;
    if (runtime->executor.in_flight.tasks)
        executor_drain(&runtime->executor);
    else if (stages_drop_idle(runtime) || halve_weights(runtime))
        return callable_plan(runtime, callable);
    else if (!callable->plan->is_lean)
        return plan_anew(runtime, callable, true);
    else
        *found = false;
    return NULL;
}

weft_error *admission_check(runtime *runtime, callable *callable, const value *outputs)
{
    const weft_options *options = &runtime->options;
    if (callable->plan->is_small)
        return NULL;
    peak_need need = {0}, least = {.memory = INFINITY};
    for (bool found = true; found;) {
        TRY(find_need(runtime, callable, outputs, runtime->weights->bytes, &need));
        if (need.disk > 0 && halve_weights(runtime)) {
            TRY(callable_plan(runtime, callable));
            continue;
        }
        if (need.memory <= (double)options->memory_limit) {
            runtime_store(runtime)->reserved_bytes = (size_t)need.reserved;
            runtime_store(runtime)->is_roomy = 4 * need.memory < (double)options->memory_limit;
            return check_disk(options, &need);
        }
        least = need.memory + need.filed <= least.memory + least.filed ? need : least;
        TRY(give_way(runtime, callable, &found));
    }
    return refuse_memory(runtime, &least);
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
