#include "sched/plan/fold.h"

#include <string.h>

#include "base/files/file.h"
#include "sched/layout/weight_slice.h"
#include "sched/plan/planner.h"
#include "sched/plan/run_calls.h"

/* Smaller constants are not worth sharing between plans. */
enum { SHARED_BYTES = 1024 };

/* A part of a constant that one thread copies. */
enum { COPIED_BYTES = 512 << 10 };

/* A group of a constant's plan, whose tasks run in parts of `part_tasks`. */
typedef struct folded_group {
    const planned_group *group;
    char *const *tensors;
    size_t part_tasks;
} folded_group;

static weft_error *run_part(void *context, int64_t index)
{
    const folded_group *folded = context;
    planned_group part = *folded->group;
    part.tasks += (size_t)index * folded->part_tasks;
    part.task_count = folded->part_tasks;
    char **bases = memory_zeroed(2 * part.port_count, sizeof *bases);
    char *scratch = memory_aligned(group_run_scratch_bytes(&part));
    for (size_t i = 0; i < part.port_count && bases; i++)
        bases[i] = folded->tensors[part.ports[i].tensor];
    weft_error *error =
        bases && scratch ? group_run(&part, bases, scratch, NULL, NULL) : error_no_memory();
    memory_free(scratch);
    memory_free(bases);
    return error;
}

static weft_error *run_group(const plan *plan, const planned_group *group, char **tensors)
{
    /* group_run clears all of a lower grid's result, so it must run once. */
    bool is_whole = group->grid.is_lower || group->runs_alone;
    folded_group folded = {group, tensors, is_whole ? group->task_count : 1};
    weight_parts parts = {.count = is_whole ? 1 : (int64_t)group->task_count, run_part, &folded};
    for (const port *port = group->ports; port < group->ports + group->port_count; port++) {
        size_t bytes = plan_tensor_bytes(plan, port->tensor);
        if (!tensors[port->tensor] && !(tensors[port->tensor] = memory_aligned(bytes)))
            return error_no_memory();
        if (port->is_written) {
            parts.data = tensors[port->tensor];
            parts.bytes = bytes;
        }
    }
    weft_error *error = weights_fill(plan->weights, parts);
    for (size_t i = 0; i < group->port_count; i++)
        if (group->ports[i].is_last_use) {
            memory_free(tensors[group->ports[i].tensor]);
            tensors[group->ports[i].tensor] = NULL;
        }
    return error;
}

static weft_error *run_plan(const plan *plan, size_t limit, void *result)
{
    for (size_t i = 0; i < plan->tensor_count; i++)
        TRY(bytes_check((double)plan_tensor_bytes(plan, i), limit));
    char **tensors = memory_zeroed(plan->tensor_count, sizeof *tensors);
    if (!tensors)
        return error_no_memory();
    tensors[plan->outputs[0]] = result;
    weft_error *error = NULL;
    for (size_t i = 0; i < plan->group_count && !error; i++)
        error = run_group(plan, &plan->groups[i], tensors);
    for (size_t i = 0; i < plan->tensor_count; i++)
        if (i != plan->outputs[0])
            memory_free(tensors[i]);
    memory_free(tensors);
    return error;
}

/* The plan is one worker's, so that a constant has the same bits on any machine. Its tasks are
 * still shared with the workers that help to make `outer`, unless that is NULL. */
static weft_error *evaluate(node *constant, const weft_options *options, weights *outer,
                            void *result)
{
    function function = {constant->graph, .outputs = &constant, .output_count = 1};
    weft_options serial = *options;
    serial.workers = serial.rank_count = 1;
    serial.rank = serial.rank_workers = 0;
    serial.profiles = NULL;
    serial.tile = serial.grid_seed = 0;
    serial.devices = KIND_BIT(DEVICE_CPU);
    serial.prefer = 0;
    serial.is_dry_plan = false;
    *serial.spill_folder = *serial.output_folder = '\0';
    weights weights = {.memory_bytes = options->memory_limit / 2, .outer = outer};
    plan *plan = NULL;
    TRY(plan_create(&function, &serial, &weights, false, &plan));
    weft_error *error = run_plan(plan, options->memory_limit, result);
    plan_free(plan);
    return error;
}

weft_error *constant_evaluate(node *constant, const weft_options *options, void *result)
{
    return evaluate(constant, options, NULL, result);
}

void constant_drop_pages(const node *constant)
{
    if (constant->mapped)
        file_drop_pages(constant->data, node_bytes(constant));
}

static bool has_aligned_data(const node *constant)
{
    return constant->data && (uintptr_t)constant->data % weft_dtype_size(constant->dtype) == 0;
}

/* The context of make_plain. */
typedef struct constant_request {
    node *constant;
    const planner *planner;
    char *copy; /* for copy_part */
} constant_request;

static void drop_sources(void *context)
{
    node *constant = context;
    size_t count = 0;
    node **sources = graph_ancestors(constant->graph, &constant, 1, NULL, &count);
    for (size_t i = 0; i < count; i++)
        constant_drop_pages(sources[i]);
}

