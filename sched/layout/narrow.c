#include "sched/layout/narrow.h"

#include <string.h>

#include "base/sparse.h"

/* Narrows the operands for one range along an axis of the result. The caller narrows the result. */
typedef void narrowing(narrowed_step *narrowed, int axis, extent range);

static void narrow_operand(narrowed_step *narrowed, int index, int axis, extent range)
{
    operand *operand = &narrowed->operands[index];
    operand->shape.dims[axis] = extent_length(range);
    narrowed->offsets[index] += range.begin * operand->strides[axis];
}

static void narrow_followers(narrowed_step *narrowed, int axis, extent range)
{
    for (int i = 1; i < narrowed->step.operand_count; i++)
        if (axis < narrowed->operands[i].follows)
            narrow_operand(narrowed, i, axis, range);
}

/* A panel knows which of the batch's matrices it has, so that a failure can name one. */
static void narrow_matrices(narrowed_step *narrowed, int axis, extent range)
{
    const weft_shape *shape = &narrowed->operands[0].shape;
    if (axis < shape->rank - 2)
        narrowed->step.panel.first_matrix +=
            range.begin * shape_span(shape, axis + 1, shape->rank - 2);
    narrow_followers(narrowed, axis, range);
}

static void narrow_all(narrowed_step *narrowed, int axis, extent range)
{
    for (int i = 1; i < narrowed->step.operand_count; i++)
        narrow_operand(narrowed, i, axis, range);
}

static int64_t window_reach(const window *window)
{
    return (window->size[0] - 1) * window->dilation[0] + 1;
}

/* Along its first spatial axis, a window reads the rows that its positions cover. */
static void narrow_window(narrowed_step *narrowed, int axis, extent range)
{
    window *window = &narrowed->step.window;
    const operand *input = &narrowed->operands[1];
    narrow_followers(narrowed, axis, range);
    if (axis < input->follows)
        return;
    int64_t top = range.begin * window->stride[0] - window->pad[0];
    int64_t bottom = top + (extent_length(range) - 1) * window->stride[0] + window_reach(window);
    int64_t begin = max_int(top, 0);
    window->pad[0] = begin - top;
    narrow_operand(narrowed, 1, axis,
                   (extent){begin, clamp_int(bottom, begin + 1, input->shape.dims[axis])});
}

/* Some rows of a fold sum the positions whose windows reach them. Its other rows become padding. */
static void narrow_fold(narrowed_step *narrowed, int axis, extent range)
{
    window *window = &narrowed->step.window;
    int64_t last = narrowed->operands[1].shape.dims[axis] - 1, stride = window->stride[0];
    int64_t top = range.begin + window->pad[0], bottom = range.end + window->pad[0];
    int64_t begin = clamp_int((top + 1 - window_reach(window)) / stride, 0, last);
    window->pad[0] = top - begin * stride;
    narrow_operand(narrowed, 1, axis,
                   (extent){begin, clamp_int((bottom - 1) / stride, begin, last) + 1});
}

static void narrow_concat(narrowed_step *narrowed, int axis, extent range)
{
    int kept = 1;
    for (int i = 1; i < narrowed->step.operand_count; i++) {
        int64_t length = narrowed->operands[i].shape.dims[axis];
        extent part = extent_meet(range, (extent){0, length});
        range = extent_shifted(range, -length);
        if (extent_length(part) <= 0)
            continue;
        narrowed->operands[kept] = narrowed->operands[i];
        narrowed->buffers[kept] = narrowed->buffers[i];
        narrowed->offsets[kept] = narrowed->offsets[i];
        narrowed->sources[kept] = narrowed->sources[i];
        narrow_operand(narrowed, kept++, axis, part);
    }
    narrowed->step.operand_count = kept;
}

static void read_zero(narrowed_step *narrowed, int index, operand zero)
{
    narrowed->operands[index] = zero;
    narrowed->buffers[index] = narrowed->buffers[0]->writer->zero;
    narrowed->offsets[index] = narrowed->sources[index] = 0;
}

