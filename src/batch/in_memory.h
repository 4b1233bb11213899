/* Runs under the option "batch": inputs in memory go through the model some rows at a time, into
 * outputs in memory. What is cut, and how results are put together, is as for a batch job. */
#pragma once

#include "src/session/session.h"

weft_error *batches_run(weft_session *session, runtime *runtime, const weft_request *request);
/* Plans for the first batch. */
weft_error *batches_prepare(weft_session *session, runtime *runtime, const weft_binding *inputs,
                            size_t input_count);
