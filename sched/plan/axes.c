#include "sched/plan/axes.h"

#include <stdlib.h>

#include <math.h>

#include "base/fourier.h"
#include "graph/passes/long_axis.h"
#include "sched/layout/narrow.h"
#include "sched/layout/rules.h"
#include "sched/plan/map_devices.h"

enum {
    LONG_ROW_BYTES = 16 << 10, /* a longer row is cut further, if its step allows */
    RANGES_PER_WORKER = 2,
    MOST_FIELDS = 32,
    LEAST_FIELD_BYTES = 256 << 10,
    FEW_ROWS = 32,
    VECTOR_BYTES = 64, /* of the widest level, so that plans do not follow the processor */
    LARGE_MATRIX_BYTES = 2 << 20,
    SMALL_MATRIX_BYTES = 512 << 10,
    /* A task wants this many rows for each worker there is, since workers share the memory's
     * bandwidth; but no more than a bound, which is higher if it must pack the matrix itself. */
    ROWS_FOR_EACH_WORKER = 16,
    ROWS_FOR_PACKED = 64,
    ROWS_FOR_UNPACKED = 256,
    ROWS_FOR_SMALL = 8
};

static int64_t result_count(const scheduled_step *scheduled)
{
    return shape_count(&scheduled->step.operands[0].shape);
}

static int64_t last_length(const scheduled_step *scheduled)
{
    const weft_shape *shape = &scheduled->step.operands[0].shape;
    return shape->dims[shape->rank - 1];
}

/* How many ranges a scatter's axis is worth cutting into. Each range reads all of the indices. So
 * there are only as many as the workers need, unless that costs little beside the rest. */
static double scatter_ranges(const planner *planner, const step *step)
{
    const operand *operands = step->operands;
    double rows = (double)shape_span(&operands[0].shape, 0, step->outer);
    double needed = ceil(planner->options->workers / rows);
    /* With runs a range finds its own indices, but two ranges of one bucket read the same. */
    if (step->run_length)
        return fmin(needed == 1 ? 1 : RANGES_PER_WORKER * needed,
                    (double)((operands[0].shape.dims[0] - 1) >> step->bucket_bits) + 1);
    double ratio =
        (operand_bytes(&operands[0]) + operand_bytes(&operands[3])) / operand_bytes(&operands[2]);
    return fmax(floor(ratio / 16), fmin(needed, fmax(MOST_RANGES, floor(4 * ratio))));
}

/* Whether an axis after the outer ones should be one of a step's rows too. */
static bool is_worth_cutting(const planner *planner, scheduled_step *scheduled, int axis)
{
    const step *step = &scheduled->step;
    double rows = (double)scheduled_rows(scheduled);
    double bytes = (double)buffer_bytes(scheduled->buffers[0]);
    if (step->primitive != PRIMITIVE_SCATTER || axis != step->outer)
        return bytes / rows > LONG_ROW_BYTES;
    double ranges = scatter_ranges(planner, step);
    if (ranges < 2 || (bytes + operand_bytes(&step->operands[3])) / rows <= LONG_ROW_BYTES)
        return false;
    scheduled->least_part = 1 / (rows * ranges);
    return true;
}

/* A transform has a line in each lane of a vector, and wants more if it reads across them. */
static double lines_for_a_call(const step *fft)
{
    bool reads_across = llabs(fft->operands[1].strides[step_fourier_axis(fft)]) > 2;
    return (1.0 + reads_across) * VECTOR_BYTES / (double)weft_dtype_size(step_dtype(fft));
}

static bool is_transpose(const step *step)
{
    const operand *x = &step->operands[1];
    int last = x->shape.rank - 1;
    return step->primitive == PRIMITIVE_COPY && last && x->strides[last - 1] == 1 &&
           x->strides[last] > 1;
}

