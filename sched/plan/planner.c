#include "sched/plan/planner.h"

#include <string.h>

#include "base/files/file.h"
#include "sched/plan/fold.h"
#include "sched/plan/map_devices.h"
#include "sched/plan/map_ranks.h"
#include "sched/plan/prepare.h"
#include "sched/plan/scratch.h"

void *planner_keep(planner *planner, const void *source, size_t count, size_t size)
{
    size_t before = planner->plan->arena.total;
    void *kept = arena_alloc(&planner->plan->arena, count, size);
    graph_require(planner->graph, kept);
    planner->graph->other_bytes += planner->plan->arena.total - before;
    return source && count ? memcpy(kept, source, count * size) : kept;
}

void planner_check_size(const planner *planner, size_t bytes)
{
    const weft_options *options = planner->options;
    bytes /= (size_t)options->rank_count;
    if (bytes > machine_describe()->memory && bytes > file_free_bytes(options->spill_folder) &&
        bytes > file_free_bytes(options->output_folder))
        graph_check(planner->graph, bytes_check((double)bytes, options->memory_limit));
}

size_t planner_add_tensor(planner *planner, weft_dtype dtype, const weft_shape *shape)
{
    plan *plan = planner->plan;
    graph_require(planner->graph,
                  arena_reserve(&plan->arena, &plan->tensors, &planner->tensor_capacity,
                                plan->tensor_count + 1, sizeof *plan->tensors));
    plan->tensors[plan->tensor_count] = (tensor_type){dtype, *shape};
    return plan->tensor_count++;
}

size_t planner_tensor_of(planner *planner, buffer *buffer)
{
    if (!buffer->tensor) {
        planner_check_size(planner, buffer_bytes(buffer));
        buffer->tensor = 1 + planner_add_tensor(planner, buffer->dtype, &buffer->shape);
    }
    return buffer->tensor - 1;
}

/* One group, on its way into the plan. */
typedef struct group_draft {
    planner *planner;
    fusion_group *group;
    planned_group *planned;
    buffer **buffers; /* the ports, then the internal ones; constants are in neither */
    size_t buffer_count;
    weight **weights;
    size_t weight_capacity;

    /* For the kind of device whose calls are being listed. */
    device_kind kind;
    bool *in_place; /* for each step: whether all its kernels may write over an operand */
    call *calls;    /* of the task being listed */
    size_t call_capacity;
} group_draft;

static void list_buffers(group_draft *draft, bool internal)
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

static void list_ports(group_draft *draft)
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
        planned->ports[i] = (port){.tensor = planner_tensor_of(planner, buffer),
                                   .writer = planner->graph->origin,
                                   .is_written = buffer->writer && buffer->writer->index >= first,
                                   .is_last_use = !buffer->is_output &&
                                                  buffer->last_step < first + group->step_count};
    }
}

/* The CPU has a constant's address. Accelerators and dry plans have its place among the group's
 * weights, which `buffer->local` remembers. */
static address constant_address(group_draft *draft, buffer *buffer, int64_t offset)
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
        graph_reserve(planner->graph, &draft->weights, &draft->weight_capacity, *count + 1,
                      sizeof(weight *));
        draft->weights[(*count)++] = constant_weight(planner, buffer->constant);
    }
    return (address){BASE_WEIGHT - (ptrdiff_t)*place, .offset = offset};
}

/* Also widens the task's extent of a port to what the box uses. Until resolve_addresses, the base
 * of the address is an index into the draft's buffers. */
static address address_of(group_draft *draft, planned_task *task, const scheduled_step *scheduled,
                          const box *box, int index, int64_t block_begin)
{
    buffer *buffer = scheduled->buffers[index];
    int64_t size = (int64_t)weft_dtype_size(buffer->dtype);
    int64_t offset = box->offsets[index] * size;
    if (buffer->constant)
        return constant_address(draft, buffer, offset);
    if (buffer->local < draft->planned->port_count) {
        extent used = operand_extent(&box->operands[index], 0, box->offsets[index]);
        extent *all = &task->extents[buffer->local];
        all->begin = all->end ? min_int(all->begin, used.begin * size) : used.begin * size;
        all->end = max_int(all->end, used.end * size);
    } else {
        offset -= (int64_t)buffer_bytes(buffer) / draft->group->rows * block_begin;
    }
    return (address){(ptrdiff_t)buffer->local, .offset = offset};
}

/* Lists the calls that take the rows from `begin` to `end` through all the group's steps. Returns
 * NULL, or else the step that no kernel would take. */
