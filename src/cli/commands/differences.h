/* Testing a gradient against central finite differences.
 *
 * No one step suits every function: a long one meets curvature and kinks, and a short one drowns
 * in rounding. So each probe tries a ladder of steps, and passes if any agrees. If none does, it
 * is judged at the most trustworthy step, against the noise measured in the function itself. */
#pragma once

#include "src/cli/common/bindings.h"

/* The function: the sum of the output `of`. */
typedef struct objective {
    weft_session *session;
    const bindings *inputs;
    const char *of;
    const weft_tensor *value; /* of `of`, at the inputs as they are */
} objective;

/* What a probe found, from best to worst. */
typedef enum verdict {
    VERDICT_AGREES,
    VERDICT_IN_NOISE,   /* the difference is no more than finite differences can resolve */
    VERDICT_NOT_SMOOTH, /* they differ, and so do the slopes on the two sides */
    VERDICT_NOT_FINITE, /* the gradient is not finite, or the function is not at any step */
    VERDICT_DIFFERS
} verdict;

typedef struct probe_finding {
    verdict verdict;
    int64_t element; /* -1 for a random direction */
    double analytic, numeric, error;
} probe_finding;

/* Probes `x`, one of the objective's inputs, and restores it. `gradient` has its shape.
 * Gives the worst finding, and the number of probes. */
weft_error *differences_check(const objective *objective, weft_tensor *x,
                              const weft_tensor *gradient, probe_finding *worst, int *probe_count);