/* A part of an embed that none of its operand lands in is a copy of a zero. */
static void make_zeros(narrowed_step *narrowed)
{
    operand *result = &narrowed->operands[0];
    narrowed->step = (step){PRIMITIVE_COPY, result->shape.rank, 2, narrowed->operands};
    result->follows = result->shape.rank;
    read_zero(narrowed, 1, (operand){result->dtype, result->follows, true, result->shape});
}

/* An input whose patch lies outside the part becomes one zero, which is not read. */
static void drop_input(narrowed_step *narrowed, int index)
{
    const operand *input = &narrowed->operands[index];
    operand zero = {input->dtype, input->follows, true, {input->shape.rank}};
    for (int axis = 0; axis < zero.shape.rank; axis++)
        zero.shape.dims[axis] = 1;
    read_zero(narrowed, index, zero);
}

static void narrow_patches(narrowed_step *narrowed, int axis, extent range)
{
    const step *step = &narrowed->step;
    int rank = step->operands[0].shape.rank;
    for (int value = 0; value < step->operand_count + step->instruction_count; value++) {
        extent *patch = &narrowed->patches[(ptrdiff_t)value * rank];
        extent part = extent_meet(patch[axis], range);
        bool is_input = value && value < step->operand_count;
        if (extent_length(part) <= 0) {
            memset(patch, 0, (size_t)rank * sizeof *patch);
            if (is_input)
                drop_input(narrowed, value);
            continue;
        }
        if (is_input)
            narrow_operand(narrowed, value, axis, extent_shifted(part, -patch[axis].begin));
        patch[axis] = extent_shifted(part, -range.begin);
    }
}

static void narrow_embed(narrowed_step *narrowed, int axis, extent range)
{
    operand *source = &narrowed->operands[1];
    int64_t *start = &narrowed->start[axis], *stride = &narrowed->stride[axis];
    int64_t length = source->shape.dims[axis];
    if (*stride < 0) {
        narrowed->offsets[1] += (length - 1) * source->strides[axis];
        source->strides[axis] = -source->strides[axis];
        *start += (length - 1) * *stride;
        *stride = -*stride;
    }
    extent part = {divide_up(max_int(range.begin - *start, 0), *stride),
                   min_int(divide_up(max_int(range.end - *start, 0), *stride), length)};
    if (extent_length(part) <= 0) {
        make_zeros(narrowed);
        narrow_all(narrowed, axis, range);
        return;
    }
    *start += part.begin * *stride - range.begin;
    narrow_operand(narrowed, 1, axis, part);
}

/* Any part of a scatter's axis may be named by any index, so only the base is cut. */
static void narrow_scatter(narrowed_step *narrowed, int axis, extent range)
{
    narrowed->step.first_index = range.begin;
    narrowed->step.index_length = narrowed->operands[0].shape.dims[axis];
    narrow_operand(narrowed, 1, axis, range);
}

/* Some rows of a matrix in CSR form read their own entries, and the rows of the factor that those
 * name. Without an outline, those are taken to be all. */
static void narrow_compressed_rows(narrowed_step *narrowed, int axis, extent range)
{
    step *step = &narrowed->step;
    narrow_operand(narrowed, SPARSE_BASE, axis, range);
    narrow_operand(narrowed, SPARSE_ROWS, axis, (extent){range.begin, range.end + 1});
    if (!step->outline) {
        step->index_length = narrowed->operands[0].shape.dims[axis];
        return;
    }
    sparse_reach reach = sparse_outline_reach(step->outline, range);
    narrow_operand(narrowed, SPARSE_VALUES, axis, reach.entries);
    narrow_operand(narrowed, SPARSE_COLUMNS, axis, reach.entries);
    narrow_operand(narrowed, SPARSE_FACTOR, axis, reach.columns);
    step->first_entry = reach.entries.begin;
    step->first_column = reach.columns.begin;
}

