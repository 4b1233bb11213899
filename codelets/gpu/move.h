/* Launching the primitives that move elements: copy, concat, embed, gather and scatter. */
#pragma once

#include "codelets/gpu/device.h"

/* Copies a strided operand to dense memory. */
weft_error *launch_densify(device *device, device_pointer to, const operand *operand,
                           device_pointer from);
