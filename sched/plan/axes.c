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
    VECTOR_BYTES = 64, /* of the widest level, so that plans do not follow the processor */
    LARGE_MATRIX_BYTES = 2 << 20,
    /* A task wants this many rows for each worker there is, since workers share the memory's
     * bandwidth; but no more than a bound, which is higher if it must pack the matrix itself. */
    ROWS_FOR_EACH_WORKER = 16,
    ROWS_FOR_PACKED = 64,
    ROWS_FOR_UNPACKED = 256,
    ROWS_FOR_SMALL = 8
};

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
        scheduled_line_length(scheduled) <= COLUMN_MULTIPLE)
        return false;
    int64_t rows = scheduled_line_count(scheduled);
    if (product_matrix_bytes(step) < LARGE_MATRIX_BYTES)
        return product_matrix_bytes(step) >= SMALL_MATRIX_BYTES && rows > FEW_ROWS &&
               rows < ROWS_FOR_SMALL * workers;
    if (is_for_devices && division->shards_weights && step->operands[2].constant)
        return true;
    int64_t wanted = min_int(ROWS_FOR_EACH_WORKER * workers,
                             step->operands[2].constant ? ROWS_FOR_PACKED : ROWS_FOR_UNPACKED);
    return rows < wanted * workers;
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

static void choose_columns(const planner *planner, scheduled_step *scheduled)
{
    /* A layout with runs is a concat's, and has whole rows, so that an output needs no copy. */
    if (scheduled->cyclic.run)
        scheduled->row_axes = 1;
    else if (scheduled->cyclic.tile_columns)
        scheduled_take_columns(scheduled, scheduled->cyclic_columns);
    else if (wants_columns(planner, scheduled))
        scheduled_take_columns(scheduled, scheduled_line_length(scheduled));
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
