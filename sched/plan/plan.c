#include <math.h>
#include <string.h>

#include "base/fork.h"
#include "graph/passes/pipeline.h"
#include "graph/passes/rematerialize.h"
#include "sched/memory/limit.h"
#include "sched/plan/planner.h"
#include "sched/plan/split_channels.h"

enum { TOP_PRIORITY = 1000 };

void *planner_keep(planner *planner, const void *source, size_t count, size_t size)
{
    size_t before = planner->plan->arena.total;
    void *kept = arena_alloc(&planner->plan->arena, count, size);
    graph_require(planner->graph, kept);
    planner->graph->other_bytes += planner->plan->arena.total - before;
    return source && count ? memcpy(kept, source, count * size) : kept;
}

static size_t add_tensor(planner *planner, weft_dtype dtype, const weft_shape *shape)
{
    plan *plan = planner->plan;
    graph_require(planner->graph,
                  arena_reserve(&plan->arena, &plan->tensors, &planner->tensor_capacity,
                                plan->tensor_count + 1, sizeof *plan->tensors));
    plan->tensors[plan->tensor_count] = (tensor_type){dtype, *shape};
    return plan->tensor_count++;
}

static size_t tensor_of(planner *planner, buffer *buffer)
{
    if (!buffer->tensor) {
        graph_check(planner->graph, limit_check_tensor(planner->options, buffer_bytes(buffer)));
        buffer->tensor = 1 + add_tensor(planner, buffer->dtype, &buffer->shape);
    }
    return buffer->tensor - 1;
}

/* One cluster, on its way into the plan. */
typedef struct draft {
    planner *planner;
    fusion_group *group;
    planned_group *planned;
    buffer **buffers; /* the ports, then the internal ones; constants are in neither */
    size_t buffer_count;
    weight **weights;
    size_t weight_capacity;

    /* For the kind of device whose calls are being listed. */
    device_kind kind;
    bool *in_place; /* for each job: whether all of its kernels can */
    call *calls;    /* of the piece being listed */
    size_t call_capacity;
} draft;

static void list_buffers(draft *draft, bool internal)
{
    const fusion_group *group = draft->group;
    for (size_t j = 0; j < group->step_count; j++)
        for (int i = 0; i < group->steps[j]->step.operand_count; i++) {
            buffer *buffer = group->steps[j]->buffers[i];
            bool is_listed =
                buffer->local < draft->buffer_count && draft->buffers[buffer->local] == buffer;
            if (!is_listed && !buffer->constant && buffer_is_internal(buffer, group) == internal) {
                buffer->local = draft->buffer_count++;
                draft->buffers[buffer->local] = buffer;
            }
        }
}

static void list_ports(draft *draft)
{
    planner *planner = draft->planner;
    planned_group *planned = draft->planned;
    const fusion_group *group = draft->group;
    size_t first = group->steps[0]->index;
    size_t most = 0;
    for (size_t j = 0; j < group->step_count; j++)
        most += (size_t)group->steps[j]->step.operand_count;
    draft->buffers = graph_alloc(planner->graph, most, sizeof(buffer *));
    list_buffers(draft, false);
    planned->port_count = draft->buffer_count;
    planned->ports = planner_keep(planner, NULL, planned->port_count, sizeof(port));
    list_buffers(draft, true);
    for (size_t i = 0; i < planned->port_count; i++) {
        buffer *buffer = draft->buffers[i];
        planner->graph->origin = buffer->writer ? buffer->writer->origin : NULL;
        planned->ports[i] = (port){.tensor = tensor_of(planner, buffer),
                                   .writer = planner->graph->origin,
                                   .is_written = buffer->writer && buffer->writer->index >= first,
                                   .is_last_use = !buffer->is_output &&
                                                  buffer->last_step < first + group->step_count};
    }
}

