#include "sched/plan/planner.h"

#include <string.h>

#include "base/files/file.h"
#include "sched/groups/scratch.h"
#include "sched/plan/fold.h"
#include "sched/plan/map_devices.h"
#include "sched/plan/map_ranks.h"
#include "sched/plan/ports.h"
#include "sched/plan/prepare.h"
#include "sched/plan/tiler.h"

void *planner_keep(planner *planner, const void *source, size_t count, size_t size)
{
    size_t before = planner->plan->arena.total;
    void *kept = arena_alloc(&planner->plan->arena, count, size);
    graph_require(planner->graph, kept);
    planner->graph->other_bytes += planner->plan->arena.total - before;
    return source && count ? memcpy(kept, source, count * size) : kept;
}

void *planner_borrow(planner *planner, size_t bytes)
{
    graph_reserve(planner->graph, &planner->borrowed, &planner->borrowed_bytes, bytes + 1, 1);
    return planner->borrowed;
}

int64_t planner_draw(const planner *planner, size_t key, int64_t count)
{
    uint64_t words[] = {(uint64_t)planner->options->grid_seed, key};
    return (int64_t)(digest_of(words, sizeof words).low % (uint64_t)count);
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
        planner->plan->tensors[buffer->tensor - 1].is_output = buffer->is_output;
    }
    return buffer->tensor - 1;
}

/* One group, on its way into the plan. */
typedef struct group_draft {
    planner *planner;
    fusion_group *group;
    planned_group *planned;

    /* For the kind of device whose calls are being listed. */
    device_kind kind;
    bool *in_place; /* for each step: whether all its kernels may write over an operand */
    call *calls;    /* of the task being listed */
    size_t call_capacity;
    weight **weights; /* of the task being listed */
    size_t weight_count, weight_capacity;
    int64_t block_rows, block_columns; /* the most in any block so far */
} group_draft;

/* The CPU has a constant's address. Accelerators and dry plans have its place among the task's
 * weights, which `buffer->local` remembers. */
static address constant_address(group_draft *draft, buffer *buffer, int64_t offset)
{
    planner *planner = draft->planner;
    if (draft->kind == DEVICE_CPU && !planner->options->is_dry_plan)
        return (address){BASE_CONSTANT,
                         .constant = constant_data(planner, buffer->constant) + offset};
    if (!buffer->weight)
        buffer->weight = constant_weight(planner, buffer->constant);
    size_t *count = &draft->weight_count, *place = &buffer->local;
    if (*place >= *count || draft->weights[*place] != buffer->weight)
        for (*place = 0; *place < *count && draft->weights[*place] != buffer->weight;)
            ++*place;
    if (*place == *count) {
        graph_reserve(planner->graph, &draft->weights, &draft->weight_capacity, *count + 1,
                      sizeof(weight *));
        draft->weights[(*count)++] = buffer->weight;
    }
    return (address){BASE_WEIGHT - (ptrdiff_t)*place, .offset = offset};
}

/* Makes an operand a constant of its own, of just the rows and columns of `used`. */
static void take_part(planner *planner, narrowed_step *narrowed, int index, box used)
{
    node *whole = narrowed->buffers[index]->constant;
    int64_t size = (int64_t)weft_dtype_size(whole->dtype), total = node_count(whole);
    int64_t length = used.pitch ? used.pitch / size : total;
    extent rows = {used.bytes.begin / size / length, divide_up(used.bytes.end / size, length)};
    extent columns = box_columns(used, length * size);
    node *part = emit_slice(emit_reshape(whole, SHAPE(total / length, length)),
                            (int64_t[MAX_RANK]){rows.begin, columns.begin / size}, NULL,
                            SHAPE(extent_length(rows), extent_length(columns) / size));
    box held = tiling_box(&(tiling){.row_bytes = length * size, 1, length * size}, rows, columns);
    narrowed->offsets[index] =
        operand_pack(&narrowed->operands[index], narrowed->offsets[index], held) / size;
    narrowed->buffers[index] = graph_alloc(planner->graph, 1, sizeof(buffer));
    *narrowed->buffers[index] = (buffer){part->dtype, part->shape, emit_copy(part)};
}

/* Kernels cannot read a weight that is unaligned in its file, and a copy of the whole might not fit
 * on a rank. So a product's weights become a constant of just the part that this call reads. */
