#include "sched/layout/footprint.h"

#include <math.h>
#include <stdlib.h>

#include "base/fourier.h"

box operand_least_box(const operand *operand, int64_t offset)
{
    int64_t size = (int64_t)weft_dtype_size(operand->dtype);
    box least = operand_box(operand, offset, 0);
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        if (operand->shape.dims[axis] == 1)
            continue;
        box other = operand_box(operand, offset, llabs(operand->strides[axis]) * size);
        least = box_size(other) < box_size(least) ? other : least;
    }
    return least;
}

bool constant_is_cut(const buffer *constant, int64_t used, double cut_bytes)
{
    double whole = (double)buffer_bytes(constant);
    return whole >= cut_bytes && (double)used <= 0.75 * whole;
}

/* Operands that read nearly the same part of a buffer, as a stencil's do, share their memory. */
static bool repeats_earlier(const narrowed_step *narrowed, const box *boxes, int index)
{
    for (int i = 1; i < index; i++)
        if (narrowed->buffers[i] == narrowed->buffers[index] &&
            boxes[i].pitch == boxes[index].pitch &&
            2 * box_size(box_meet(boxes[i], boxes[index])) > box_size(boxes[index]))
            return true;
    return false;
}

/* Adds what one call uses to the bytes of each of the step's operands. The calls of one tile share
 * the operands that do not follow the rows. */
static void add_call(const narrowed_step *narrowed, double cut_bytes, double *bytes)
{
    box boxes[MAX_OPERANDS];
    for (int i = 0; i < narrowed->step.operand_count; i++) {
        const operand *operand = &narrowed->operands[i];
        const buffer *buffer = narrowed->buffers[i];
        boxes[i] = operand_least_box(operand, narrowed->offsets[i]);
        int64_t used = box_size(boxes[i]);
        bool is_whole = buffer->constant && !constant_is_cut(buffer, used, cut_bytes);
        bool is_shared = i && (!operand->follows || !operand->strides[0]);
        double *own = &bytes[narrowed->sources[i]];
        if (is_whole || is_shared)
            *own = fmax(*own, is_whole ? (double)buffer_bytes(buffer) : (double)used);
        else if (!repeats_earlier(narrowed, boxes, i))
            *own = fmin(*own + (double)used, (double)buffer_bytes(buffer));
    }
}

device_footprint step_footprint(const scheduled_step *scheduled, extent rows, extent columns,
                                extent group, double cut_bytes)
{
    double bytes[MAX_OPERANDS] = {0}, scratch = 0;
    while (rows.begin < rows.end) {
        narrowed_step narrowed;
        rows.begin = narrow_step(scheduled, rows, columns, &narrowed);
        add_call(&narrowed, cut_bytes, bytes);
        /* A device's transform keeps its lines twice in scratch memory. */
        if (narrowed.step.primitive == PRIMITIVE_FFT)
            scratch = fmax(scratch, 2 * step_fourier_dense_bytes(&narrowed.step));
    }
    device_footprint own = {scratch, scratch};
    for (int i = 0; i < scheduled->step.operand_count; i++) {
        const buffer *buffer = scheduled->buffers[i];
        int64_t writer = buffer->writer ? (int64_t)buffer->writer->index : -1;
        bool is_of_group = writer >= group.begin && writer < group.end;
        bool leaves = buffer->is_output || (int64_t)buffer->last_step >= group.end;
        own.total += !is_of_group || (!i && leaves) ? bytes[i] : 0;
        own.largest = fmax(own.largest, bytes[i] * (weft_dtype_size(buffer->dtype) == 1 ? 2 : 1));
    }
    return own;
}