static void narrow_entries(narrowed_step *narrowed, int axis, extent range)
{
    (void)axis;
    narrowed->step.first_entry = range.begin;
}

static void narrow_epilogue(narrowed_step *narrowed, int axis, extent range)
{
    const epilogue *epilogue = &narrowed->step.epilogue;
    if (epilogue->bias)
        narrow_operand(narrowed, epilogue->bias, 0, range);
    if (epilogue->residual)
        narrow_operand(narrowed, epilogue->residual, axis, range);
}

static void narrow_right_factor(narrowed_step *narrowed, int axis, extent range)
{
    narrow_operand(narrowed, 2, axis, range);
    narrow_epilogue(narrowed, axis, range);
}

static int64_t filters_in_group(const step *conv)
{
    return conv->operands[2].shape.dims[0] / conv->groups;
}

/* Some whole groups of a convolution's filters read only those groups' channels. */
static void narrow_filters(narrowed_step *narrowed, int axis, extent range)
{
    if (narrowed->step.groups > 1) {
        int64_t filters = filters_in_group(&narrowed->step);
        int64_t channels = narrowed->operands[2].shape.dims[axis];
        narrowed->step.groups = extent_length(range) / filters;
        narrow_operand(narrowed, 1, axis,
                       (extent){range.begin / filters * channels, range.end / filters * channels});
    }
    narrow_operand(narrowed, 2, 0, range);
    narrow_epilogue(narrowed, axis, range);
}

/* How a primitive's axes are narrowed. NULL is an axis that stays whole; but the outer axes are
 * always parallel, unless the primitive has a rule for them. */
typedef struct primitive_axes {
    narrowing *outer;
    narrowing *own;   /* the first axis after the outer ones */
    narrowing *inner; /* those after that */
    narrowing *last;  /* the last axis, where it can be columns but not rows */
} primitive_axes;

static const primitive_axes axes[PRIMITIVE_COUNT] = {
    [PRIMITIVE_PIECEWISE] = {.outer = narrow_patches},
    [PRIMITIVE_CONCAT] = {.own = narrow_concat, .inner = narrow_all},
    [PRIMITIVE_EMBED] = {.own = narrow_embed, .inner = narrow_embed},
    [PRIMITIVE_SCATTER] = {.own = narrow_scatter, .inner = narrow_all},
    [PRIMITIVE_MATMUL] = {.last = narrow_right_factor},
    [PRIMITIVE_COO_PRODUCT] = {.outer = narrow_scatter},
    [PRIMITIVE_CSR_PRODUCT] = {.outer = narrow_compressed_rows},
    [PRIMITIVE_ENTRY_ROWS] = {.outer = narrow_entries},
    [PRIMITIVE_CONV] = {.outer = narrow_window, .last = narrow_filters},
    [PRIMITIVE_POOL] = {.outer = narrow_window},
    [PRIMITIVE_UNFOLD] = {.outer = narrow_window},
    [PRIMITIVE_FOLD] = {.own = narrow_fold},
    [PRIMITIVE_CHOLESKY] = {.outer = narrow_matrices},
    [PRIMITIVE_SUBSTITUTE] = {.outer = narrow_matrices, .last = narrow_right_factor},
    [PRIMITIVE_LU] = {.outer = narrow_matrices},
    [PRIMITIVE_REFLECT] = {.outer = narrow_matrices},
    [PRIMITIVE_SVD] = {.outer = narrow_matrices},
    [PRIMITIVE_EIGH] = {.outer = narrow_matrices},
};

static narrowing *row_narrowing(const step *step, int axis)
{
    const primitive_axes *rules = &axes[step->primitive];
    if (axis < step->outer)
        return rules->outer ? rules->outer : narrow_followers;
    return axis == step->outer ? rules->own : rules->inner;
}