static void take_part_of_unaligned(planner *planner, narrowed_step *narrowed)
{
    node *whole = step_is_product(&narrowed->step) ? narrowed->buffers[2]->constant : NULL;
    int64_t size = (int64_t)weft_dtype_size(step_dtype(&narrowed->step));
    if (!planner->packs_boxes || !whole || !whole->data || (uintptr_t)whole->data % size == 0)
        return;
    const operand *weights = &narrowed->operands[2];
    int64_t length = max_int(weights->strides[weights->shape.rank - 2], 1),
            total = node_count(whole);
    box used = operand_box(weights, narrowed->offsets[2], total % length ? 0 : length * size);
    if (2 * box_size(used) <= total * size)
        take_part(planner, narrowed, 2, used);
}

/* An accelerator gets only what a call reads of a large constant, so that any can stream through.
 */
static void take_parts_of_constants(const group_draft *draft, narrowed_step *narrowed)
{
    planner *planner = draft->planner;
    if (draft->kind == DEVICE_CPU)
        take_part_of_unaligned(planner, narrowed);
    for (int i = 1; i < narrowed->step.operand_count && draft->kind != DEVICE_CPU; i++) {
        const buffer *source = narrowed->buffers[i];
        if (!source->constant)
            continue;
        box used = operand_least_box(&narrowed->operands[i], narrowed->offsets[i]);
        if (used.pitch && buffer_bytes(source) % (size_t)used.pitch)
            used = operand_box(&narrowed->operands[i], narrowed->offsets[i], 0);
        if (!constant_is_cut(source, box_size(used), planner->division.cut_bytes))
            continue;
        /* A constant that is computed is computed once, and not again for each part. */
        if (!source->constant->data && !planner->options->is_dry_plan)
            (void)constant_data(planner, source->constant);
        take_part(planner, narrowed, i, used);
    }
}

/* Gives an operand that is no constant its strides and its address, in its port's box or in the
 * block. Until resolve_addresses, an internal value's base is past the ports, by its writer. */
static address pack_operand(const group_draft *draft, const planned_task *task, extent block,
                            narrowed_step *narrowed, int index)
{
    const scheduled_step *scheduled = narrowed->buffers[0]->writer;
    const buffer *buffer = narrowed->buffers[index];
    ptrdiff_t base =
        buffer->heir ? buffer->heir->writer->ports[0] : scheduled->ports[narrowed->sources[index]];
    tiling internal = buffer_tiling(buffer, draft->group);
    box held =
        base == NO_PORT ? tiling_box(&internal, block, task->cell.column.range) : task->boxes[base];
    if (base == NO_PORT && buffer->writer)
        base = (ptrdiff_t)(draft->planned->port_count + buffer->writer->index -
                           draft->group->steps[0]->index);
    return (address){
        base, .offset = operand_pack(&narrowed->operands[index], narrowed->offsets[index], held)};
}

/* Returns false if no kernel would take the step. */
static bool list_call(group_draft *draft, planned_task *task, extent block, narrowed_step *narrowed)
{
    planner *planner = draft->planner;
    call_list *list = &task->lists[draft->kind];
    int count = narrowed->step.operand_count;
    address *addresses = planner_keep(planner, NULL, (size_t)count, sizeof(address));
    take_parts_of_constants(draft, narrowed);
    for (int i = 0; i < count; i++)
        if (!narrowed->buffers[i]->constant)
            addresses[i] = pack_operand(draft, task, block, narrowed, i);
    const prepared_step *prepared = prepare_step(planner, narrowed, draft->kind);
    if (!prepared)
        return false;
    for (int i = 0; i < count; i++) {
        buffer *buffer = narrowed->buffers[i];
        int64_t offset = narrowed->offsets[i] * (int64_t)weft_dtype_size(buffer->dtype);
        if (buffer->constant)
            addresses[i] = prepared->packed >> i & 1 ? (address){BASE_CONSTANT}
                                                     : constant_address(draft, buffer, offset);
    }
    graph_reserve(planner->graph, &draft->calls, &draft->call_capacity, list->count + 1,
                  sizeof(call));
    draft->calls[list->count++] = (call){prepared, addresses};
    return true;
}

/* Lists the calls that take a block of a task's rows through all the group's steps. Returns NULL,
 * or else the step that no kernel would take. */