static address constant_address(draft *draft, buffer *buffer, int64_t offset)
{
    planner *planner = draft->planner;
    if (planner->is_foreign)
        return (address){BASE_CONSTANT};
    if (draft->kind == DEVICE_CPU && !planner->options->is_dry_plan)
        return (address){BASE_CONSTANT,
                         .constant = constant_data(planner, buffer->constant) + offset};
    size_t *count = &draft->planned->weight_count;
    size_t *place = &buffer->local;
    digest key = buffer->constant->digest;
    if (*place >= *count || !digest_equal(draft->weights[*place]->key, key))
        for (*place = 0; *place < *count && !digest_equal(draft->weights[*place]->key, key);)
            ++*place;
    if (*place == *count) {
        graph_require(planner->graph,
                      arena_reserve(&planner->graph->arena, &draft->weights,
                                    &draft->weight_capacity, *count + 1, sizeof(weight *)));
        draft->weights[(*count)++] = constant_weight(planner, buffer->constant);
    }
    return (address){BASE_WEIGHT - (ptrdiff_t)*place, .offset = offset};
}

/* Until `resolve_addresses`, a base is an index into the draft's buffers. */
static address address_of(draft *draft, planned_task *planned_task, const scheduled_step *scheduled,
                          const box *box, int index, int64_t block_begin)
{
    buffer *buffer = scheduled->buffers[index];
    int64_t size = (int64_t)weft_dtype_size(buffer->dtype);
    int64_t offset = box->offsets[index] * size;
    if (buffer->constant)
        return constant_address(draft, buffer, offset);
    if (buffer->local < draft->planned->port_count) {
        extent used = operand_extent(&box->operands[index], 0, box->offsets[index]);
        extent *all = &planned_task->extents[buffer->local];
        all->begin = all->end ? min_int(all->begin, used.begin * size) : used.begin * size;
        all->end = max_int(all->end, used.end * size);
    } else {
        offset -= (int64_t)buffer_bytes(buffer) / draft->group->rows * block_begin;
    }
    return (address){(ptrdiff_t)buffer->local, .offset = offset};
}

/* Returns the job that no kernel would take, if there is one. */
static const scheduled_step *list_block(draft *draft, planned_task *planned_task, int64_t begin,
                                        int64_t end)
{
    planner *planner = draft->planner;
    call_list *list = &planned_task->lists[draft->kind];
    for (size_t j = 0; j < draft->group->step_count; j++) {
        const scheduled_step *scheduled = draft->group->steps[j];
        planner->graph->origin = scheduled->origin;
        int64_t scale = tiling_rows(scheduled) / draft->group->rows;
        for (int64_t row = begin * scale; row < end * scale;) {
            box box;
            row = tiling_box(scheduled, row, end * scale, &box);
            int count = scheduled->step.operand_count;
            call call = {prepare_step(planner, scheduled, &box, draft->kind),
                         planner_keep(planner, NULL, (size_t)count, sizeof(address))};
            if (!call.prepared_step)
                return scheduled;
            draft->in_place[j] &= call.prepared_step->kernel->in_place;
            for (int i = 0; i < count; i++)
                call.addresses[i] =
                    call.prepared_step->packed >> i & 1
                        ? (address){BASE_CONSTANT}
                        : address_of(draft, planned_task, scheduled, &box, i, begin);
            graph_require(planner->graph,
                          arena_reserve(&planner->graph->arena, &draft->calls,
                                        &draft->call_capacity, list->count + 1, sizeof call));
            draft->calls[list->count++] = call;
        }
    }
    return NULL;
}

static void cut_tasks(const draft *draft)
{
    planned_group *planned = draft->planned;
    const fusion_group *group = draft->group;
    planned->task_count = (size_t)divide_up(group->rows, group->tile_rows);
    planned->tasks = planner_keep(draft->planner, NULL, planned->task_count, sizeof(planned_task));
    for (size_t i = 0; i < planned->task_count; i++) {
        int64_t rows = min_int(group->tile_rows, group->rows - (int64_t)i * group->tile_rows);
        planned->tasks[i] = (planned_task){
            .extents = planner_keep(draft->planner, NULL, planned->port_count, sizeof(extent)),
            .share = (double)rows / (double)group->rows};
    }
}

/* Every kind reads the same extents, since they follow from the piece's rows alone. */
static void resolve_addresses(const draft *draft, const planned_task *planned_task)
{
    const call_list *list = &planned_task->lists[draft->kind];
    for (const call *call = list->calls; call < list->calls + list->count; call++)
        for (int i = 0; i < call->prepared_step->step.operand_count; i++) {
            address *address = &call->addresses[i];
            if (address->base >= (ptrdiff_t)draft->planned->port_count) {
                address->offset += (int64_t)draft->buffers[address->base]->scratch_offset;
                address->base = BASE_SCRATCH;
            } else if (address->base >= 0) {
                address->offset -= planned_task->extents[address->base].begin;
            }
        }
}

