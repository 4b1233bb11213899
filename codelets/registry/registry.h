/* The kernel registry, which chooses the kernel that runs a step on a device. registry.c joins the
 * lists of built-in kernels and ranks their entries, and custom.h stands in for users' kernels.
 * widened.h and adjoints.h have kernels that are made of others, by way of nested.h. */
#pragma once

#include "codelets/kernel.h"

/* The best kernel for the step within the limits that ranks below `after` (NULL for the best of
 * all). Entries rank by family, then by vector level. NULL when none is left. */
const kernel *kernel_select(const step *step, kernel_limits limits, const kernel *after);
/* Every entry of this build, by index from 0; NULL past the end. */
const kernel *kernel_at(size_t index);
/* Fails on two entries that nothing decides between, or on a primitive that lacks a reference
 * kernel for some type. */
weft_error *kernel_registry_check(void);