static const scheduled_step *list_block(group_draft *draft, planned_task *task, extent block)
{
    const fusion_group *group = draft->group;
    extent overlapped[MOST_OVERLAPPED_STEPS];
    extent held = group->overlaps ? overlap_rows(group_steps(group), block, overlapped) : block;
    draft->block_rows = max_int(draft->block_rows, extent_length(held));
    draft->block_columns = max_int(draft->block_columns, extent_length(task->cell.column.range));
    for (size_t j = 0; j < group->step_count; j++) {
        const scheduled_step *scheduled = group->steps[j];
        draft->planner->graph->origin = scheduled->origin;
        int64_t scale = scheduled_rows(scheduled) / group->rows;
        extent own = group->overlaps ? overlapped[j] : block;
        for (extent rows = {own.begin * scale, own.end * scale}; rows.begin < rows.end;) {
            narrowed_step narrowed;
            rows.begin = narrow_step(scheduled, rows, task->cell.column.range, &narrowed);
            if (!list_call(draft, task, held, &narrowed))
                return scheduled;
            const call *listed = &draft->calls[task->lists[draft->kind].count - 1];
            draft->in_place[j] &= listed->prepared_step->kernel->in_place;
        }
    }
    return NULL;
}

static void add_task(const group_draft *draft, cell cell)
{
    planned_group *planned = draft->planned;
    planned_task *task = &planned->tasks[planned->task_count++];
    *task = (planned_task){.cell = cell,
                           planner_keep(draft->planner, NULL, planned->port_count, sizeof(box)),
                           grid_share(&planned->grid, cell),
                           cell_owner(cell),
                           map_devices_home(draft->planner, draft->group, cell)};
    ports_find_boxes(draft->group, planned, cell.row.range, cell.column.range, task->boxes);
}

static void list_tasks(const group_draft *draft)
{
    planned_group *planned = draft->planned;
    const grid *grid = &planned->grid;
    size_t most = planned->is_small ? (size_t)grid_tile_count(grid) : grid_own_count(grid);
    planned->tasks = planner_keep(draft->planner, NULL, most ? most : 1, sizeof(planned_task));
    for (cell cell = {0}; grid_next(grid, !planned->is_small, &cell);)
        add_task(draft, cell);
    cell first = {0};
    if (!planned->task_count && draft->planner->options->is_simulated &&
        grid_next(grid, false, &first))
        add_task(draft, first);
}

/* Makes the addresses of internal values relative to the scratch. */
static void resolve_addresses(const group_draft *draft, const planned_task *task)
{
    const call_list *list = &task->lists[draft->kind];
    for (const call *call = list->calls; call < list->calls + list->count; call++)
        for (int i = 0; i < call->prepared_step->step.operand_count; i++) {
            address *address = &call->addresses[i];
            ptrdiff_t writer = address->base - (ptrdiff_t)draft->planned->port_count;
            if (writer >= 0) {
                address->offset += (int64_t)draft->group->steps[writer]->buffers[0]->scratch_offset;
                address->base = BASE_SCRATCH;
            }
        }
}

/* All kinds of accelerator share a task's one list of weights. */
static void resume_weights(group_draft *draft, const planned_task *task)
{
    draft->weight_count = task->weight_count;
    graph_reserve(draft->planner->graph, &draft->weights, &draft->weight_capacity,
                  task->weight_count + 1, sizeof(weight *));
    for (size_t i = 0; i < task->weight_count; i++)
        draft->weights[i] = task->weights[i];
}

/* In a dry plan the list goes on past `weight_count`, with what only the CPU reads. */
static void keep_weights(const group_draft *draft, planned_task *task)
{
    if (draft->weight_count > task->weight_count)
        task->weights =
            planner_keep(draft->planner, draft->weights, draft->weight_count, sizeof(weight *));
    if (draft->kind != DEVICE_CPU)
        task->weight_count = draft->weight_count;
}

static const scheduled_step *list_task(group_draft *draft, planned_task *task)
{
    resume_weights(draft, task);
    extent rows = task->cell.row.range;
    int64_t block_rows = draft->kind == DEVICE_CPU
                             ? tiler_block_rows(draft->planner, draft->group, task->cell)
                             : extent_length(rows);
    for (; rows.begin < rows.end; rows.begin += block_rows) {
        const scheduled_step *refused = list_block(
            draft, task, (extent){rows.begin, min_int(rows.begin + block_rows, rows.end)});
        if (refused)
            return refused;
    }
    call_list *list = &task->lists[draft->kind];
    list->calls = planner_keep(draft->planner, draft->calls, list->count, sizeof(call));
    keep_weights(draft, task);
    return NULL;
}

