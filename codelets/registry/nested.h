/* A kernel's use of other kernels: a step of its own making, with the kernel that runs it. */
#pragma once

#include "codelets/gpu/device.h"

enum { NESTED_OPERANDS = 5 };

/* It points into itself, so it cannot be copied. All zeros has nothing to release. */
typedef struct nested_step {
    step step;
    operand operands[NESTED_OPERANDS];
    const kernel *kernel;
    void *state;
} nested_step;

/* Copies the step, and prepares the best kernel within `setup`'s limits that takes it. `setup` then
 * has that kernel's answers. */
weft_error *nested_prepare(nested_step *nested, const step *step, kernel_setup *setup);
/* The same for a cast of any strides, between float32 and a half. */
weft_error *nested_prepare_cast(nested_step *nested, operand to, operand from, kernel_setup *setup);
weft_error *nested_run(const nested_step *nested, void *const *data, void *scratch);
/* For a device: `outer` is the call of the kernel that the step is nested in. */
weft_error *nested_launch(const nested_step *nested, const device_call *outer,
                          const device_pointer *data, device_pointer scratch);
void nested_release(nested_step *nested);
