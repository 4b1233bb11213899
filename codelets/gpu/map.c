/* Launching a map. */
#include "codelets/gpu/kernels.h"
#include "codelets/gpu/launch.h"

/* The result's axes, from the innermost, merged where every input allows. */
typedef struct merged_axes {
    int count;
    int innermost[MAX_RANK]; /* for each, the innermost of the step's axes that went into it */
    int64_t lengths[MAX_RANK];
} merged_axes;

static bool continues(const step *step, int axis, int inner_axis, int64_t inner_length)
{
    for (int i = 1; i < step->operand_count; i++)
        if (step->operands[i].strides[axis] != inner_length * step->operands[i].strides[inner_axis])
            return false;
    return true;
}

static merged_axes merge_axes(const step *step)
{
    const weft_shape *shape = &step->operands[0].shape;
    merged_axes merged = {0};
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        int last = merged.count - 1;
        if (shape->dims[axis] == 1)
            continue;
        if (last >= 0 && continues(step, axis, merged.innermost[last], merged.lengths[last])) {
            merged.lengths[last] *= shape->dims[axis];
        } else {
            merged.innermost[merged.count] = axis;
            merged.lengths[merged.count++] = shape->dims[axis];
        }
    }
    return merged;
}

bool map_fits(const step *step)
{
    return merge_axes(step).count * (step->operand_count - 1) <= MAP_STRIDES;
}

static digest key_of(const step *step)
{
    int32_t words[1 + MAX_OPERANDS + MAX_INSTRUCTIONS * (2 + MAX_ARITY)];
    size_t count = 0;
    words[count++] = step->operand_count;
    for (int i = 0; i < step->operand_count; i++)
        words[count++] = step->operands[i].dtype;
    for (int i = 0; i < step->instruction_count; i++) {
        const instruction *instruction = &step->program[i];
        words[count++] = instruction->function;
        words[count++] = instruction->dtype;
        for (int j = 0; j < scalar_table[instruction->function].arity; j++)
            words[count++] = instruction->arguments[j];
    }
    return digest_of(words, count * sizeof *words);
}

weft_error *launch_map(const device_call *call)
{
    const step *step = call->step;
    merged_axes merged = merge_axes(step);
    map_parameters p = {(uint32_t)shape_count(&step->operands[0].shape),
                        (int32_t)max_int(merged.count - 1, 0)};
    int32_t *stride = p.strides;
    for (int axis = 0; axis < merged.count; axis++) {
        if (axis < p.inner_count)
            p.dims[axis] = divisor_of(merged.lengths[axis]);
        for (int i = 1; i < step->operand_count; i++)
            *stride++ = (int32_t)step->operands[i].strides[merged.innermost[axis]];
    }
    launch launch = {groups_for(p.count), &p, sizeof p};
    for (int i = 0; i < step->operand_count; i++)
        launch.buffers[i] = call->data[i];
    return device_launch_map(call->device, step, key_of(step), &launch);
}