/* Gives every task its calls for one kind of device. Returns as list_block does. */
static const scheduled_step *list_calls(group_draft *draft, device_kind kind)
{
    planner *planner = draft->planner;
    planned_group *planned = draft->planned;
    const fusion_group *group = draft->group;
    draft->kind = kind;
    draft->block_rows = 0;
    memset(draft->in_place, true, group->step_count);
    planner->kernel_scratch = 0;
    for (size_t i = 0; i < planned->task_count; i++) {
        if (kind != DEVICE_CPU && planned->tasks[i].device == ON_CORES)
            continue;
        const scheduled_step *refused = list_task(draft, &planned->tasks[i]);
        if (refused)
            return refused;
    }
    planner->graph->origin = group->steps[0]->origin;
    size_t bytes = scratch_place(planner->graph, group, draft->block_rows, draft->block_columns,
                                 draft->in_place);
    planner_check_size(planner, bytes);
    planned->scratch[kind] =
        (scratch_size){bytes, bytes + memory_round_up(planner->kernel_scratch)};
    for (size_t i = 0; i < planned->task_count; i++)
        resolve_addresses(draft, &planned->tasks[i]);
    planned->kinds |= KIND_BIT(kind);
    return NULL;
}

/* A box can hold far more than its task reads, and then more than the tiler has counted on. */
static bool may_lack_room(const group_draft *draft)
{
    const planned_group *planned = draft->planned;
    for (const planned_task *task = planned->tasks; task < planned->tasks + planned->task_count;
         task++) {
        double bytes = 0;
        for (size_t i = 0; i < planned->port_count; i++)
            bytes += (double)box_size(task->boxes[i]);
        if (bytes > draft->planner->division.aim.total)
            return true;
    }
    return false;
}

/* Lists calls for each kind of device that the group was mapped to. The CPU stands in, provided
 * that it is among the devices, where the accelerators' kernels decline when they are prepared, and
 * for tasks that turn out too large. */
static void list_kinds(group_draft *draft)
{
    planner *planner = draft->planner;
    planned_group *planned = draft->planned;
    kind_set wanted = draft->group->kinds;
    const scheduled_step *refused = NULL;
    for (int kind = DEVICE_KIND_COUNT - 1; kind >= DEVICE_CPU; kind--) {
        if (kind == DEVICE_CPU && (!planned->kinds || may_lack_room(draft)))
            wanted |= planner->device_set.kinds;
        if (kind_in((device_kind)kind, wanted))
            refused = list_calls(draft, (device_kind)kind);
    }
    if (!planned->kinds || (refused && draft->kind == DEVICE_CPU))
        map_devices_fail(planner->graph, &(refused ? refused : draft->group->steps[0])->step,
                         planner->device_set.kinds);
}

void planner_plan_group(planner *planner, fusion_group *group, planned_group *planned,
                        double calibration_time)
{
    graph *graph = planner->graph;
    group_draft draft = {planner, group, planned,
                         .in_place = graph_alloc(graph, group->step_count, sizeof(bool))};
    graph->origin = group->steps[0]->origin;
    scratch_choose_heirs(group);
    group->live_bytes = scratch_place(graph, group, group->rows, max_int(group->columns, 1), NULL);
    for (size_t j = 0; j < group->step_count; j++)
        planned->runs_alone |= step_wants_all_cores(&group->steps[j]->step);
    planned->source = planner->options->is_dry_plan ? group : NULL;
    /* Every rank lists all the tasks of a small group. Those of a tile algorithm are many, and
     * their operands are spread. */
    bool is_spread = planner->rank_mapper && group->steps[0]->cyclic.tile_rows;
    planned->is_small =
        !is_spread && group_time(group) < INLINE_TIME && map_devices_suit_callers(planner, group);
    map_ranks_group(planner, group, planned);
    map_devices_calibration(planner, group, calibration_time, planned);
    ports_list(planner, group, planned);
    list_tasks(&draft);
    list_kinds(&draft);
    for (size_t i = 0; i < planned->task_count; i++)
        planned->cpu_task_count += planned->tasks[i].device <= 0 || planned->is_small ||
                                   planned->kinds == KIND_BIT(DEVICE_CPU);
    ports_finish(planner, group, planned);
    map_devices_costs(group, planner->options, planned);
}
