#include "sched/groups/columns.h"

#include "sched/machine/cost.h"

double product_matrix_bytes(const step *product)
{
    const operand *right = &product->operands[2];
    return (double)weft_dtype_size(right->dtype) *
           (double)shape_span(&right->shape, right->follows, right->shape.rank);
}

bool scheduled_has_few_rows(const scheduled_step *scheduled)
{
    const step *step = &scheduled->step;
    return step->primitive == PRIMITIVE_MATMUL && !step->operands[2].follows &&
           scheduled_line_count(scheduled) <= FEW_ROWS &&
           product_matrix_bytes(step) >= SMALL_MATRIX_BYTES;
}

bool scheduled_is_sharded(const graph *graph, const scheduled_step *scheduled)
{
    const step *step = &scheduled->step;
    return graph->settings.shards > 1 && step_is_product(step) && scheduled->buffers[2]->constant &&
           !step->operands[2].follows &&
           product_matrix_bytes(step) >= (double)graph->settings.shard_bytes;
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
    bool can = step->outer == step->operands[0].shape.rank &&
               scheduled_line_length(scheduled) % length == 0;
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
    if (scheduled_line_length(scheduled) != columns) {
        if (!can_split_last_axis(scheduled, columns))
            return false;
        split_last_axis(step, columns);
    }
    int last = step->operands[0].shape.rank - 1;
    scheduled->columns = columns;
    scheduled->row_axes = axis_can_be_row(step, last) ? last : step->outer;
    return true;
}

bool buffer_needs_rows(const buffer *buffer, int64_t columns)
{
    return (buffer->is_output ||
            (buffer->crossing_stride > columns && !buffer->writer->cyclic.tile_rows)) &&
           columns < shape_count(&buffer->shape);
}
