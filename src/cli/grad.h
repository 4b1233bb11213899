/* What the two halves of `weft grad` share. */
#ifndef WEFT_CLI_GRAD_H
#define WEFT_CLI_GRAD_H

#include "src/cli/command.h"

typedef struct grad_request {
    const char *path, *of, *cotangent;
    const char *const *wrt; /* ended by NULL */
} grad_request;

/* Loads the model and makes it compute the gradients. The caller frees it, also after an error. */
static inline weft_error *grad_load(const grad_request *request, weft_model **model)
{
    weft_error *error = weft_model_load(request->path, model);
    return error ? error : weft_grad(*model, request->of, request->wrt, request->cotangent);
}

/* Prints a row for each gradient, and fails if any differs from finite differences. */
status grad_check(const grad_request *request, const arguments *arguments);

#endif
