/* Convolutions through cuDNN, on one stream of the calling thread's device. */
#pragma once

#include "codelets/cuda/runtime.h"
#include "codelets/gpu/device_driver.h"

/* Owns a cuDNN handle, and a plan for each shape that it has met. */
typedef struct convolver convolver;

/* On a machine without cuDNN this succeeds, and the convolver takes no work. */
weft_error *convolver_create(cudaStream_t stream, convolver **result);
/* The stream is idle. NULL is allowed. */
void convolver_free(convolver *convolver);
/* Leaves `*done` false if no engine takes the convolution at full precision. */
weft_error *convolver_run(convolver *convolver, const device_convolution *convolution, bool *done);
