#include "sched/plan/ports.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "sched/groups/scratch.h"
#include "sched/plan/axes.h"
#include "sched/plan/merges.h"

enum {
    SMALL_BYTES = 16 << 10, /* a smaller tensor has one port, whose boxes are flat if they can be */
    ROW_COST = 64,          /* of copying one row of a box, in bytes */
    SAMPLE_COUNT = 3,       /* the first, the middle and the last task */
    RECEIVING_SAMPLES = 16,
    MOST_COMPARED = 16 /* of a tensor's ports, to find one that an operand can share */
};

/* Widens the box of each operand's port to what these rows and columns of a step use. */
static void add_boxes(const fusion_group *group, const scheduled_step *scheduled,
                      const int *port_of, const port *ports, cell cell, box *boxes)
{
    int64_t scale = scheduled_rows(scheduled) / group->rows;
    extent rows = {cell.row.range.begin * scale, cell.row.range.end * scale};
    while (rows.begin < rows.end) {
        narrowed_step narrowed;
        rows.begin = narrow_step(scheduled, rows, cell.column.range, &narrowed);
        for (int i = 1; i < narrowed.step.operand_count; i++) {
            int index = narrowed.sources[i] ? port_of[narrowed.sources[i]] : NO_PORT;
            if (index == NO_PORT || ports[index].is_written)
                continue;
            int64_t pitch = ports[index].pitch;
            boxes[index] =
                box_join(boxes[index],
                         operand_box(&narrowed.operands[i], narrowed.offsets[i], pitch), pitch);
        }
    }
}

/* Sets the boxes of the ports that are read. Those of the others are empty. */
static void find_read_boxes(const fusion_group *group, const planned_group *planned, extent rows,
                            extent columns, box *boxes)
{
    memset(boxes, 0, planned->port_count * sizeof *boxes);
    extent overlapped[MOST_OVERLAPPED_STEPS];
    if (group->overlaps)
        overlap_rows(group_steps(group), rows, overlapped);
    for (size_t j = 0; j < group->step_count; j++)
        if (group->steps[j]->reads_ports)
            add_boxes(group, group->steps[j], group->steps[j]->ports, planned->ports,
                      (cell){{.range = group->overlaps ? overlapped[j] : rows}, {.range = columns}},
                      boxes);
}

void ports_find_boxes(const fusion_group *group, const planned_group *planned, extent rows,
                      extent columns, box *boxes)
{
    find_read_boxes(group, planned, rows, columns, boxes);
    for (size_t i = 0; i < planned->port_count; i++)
        if (planned->ports[i].is_written) {
            tiling tiling = port_tiling(planned, &planned->ports[i]);
            boxes[i] = tiling_box(&tiling, rows, columns);
        }
}

/* Listing */

typedef struct port_draft {
    buffer *buffer;
    int previous; /* the buffer's port before this one */
    bool is_exact;
    box samples[SAMPLE_COUNT];
} port_draft;

typedef struct port_lister {
    planner *planner;
    const fusion_group *group;
    cell samples[SAMPLE_COUNT];
    port *ports;
    port_draft *drafts;
    int count;
} port_lister;

static void sample_boxes(const port_lister *lister, const scheduled_step *scheduled, int index,
                         int64_t pitch, box *boxes)
{
    int port_of[MAX_OPERANDS];
    for (int i = 0; i < MAX_OPERANDS; i++)
        port_of[i] = i == index ? 0 : NO_PORT;
    for (int i = 0; i < SAMPLE_COUNT; i++) {
        boxes[i] = (box){0};
        add_boxes(lister->group, scheduled, port_of, &(port){.pitch = pitch}, lister->samples[i],
                  &boxes[i]);
    }
}

/* What it costs to copy the sampled tasks' boxes of an operand, in bytes. */
static double sample_cost(const port_lister *lister, const scheduled_step *scheduled, int index,
                          int64_t pitch)
{
    box boxes[SAMPLE_COUNT];
    sample_boxes(lister, scheduled, index, pitch, boxes);
    int64_t cost = 0;
    for (const box *box = boxes; box < boxes + SAMPLE_COUNT; box++)
        cost += box_size(*box) + (box->pitch ? extent_length(box->bytes) / pitch * ROW_COST : 0);
    return (double)cost;
}