static const scheduled_step *list_block(group_draft *draft, planned_task *task, int64_t begin,
                                        int64_t end)
{
    planner *planner = draft->planner;
    call_list *list = &task->lists[draft->kind];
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
                call.addresses[i] = call.prepared_step->packed >> i & 1
                                        ? (address){BASE_CONSTANT}
                                        : address_of(draft, task, scheduled, &box, i, begin);
            graph_reserve(planner->graph, &draft->calls, &draft->call_capacity, list->count + 1,
                          sizeof call);
            draft->calls[list->count++] = call;
        }
    }
    return NULL;
}

static void cut_tasks(const group_draft *draft)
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

/* Makes addresses relative to the scratch or to the task's extents. A later kind of device does not
 * change those extents, since they follow from the task's rows alone. */
static void resolve_addresses(const group_draft *draft, const planned_task *task)
{
    const call_list *list = &task->lists[draft->kind];
    for (const call *call = list->calls; call < list->calls + list->count; call++)
        for (int i = 0; i < call->prepared_step->step.operand_count; i++) {
            address *address = &call->addresses[i];
            if (address->base >= (ptrdiff_t)draft->planned->port_count) {
                address->offset += (int64_t)draft->buffers[address->base]->scratch_offset;
                address->base = BASE_SCRATCH;
            } else if (address->base >= 0) {
                address->offset -= task->extents[address->base].begin;
            }
        }
}

/* Gives every task its calls for one kind of device. Returns as list_block does. */
static const scheduled_step *list_calls(group_draft *draft, device_kind kind)
{
    planner *planner = draft->planner;
    planned_group *planned = draft->planned;
    const fusion_group *group = draft->group;
    int64_t block_rows = kind == DEVICE_CPU ? group->block_rows : group->tile_rows;
    draft->kind = kind;
    memset(draft->in_place, true, group->step_count);
    planner->kernel_scratch = 0;
    for (size_t i = 0; i < planned->task_count; i++) {
        planned_task *task = &planned->tasks[i];
        int64_t begin = (int64_t)i * group->tile_rows;
        int64_t end = min_int(begin + group->tile_rows, group->rows);
        for (; begin < end; begin += block_rows) {
            const scheduled_step *refused =
                list_block(draft, task, begin, min_int(begin + block_rows, end));
            if (refused)
                return refused;
        }
        call_list *list = &task->lists[kind];
        list->calls = planner_keep(planner, draft->calls, list->count, sizeof(call));
    }
    planner->graph->origin = group->steps[0]->origin;
    size_t bytes = scratch_place(planner->graph, group, block_rows, draft->in_place);
    planner_check_size(planner, bytes);
    planned->scratch[kind] =
        (scratch_size){bytes, bytes + memory_round_up(planner->kernel_scratch)};
    for (size_t i = 0; i < planned->task_count; i++)
        resolve_addresses(draft, &planned->tasks[i]);
    planned->kinds |= KIND_BIT(kind);
    return NULL;
}

/* Lists calls for each kind of device that the group was mapped to. If the accelerators' kernels
 * decline when they are prepared, the CPU stands in, provided that it is among the devices. */
static void list_kinds(group_draft *draft)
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

/* Marks the ports that tasks read widely, and the earlier ports that they read across tiles. */
static void find_wide_reads(const group_draft *draft)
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

void planner_plan_group(planner *planner, fusion_group *group, planned_group *planned,
                        double calibration_time)
{
    graph *graph = planner->graph;
    group_draft draft = {planner, group, planned,
                         .in_place = graph_alloc(graph, group->step_count, sizeof(bool))};
    list_ports(&draft);
    graph->origin = group->steps[0]->origin;
    size_t live_bytes = scratch_place(graph, group, group->rows, NULL);
    group_size(group, live_bytes, planner->options);
    map_devices_tiles(group, live_bytes, planner->options, &planner->device_set);
    planned->is_calibration =
        map_devices_calibration(group, calibration_time, planner->options, &planner->device_set);
    cut_tasks(&draft);
    for (size_t j = 0; j < group->step_count; j++)
        planned->runs_alone |= step_wants_all_cores(&group->steps[j]->step);
    /* A small group keeps its kernels on every rank, since each caller may run it itself. */
    bool simulates_all_ranks = planner->options->is_dry_plan && !planner->options->ranks;
    planner->is_foreign = !map_ranks_group(planner, group, planned) &&
                          group_time(group) >= INLINE_TIME && !simulates_all_ranks;
    list_kinds(&draft);
    find_wide_reads(&draft);
    map_devices_costs(group, planner->options, planned);
    planned->is_small = group_time(group) < INLINE_TIME && kind_in(DEVICE_CPU, planned->kinds);
}
