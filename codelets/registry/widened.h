/* The CPU's kernels for steps that compute on halves. Each widens its inputs in scratch memory,
 * runs the float32 kernel, and rounds the result. Only a plan with accelerators has such steps. */
#pragma once

#include "codelets/kernel.h"

extern kernel_list widened_kernels;
