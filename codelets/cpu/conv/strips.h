/* float32 depthwise convolution and max pooling in one or two dimensions, with AVX2 or AVX-512.
 * They take a strip of neighbouring positions at a time, so that a pixel is loaded once for the
 * strip. */
#pragma once

#include "codelets/kernel.h"

/* memory_free releases the state. */
weft_error *strips_prepare(const step *step, kernel_setup *setup, vector_level level);
weft_error *strips_run(const kernel_call *call);
