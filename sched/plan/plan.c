#include "sched/plan/plan.h"

#include <math.h>

#include "base/fork.h"
#include "graph/passes/complex.h"
#include "graph/passes/pairwise.h"
#include "graph/passes/pipeline.h"
#include "graph/passes/rematerialize.h"
#include "graph/passes/rounding.h"
#include "sched/groups/order.h"
#include "sched/groups/waves.h"
#include "sched/layout/layout.h"
#include "sched/plan/axes.h"
#include "sched/plan/fold.h"
#include "sched/plan/map_devices.h"
#include "sched/plan/map_ranks.h"
#include "sched/plan/overwrite.h"
#include "sched/plan/planner.h"

/* On several ranks, the caller's thread would have to gather a larger tensor to read any of it. */
enum { MOST_GATHERED_BYTES = 256 << 10 };

/* A group's priority grows with the longest path of tasks from it to the end. */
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
        paths[i] += group_time(&groups[i]) / (double)grid_tile_count(&planned->grid);
        for (const port *port = planned->ports; port < end; port++)
            after_tensor[port->tensor] = fmax(after_tensor[port->tensor], paths[i]);
        longest = fmax(longest, paths[i]);
    }
    for (size_t i = 0; i < plan->group_count; i++)
        plan->groups[i].priority = groups[i].steps[0]->cyclic.is_urgent
                                       ? TOP_PRIORITY
                                       : (int)((TOP_PRIORITY - 1) * paths[i] / longest);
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
        planner_check_size(planner, node_bytes(x->inputs[0]));
    }
}

/* Where a concat's parts lie end to end, the steps that make them write straight into its result.
 * The concat still runs, so that whatever reads it waits for them all. This works in host memory
 * alone. Steps come last to first, so a concat that is itself a part has been placed already. */
static void place_parts(plan *plan, const scheduled_step *scheduled)
{
    size_t whole = scheduled->buffers[0]->tensor;
    if (scheduled->step.primitive != PRIMITIVE_CONCAT || scheduled->step.outer || !whole ||
        scheduled->columns)
        return;
    size_t offset = plan->tensors[whole - 1].offset;
    whole = plan->tensors[whole - 1].whole ? plan->tensors[whole - 1].whole : whole;
    for (int i = 1; i < scheduled->step.operand_count; i++) {
        const buffer *part = scheduled->buffers[i];
        const operand *operand = &scheduled->step.operands[i];
        size_t bytes = shape_bytes(&operand->shape, operand->dtype);
        if (part->writer && !part->writer->columns && part->tensor && !part->is_output &&
            part->last_step == scheduled->index && bytes == buffer_bytes(part) &&
            operand_is_dense(operand)) {
            plan->tensors[part->tensor - 1].whole = whole;
            plan->tensors[part->tensor - 1].offset = offset;
        }
        offset += bytes;
    }
}

/* A loop gives a body's outputs back to it as inputs. So an output that looks like an input which
 * is read with a halo has its tiles end to end. */
static void keep_halos_together(plan *plan, const function *function)
{
    size_t bytes = 0;
    for (size_t i = 0; i < function->input_count; i++)
        bytes = plan->tensors[i].is_read_with_halo ? plan_tensor_bytes(plan, i) : bytes;
    for (planned_group *group = plan->groups; group < plan->groups + plan->group_count; group++)
        for (port *port = group->ports; port < group->ports + group->port_count; port++)
            port->is_read_across |= port->is_written && group->task_count > 1 &&
                                    plan_tensor_bytes(plan, port->tensor) == bytes &&
                                    plan->tensors[port->tensor].is_output;
}

static void find_small(const planner *planner, const fusion_group *groups)
{
    plan *plan = planner->plan;
    double time = 0;
    for (size_t i = 0; i < plan->group_count; i++)
        time += plan->groups[i].is_small ? group_time(&groups[i]) : INLINE_TIME;
    plan->is_small = time < INLINE_TIME;
    for (size_t i = 0; i < plan->tensor_count && planner->rank_mapper; i++)
        plan->is_small &= plan_tensor_bytes(plan, i) <= MOST_GATHERED_BYTES;
    /* In a large plan, small groups may be many, and then the workers should share them. */
    for (size_t i = 0; i < plan->group_count && !plan->is_small; i++)
        plan->groups[i].is_small &= group_time(&groups[i]) < TASK_OVERHEAD;
    /* Handles for all the items of a sequence would cost the caller more than the work does. */
    for (size_t i = 0; i < plan->group_count && !planner->rank_mapper; i++)
        plan->groups[i].is_small |=
            !planner->device_set.count &&
            group_time(&groups[i]) < (double)plan->groups[i].port_count * HANDLE_OVERHEAD;
}

static void rematerialize(void *context)
{
    planner *planner = context;
    planner->outputs = rematerialize_distant(&planner->summed, planner->rematerialized);
}

/* The outputs to plan, after the passes over the whole function. Nodes run in the order in which
 * their graph got them, so putting new ones between the others takes a new graph. */
