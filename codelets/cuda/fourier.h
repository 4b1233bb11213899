/* Fourier transforms through cuFFT, which is opened when the first one is met. */
#pragma once

#include "codelets/cuda/layout.h"
#include "codelets/cuda/runtime.h"

/* The plans that one stream has used lately. */
typedef struct fourier_plans fourier_plans;

/* NULL plans are made at first use. Leaves `*done` false without cuFFT, or if it has no plan that
 * fits the workspace. */
weft_error *fourier_transform(fourier_plans **plans, cudaStream_t stream,
                              const device_transform *transform, bool *done);
/* The stream is idle. NULL is allowed. */
void fourier_plans_free(fourier_plans *plans);