/* Whether a buffer is an input that may have to travel to a device. */
static bool is_uploaded(const port_lister *lister, const buffer *source)
{
    return !source->writer && lister->group->kinds != KIND_BIT(DEVICE_CPU);
}

/* The pitch that leaves out the most of what an operand does not read, or 0 if there is little to
 * gain. An operand that keeps to its own share of the rows is read where it lies. */
static int64_t best_pitch(const port_lister *lister, const scheduled_step *scheduled, int index)
{
    const operand *operand = &scheduled->step.operands[index];
    double own_bytes = 0, flat = sample_cost(lister, scheduled, index, 0);
    for (int i = 0; i < SAMPLE_COUNT; i++)
        own_bytes += (double)buffer_bytes(scheduled->buffers[index]) *
                     (double)extent_length(lister->samples[i].row.range) /
                     (double)lister->group->rows;
    bool is_aligned = flat <= 1.5 * own_bytes && !lister->group->columns &&
                      !is_uploaded(lister, scheduled->buffers[index]);
    double least = flat * (is_aligned ? 0.125 : 0.75);
    int64_t best = 0;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t pitch = llabs(operand->strides[axis]) * (int64_t)weft_dtype_size(operand->dtype);
        if (operand->shape.dims[axis] == 1 || pitch <= ROW_COST)
            continue;
        double cost = sample_cost(lister, scheduled, index, pitch);
        best = cost < least ? pitch : best;
        least = fmin(cost, least);
    }
    return best;
}

static int64_t pitch_of_read(const port_lister *lister, const scheduled_step *scheduled, int index)
{
    const buffer *source = scheduled->buffers[index];
    int64_t exact = operand_exact_pitch(scheduled, index);
    if (exact)
        return exact;
    if (source->port) {
        tiling tiling = port_tiling(source->group, source->port);
        if (!tiling_is_flat(&tiling))
            return tiling.pitch;
    }
    bool may_travel = lister->planner->packs_boxes || is_uploaded(lister, source);
    return may_travel && buffer_bytes(source) >= SMALL_BYTES ? best_pitch(lister, scheduled, index)
                                                             : 0;
}

static int latest_port(const port_lister *lister, const buffer *buffer)
{
    bool is_listed =
        buffer->local < (size_t)lister->count && lister->drafts[buffer->local].buffer == buffer;
    return is_listed ? (int)buffer->local : NO_PORT;
}

static int add_port(port_lister *lister, port port, port_draft draft)
{
    const fusion_group *group = lister->group;
    buffer *buffer = draft.buffer;
    lister->planner->graph->origin = port.writer = buffer->writer ? buffer->writer->origin : NULL;
    draft.previous = latest_port(lister, buffer);
    port.tensor = planner_tensor_of(lister->planner, buffer);
    port.is_last_use = draft.previous == NO_PORT && !buffer->is_output &&
                       buffer->last_step < group->steps[0]->index + group->step_count;
    lister->ports[lister->count] = port;
    lister->drafts[lister->count] = draft;
    buffer->local = (size_t)lister->count;
    return lister->count++;
}

/* Whether one box for both would be no larger than two, in each task that reads either. */
static bool are_close(const box *a, const box *b, int64_t pitch)
{
    bool is_read = false;
    for (int i = 0; i < SAMPLE_COUNT; i++) {
        if (box_is_empty(a[i]) != box_is_empty(b[i]) ||
            box_size(box_join(a[i], b[i], pitch)) > box_size(a[i]) + box_size(b[i]))
            return false;
        is_read |= !box_is_empty(a[i]);
    }
    return is_read;
}

static int port_for_read(port_lister *lister, const scheduled_step *scheduled, int index)
{
    port_draft draft = {scheduled->buffers[index],
                        .is_exact = operand_exact_pitch(scheduled, index)};
    int64_t pitch = pitch_of_read(lister, scheduled, index);
    bool is_small = buffer_bytes(draft.buffer) < SMALL_BYTES;
    /* The samples lie on the diagonal, the one place where the factors of L L' are close. */
    if (scheduled->cyclic.tile_rows)
        return add_port(lister, (port){.pitch = pitch}, draft);
    if (!is_small)
        sample_boxes(lister, scheduled, index, pitch, draft.samples);
    int shared = draft.is_exact ? NO_PORT : latest_port(lister, draft.buffer);
    for (int i = 0; i < MOST_COMPARED && shared != NO_PORT; i++) {
        port_draft *other = &lister->drafts[shared];
        if (!other->is_exact && lister->ports[shared].pitch == pitch &&
            (is_small || are_close(other->samples, draft.samples, pitch))) {
            for (int j = 0; j < SAMPLE_COUNT; j++)
                other->samples[j] = box_join(other->samples[j], draft.samples[j], pitch);
            return shared;
        }
        shared = other->previous;
    }
    return add_port(lister, (port){.pitch = pitch}, draft);
}