/* Gives every piece its calls for one kind of device. Returns as list_block does. */
static const scheduled_step *list_calls(draft *draft, device_kind kind)
{
    planner *planner = draft->planner;
    planned_group *planned = draft->planned;
    const fusion_group *group = draft->group;
    int64_t block_rows = kind == DEVICE_CPU ? group->block_rows : group->tile_rows;
    draft->kind = kind;
    memset(draft->in_place, true, group->step_count);
    planner->kernel_scratch = 0;
    for (size_t i = 0; i < planned->task_count; i++) {
        planned_task *planned_task = &planned->tasks[i];
        int64_t begin = (int64_t)i * group->tile_rows;
        int64_t end = min_int(begin + group->tile_rows, group->rows);
        for (; begin < end; begin += block_rows) {
            const scheduled_step *refused =
                list_block(draft, planned_task, begin, min_int(begin + block_rows, end));
            if (refused)
                return refused;
        }
        call_list *list = &planned_task->lists[kind];
        list->calls = planner_keep(planner, draft->calls, list->count, sizeof(call));
    }
    planner->graph->origin = group->steps[0]->origin;
    size_t bytes = scratch_place(planner->graph, group, block_rows, draft->in_place);
    graph_check(planner->graph, limit_check_tensor(planner->options, bytes));
    planned->scratch[kind] =
        (scratch_size){bytes, bytes + memory_round_up(planner->kernel_scratch)};
    for (size_t i = 0; i < planned->task_count; i++)
        resolve_addresses(draft, &planned->tasks[i]);
    planned->kinds |= KIND_BIT(kind);
    return NULL;
}

/* Kernels may still decline when they are prepared. Then the CPU stands in, if it is allowed. */
static void list_kinds(draft *draft)
{
    planner *planner = draft->planner;
    planned_group *planned = draft->planned;
    kind_set wanted = draft->group->steps[0]->kinds;
    const scheduled_step *refused = NULL;
    for (int kind = DEVICE_KIND_COUNT - 1; kind >= DEVICE_CPU; kind--) {
        if (kind == DEVICE_CPU && !planned->kinds)
            wanted |= planner->device_set.kinds;
        if (kind_in((device_kind)kind, wanted))
            refused = list_calls(draft, (device_kind)kind);
    }
    if (refused && (!planned->kinds || draft->kind == DEVICE_CPU))
        map_devices_fail(planner->graph, &refused->step, planner->device_set.kinds);
    planned->weights =
        planner_keep(planner, draft->weights, planned->weight_count, sizeof(weight *));
}

static void find_wide_reads(const draft *draft)
{
    planned_group *planned = draft->planned;
    for (size_t i = 0; i < planned->port_count; i++) {
        port *port = &planned->ports[i];
        double read = 0;
        for (size_t j = 0; j < planned->task_count; j++) {
            extent used = planned->tasks[j].extents[i];
            read += (double)(used.end - used.begin);
            port->widest_bytes =
                (size_t)max_int((int64_t)port->widest_bytes, used.end - used.begin);
        }
        buffer *buffer = draft->buffers[i];
        port->is_read_widely = read > 1.9 * (double)buffer_bytes(buffer);
        if (port->is_written) {
            buffer->port = port;
            buffer->task_count = planned->task_count;
        } else if (buffer->task_count > 1) {
            buffer->port->is_read_across |=
                port->is_read_widely || planned->task_count != buffer->task_count;
        }
    }
}

static double time_of(const fusion_group *group)
{
    return group->work + CALL_OVERHEAD * (double)group->step_count;
}

