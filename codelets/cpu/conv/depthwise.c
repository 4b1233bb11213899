#include "codelets/cpu/conv/depthwise.h"

#include "base/memory.h"
#include "codelets/cpu/conv/geometry.h"
#include "codelets/cpu/gemm/microkernel.h"

typedef struct depthwise {
    const microkernel *micro;
    const void *weights; /* [taps, channels], or NULL to pack them in each call */
    size_t weights_room; /* at the start of the scratch */
} depthwise;

weft_error *depthwise_prepare(const step *step, kernel_setup *setup, vector_level level)
{
    convolution conv = convolution_of(step);
    depthwise state = {microkernel_for(step_dtype(step), level)};
    TRY(convolution_prepare_depthwise(step, setup, &state.weights));
    state.weights_room = setup->scratch_bytes;
    setup->scratch_bytes += memory_round_up(2 * conv.taps * sizeof(char *));
    return kernel_keep_state(setup, &state, sizeof state);
}

/* Lists the channels of x and of the weights for each tap that is not padding, and counts them. */
static int64_t list_taps(const convolution *conv, const position *position, const char *x,
                         const char *weights, const char **inputs, const char **factors)
{
    const int64_t *size = conv->window.size;
    int64_t bytes = conv->groups * conv->item;
    int64_t count = 0;
    for (int64_t i = 0; i < size[DEEP]; i++)
        for (int64_t j = 0; j < size[DOWN]; j++, weights += size[ACROSS] * bytes) {
            int64_t line = position_line(position, conv, i, j);
            for (int64_t k = 0; line >= 0 && k < size[ACROSS]; k++) {
                int64_t place = position_place(position, conv, ACROSS, k);
                if (place >= 0 && place < conv->places[ACROSS]) {
                    inputs[count] = x + (line + place) * bytes;
                    factors[count++] = weights + k * bytes;
                }
            }
        }
    return count;
}

weft_error *depthwise_run(const kernel_call *call)
{
    const depthwise *state = call->state;
    if (!state->weights)
        convolution_pack_depthwise(call->step, call->data[2], call->scratch);
    const char *weights = state->weights ? state->weights : call->scratch;
    convolution conv = convolution_of(call->step);
    target whole = call_target(call);
    const char **inputs = (const char **)((char *)call->scratch + state->weights_room);
    const char **factors = inputs + conv.taps;
    position position = {0};
    for (int64_t row = 0; row < whole.rows; row++) {
        int64_t count = list_taps(&conv, &position, call->data[1], weights, inputs, factors);
        target result = target_block(whole, row, 1, 0, whole.columns);
        state->micro->blend(&result, inputs, factors, count);
        position_advance(&position, &conv);
    }
    return NULL;
}
