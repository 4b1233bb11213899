/* What the memory limit rules out before a whole plan is known. Whether a finished plan fits is
 * decided in sched/interp/admission.h. */
#pragma once

#include "sched/machine/options.h"

/* Fails for a tensor that neither the machine nor a disk could hold. Any other tensor is planned,
 * even above the limit, so that a refusal can give the figure for the whole plan. */
weft_error *limit_check_tensor(const weft_options *options, size_t bytes);
