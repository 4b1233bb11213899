/* Launching pool, unfold and fold. */
#pragma once

#include "codelets/gpu/device.h"

/* Unfolds `count` positions of the call's operand 1, from `first` on. */
weft_error *launch_patches(const device_call *call, device_pointer to, int64_t first,
                           int64_t count);