bool axis_can_be_row(const step *step, int axis)
{
    return axis < step->operands[0].shape.rank && row_narrowing(step, axis);
}

bool step_can_have_columns(const step *step, int64_t *unit)
{
    *unit = step->primitive == PRIMITIVE_CONV && step->groups > 1 ? filters_in_group(step) : 1;
    /* A user's kernel needs dense operands, which some columns of a tensor are not. */
    return step->primitive != PRIMITIVE_CUSTOM && !step->from_right &&
           (axes[step->primitive].last || axis_can_be_row(step, step->operands[0].shape.rank - 1));
}

static void narrow(narrowed_step *narrowed, narrowing *rule, int axis, extent range)
{
    if (extent_length(range) == narrowed->operands[0].shape.dims[axis])
        return;
    rule(narrowed, axis, range);
    narrow_operand(narrowed, 0, axis, range);
}

static void start_whole(const scheduled_step *scheduled, narrowed_step *narrowed)
{
    const step *step = &scheduled->step;
    narrowed->step = *step;
    narrowed->step.operands = narrowed->operands;
    for (int i = 0; i < step->operand_count; i++) {
        narrowed->operands[i] = step->operands[i];
        narrowed->buffers[i] = scheduled->buffers[i];
        narrowed->offsets[i] = scheduled->offsets[i];
        narrowed->sources[i] = i;
    }
    for (int axis = 0; axis < MAX_RANK && step->start; axis++) {
        narrowed->start[axis] = step->start[axis];
        narrowed->stride[axis] = step->step[axis];
    }
    if (step->patches)
        narrowed->step.patches =
            memcpy(narrowed->patches, step->patches, patch_range_count(step) * sizeof(extent));
    narrowed->step.start = step->start ? narrowed->start : NULL;
    narrowed->step.step = step->start ? narrowed->stride : NULL;
}

int64_t narrow_step(const scheduled_step *scheduled, extent rows, extent columns,
                    narrowed_step *narrowed)
{
    const step *step = &narrowed->step;
    const weft_shape *shape = &scheduled->step.operands[0].shape;
    start_whole(scheduled, narrowed);
    narrowed->first_column = scheduled->columns ? columns.begin : 0;
    if (scheduled->columns) {
        narrowing *rule = axes[step->primitive].last;
        narrow(narrowed, rule ? rule : row_narrowing(step, shape->rank - 1), shape->rank - 1,
               columns);
    }
    for (int axis = 0; axis < scheduled->row_axes; axis++) {
        int64_t inner = shape_span(shape, axis + 1, scheduled->row_axes);
        int64_t first = rows.begin / inner % shape->dims[axis];
        int64_t whole = rows.begin % inner
                            ? 0
                            : min_int(extent_length(rows) / inner, shape->dims[axis] - first);
        narrow(narrowed, row_narrowing(step, axis), axis,
               (extent){first, first + max_int(whole, 1)});
        if (whole)
            return rows.begin + whole * inner;
    }
    return rows.end;
}

int64_t operand_alignment(const scheduled_step *scheduled, int index)
{
    const operand *operand = &scheduled->step.operands[index];
    int64_t span = shape_count(&scheduled->buffers[index]->shape);
    int64_t parts = 1;
    bool is_base = scheduled->step.primitive == PRIMITIVE_SCATTER && index == 1;
    for (int axis = 0; axis < (is_base ? scheduled->row_axes : operand->follows); axis++) {
        int64_t length = operand->shape.dims[axis];
        if (scheduled->step.patches && length != scheduled->step.operands[0].shape.dims[axis])
            break;
        if (length == 1)
            continue;
        extent first_part = operand_extent(operand, axis + 1, scheduled->offsets[index]);
        if (operand->strides[axis] * length != span || first_part.end > operand->strides[axis])
            break;
        parts *= length;
        span /= length;
    }
    return parts;
}