static void plan_group(planner *planner, fusion_group *group, planned_group *planned,
                       double calibration_time)
{
    graph *graph = planner->graph;
    draft draft = {planner, group, planned,
                   .in_place = graph_alloc(graph, group->step_count, sizeof(bool))};
    list_ports(&draft);
    graph->origin = group->steps[0]->origin;
    size_t live_bytes = scratch_place(graph, group, group->rows, NULL);
    group_size(group, live_bytes, planner->options);
    map_devices_tiles(group, live_bytes, planner->options, &planner->device_set);
    planned->is_calibration =
        map_devices_calibration(group, calibration_time, planner->options, &planner->device_set);
    cut_tasks(&draft);
    bool simulates_all_ranks = planner->options->is_dry_plan && !planner->options->ranks;
    planner->is_foreign = !map_ranks_group(planner, group, planned) &&
                          time_of(group) >= INLINE_TIME && !simulates_all_ranks;
    list_kinds(&draft);
    find_wide_reads(&draft);
    map_devices_costs(group, planner->options, planned);
    for (size_t j = 0; j < group->step_count; j++)
        planned->runs_alone |= step_wants_all_cores(&group->steps[j]->step);
    planned->is_small = time_of(group) < INLINE_TIME && kind_in(DEVICE_CPU, planned->kinds);
}

/* By the longest path of tasks from each cluster to the end. */
static void set_priorities(planner *planner, const fusion_group *groups)
{
    plan *plan = planner->plan;
    double *after_tensor = graph_alloc(planner->graph, plan->tensor_count, sizeof(double));
    double *paths = graph_alloc(planner->graph, plan->group_count, sizeof(double));
    double longest = 1;
    for (size_t i = plan->group_count; i-- > 0;) {
        const planned_group *planned = &plan->groups[i];
        const port *end = planned->ports + planned->port_count;
        for (const port *port = planned->ports; port < end; port++)
            paths[i] = fmax(paths[i], port->is_written ? after_tensor[port->tensor] : 0);
        paths[i] += time_of(&groups[i]) / (double)planned->task_count;
        for (const port *port = planned->ports; port < end; port++)
            after_tensor[port->tensor] = fmax(after_tensor[port->tensor], paths[i]);
        longest = fmax(longest, paths[i]);
    }
    for (size_t i = 0; i < plan->group_count; i++)
        plan->groups[i].priority = (int)(TOP_PRIORITY * paths[i] / longest);
}

/* A reduction may read a tensor that never exists whole, such as a broadcast. If that is far larger
 * than the machine's memory, a shape is wrong, and the run would go on for hours. */
static void refuse_endless_reductions(planner *planner)
{
    const double most = 16 * (double)machine_describe()->memory;
    graph *graph = planner->graph;
    for (size_t i = 0; i < graph->node_count; i++) {
        const node *x = graph->nodes[i];
        bool reduces = x->kind == NODE_REDUCE || x->kind == NODE_ARGREDUCE;
        if (!reduces || (double)node_bytes(x->inputs[0]) <= most)
            continue;
        graph->origin = x->origin;
        graph_check(graph, limit_check_tensor(planner->options, node_bytes(x->inputs[0])));
    }
}

/* Where a concat's parts lie end to end, the jobs that make them write straight into its result.
 * The concat still runs, so that whatever reads it waits for them all. This is for host memory.
 * A concat that is a part itself has been placed already. */
static void place_parts(plan *plan, const scheduled_step *scheduled)
{
    size_t whole = scheduled->buffers[0]->tensor;
    if (scheduled->step.primitive != PRIMITIVE_CONCAT || scheduled->step.outer || !whole)
        return;
    size_t offset = plan->tensors[whole - 1].offset;
    whole = plan->tensors[whole - 1].whole ? plan->tensors[whole - 1].whole : whole;
    for (int i = 1; i < scheduled->step.operand_count; i++) {
        const buffer *part = scheduled->buffers[i];
        const operand *operand = &scheduled->step.operands[i];
        size_t bytes = shape_bytes(&operand->shape, operand->dtype);
        if (part->writer && part->tensor && !part->is_output &&
            part->last_step == scheduled->index && bytes == buffer_bytes(part) &&
            operand_is_dense(operand)) {
            plan->tensors[part->tensor - 1].whole = whole;
            plan->tensors[part->tensor - 1].offset = offset;
        }
        offset += bytes;
    }
}

static void thin(void *context)
{
    planner *planner = context;
    planner->outputs = recompute_distant(planner->original, planner->thinned);
}

/* The outputs to plan. Nodes are ordered by their place in a graph, so it takes one of its own to
 * put new ones between the others. */
