/* The reference kernel of the Fourier transform: its definition, term by term, in double. */
#include <math.h>

#include "codelets/cpu/lists.h"

enum { RESULT, REAL, IMAGINARY };

typedef struct number {
    double real, imaginary;
} number;

/* Where an operand has element `place` of a line. Lines count along all the other axes. */
static char *address(const kernel_call *call, int index, int64_t line, int64_t place, int part)
{
    const step *step = call->step;
    const operand *operand = &step->operands[index];
    int64_t offset = 0;
    for (int axis = operand->shape.rank - 1; axis >= 0; axis--) {
        if (axis == step_fourier_axis(step)) {
            offset += place * operand->strides[axis];
        } else if (axis == step_parts_axis(step)) {
            offset += part * operand->strides[axis];
        } else {
            offset += line % operand->shape.dims[axis] * operand->strides[axis];
            line /= operand->shape.dims[axis];
        }
    }
    return (char *)call->data[index] + offset * (int64_t)weft_dtype_size(operand->dtype);
}

static double weight(bool halves_ends, int64_t place, int64_t length)
{
    return halves_ends && 2 * place % length == 0 ? 0.5 : 1;
}

static number load(const kernel_call *call, int64_t line, int64_t place)
{
    const step *step = call->step;
    double parts[] = {[REAL] = 0, [IMAGINARY] = 0};
    for (int index = REAL; index < step->operand_count; index++)
        parts[index] = weight(step->fourier.halves_input_ends, place, step->fourier.length) *
                       element_real(step_dtype(step), address(call, index, line, place, 0), 0);
    return (number){parts[REAL], parts[IMAGINARY]};
}

static number sum_terms(const number *x, int64_t count, const number *roots, int64_t length,
                        int64_t frequency)
{
    number sum = x[0];
    for (int64_t j = 1; j < count; j++) {
        number root = roots[j * frequency % length];
        sum.real += x[j].real * root.real - x[j].imaginary * root.imaginary;
        sum.imaginary += x[j].real * root.imaginary + x[j].imaginary * root.real;
    }
    return sum;
}

static weft_error *run_fft(const kernel_call *call)
{
    const step *step = call->step;
    const fourier *fourier = &step->fourier;
    const weft_shape *shape = &step->operands[RESULT].shape;
    int axis = step_fourier_axis(step);
    int64_t length = fourier->length, count = step->operands[REAL].shape.dims[axis];
    number *roots = call->scratch, *x = roots + length;
    for (int64_t i = 0; i < length; i++) {
        double angle = (fourier->inverse ? 2 : -2) * M_PI * (double)i / (double)length;
        roots[i] = (number){cos(angle), sin(angle)};
    }
    for (int64_t line = 0; line < shape_count(&step->operands[REAL].shape) / count; line++) {
        for (int64_t j = 0; j < count; j++)
            x[j] = load(call, line, j);
        for (int64_t k = 0; k < shape->dims[axis]; k++) {
            number sum = sum_terms(x, count, roots, length, k);
            double scale = fourier->scale * weight(fourier->halves_result_ends, k, length);
            for (int part = 0; part < shape->dims[step_parts_axis(step)]; part++)
                element_set_real(step_dtype(step), address(call, RESULT, line, k, part), 0,
                                 scale * (part ? sum.imaginary : sum.real));
        }
    }
    return NULL;
}

static weft_error *prepare_fft(const step *step, kernel_setup *setup)
{
    setup->scratch_bytes = 2 * (size_t)step->fourier.length * sizeof(number);
    return NULL;
}

kernel_list reference_fft_kernels = {
    {PRIMITIVE_FFT, DTYPES_REAL, .prepare = prepare_fft, .run = run_fft},
    {0},
};
