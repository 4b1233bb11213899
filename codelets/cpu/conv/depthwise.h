/* Depthwise convolution of any type and rank, one position at a time. The channels fill the
 * vectors, so there is no matrix product to form. strips.h is faster where it applies. */
#pragma once

#include "codelets/kernel.h"

/* memory_free releases the state. */
weft_error *depthwise_prepare(const step *step, kernel_setup *setup, vector_level level);
weft_error *depthwise_run(const kernel_call *call);