static void choose_rows(const planner *planner, scheduled_step *scheduled)
{
    const step *step = &scheduled->step;
    bool cuts_all = planner->options->grid_seed || planner->options->tile;
    int *count = &scheduled->row_axes;
    if (step->primitive == PRIMITIVE_FFT)
        scheduled->least_part = fmin(lines_for_a_call(step) / step_fourier_lines(step), 1);
    /* Each range of rows may have to look at all the entries, so there is one for each worker. */
    if (step->primitive == PRIMITIVE_COO_PRODUCT)
        scheduled->least_part = 1.0 / planner->options->workers;
    /* A part of a piecewise step takes fewer calls if it has whole lines, and a part of a transpose
     * then goes in squares. */
    for (*count = step->patches ? 1 : step->outer - is_transpose(step);
         axis_can_be_row(step, *count); ++*count) {
        if (!cuts_all && !is_worth_cutting(planner, scheduled, *count))
            break;
        if (scheduled->leading == 1)
            scheduled->leading = step->operands[0].shape.dims[*count];
    }
}

/* The bytes of the matrix, or of the filters, that each row of a product reads. */
static double matrix_bytes(const step *product)
{
    const operand *right = &product->operands[2];
    return (double)weft_dtype_size(right->dtype) *
           (double)shape_span(&right->shape, right->follows, right->shape.rank);
}

bool scheduled_has_few_rows(const scheduled_step *scheduled)
{
    const step *step = &scheduled->step;
    return step->primitive == PRIMITIVE_MATMUL && !step->operands[2].follows &&
           result_count(scheduled) / last_length(scheduled) <= FEW_ROWS &&
           matrix_bytes(step) >= SMALL_MATRIX_BYTES;
}

bool scheduled_is_sharded(const graph *graph, const scheduled_step *scheduled)
{
    const step *step = &scheduled->step;
    return graph->settings.shards > 1 && step_is_product(step) && scheduled->buffers[2]->constant &&
           !step->operands[2].follows && matrix_bytes(step) >= (double)graph->settings.shard_bytes;
}

static bool wants_columns(const planner *planner, const scheduled_step *scheduled)
{
    const step *step = &scheduled->step;
    const division *division = &planner->division;
    bool is_for_devices = division_rules(division, scheduled->kinds_anywhere);
    int64_t workers = is_for_devices ? division->place_count : planner->options->workers;
    if (map_devices_need_columns(planner, scheduled))
        return true;
    if (planner->options->grid_seed)
        return planner_draw(planner, scheduled->index, 2);
    if (!step_is_product(step) || workers == 1)
        return false;
    if (scheduled_is_sharded(planner->graph, scheduled))
        return true;
    if ((step->primitive == PRIMITIVE_CONV && step->groups > 1) ||
        last_length(scheduled) <= COLUMN_MULTIPLE)
        return false;
    int64_t rows = result_count(scheduled) / last_length(scheduled);
    if (matrix_bytes(step) < LARGE_MATRIX_BYTES)
        return matrix_bytes(step) >= SMALL_MATRIX_BYTES && rows > FEW_ROWS &&
               rows < ROWS_FOR_SMALL * workers;
    if (is_for_devices && division->shards_weights && step->operands[2].constant)
        return true;
    int64_t wanted = min_int(ROWS_FOR_EACH_WORKER * workers,
                             step->operands[2].constant ? ROWS_FOR_PACKED : ROWS_FOR_UNPACKED);
    return rows < wanted * workers;
}

int64_t operand_exact_pitch(const scheduled_step *scheduled, int index)
{
    const step *step = &scheduled->step;
    bool is_grouped_input = index == 1 && step->primitive == PRIMITIVE_CONV && step->groups > 1;
    if (!scheduled->columns || !index || (index != step->epilogue.residual && !is_grouped_input))
        return 0;
    const operand *operand = &step->operands[index];
    int axis = operand->shape.rank - 2;
    while (axis >= 0 && operand->shape.dims[axis] == 1)
        axis--;
    int64_t length =
        axis < 0 ? shape_count(&scheduled->buffers[index]->shape) : operand->strides[axis];
    return length * (int64_t)weft_dtype_size(operand->dtype);
}

static bool can_be_packed(const scheduled_step *scheduled, int index)
{
    int64_t pitch = operand_exact_pitch(scheduled, index);
    if (!pitch)
        return true;
    const buffer *source = scheduled->buffers[index];
    const weft_shape *shape = &scheduled->step.operands[index].shape;
    int64_t size = (int64_t)weft_dtype_size(source->dtype);
    int64_t own_pitch = source->writer ? source->writer->columns * size : 0;
    return !source->constant && (!own_pitch || own_pitch == pitch) &&
           scheduled->offsets[index] * size % pitch + shape->dims[shape->rank - 1] * size <= pitch;
}

