/* The kernel registry: which kernel runs a step on which device. */
#pragma once

#include "codelets/kernel.h"

/* The best kernel for the step within the limits that ranks below `after` (NULL for the best of
 * all). Rows rank by family, then by vector level. NULL when none is left. */
const kernel *kernel_select(const step *step, kernel_limits limits, const kernel *after);
/* Every row of this build, by index from 0; NULL past the end. */
const kernel *kernel_at(size_t index);
/* Fails on a duplicate row, or on a primitive without a reference row. */
weft_error *kernel_registry_check(void);
