/* weft grad --check. The differences come from the model as it was loaded, so that they share
 * nothing with the gradient that they test. Where float32 cannot settle the matter, as in a deep
 * network with a kink inside every usable step, they are taken again in float64. */
#pragma once

#include "src/cli/common/arguments.h"

typedef struct grad_request {
    const arguments *arguments;
    const char *path, *of, *cotangent;
    const char *const *wrt; /* ended by NULL */
} grad_request;

/* Prints a line for each gradient of `model`, and fails if any differs from finite differences. */
status grad_check(const grad_request *request, const weft_model *model);