/* Copying in parts keeps the file's pages and their copy from both being whole in memory. */
static weft_error *copy_part(void *context, int64_t part)
{
    const constant_request *request = context;
    const node *constant = request->constant;
    size_t done = (size_t)part * COPIED_BYTES;
    size_t bytes = (size_t)min_int((int64_t)(node_bytes(constant) - done), COPIED_BYTES);
    memcpy(request->copy + done, (const char *)constant->data + done, bytes);
    if (constant->mapped)
        file_drop_pages((const char *)constant->data + done, bytes);
    return NULL;
}

/* Writes a constant's elements densely to `data`, by computing them or by copying them. */
static weft_error *make_plain(void *data, void *context)
{
    constant_request *request = context;
    node *constant = request->constant;
    weights *weights = request->planner->plan->weights;
    if (!constant->data) {
        if (node_is_weight_slice(constant))
            weight_slice_copy(constant, data);
        else
            TRY(evaluate(constant, request->planner->options, weights, data));
        return graph_guard(constant->graph, drop_sources, constant);
    }
    size_t bytes = node_bytes(constant);
    request->copy = data;
    return weights_fill(
        weights,
        (weight_parts){data, bytes, divide_up((int64_t)bytes, COPIED_BYTES), copy_part, request});
}

weft_error *constant_check_room(const planner *planner, digest key, size_t bytes)
{
    const weights *weights = planner->plan->weights;
    if (table_get(&weights->by_key, key) || weights->spill.folder)
        return NULL;
    return bytes_check((double)bytes + (double)weights->bytes, planner->options->memory_limit);
}

const char *constant_data(planner *planner, node *constant)
{
    plan *plan = planner->plan;
    graph *graph = planner->graph;
    const void *data = table_get(&planner->constants, constant->digest);
    if (data || (constant->borrowed && has_aligned_data(constant)))
        return data ? data : constant->data;

    /* An error from here names the constant's own node. */
    const weft_node *origin = graph->origin;
    graph->origin = NULL;
    constant_request request = {constant, planner};
    size_t bytes = node_bytes(constant);
    if (bytes < SHARED_BYTES) {
        void *kept = planner_keep(planner, NULL, 1, bytes);
        graph_check(graph, make_plain(kept, &request));
        data = kept;
    } else {
        graph_check(graph, model_node_context(constant_check_room(planner, constant->digest, bytes),
                                              constant->origin));
        graph_check(graph, weights_hold(plan->weights, &plan->held, constant->digest, bytes,
                                        make_plain, &request, &data));
    }
    graph->origin = origin;
    graph_require(graph, table_put(&planner->constants, constant->digest, (void *)data));
    /* Constants that are made from this one need not compute it again. */
    constant->data = data;
    constant->borrowed = true;
    constant->mapped = false;
    return data;
}

weight *constant_weight(planner *planner, node *constant)
{
    plan *plan = planner->plan;
    graph *graph = planner->graph;
    size_t bytes = node_bytes(constant);
    const void *data = planner->options->is_dry_plan ? NULL : constant_data(planner, constant);
    /* A small constant is freed with this plan, so its weight, which may live on, is a copy. */
    if (data && bytes < SHARED_BYTES)
        graph_check(graph, weights_hold(plan->weights, &plan->held, constant->digest, bytes,
                                        make_plain, &(constant_request){constant, planner}, &data));
    else
        graph_check(graph,
                    weights_borrow(plan->weights, &plan->held, constant->digest, bytes, data));
    return plan->held.items[plan->held.count - 1];
}

bool constant_holds(void *context, node *condition)
{
    planner *planner = context;
    if (planner->options->is_dry_plan)
        return true;
    const void *value = NULL;
    graph_check(planner->graph,
                weights_hold(planner->plan->weights, &planner->plan->held, condition->digest, 1,
                             make_plain, &(constant_request){condition, planner}, &value));
    return *(const bool *)value;
}

void constant_return(planner *planner)
{
    if (planner->unpacked)
        constant_drop_pages(planner->unpacked);
    memory_free(planner->unpacked_data);
    planner->unpacked = NULL;
    planner->unpacked_data = NULL;
}

weft_error *constant_borrow(planner *planner, node *constant, const char **data, const node **spent)
{
    *spent = NULL;
    if (planner->unpacked != constant) {
        if (has_aligned_data(constant)) {
            *spent = planner->unpacked;
            planner->unpacked = NULL;
        }
        constant_return(planner);
        if (!has_aligned_data(constant)) {
            double bytes = (double)node_bytes(constant) + (double)planner->plan->weights->bytes;
            TRY(model_node_context(bytes_check(bytes, planner->options->memory_limit),
                                   constant->origin));
            planner->unpacked_data = memory_aligned(node_bytes(constant));
            if (!planner->unpacked_data)
                return error_no_memory();
            TRY(make_plain(planner->unpacked_data, &(constant_request){constant, planner}));
        }
        planner->unpacked = constant;
    }
    *data = planner->unpacked_data ? planner->unpacked_data : constant->data;
    return NULL;
}
