/* Launching a map or a piecewise step. */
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
    int inputs = step->operand_count - 1;
    return inputs <= MAX_INPUTS && merge_axes(step).count * inputs <= MAP_STRIDES;
}

static digest key_of(const step *step)
{
    int32_t words[2 + MAX_OPERANDS + MAX_INSTRUCTIONS * (2 + MAX_ARITY)];
    size_t count = 0;
    words[count++] = step->primitive == PRIMITIVE_PIECEWISE ? step->operands[0].shape.rank : 0;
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

static weft_error *launch_generated(const device_call *call, void *parameters, size_t bytes)
{
    const step *step = call->step;
    launch launch = {groups_for(shape_count(&step->operands[0].shape)), parameters, bytes};
    for (int i = 0; i < step->operand_count; i++)
        launch.buffers[i] = call->data[i];
    return device_launch_map(call->device, step, key_of(step), &launch);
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
    return launch_generated(call, &p, sizeof p);
}

bool piecewise_fits(const step *step)
{
    int rank = step->operands[0].shape.rank, inputs = step->operand_count - 1, choices = 0;
    for (int i = 0; i < step->instruction_count; i++)
        choices += instruction_is_choice(&step->program[i]);
    return inputs <= MAX_INPUTS && inputs * (1 + rank) + choices * 2 * rank <= PIECEWISE_WORDS;
}

weft_error *launch_piecewise(const device_call *call)
{
    const step *step = call->step;
    const weft_shape *shape = &step->operands[0].shape;
    piecewise_parameters p = {(uint32_t)shape_count(shape)};
    for (int axis = 1; axis < shape->rank; axis++)
        p.dims[axis - 1] = divisor_of(shape->dims[axis]);
    uint32_t *word = p.words;
    for (int i = 1; i < step->operand_count; i++) {
        uint32_t *origin = word++;
        for (int axis = 0; axis < shape->rank; axis++) {
            *word = (uint32_t)step->operands[i].strides[axis];
            *origin -= (uint32_t)step_patch(step, i)[axis].begin * *word++;
        }
    }
    for (int i = 0; i < step->instruction_count; i++) {
        const extent *patch = step_patch(step, step->operand_count + i);
        for (int axis = 0; axis < shape->rank && instruction_is_choice(&step->program[i]); axis++) {
            *word++ = (uint32_t)patch[axis].begin;
            *word++ = (uint32_t)extent_length(patch[axis]);
        }
    }
    return launch_generated(call, &p, sizeof p);
}