void scheduled_check_columns(scheduled_step *scheduled)
{
    for (int i = 1; i < scheduled->step.operand_count; i++)
        if (!can_be_packed(scheduled, i))
            scheduled->columns = 0;
}

/* Undoes the merging of a step's last outer axes, so that the last has this length. */
static void split_last_axis(step *step, int64_t length)
{
    int last = step->outer++ - 1;
    for (operand *x = step->operands; x < step->operands + step->operand_count; x++) {
        for (int axis = x->shape.rank++; axis > last; axis--) {
            x->shape.dims[axis] = x->shape.dims[axis - 1];
            x->strides[axis] = x->strides[axis - 1];
        }
        x->shape.dims[last] /= length;
        x->strides[last] *= length;
        x->shape.dims[last + 1] = length;
        x->follows++;
    }
}

static bool can_split_last_axis(const scheduled_step *scheduled, int64_t length)
{
    const step *step = &scheduled->step;
    bool can = step->outer == step->operands[0].shape.rank && last_length(scheduled) % length == 0;
    for (int i = 0; i < step->operand_count; i++)
        can &= step->operands[i].shape.rank < MAX_RANK;
    return can;
}

bool scheduled_take_columns(scheduled_step *scheduled, int64_t columns)
{
    step *step = &scheduled->step;
    int64_t unit = 0;
    if (scheduled->nan_check || !step_can_have_columns(step, &unit))
        return false;
    if (last_length(scheduled) != columns) {
        if (!can_split_last_axis(scheduled, columns))
            return false;
        split_last_axis(step, columns);
    }
    int last = step->operands[0].shape.rank - 1;
    scheduled->columns = columns;
    scheduled->row_axes = axis_can_be_row(step, last) ? last : step->outer;
    return true;
}

/* Finds the operands of which a few of a step's rows read a little at each of many long strides. */
static void note_crossing_strides(const scheduled_step *scheduled)
{
    for (int i = 1; i < scheduled->step.operand_count && !scheduled->cyclic.tile_rows; i++) {
        const operand *operand = &scheduled->step.operands[i];
        int64_t *longest = &scheduled->buffers[i]->crossing_stride, shortest = INT64_MAX;
        for (int axis = 0; axis < operand->shape.rank; axis++) {
            int64_t stride = operand->shape.dims[axis] > 1 ? llabs(operand->strides[axis]) : 0;
            *longest = stride > shortest ? max_int(*longest, stride) : *longest;
            shortest = stride && axis < operand->follows ? min_int(shortest, stride) : shortest;
        }
    }
}

bool buffer_needs_rows(const buffer *buffer, int64_t columns)
{
    return (buffer->is_output ||
            (buffer->crossing_stride > columns && !buffer->writer->cyclic.tile_rows)) &&
           columns < shape_count(&buffer->shape);
}

static void choose_columns(const planner *planner, scheduled_step *scheduled)
{
    /* A layout with runs is a concat's, and has whole rows, so that an output needs no copy. */
    if (scheduled->cyclic.run)
        scheduled->row_axes = 1;
    else if (scheduled->cyclic.tile_columns)
        scheduled_take_columns(scheduled, scheduled->cyclic_columns);
    else if (wants_columns(planner, scheduled))
        scheduled_take_columns(scheduled, last_length(scheduled));
}

/* The ranks and devices that share the rows of a tensor. */
static int place_count(const planner *planner)
{
    return planner->division.ranks ? planner->division.place_count : planner->options->rank_count;
}

/* The length of a result's first axis, if that could be a few large fields; or else 0. */
static int64_t field_count(const planner *planner, const scheduled_step *scheduled)
{
    int64_t count = scheduled ? scheduled->leading : 1;
    bool could_be = count > 1 && count <= MOST_FIELDS && !scheduled->columns &&
                    !scheduled->cyclic.tile_rows &&
                    (int64_t)buffer_bytes(scheduled->buffers[0]) >= count * LEAST_FIELD_BYTES &&
                    scheduled_rows(scheduled) % count == 0 &&
                    scheduled_rows(scheduled) >= count * place_count(planner);
    return could_be ? count : 0;
}