static node *const *thinned_outputs(planner *planner)
{
    const function *original = planner->original;
    if (!planner->options->rewrites || !planner->fold || original->graph->settings.checks_nan)
        return original->outputs;
    planner->thinned = graph_create(original->graph->settings);
    graph_require(planner->graph, planner->thinned);
    planner->thinned->other_bytes = planner->graph->other_bytes;
    graph_check(planner->graph, graph_guard(planner->thinned, thin, planner));
    planner->graph->other_bytes += planner->thinned->arena.total;
    return planner->outputs;
}

static void build(void *context)
{
    planner *planner = context;
    plan *plan = planner->plan;
    const function *original = planner->original;
    bool rewrites = planner->options->rewrites;
    planner->graph->settings.fold = rewrites && planner->fold;
    planner->graph->other_bytes = original->graph->arena.total;
    function function = {planner->graph, NULL, original->input_count,
                         graph_copy(planner->graph, thinned_outputs(planner),
                                    original->output_count, NULL, rewrite_for_planning),
                         original->output_count};
    refuse_endless_reductions(planner);
    step_list list =
        layout_function(&function, (layout_settings){rewrites, planner->graph->settings.fold,
                                                     constant_holds, planner});
    for (size_t i = 0; i < original->input_count; i++) {
        add_tensor(planner, original->inputs[i]->dtype, &original->inputs[i]->shape);
        if (list.inputs[i])
            list.inputs[i]->tensor = 1 + i;
    }

    plan->input_count = original->input_count;
    steps_hoist_outputs(planner->graph, &list);
    steps_order(planner->graph, &list);
    map_steps_to_devices(planner->graph, &list, planner->options, &planner->device_set);
    if (rewrites && !planner->device_set.count)
        channels_split(planner->graph, &list, planner->options);
    fusion_group *groups =
        groups_choose(planner->graph, &list, planner->options, &plan->group_count);
    plan->groups = planner_keep(planner, NULL, plan->group_count, sizeof *plan->groups);
    map_ranks_start(planner, &list);
    double time = 0;
    for (size_t i = 0; i < plan->group_count; i++) {
        plan_group(planner, &groups[i], &plan->groups[i], i ? 0 : list.calibration_time);
        time += kind_in(DEVICE_CPU, plan->groups[i].kinds) ? time_of(&groups[i]) : INLINE_TIME;
    }
    plan->is_small = time < INLINE_TIME;
    /* In a large plan, small clusters may be many, and then the workers should share them. */
    for (size_t i = 0; i < plan->group_count && !plan->is_small; i++)
        plan->groups[i].is_small &= time_of(&groups[i]) < TASK_OVERHEAD;
    plan->outputs = planner_keep(planner, NULL, original->output_count, sizeof *plan->outputs);
    for (size_t i = 0; i < original->output_count; i++)
        plan->outputs[i] = tensor_of(planner, list.outputs[i]);
    set_priorities(planner, groups);
    map_ranks_finish(planner, groups);
    for (size_t i = list.count; i-- > 0 && !planner->device_set.count && !planner->rank_mapper;)
        place_parts(plan, list.steps[i]);
}

weft_error *plan_create(const function *function, const weft_options *options, weights *weights,
                        bool fold, plan **created)
{
    planner planner = {function, options, fold, graph_create(function->graph->settings),
                       memory_zeroed(1, sizeof(plan))};
    weft_error *error = error_no_memory();
    if (planner.graph && planner.plan) {
        planner.plan->weights = weights;
        planner.plan->is_lean = options->is_lean;
        error = graph_guard(planner.graph, build, &planner);
    }
    constant_return(&planner);
    table_free(&planner.prepared_steps);
    table_free(&planner.constants);
    graph_free(planner.graph);
    graph_free(planner.thinned);
    if (error)
        plan_free(planner.plan);
    else
        *created = planner.plan;
    return error;
}

void plan_free(plan *plan)
{
    if (!plan)
        return;
    fork_hold();
    for (const prepared_step *prepared_step = plan->prepared_steps; prepared_step;
         prepared_step = prepared_step->next)
        if (prepared_step->kernel->release)
            prepared_step->kernel->release(prepared_step->state);
    fork_release();
    if (plan->weights)
        weights_release(plan->weights, &plan->held);
    arena_free(&plan->arena);
    memory_free(plan);
}