static node *const *outputs_to_plan(planner *planner)
{
    const function *original = &planner->separated;
    complex_separate_parts(planner->graph, planner->original, &planner->separated);
    if (!planner->options->rewrites || !planner->fold || original->graph->settings.checks_nan)
        return original->outputs;
    planner->matched = *original;
    if (original->graph->settings.has_accelerators)
        rounding_match_patterns(planner->graph, original, &planner->matched);
    pairwise_rewrite(planner->graph, &planner->matched, &planner->summed);
    planner->rematerialized = graph_create(original->graph->settings);
    graph_require(planner->graph, planner->rematerialized);
    planner->rematerialized->other_bytes = planner->graph->other_bytes;
    graph_check(planner->graph, graph_guard(planner->rematerialized, rematerialize, planner));
    planner->graph->other_bytes += planner->rematerialized->arena.total;
    return planner->outputs;
}

static void build(void *context)
{
    planner *planner = context;
    plan *plan = planner->plan;
    const function *original = planner->original;
    bool rewrites = planner->options->rewrites;
    planner->graph->settings.fold = rewrites && planner->fold;
    planner->graph->settings.is_lean = options_allow_lean_steps(planner->options);
    planner->graph->other_bytes = original->graph->arena.total;
    division_prepare_graph(planner->graph, original, planner->options);
    function function = {planner->graph, NULL, original->input_count,
                         graph_copy(planner->graph, outputs_to_plan(planner),
                                    original->output_count, NULL, rewrite_for_planning),
                         original->output_count};
    refuse_endless_reductions(planner);
    bool is_for_tests = planner->options->tile || planner->options->grid_seed;
    step_list list = layout_function(
        &function, (layout_settings){rewrites, is_for_tests, constant_holds, planner});
    for (size_t i = 0; i < original->input_count; i++) {
        planner_add_tensor(planner, original->inputs[i]->dtype, &original->inputs[i]->shape);
        if (list.inputs[i])
            list.inputs[i]->tensor = 1 + i;
    }

    steps_choose_rows(planner, &list);
    map_steps_to_devices(planner, &list);
    steps_choose_columns(planner, &list);
    steps_hoist_outputs(planner->graph, &list);
    steps_order(planner->graph, &list);
    steps_order_in_waves(planner->graph, &list);
    map_devices_choose_calibration(planner, &list);
    fusion_group *groups = groups_choose(planner->graph, &list, planner->options,
                                         &planner->division, &plan->group_count);
    division_finish(&planner->division, groups, plan->group_count, planner->options,
                    &planner->device_set);
    plan->groups = planner_keep(planner, NULL, plan->group_count, sizeof *plan->groups);
    map_ranks_start(planner, &list);
    for (size_t i = 0; i < plan->group_count; i++)
        planner_plan_group(planner, &groups[i], &plan->groups[i], i ? 0 : list.calibration_time);
    find_small(planner, groups);
    plan->outputs = planner_keep(planner, NULL, original->output_count, sizeof *plan->outputs);
    for (size_t i = 0; i < original->output_count; i++)
        plan->outputs[i] = planner_tensor_of(planner, list.outputs[i]);
    set_priorities(planner, groups);
    keep_halos_together(plan, original);
    if (planner->device_set.count || planner->rank_mapper)
        return;
    for (size_t i = list.count; i-- > 0;)
        place_parts(plan, list.steps[i]);
    if (!original->graph->settings.is_whole_model)
        plan_find_overwrites(plan, original->input_count);
}

weft_error *plan_create(const function *function, const weft_options *options, weights *weights,
                        bool fold, plan **created)
{
    planner planner = {function, options, fold, graph_create(function->graph->settings),
                       memory_zeroed(1, sizeof(plan))};
    weft_error *error = error_no_memory();
    if (planner.graph && planner.plan) {
        planner.packs_boxes =
            options->rank_count > 1 || options->is_reproducible || options->grid_seed;
        planner.plan->weights = weights;
        planner.plan->is_lean = options->is_lean;
        error = graph_guard(planner.graph, build, &planner);
    }
    constant_return(&planner);
    table_free(&planner.prepared_steps);
    table_free(&planner.cuttings);
    table_free(&planner.constants);
    if (options->is_dry_plan && !error)
        planner.plan->graph = planner.graph;
    else
        graph_free(planner.graph);
    graph_free(planner.rematerialized);
    if (planner.summed.graph != planner.matched.graph)
        graph_free(planner.summed.graph);
    if (planner.matched.graph != planner.separated.graph)
        graph_free(planner.matched.graph);
    if (planner.separated.graph != function->graph)
        graph_free(planner.separated.graph);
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
    for (const prepared_step *each = plan->prepared_steps; each; each = each->next)
        if (each->kernel->release)
            each->kernel->release(each->state);
    fork_release();
    if (plan->weights)
        weights_release(plan->weights, &plan->held);
    graph_free(plan->graph);
    arena_free(&plan->arena);
    memory_free(plan);
}
