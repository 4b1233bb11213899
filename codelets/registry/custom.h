/* The kernels of users' own ops, behind entries like those of the registry. */
#pragma once

#include "codelets/kernel.h"

/* The entry for a PRIMITIVE_CUSTOM step, if one of its op's kernels applies on that device. */
const kernel *custom_select(const step *step, kernel_limits limits);
