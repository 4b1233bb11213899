/* Launching a Fourier transform. Its lines are made dense and complex in the scratch, and are
 * transformed there by the vendor's library, or else by the passes of fft.cl. */
#include <math.h>

#include "base/fourier.h"
#include "base/memory.h"
#include "codelets/gpu/kernels.h"
#include "codelets/gpu/launch.h"

/* Room to align a library's workspace, and for what it wants beyond a copy of the lines. */
enum { SPARE_BYTES = 4 << 10 };

static const device_pointer none;

static int64_t element_count(const step *step)
{
    return (int64_t)step_fourier_lines(step) * step->fourier.length;
}

static int64_t complex_bytes(const step *step, int64_t count)
{
    return (int64_t)memory_round_up(2 * (size_t)count * weft_dtype_size(step_dtype(step)));
}

/* For a second copy of the lines and a table of roots, or else for the library. */
static int64_t workspace_bytes(const step *step)
{
    return complex_bytes(step, element_count(step)) + complex_bytes(step, step->fourier.length) +
           SPARE_BYTES;
}

bool fft_fits(const step *step)
{
    return 2 * step_fourier_lines(step) * step->fourier.length < INDEX_LIMIT &&
           fourier_is_smooth(step->fourier.length);
}

weft_error *prepare_fft(const step *step, kernel_setup *setup)
{
    setup->scratch_bytes =
        (size_t)(complex_bytes(step, element_count(step)) + workspace_bytes(step));
    return NULL;
}

static fft_parameters stage_of(const step *step, uint32_t stage, int64_t count, double scale)
{
    fft_parameters p = {.stage = stage,
                        .count = (uint32_t)count,
                        .length = divisor_of(step->fourier.length),
                        .inverse = step->fourier.inverse};
    element_set_real(step_dtype(step), &p.scale, 0, scale);
    return p;
}

static weft_error *launch_stage(const device_call *call, fft_parameters p, device_pointer to,
                                device_pointer first, device_pointer second)
{
    return device_launch(call->device, PROGRAM_FFT, step_dtype(call->step),
                         LAUNCH(groups_for(p.count), p, to, first, second));
}

/* Where each of an operand's lines starts. */
static device_view view_of_lines(const step *step, int index)
{
    operand starts = step->operands[index];
    starts.shape.dims[step_fourier_axis(step)] = starts.shape.dims[step_parts_axis(step)] = 1;
    return view_whole(&starts);
}

static weft_error *load_lines(const device_call *call, device_pointer to)
{
    const step *step = call->step;
    int axis = step_fourier_axis(step), parts = step->operand_count - 1;
    fft_parameters p = stage_of(step, FFT_LOAD, element_count(step), 1);
    p.kept = divisor_of(step->operands[1].shape.dims[axis]);
    p.parts = (uint32_t)parts;
    p.halves_ends = step->fourier.halves_input_ends;
    for (int part = 0; part < parts; part++) {
        p.strides[part] = (int32_t)step->operands[1 + part].strides[axis];
        p.lines[part] = view_of_lines(step, 1 + part);
    }
    return launch_stage(call, p, to, call->data[1], call->data[parts]);
}

static weft_error *store_lines(const device_call *call, device_pointer from)
{
    const step *step = call->step;
    const operand *result = &step->operands[0];
    int axis = step_fourier_axis(step), parts_axis = step_parts_axis(step);
    int64_t parts = result->shape.dims[parts_axis];
    fft_parameters p =
        stage_of(step, FFT_STORE, shape_count(&result->shape) / parts, step->fourier.scale);
    p.kept = divisor_of(result->shape.dims[axis]);
    p.parts = (uint32_t)parts;
    p.halves_ends = step->fourier.halves_result_ends;
    p.strides[0] = (int32_t)result->strides[axis];
    p.strides[1] = (int32_t)result->strides[parts_axis];
    p.lines[0] = view_of_lines(step, 0);
    return launch_stage(call, p, call->data[0], from, none);
}

/* The passes write `spare` and `*lines` in turn. `*lines` becomes the one that was written last. */
static weft_error *run_passes(const device_call *call, device_pointer *lines, device_pointer spare)
{
    const step *step = call->step;
    int64_t length = step->fourier.length;
    device_pointer roots = device_advance(spare, complex_bytes(step, element_count(step)));
    TRY(launch_stage(call, stage_of(step, FFT_ROOTS, length, M_PI_2 / (double)length), roots, none,
                     none));
    fft_parameters p = stage_of(step, FFT_PASS, element_count(step), 1);
    for (int64_t joined = 1; joined < length;) {
        int64_t rest = length / joined;
        p.radix = (uint32_t)(rest % 2 ? least_prime_factor(rest) : common_divisor(rest, 8));
        joined *= p.radix;
        p.joined = divisor_of(joined);
        device_pointer from = *lines;
        TRY(launch_stage(call, p, spare, from, roots));
        *lines = spare;
        spare = from;
    }
    return NULL;
}

weft_error *launch_fft(const device_call *call)
{
    const step *step = call->step;
    device_pointer lines = call->scratch;
    device_pointer spare = device_advance(lines, complex_bytes(step, element_count(step)));
    TRY(load_lines(call, lines));
    device_transform transform = {step_dtype(step),
                                  (int64_t)step_fourier_lines(step),
                                  step->fourier.length,
                                  step->fourier.inverse,
                                  lines,
                                  {spare, workspace_bytes(step)}};
    bool done = transform.length == 1;
    if (!done)
        TRY(device_fourier(call->device, &transform, &done));
    if (!done)
        TRY(run_passes(call, &lines, spare));
    return store_lines(call, lines);
}