/* Steps whose results have the same first axis, as a forest in which a root speaks for its tree. */
typedef struct axis_class {
    struct axis_class *parent;
    bool is_mixed; /* elements move from one index of the axis to another, or to another axis */
    bool is_batch; /* a product, a window or the like takes it for a batch */
} axis_class;

static axis_class *root_of(axis_class *member)
{
    while (member->parent) {
        member->parent = member->parent->parent ? member->parent->parent : member->parent;
        member = member->parent;
    }
    return member;
}

static void follow_first_axis(const planner *planner, axis_class *classes,
                              const scheduled_step *scheduled, int index)
{
    const scheduled_step *writer = scheduled->buffers[index]->writer;
    int64_t own = field_count(planner, scheduled), theirs = field_count(planner, writer);
    int64_t alignment = operand_alignment(scheduled, index);
    bool only_moves = scheduled->step.primitive <= PRIMITIVE_EMBED;
    axis_class *result = root_of(&classes[scheduled->index]);
    result->is_batch |= !only_moves;
    result->is_mixed |= own && alignment % own && !scheduled->buffers[index]->constant &&
                        buffer_bytes(scheduled->buffers[index]) >= LEAST_FIELD_BYTES;
    if (!theirs)
        return;
    axis_class *source = root_of(&classes[writer->index]);
    bool is_aligned = alignment % theirs == 0;
    source->is_mixed |= only_moves && !is_aligned;
    source->is_batch |= !only_moves && is_aligned && scheduled->step.primitive != PRIMITIVE_REDUCE;
    if (only_moves && is_aligned && own == theirs && source != result) {
        source->is_mixed |= result->is_mixed;
        source->is_batch |= result->is_batch;
        result->parent = source;
    }
}

/* Finds the results that are a few fields on one grid, such as an image's channels or a stack of
 * coupled unknowns. A rank should hold the same rows of each field, and not some whole fields. */
static void find_fields(const planner *planner, const step_list *list)
{
    axis_class *classes = graph_alloc(planner->graph, list->count, sizeof *classes);
    for (size_t j = 0; j < list->count; j++)
        for (int i = 1; i < list->steps[j]->step.operand_count; i++)
            follow_first_axis(planner, classes, list->steps[j], i);
    for (size_t j = 0; j < list->count; j++) {
        const axis_class *root = root_of(&classes[j]);
        if (root->is_mixed && !root->is_batch)
            list->steps[j]->fields = field_count(planner, list->steps[j]);
    }
}

void steps_choose_rows(const planner *planner, const step_list *list)
{
    graph *graph = planner->graph;
    buffer *zero = graph_alloc(graph, 1, sizeof *zero);
    *zero = (buffer){WEFT_INT64, .constant = emit_integer(graph, WEFT_INT64, 0)};
    for (size_t i = 0; i < list->count; i++) {
        scheduled_step *scheduled = list->steps[i];
        scheduled->zero = zero;
        choose_rows(planner, scheduled);
    }
}

void steps_choose_columns(planner *planner, step_list *list)
{
    graph *graph = planner->graph;
    scheduled_step **steps = graph_alloc(graph, 2 * list->count, sizeof(scheduled_step *));
    size_t count = 0;
    for (size_t i = 0; i < list->count && planner->packs_boxes; i++)
        note_crossing_strides(list->steps[i]);
    for (size_t i = 0; i < list->count; i++) {
        scheduled_step *scheduled = steps[count++] = list->steps[i];
        buffer *result = scheduled->buffers[0];
        choose_columns(planner, scheduled);
        if (scheduled->columns && buffer_needs_rows(result, scheduled->columns))
            map_step_to_devices(planner, steps[count++] = scheduled_copy_result(graph, scheduled));
    }
    *list = (step_list){steps, count, count, .inputs = list->inputs, .outputs = list->outputs};
    for (size_t i = 0; i < count; i++)
        steps[i]->index = i;
    if (place_count(planner) > 1 && !planner->options->is_reproducible)
        find_fields(planner, list);
    graph->origin = NULL;
}
