#include "codelets/gpu/window.h"

#include "codelets/gpu/kernels.h"
#include "codelets/gpu/launch.h"

weft_error *launch_pool(const device_call *call)
{
    const step *step = call->step;
    window_parameters p = {
        .combine = step->combine,
        .window = sliding_of(&step->window, &step->operands[1], &step->operands[0]),
    };
    p.teams = teams_whole(shape_count(&step->operands[0].shape), p.window.taps.value, false);
    return device_launch(call->device, PROGRAM_POOL, step_dtype(step),
                         LAUNCH_INTO(step->operands[0].dtype, teams_group_count(&p.teams), p,
                                     call->data[0], call->data[1]));
}

weft_error *launch_patches(const device_call *call, device_pointer to, int64_t first, int64_t count)
{
    const step *step = call->step;
    window_parameters p = {
        .first_position = (uint32_t)first,
        .window = sliding_of(&step->window, &step->operands[1], &step->operands[0]),
    };
    p.count = (uint32_t)count * p.window.taps.value * p.window.channels.value;
    return device_launch(call->device, PROGRAM_UNFOLD, dtype_unsigned(step_dtype(step)),
                         LAUNCH(groups_for(p.count), p, to, call->data[1]));
}

weft_error *launch_unfold(const device_call *call)
{
    const weft_shape *shape = &call->step->operands[0].shape;
    return launch_patches(call, call->data[0], 0, shape_span(shape, 0, shape->rank - 2));
}

weft_error *launch_fold(const device_call *call)
{
    const step *step = call->step;
    window_parameters p = {
        .count = (uint32_t)shape_count(&step->operands[0].shape),
        .window = sliding_of(&step->window, &step->operands[0], &step->operands[1]),
    };
    return device_launch(call->device, PROGRAM_FOLD, step_dtype(step),
                         LAUNCH(groups_for(p.count), p, call->data[0], call->data[1]));
}