static int port_for(port_lister *lister, scheduled_step *scheduled, int index)
{
    const fusion_group *group = lister->group;
    buffer *buffer = scheduled->buffers[index];
    if (buffer->constant || buffer_is_internal(buffer, group))
        return NO_PORT;
    if (!index) {
        tiling tiling = buffer_tiling(buffer, group);
        return add_port(lister,
                        (port){.is_written = true,
                               .row_bytes = tiling.row_bytes,
                               .column_bytes = tiling.column_bytes,
                               .pitch = tiling.pitch},
                        (port_draft){buffer});
    }
    if (buffer->writer && buffer->writer->index >= group->steps[0]->index)
        return latest_port(lister, buffer);
    scheduled->reads_ports = true;
    return port_for_read(lister, scheduled, index);
}

static cut sample_cut(const cutting *cutting, int index)
{
    return cutting_find(cutting, (cutting_range(cutting).end - 1) * index / (SAMPLE_COUNT - 1));
}

void ports_list(planner *planner, const fusion_group *group, planned_group *planned)
{
    size_t most = 0;
    for (size_t j = 0; j < group->step_count; j++)
        most += (size_t)group->steps[j]->step.operand_count;
    port_lister lister = {planner, group};
    lister.ports = planner_borrow(planner, most * (sizeof(port) + sizeof(port_draft)));
    lister.drafts = (port_draft *)(lister.ports + most);
    for (int i = 0; i < SAMPLE_COUNT; i++)
        lister.samples[i] =
            (cell){sample_cut(&planned->grid.rows, i), sample_cut(&planned->grid.columns, i)};
    for (size_t j = 0; j < group->step_count; j++) {
        scheduled_step *scheduled = group->steps[j];
        int count = scheduled->step.operand_count;
        scheduled->ports = graph_alloc(planner->graph, (size_t)count, sizeof(int));
        for (int i = 0; i < count; i++)
            scheduled->ports[i] = port_for(&lister, scheduled, i);
    }
    planned->port_count = (size_t)lister.count;
    planned->ports = planner_keep(planner, lister.ports, planned->port_count, sizeof(port));
}

/* How each port is read */

/* One axis of a group's grid. */
typedef struct grid_axis {
    const fusion_group *group;
    planned_group *planned;
    const cutting *cutting;
    bool is_rows;
} grid_axis;

static void find_boxes_of_stripe(const grid_axis *axis, int index, box *boxes)
{
    const grid *grid = &axis->planned->grid;
    extent range = stripe_range(&axis->cutting->stripes[index]);
    find_read_boxes(axis->group, axis->planned, axis->is_rows ? range : cutting_range(&grid->rows),
                    axis->is_rows ? cutting_range(&grid->columns) : range, boxes);
}

/* Whether all the stripes but the first and the last are alike, as in a block-cyclic grid, and each
 * is whole indices of one axis of every step. Narrowing then moves evenly through the operands. */
static bool has_even_stripes(const grid_axis *axis)
{
    const fusion_group *group = axis->group;
    if (!group->steps[0]->cyclic.tile_rows || axis->cutting->count <= ABRIDGED_BOXES + 1)
        return false;
    extent range = stripe_range(&axis->cutting->stripes[1]);
    bool is_even = true;
    for (size_t j = 0; j < group->step_count && axis->is_rows; j++) {
        const int64_t *length = group->steps[j]->step.operands[0].shape.dims;
        while (*length == 1)
            length++;
        is_even &=
            range.begin * *length % group->rows == 0 && range.end * *length % group->rows == 0;
    }
    return is_even;
}

/* Gives each port that is read its boxes. `found` has all the ports' for each of `count` stripes.
 */
