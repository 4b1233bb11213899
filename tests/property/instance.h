/* A property's trial, with what is to be differentiated, and the verdict on weft's answers. */
#pragma once

#include "tests/property/check.h"

/* The first derivative is the gradient of the sum of `of` * `cotangent`. The second is the
 * gradient of the sum of `inner`'s first derivative * `inner_cotangent`. */
typedef struct instance {
    const property *property;
    trial trial;
    array *of, *cotangent; /* a NULL cotangent stands for ones */
    array *inner, *inner_cotangent;
    group variables;
} instance;

/* The instance lives in its trial's arena. */
instance *instance_make(const property *property, script script);
void instance_free(instance *made);
/* Makes the trial's model compute the derivative. */
weft_error *instance_differentiate(instance *made, weft_model *model);

typedef struct verdict {
    enum { AGREES, UNRESOLVED, DIFFERS } outcome; /* finite differences resolve nothing at a kink */
    char why[400];
} verdict;

/* `outputs` are the model's, in order. */
verdict instance_judge(instance *made, const weft_binding *outputs);
