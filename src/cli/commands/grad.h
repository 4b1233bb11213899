/* What the two halves of `weft grad` share. */
#pragma once

#include "src/cli/common/command.h"

typedef struct grad_request {
    const arguments *arguments;
    const char *path, *of, *cotangent;
    const char *const *wrt; /* ended by NULL */
} grad_request;

/* For a model that computes the gradients. Prints a row for each, and fails if any differs from
 * finite differences. */
status grad_check(const grad_request *request, const weft_model *model);