static void keep_stripe_boxes(planner *planner, const grid_axis *axis, const box *found, int count)
{
    size_t port_count = axis->planned->port_count;
    for (size_t i = 0; i < port_count; i++) {
        port *port = &axis->planned->ports[i];
        if (port->is_written)
            continue;
        box *kept = planner_keep(planner, NULL, (size_t)count, sizeof(box));
        for (size_t j = 0; j < (size_t)count; j++)
            kept[j] = found[j * port_count + i];
        *(axis->is_rows ? &port->by_rows : &port->by_columns) =
            (stripe_boxes){kept, count < axis->cutting->count};
    }
}

/* Keeps abridged lists if they give the last stripe but one the boxes that it has. That fails where
 * an operand does not reach all the stripes, as a concat's, or its columns wrap around the pitch.
 */
static bool abridge_stripe_boxes(planner *planner, const grid_axis *axis)
{
    size_t port_count = axis->planned->port_count;
    int count = axis->cutting->count;
    const int stripes[ABRIDGED_BOXES + 1] = {0, 1, 2, count - 1, count - 2};
    box *found = planner_borrow(planner, COUNT_OF(stripes) * port_count * sizeof(box));
    for (size_t j = 0; j < COUNT_OF(stripes); j++)
        find_boxes_of_stripe(axis, stripes[j], found + j * port_count);
    for (size_t i = 0; i < port_count; i++) {
        box own[COUNT_OF(stripes)];
        for (size_t j = 0; j < COUNT_OF(stripes); j++)
            own[j] = found[j * port_count + i];
        box expected = stripe_boxes_get((stripe_boxes){own, true}, count, count - 2);
        if (!axis->planned->ports[i].is_written &&
            (box_is_empty(own[1]) || own[1].pitch != own[2].pitch ||
             box_compare(expected, own[ABRIDGED_BOXES])))
            return false;
    }
    keep_stripe_boxes(planner, axis, found, ABRIDGED_BOXES);
    return true;
}

/* Finds what each stripe along one axis reads, which is how a rank knows what to send. */
static void find_stripe_boxes(planner *planner, const grid_axis *axis)
{
    if (has_even_stripes(axis) && abridge_stripe_boxes(planner, axis))
        return;
    size_t port_count = axis->planned->port_count, count = (size_t)axis->cutting->count;
    box *found = planner_borrow(planner, count * port_count * sizeof(box));
    for (size_t j = 0; j < count; j++)
        find_boxes_of_stripe(axis, (int)j, found + j * port_count);
    keep_stripe_boxes(planner, axis, found, (int)count);
}

/* The stripes of an axis, less those that only continue their owner's on another device. */
static int cutting_owner_runs(const cutting *cutting)
{
    int count = 1;
    for (const stripe *next = cutting->stripes + 1; next->tile; next++)
        count += next->owner != next[-1].owner || next->device == next[-1].device;
    return count;
}

/* Whether every rank reads all of a tensor. */
static bool is_read_whole(const planner *planner, const planned_group *planned, const port *port)
{
    const grid *grid = &planned->grid;
    box whole = box_of_bytes(0, (int64_t)plan_tensor_bytes(planner->plan, port->tensor));
    bool is = !grid->is_lower && !planner->options->grid_seed;
    for (int i = 0; i < grid->rows.count && is; i++)
        is = !box_compare(stripe_boxes_get(port->by_rows, grid->rows.count, i), whole);
    for (int i = 0; i < grid->columns.count && is; i++)
        is = !box_compare(stripe_boxes_get(port->by_columns, grid->columns.count, i), whole);
    return planned->is_everywhere ||
           (is && cutting_owner_runs(&grid->rows) * cutting_owner_runs(&grid->columns) ==
                      planner->options->rank_count);
}

/* The bytes of a box that lie in this rank's tiles. */
static int64_t own_bytes_in(const tiling *source, box read)
{
    const cutting *rows = &source->grid.rows, *columns = &source->grid.columns;
    int64_t bytes = 0, end = divide_up(read.bytes.end, source->row_bytes);
    extent across = box_columns(read, source->pitch);
    const stripe *first = cutting_find(columns, across.begin / source->column_bytes).stripe;
    int64_t last = across.end / source->column_bytes;
    for (const stripe *row = cutting_find(rows, read.bytes.begin / source->row_bytes).stripe;
         row->tile && row->begin < end; row++)
        for (const stripe *column = first;
             row->owner == rows->own && column->tile && column->begin <= last; column++)
            if (column->owner == columns->own)
                bytes += box_size(
                    box_meet(read, tiling_box(source, stripe_range(row), stripe_range(column))));
    return bytes;
}

