/* Runs under the option "batch": inputs in memory go through the model some rows at a time, into
 * outputs in memory. What is cut, and how results are put together, is as for a batch job. */
#pragma once

#include "sched/interp/interpreter.h"

/* A session's last choice of the inputs to cut, which saves following the rows again. The lock of
 * its lanes guards it. */
typedef struct cut_memo {
    bool *is_cut; /* by input that was given; NULL before the first choice */
    size_t count;
    digest grounds;
} cut_memo;

weft_error *batches_run(weft_session *session, runtime *runtime, const weft_request *request);
/* Plans for the first batch. */
weft_error *batches_prepare(weft_session *session, runtime *runtime, const weft_binding *inputs,
                            size_t input_count);
