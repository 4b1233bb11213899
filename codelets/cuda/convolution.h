/* Convolutions and their adjoints, as graphs of cuDNN. */
#pragma once

#include "codelets/cuda/engines.h"

/* `given` is a convolution_layout. */
void describe_convolution(operation_list *list, const void *given);
/* Leaves `*done` false if no engine takes the convolution at full precision. */
weft_error *cuda_convolve(engine_cache *cache, const device_convolution *convolution, bool *done);