/* Estimates what this rank receives for a port, from the share that some of its tasks lack. */
static size_t received_bytes(const planner *planner, const planned_group *planned, size_t index,
                             const buffer *source)
{
    const port *port = &planned->ports[index];
    if (!source->port || source->group->is_everywhere || source->is_replicated)
        return 0;
    if (port->is_read_whole)
        return buffer_bytes(source);
    tiling tiling = port_tiling(source->group, source->port);
    size_t count =
        planned->task_count < RECEIVING_SAMPLES ? planned->task_count : RECEIVING_SAMPLES;
    double read = 1, lacking = 0;
    for (size_t i = 0; i < count; i++) {
        const planned_task *task =
            &planned->tasks[i ? i * (planned->task_count - 1) / (count - 1) : 0];
        box box = task->rank == planner->options->rank ? task->boxes[index] : (struct box){0};
        read += (double)box_size(box);
        lacking += (double)(box_size(box) - own_bytes_in(&tiling, box));
    }
    double bytes = fmin(lacking / read * (double)port->own_bytes, (double)box_size(port->window));
    /* The parts are allocated by size classes, which add up to an eighth. */
    return (size_t)(1.125 * bytes);
}

static void sum_own_boxes(const planner *planner, planned_group *planned, size_t index)
{
    port *port = &planned->ports[index];
    for (size_t j = 0; j < planned->task_count; j++) {
        box used = planned->tasks[j].boxes[index];
        if (planned->tasks[j].rank != planner->options->rank)
            continue;
        port->window = box_join(port->window, used, port->pitch);
        port->own_bytes += (size_t)box_size(used);
        port->widest = box_size(used) > box_size(port->widest) ? used : port->widest;
    }
    port->is_read_widely =
        boxes_overlap_widely((double)port->own_bytes, port->window, port->widest);
}

/* Marks a tensor whose tiles had better lie end to end, since a task reads several at once. Only
 * the group's own cuts can tell that of an input, which an earlier plan has cut. */
static void note_read_across(const planner *planner, const planned_group *planned, const port *port,
                             const buffer *source)
{
    if (port->widest.pitch || port->is_read_whole)
        return;
    if (!source->port) {
        int64_t share = (int64_t)buffer_bytes(source) / grid_tile_count(&planned->grid);
        planner->plan->tensors[port->tensor].is_read_with_halo |=
            box_size(port->widest) > share && port->own_bytes > (size_t)box_size(port->window);
        return;
    }
    tiling tiling = port_tiling(source->group, source->port);
    source->port->is_read_across |=
        tiling_is_flat(&tiling) && grid_own_count(&tiling.grid) > 1 &&
        (tiling_count_met(&tiling, port->widest, 2) > 1 ||
         (planner->options->rank_count == 1 &&
          grid_tile_count(&planned->grid) != grid_tile_count(&tiling.grid)));
}

static void finish_port(planner *planner, planned_group *planned, size_t index, buffer *buffer)
{
    port *port = &planned->ports[index];
    sum_own_boxes(planner, planned, index);
    if (port->is_written) {
        buffer->group = planned;
        buffer->port = port;
        return;
    }
    if (planner->options->rank_count > 1) {
        port->is_read_whole = is_read_whole(planner, planned, port) ||
                              (buffer->writer && buffer->writer->cyclic.is_shared);
        port->received_bytes = received_bytes(planner, planned, index, buffer);
        buffer->is_replicated |= port->is_read_whole;
    }
    note_read_across(planner, planned, port, buffer);
}

void ports_finish(planner *planner, const fusion_group *group, planned_group *planned)
{
    if (planner->options->rank_count > 1) {
        find_stripe_boxes(planner, &(grid_axis){group, planned, &planned->grid.rows, true});
        find_stripe_boxes(planner, &(grid_axis){group, planned, &planned->grid.columns});
    }
    /* Ports are numbered in the order of their first operands. */
    size_t next = 0;
    for (size_t j = 0; j < group->step_count; j++)
        for (int i = 0; i < group->steps[j]->step.operand_count; i++)
            if (group->steps[j]->ports[i] == (int)next)
                finish_port(planner, planned, next++, group->steps[j]->buffers[i]);
}
