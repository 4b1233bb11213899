/* The reference kernels of a convolution's adjoints. Each visits every term of the convolution, and
 * adds it, in double, to the element that it would have read. */
#include <string.h>

#include "codelets/cpu/lists.h"

enum { Y, X, W };

/* The pixel under a tap of a window, or -1 for padding. All three count in row-major order. */
static int64_t pixel_under(const step *conv, int64_t position, int64_t tap)
{
    const window *window = &conv->window;
    const int64_t *image = conv->operands[X].shape.dims + 1,
                  *positions = conv->operands[Y].shape.dims + 1;
    int64_t pixel = 0, pitch = 1;
    for (int64_t axis = window->rank - 1; axis >= 0; axis--) {
        int64_t at = position % positions[axis] * window->stride[axis] +
                     tap % window->size[axis] * window->dilation[axis] - window->pad[axis];
        if (at < 0 || at >= image[axis])
            return -1;
        pixel += at * pitch;
        pitch *= image[axis];
        position /= positions[axis];
        tap /= window->size[axis];
    }
    return position * pitch + pixel;
}

static weft_error *run(const kernel_call *call)
{
    const step *adjoint = call->step;
    const operand *result = &adjoint->operands[0];
    bool gives_weights = adjoint->primitive == PRIMITIVE_CONV_WEIGHTS;
    operand operands[3];
    int places[3], other = gives_weights ? X : W;
    step conv =
        step_adjoined(adjoint, adjoint->operands[1].shape.dims[gives_weights], operands, places);
    const weft_shape *w = &operands[W].shape;
    int64_t filters = w->dims[0], channels = w->dims[w->rank - 1],
            taps = shape_span(w, 1, w->rank - 1);
    double *sums = memset(call->scratch, 0, shape_bytes(&result->shape, WEFT_FLOAT64));
    for (int64_t i = 0; i < shape_count(&adjoint->operands[places[Y]].shape); i++) {
        double y = element_real(step_dtype(adjoint), call->data[places[Y]], i);
        int64_t part = i / shape_count(&operands[Y].shape);
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t pixel = pixel_under(&conv, i / filters, tap);
            for (int64_t channel = 0; channel < channels && pixel >= 0; channel++) {
                int64_t at[] = {[X] = pixel * channels + channel,
                                [W] = ((part * filters + i % filters) * taps + tap) * channels +
                                      channel};
                sums[at[X + W - other]] +=
                    y * element_real(step_dtype(adjoint), call->data[places[other]], at[other]);
            }
        }
    }
    for (int64_t i = 0; i < shape_count(&result->shape); i++)
        element_set_real(result->dtype, call->data[0], i, sums[i]);
    return NULL;
}

static weft_error *prepare(const step *step, kernel_setup *setup)
{
    setup->scratch_bytes = shape_bytes(&step->operands[0].shape, WEFT_FLOAT64);
    return NULL;
}

kernel_list reference_adjoint_kernels = {
    {PRIMITIVE_CONV_INPUT, DTYPES_REAL_OR_HALF, .prepare = prepare, .run = run},
    {PRIMITIVE_CONV_WEIGHTS, DTYPES_REAL_OR_HALF, .prepare = prepare, .run = run},
    {0},
};
